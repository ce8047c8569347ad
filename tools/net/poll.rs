//! Waiting for a socket and for other threads at once.
#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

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
        let events = if writing { libc::POLLIN | libc::POLLOUT } else { libc::POLLIN };
        let mut watched = [
            libc::pollfd { fd: socket.as_fd().as_raw_fd(), events, revents: 0 },
            libc::pollfd { fd: self.ear.as_raw_fd(), events: libc::POLLIN, revents: 0 },
        ];
        let timeout = timeout.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX);
        // SAFETY: the array has the two entries that the call is told of, and both descriptors are open.
        if unsafe { libc::poll(watched.as_mut_ptr(), 2, timeout) } < 0 {
            let error = io::Error::last_os_error();
            return if error.kind() == io::ErrorKind::Interrupted { Ok(()) } else { Err(error) };
        }
        if watched[1].revents != 0 {
            while (&self.ear).read(&mut [0; 256]).is_ok_and(|count| count > 0) {}
        }
        Ok(())
    }
}
