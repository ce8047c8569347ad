//! How a daemon that is stopping passes its address to the next, and serves it until then.
//!
//! It listens on an abstract unix socket that is named after the address. The successor connects there, and binds when
//! the other has closed both.

use std::io::{self, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use sha2::{Digest, Sha256};

const PATIENCE: Duration = Duration::from_secs(2);

fn name(address: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("ringprover-leaves-{:x}", Sha256::digest(address)))
}

/// Returns when any daemon that is stopping has left the address.
pub fn claim(address: &str) {
    if let Ok(mut other) = name(address).and_then(|name| UnixStream::connect_addr(&name)) {
        // If it does not answer, binding fails with a better message.
        let _ = other.set_read_timeout(Some(PATIENCE)).and_then(|()| other.read(&mut [0]));
    }
}

/// A daemon's offer of its address.
pub struct Offer(UnixListener);

impl Offer {
    pub fn make(address: &str) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&name(address)?)?;
        listener.set_nonblocking(true).map(|()| Self(listener))
    }

    /// A successor, which goes on when this is dropped.
    pub fn claimed(&self) -> Option<UnixStream> {
        self.0.accept().ok().map(|(successor, _)| successor)
    }
}
