//! A request on its way in, and the credit that it gets.

use super::grpc::{self, Code, PREFIX_BYTES, Status};
use super::limits::{CREDIT_BYTES, FREE_BYTES, Lease};

pub struct Incoming {
    pub path: String,
    /// With the prefix, as are the two lengths.
    pub bytes: Vec<u8>,
    length: Option<usize>,
    granted: usize,
    pub lease: Option<Lease>,
}

impl Incoming {
    pub fn new(path: String) -> Self {
        Self { path, bytes: Vec::new(), length: None, granted: FREE_BYTES, lease: None }
    }

    /// `limit` is the longest message.
    pub fn extend(&mut self, data: &[u8], limit: usize) -> Result<(), Status> {
        self.bytes.extend_from_slice(data);
        if let (None, Some(prefix)) = (self.length, self.bytes.first_chunk()) {
            self.length = Some(PREFIX_BYTES + grpc::message_length(prefix, limit)?);
        }
        if self.length.is_some_and(|length| self.bytes.len() > length) {
            return Err(Code::InvalidArgument.because("the call holds more than one message"));
        }
        Ok(())
    }

    pub fn is_whole(&self) -> bool {
        self.length == Some(self.bytes.len())
    }

    /// The next step of credit, once it is due. Steps grow with what has arrived, so a client that stalls
    /// holds at most three times what it sent.
    pub fn wanted(&self) -> Option<usize> {
        // One byte more than the message: hyper ends a stream with an empty frame, and waits for credit to send that.
        let missing = (self.length? + 1).checked_sub(self.granted).filter(|&missing| missing > 0)?;
        let step = self.bytes.len().min(CREDIT_BYTES);
        (self.granted < self.bytes.len() + step).then_some(missing.min(step))
    }

    /// Takes a step of credit out of the lease, which `new` makes at first, and tells whether there was room.
    pub fn grant(&mut self, step: usize, new: impl FnOnce(&str, &[u8]) -> Lease) -> bool {
        let lease = self.lease.get_or_insert_with(|| new(&self.path, &self.bytes[PREFIX_BYTES..]));
        let has_room = lease.grow(step);
        self.granted += step * usize::from(has_room);
        has_room
    }
}
