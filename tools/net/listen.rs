//! Addresses, and who may connect to them.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use super::poll::Waker;

const BACKLOG: i32 = 1024;

/// Where to listen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// Whether only this machine can reach it.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str = "write HOST:PORT or unix:///path";
        match text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:")) {
            Some("") => Err(format!("the socket has no path; {FORMS}")),
            Some(path) => Ok(Self::Unix(path.into())),
            None => {
                let found = text.to_socket_addrs().map_err(|error| format!("{error}; {FORMS}"))?;
                found.min_by_key(SocketAddr::is_ipv6).map(Self::Tcp).ok_or_else(|| format!("no such host; {FORMS}"))
            }
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => write!(out, "{address}"),
            Self::Unix(path) => write!(out, "unix://{}", path.display()),
        }
    }
}

/// A network in CIDR notation, or one address.
pub fn parse_network(text: &str) -> Result<IpNet, String> {
    (text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from)))
        .ok_or_else(|| "write a network such as 10.0.0.0/8, or one address".to_owned())
}

/// Without a list only loopback is served, and with one only what it names.
fn is_allowed(allow: &[IpNet], peer: IpAddr) -> bool {
    let peer = peer.to_canonical();
    if allow.is_empty() { peer.is_loopback() } else { allow.iter().any(|network| network.contains(&peer)) }
}

/// A listening socket. A unix socket's file is removed on drop.
pub struct Listener {
    socket: Socket,
    address: Address,
    allow: Vec<IpNet>,
}

impl Listener {
    pub fn bind(address: &Address, allow: &[IpNet]) -> Result<Self> {
        let bound = match address {
            Address::Tcp(address) => bind_tcp(*address),
            Address::Unix(path) => bind_unix(path),
        };
        let socket = bound.with_context(|| format!("cannot listen on {address}"))?;
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?.as_socket().map_or_else(|| address.clone(), Address::Tcp);
        Ok(Self { socket, address, allow: allow.to_vec() })
    }

    /// The address, with the port that the system chose for port 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Waits for a client. `None` after a wake-up, a refusal or a passing failure.
    pub fn accept(&self, waker: &Waker) -> Option<Socket> {
        self.try_accept(waker).unwrap_or_else(|error| {
            log::warn!("cannot accept a connection on {}: {error}", self.address);
            // A lack of descriptors would fail the next try at once.
            std::thread::sleep(Duration::from_millis(100));
            None
        })
    }

    fn try_accept(&self, waker: &Waker) -> io::Result<Option<Socket>> {
        waker.wait(&self.socket, false, Duration::MAX)?;
        let (socket, peer) = match self.socket.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            accepted => accepted?,
        };
        if let Some(peer) = peer.as_socket() {
            if !is_allowed(&self.allow, peer.ip()) {
                log::warn!("refused a connection from {peer}, which --allow does not cover");
                return Ok(None);
            }
            socket.set_tcp_nodelay(true)?;
            // A call may be silent for half an hour, so only probes can tell that its machine is gone.
            let probes = TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));
            socket.set_tcp_keepalive(&probes)?;
        }
        Ok(Some(socket))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            // The next daemon replaces a file that is left behind.
            let _ = fs::remove_file(path);
        }
    }
}

fn bind_tcp(address: SocketAddr) -> Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

fn bind_unix(path: &Path) -> Result<Socket> {
    if let Ok(found) = fs::symlink_metadata(path) {
        if !found.file_type().is_socket() {
            bail!("something that is not a socket is there; choose another path");
        }
        match UnixStream::connect(path) {
            Ok(_) => bail!("another daemon listens there; stop it or choose another path"),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            Err(error) => return Err(error.into()),
        }
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    // Nobody can connect before `listen`, so the file is never open to others.
    fs::set_permissions(path, fs::Permissions::from_mode(0o660))?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_take_curios_forms() {
        assert_eq!("unix:///run/a.sock".parse(), Ok(Address::Unix("/run/a.sock".into())));
        assert_eq!("unix:a.sock".parse(), Ok(Address::Unix("a.sock".into())));
        for (text, is_local) in [("127.0.0.1:1", true), ("[::1]:1", true), ("0.0.0.0:1", false), ("[::]:1", false)] {
            assert_eq!(text.parse::<Address>().unwrap().is_local(), is_local, "{text}");
        }
        assert!("9820".parse::<Address>().is_err() && "unix://".parse::<Address>().is_err());
    }

    #[test]
    fn a_list_names_everyone_who_may_connect() {
        let allow = ["10.1.0.0/16", "192.0.2.7"].map(|text| parse_network(text).unwrap());
        let allowed = |allow, peer: &str| is_allowed(allow, peer.parse().unwrap());
        assert!(["10.1.2.3", "::ffff:10.1.2.3", "192.0.2.7"].iter().all(|peer| allowed(&allow, peer)));
        assert!(!["10.2.0.1", "192.0.2.8", "127.0.0.1"].iter().any(|peer| allowed(&allow, peer)));
        assert!(allowed(&[], "127.0.0.1") && !allowed(&[], "10.1.2.3"));
    }
}
