//! Waiting for a socket and for other threads at once.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::{Errno, read, write};

/// Lets any thread end another's [`wait`](Self::wait).
pub struct Waker(OwnedFd);

impl Waker {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Ends the present wait, or else the next one.
    pub fn wake(&self) {
        // A full counter means that a wake-up is pending already.
        let _ = write(&self.0, &1u64.to_ne_bytes());
    }

    /// Returns when `socket` can be read, or written if `writing`; on a wake-up or a signal; or after `timeout`.
    /// Tells whether the socket is ready.
    pub fn wait(&self, socket: &impl AsFd, writing: bool, timeout: Duration) -> io::Result<bool> {
        let events = if writing { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        let mut watched = [PollFd::new(socket, events), PollFd::new(&self.0, PollFlags::IN)];
        match poll(&mut watched, Timespec::try_from(timeout).ok().as_ref()) {
            Err(Errno::INTR) => return Ok(false),
            polled => polled?,
        };
        if !watched[1].revents().is_empty() {
            let _ = read(&self.0, &mut [0; 8]);
        }
        Ok(!watched[0].revents().is_empty())
    }
}
