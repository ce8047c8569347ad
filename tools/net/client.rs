//! One gRPC call, on a connection of its own.

use std::io::{self, Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use percent_encoding::percent_decode_str;

use super::grpc::{self, PREFIX_BYTES};
use super::http2::{Event, Head, Session};
use super::listen::Address;

const ANSWER_BYTES: u32 = 16 << 20;
const UNAVAILABLE: &str = "14";
const IO_BYTES: usize = 128 << 10;

/// Blocks until the answer is there, the connection ends, or `silence` has passed without a byte. The end of the process cancels the call.
///
/// The error is an [`io::Error`] if another try may succeed.
pub fn call(address: &Address, path: &str, message: &[u8], silence: Option<Duration>) -> Result<Vec<u8>> {
    let mut socket =
        address.connect().with_context(|| format!("no daemon answers at {address}; start `ringprover serve`"))?;
    socket.set_read_timeout(silence)?;
    let mut exchange = || -> io::Result<(Head, Vec<u8>)> {
        let mut session = Session::new(0, ANSWER_BYTES)?;
        let target = [(":method", "POST"), (":scheme", "http"), (":authority", "localhost"), (":path", path)];
        session.request(
            &[&target[..], &[("content-type", "application/grpc"), ("te", "trailers")]].concat(),
            grpc::frame(message),
        )?;
        let (mut input, mut output, mut answer) = (vec![0; IO_BYTES], Vec::new(), (Head::default(), Vec::new()));
        loop {
            session.send(&mut output, IO_BYTES)?;
            socket.write_all(&output)?;
            if std::mem::take(&mut output).is_empty() {
                let count =
                    Some(socket.read(&mut input)?).filter(|&count| count > 0).ok_or(io::ErrorKind::UnexpectedEof)?;
                session.receive(&input[..count])?;
            }
            for event in session.events() {
                match event {
                    Event::Response(head) => answer.0 = head,
                    Event::Data(_, data) => answer.1.extend(data),
                    Event::End(_) | Event::Closed(_) => return Ok(answer),
                    Event::Request(..) => {}
                }
            }
        }
    };
    let (head, body) = exchange().with_context(|| format!("the connection to the daemon at {address} broke"))?;
    match (head.status.as_str(), body.get(PREFIX_BYTES..)) {
        ("0", Some(message)) => Ok(message.to_vec()),
        ("" | "0" | UNAVAILABLE, _) => Err(io::Error::other(format!("the daemon at {address} is stopping")).into()),
        _ => {
            bail!("the daemon at {address} refused the call: {}", percent_decode_str(&head.message).decode_utf8_lossy())
        }
    }
}
