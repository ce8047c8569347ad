//! Waiting for a socket and for other threads at once.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// Lets any thread end another's [`wait`](Self::wait).
pub struct Waker {
    bell: UnixStream,
    ear: UnixStream,
}

impl Waker {
    pub fn new() -> io::Result<Self> {
        let (bell, ear) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        ear.set_nonblocking(true)?;
        Ok(Self { bell, ear })
    }

    /// Ends the present wait, or else the next one.
    pub fn wake(&self) {
        // A full buffer means that a wake-up is pending already.
        let _ = (&self.bell).write(&[0]);
    }

    /// Returns when `socket` can be read, or written if `writing`; on a wake-up or a signal; or after `timeout`.
    pub fn wait(&self, socket: &impl AsFd, writing: bool, timeout: Duration) -> io::Result<()> {
        let events = if writing { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        let mut watched = [PollFd::new(socket, events), PollFd::new(&self.ear, PollFlags::IN)];
        match poll(&mut watched, Timespec::try_from(timeout).ok().as_ref()) {
            Err(Errno::INTR) => return Ok(()),
            polled => polled?,
        };
        if !watched[1].revents().is_empty() {
            while (&self.ear).read(&mut [0; 256]).is_ok_and(|count| count > 0) {}
        }
        Ok(())
    }
}
