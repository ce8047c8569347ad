//! gRPC's unary calls: their framing, their status, and what a service is.

use std::task::Waker;
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::limits::Lease;

/// A flag for compression, and a big-endian length.
pub const PREFIX_BYTES: usize = 5;

/// The status codes that the daemon uses, with gRPC's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
}

impl Code {
    pub fn because(self, message: impl ToString) -> Status {
        Status { code: self, message: message.to_string() }
    }
}

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub code: Code,
    pub message: String,
}

impl Status {
    /// The message as `grpc-message` carries it: percent-encoded, and short enough for any client's header limit.
    pub fn header_value(&self) -> String {
        let message = &self.message[..self.message.floor_char_boundary(1024)];
        const ENCODED: &AsciiSet = &CONTROLS.add(b'%');
        utf8_percent_encode(message.trim(), ENCODED).to_string()
    }
}

/// A request that has arrived whole.
pub struct Call {
    /// Such as `/grpc.health.v1.Health/Check`.
    pub path: String,
    /// The encoded message, after its prefix.
    pub message: prost::bytes::Bytes,
    /// The message's share of the receive buffers, if it is large.
    pub lease: Option<Lease>,
    /// Has its connection look at a [`Pending`] answer again.
    pub waker: Waker,
}

/// An encoded message, or why there is none.
pub type Answer = Result<Vec<u8>, Status>;

/// An answer that takes no thread while it is not there. It is dropped when the caller is gone.
pub trait Pending: Send {
    /// The answer, or else any time at which to look again without a wake-up.
    fn look(&mut self) -> Result<Answer, Option<Instant>>;
}

impl Pending for Vec<u8> {
    fn look(&mut self) -> Result<Answer, Option<Instant>> {
        Ok(Ok(std::mem::take(self)))
    }
}

/// What answers calls.
pub trait Service: Send + Sync + 'static {
    /// Whether there is such a method.
    fn has_method(&self, path: &str) -> bool;

    /// Which of the [`Pools`](super::limits::Pools) a message that starts with these bytes waits in.
    fn urgency(&self, path: &str, start: &[u8]) -> usize;

    /// Each call has a thread of its own until this returns.
    fn call(&self, call: Call) -> Result<Box<dyn Pending>, Status>;
}

/// The length that a message's prefix announces, if the daemon takes such a message.
pub fn message_length(&[compressed, length @ ..]: &[u8; PREFIX_BYTES], limit: usize) -> Result<usize, Status> {
    let length = u32::from_be_bytes(length) as usize;
    if compressed != 0 {
        return Err(Code::Unimplemented.because("the message is compressed; turn the client's compression off"));
    }
    if length > limit {
        let message =
            format!("the message has {length} bytes, and the limit is {limit}; raise the daemon's --max-message");
        return Err(Code::ResourceExhausted.because(message));
    }
    Ok(length)
}

/// A message after its prefix.
pub fn frame(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// The value of `grpc-timeout`: up to eight digits and a unit.
pub fn parse_timeout(value: &str) -> Option<Duration> {
    let (digits, unit) = value.split_at_checked(value.len().checked_sub(1).filter(|&digits| digits <= 8)?)?;
    let count: u64 = digits.parse().ok()?;
    Some(match unit {
        "H" => Duration::from_secs(3600 * count),
        "M" => Duration::from_secs(60 * count),
        "S" => Duration::from_secs(count),
        "m" => Duration::from_millis(count),
        "u" => Duration::from_micros(count),
        "n" => Duration::from_nanos(count),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prefix_alone_decides_on_length() {
        assert_eq!(message_length(&[0, 0x10, 0, 0, 0], 256 << 20), Ok(256 << 20));
        assert_eq!(message_length(&[0, 0x10, 0, 0, 1], 256 << 20).unwrap_err().code, Code::ResourceExhausted);
        assert_eq!(message_length(&[1, 0, 0, 0, 1], 1).unwrap_err().code, Code::Unimplemented);
    }

    #[test]
    fn timeouts_have_a_unit_and_at_most_eight_digits() {
        assert_eq!(parse_timeout("30M"), Some(Duration::from_secs(1800)));
        assert_eq!(parse_timeout("99999999u"), Some(Duration::from_micros(99_999_999)));
        for bad in ["", "S", "12", "123456789S", "-1S", "1é"] {
            assert_eq!(parse_timeout(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_status_message_cannot_break_its_header() {
        assert_eq!(Code::Internal.because("a\r\n100% é").header_value(), "a%0D%0A100%25 %C3%A9");
        assert_eq!(Code::Internal.because("é".repeat(5000)).header_value().len(), 3 * 1024);
    }
}
