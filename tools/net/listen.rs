//! Addresses, and who may connect to them.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use ringprover::internal;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use super::handover;
use super::poll::Waker;

const BACKLOG: i32 = 1024;
const CONNECTING: Duration = Duration::from_secs(10);
/// How long a daemon that is stopping leaves a client to any successor that shares its socket.
const COURTESY: Duration = Duration::from_millis(100);

/// Where to listen.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Address {
    Tcp(SocketAddr),
    #[display("unix://{}", _0.display())]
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

    /// The same for all its spellings.
    pub fn identity(&self) -> String {
        match self {
            Self::Tcp(address) => address.to_string(),
            Self::Unix(path) => internal::resolved(path).display().to_string(),
        }
    }

    pub fn connect(&self) -> io::Result<Socket> {
        match self {
            Self::Tcp(address) => tuned(TcpStream::connect_timeout(address, CONNECTING)?.into()),
            Self::Unix(path) => Ok(UnixStream::connect(path)?.into()),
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

/// A listening socket.
pub struct Listener {
    socket: Socket,
    address: Address,
    allow: Vec<IpNet>,
    /// The unix socket's file that it made, which is removed on drop unless another has taken its name.
    file: Option<(u64, u64)>,
    is_inherited: bool,
}

impl Listener {
    /// A daemon that is stopping at this address hands it over.
    pub fn bind(address: &Address, allow: &[IpNet]) -> Result<Self> {
        handover::claim(&address.identity());
        let bound = match address {
            Address::Tcp(address) => bind_tcp(*address),
            Address::Unix(path) => bind_unix(path),
        };
        let mut listener = Self::of(bound.with_context(|| format!("cannot listen on {address}"))?, allow, false)?;
        listener.file = listener.present_file();
        Ok(listener)
    }

    /// The socket that systemd has passed, if it has.
    pub fn inherited(allow: &[IpNet]) -> Result<Option<Self>> {
        let mut passed = listenfd::ListenFd::from_env();
        let socket = match passed.take_tcp_listener(0) {
            Ok(socket) => socket.map(Socket::from),
            Err(_) => passed.take_unix_listener(0).context("LISTEN_FDS names no listening socket")?.map(Socket::from),
        };
        socket.map(|socket| Self::of(socket, allow, true)).transpose()
    }

    fn of(socket: Socket, allow: &[IpNet], is_inherited: bool) -> Result<Self> {
        socket.set_nonblocking(true)?;
        let local = socket.local_addr()?;
        let path = || Address::Unix(local.as_pathname().unwrap_or(Path::new("")).to_owned());
        let address = local.as_socket().map_or_else(path, Address::Tcp);
        Ok(Self { socket, address, allow: allow.to_vec(), file: None, is_inherited })
    }

    fn present_file(&self) -> Option<(u64, u64)> {
        let Address::Unix(path) = &self.address else { return None };
        fs::symlink_metadata(path).ok().map(|file| (file.dev(), file.ino()))
    }

    /// The address, with the port that the system chose for port 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Waits for a client for some time. `None` after that, a wake-up, a refusal or a passing failure.
    pub fn accept(&self, waker: &Waker, timeout: Duration, is_stopping: bool) -> Option<Socket> {
        self.try_accept(waker, timeout, is_stopping).unwrap_or_else(|error| {
            log::warn!("cannot accept a connection on {}: {error}", self.address);
            // A lack of descriptors would fail the next try at once.
            std::thread::sleep(Duration::from_millis(100));
            None
        })
    }

    /// The clients that closing it would cut off. Those of an inherited socket wait for the next daemon.
    pub fn last_clients(&self, waker: &Waker) -> Vec<Socket> {
        let is_waiting = |_: &_| !self.is_inherited && waker.wait(&self.socket, false, Duration::ZERO).unwrap_or(false);
        let next = |_| self.try_accept(waker, Duration::ZERO, false).ok();
        (0..BACKLOG).take_while(is_waiting).map_while(next).flatten().collect()
    }

    fn try_accept(&self, waker: &Waker, timeout: Duration, is_stopping: bool) -> io::Result<Option<Socket>> {
        if !waker.wait(&self.socket, false, timeout)? {
            return Ok(None);
        }
        if is_stopping && self.is_inherited {
            std::thread::sleep(COURTESY);
        }
        let (socket, peer) = match self.socket.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            accepted => accepted?,
        };
        match peer.as_socket() {
            Some(peer) if !is_allowed(&self.allow, peer.ip()) => {
                log::warn!("refused a connection from {peer}, which --allow does not cover");
                Ok(None)
            }
            Some(_) => tuned(socket).map(Some),
            None => Ok(Some(socket)),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address
            && self.file.is_some()
            && self.file == self.present_file()
        {
            // The next daemon replaces a file that is left behind.
            let _ = fs::remove_file(path);
        }
    }
}

fn tuned(socket: Socket) -> io::Result<Socket> {
    socket.set_tcp_nodelay(true)?;
    // A call may be silent for half an hour, so only probes can tell that the other machine is gone.
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10)),
    )?;
    Ok(socket)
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
    path.parent().map(internal::make_folder).transpose()?;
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
    fn a_refused_client_hides_none_of_the_last_ones() {
        let allow = [parse_network("127.0.0.1").unwrap()];
        let listener = Listener::bind(&"127.0.0.1:0".parse().unwrap(), &allow).unwrap();
        let &Address::Tcp(address) = listener.address() else { unreachable!() };
        let _clients = [2, 1, 2, 1].map(|host| {
            let client = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            client.bind(&SocketAddr::from(([127, 0, 0, host], 0)).into()).unwrap();
            client.connect(&address.into()).unwrap();
            client
        });
        assert_eq!(listener.last_clients(&Waker::new().unwrap()).len(), 2);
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
