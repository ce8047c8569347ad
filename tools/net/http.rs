//! A small HTTP/1.1 server: one request on each connection, on a thread of its own.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::limits::{Lease, Pool};
use super::listen::Listener;
use super::server::Acceptor;

const HEAD_BYTES: usize = 8 << 10;
/// For the whole head, and for the whole response.
const PATIENCE: Duration = Duration::from_secs(5);
/// For a whole body.
const BODY_PATIENCE: Duration = Duration::from_secs(600);
/// The clients that are still sending their heads. One more replaces the oldest, so that slow ones shut nobody out.
const ARRIVING: usize = 32;

/// A request whose head has arrived.
pub struct Request<'a> {
    pub method: String,
    /// Without any query.
    pub path: String,
    pub authorization: String,
    /// `None` if the body comes in chunks.
    pub length: Option<usize>,
    expects_continue: bool,
    arrived: Vec<u8>,
    socket: &'a Socket,
}

impl Request<'_> {
    /// The whole body, whose length the caller has accepted.
    pub fn body(&mut self) -> io::Result<Vec<u8>> {
        let (mut body, length) = (std::mem::take(&mut self.arrived), self.length.unwrap_or(0));
        if self.expects_continue {
            self.socket.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        Timed::new(self.socket, BODY_PATIENCE).take(length.saturating_sub(body.len()) as u64).read_to_end(&mut body)?;
        body.truncate(length);
        if body.len() == length { Ok(body) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

pub struct Response {
    /// Such as `200 OK`.
    pub status: &'static str,
    pub media: &'static str,
    pub body: String,
}

impl Response {
    /// One line of text.
    pub fn line(status: &'static str, text: impl std::fmt::Display) -> Self {
        Self { status, media: "text/plain", body: format!("{text}\n") }
    }
}

/// Each request takes one of `seats`, from its head until its response has been delivered.
pub fn start(
    listener: Listener,
    seats: Arc<Pool>,
    answer: impl Fn(&mut Request) -> Response + Send + Sync + 'static,
) -> io::Result<Acceptor> {
    let (answer, mut arriving) = (Arc::new(answer), VecDeque::<Weak<Socket>>::new());
    Acceptor::start(listener, move |socket| {
        arriving.retain(|socket| socket.strong_count() > 0);
        if arriving.len() >= ARRIVING
            && let Some(oldest) = arriving.pop_front().and_then(|socket| socket.upgrade())
        {
            let _ = oldest.shutdown(Shutdown::Both);
        }
        let (answer, seat, socket) = (Arc::clone(&answer), seats.lease(), Arc::new(socket));
        arriving.push_back(Arc::downgrade(&socket));
        let client =
            move || serve(socket, seat, &*answer).unwrap_or_else(|error| log::debug!("an HTTP client failed: {error}"));
        thread::Builder::new().name("http".to_owned()).spawn(client).map(drop)
    })
}

fn serve(arriving: Arc<Socket>, mut seat: Lease, answer: &dyn Fn(&mut Request) -> Response) -> io::Result<()> {
    let (mut bytes, mut reader) = (Vec::new(), Timed::new(&arriving, PATIENCE).take(HEAD_BYTES as u64));
    while httparse::Request::new(&mut [httparse::EMPTY_HEADER; 64]).parse(&bytes).is_ok_and(|head| head.is_partial()) {
        let mut piece = [0; HEAD_BYTES];
        let count = Some(reader.read(&mut piece)?).filter(|&count| count > 0).ok_or(io::ErrorKind::UnexpectedEof)?;
        bytes.extend(&piece[..count]);
    }
    if !seat.grow(1) {
        log::warn!("turned an HTTP request away, since too many others are open");
        return Ok(());
    }
    let mut socket = &arriving.try_clone()?;
    drop(arriving);
    socket.set_write_timeout(Some(PATIENCE))?;
    let Response { status, media, body } = match parse(&bytes, socket) {
        Some(mut request) => answer(&mut request),
        None => Response::line("400 Bad Request", "This port speaks HTTP/1.1."),
    };
    let head = format!("Content-Type: {media}; charset=utf-8\r\nContent-Length: {}\r\nConnection: close", body.len());
    socket.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").as_bytes())?;
    // Closing with unread bytes would reset the connection, and the client might never see why it was refused.
    socket.shutdown(Shutdown::Write)?;
    io::copy(&mut Timed::new(socket, PATIENCE), &mut io::sink()).map(drop)
}

fn parse<'a>(bytes: &[u8], socket: &'a Socket) -> Option<Request<'a>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(end) = head.parse(bytes).ok()? else { return None };
    let header = |name: &str| {
        let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(String::from_utf8_lossy(found.value).into_owned())
    };
    let length = header("content-length").map_or(Some(0), |length| length.trim().parse().ok())?;
    Some(Request {
        method: head.method?.to_owned(),
        path: head.path?.split('?').next()?.to_owned(),
        authorization: header("authorization").unwrap_or_default(),
        length: header("transfer-encoding").is_none().then_some(length),
        expects_continue: header("expect").is_some(),
        arrived: bytes[end..].to_vec(),
        socket,
    })
}

/// A socket whose reads share one deadline.
struct Timed<'a>(&'a Socket, Instant);

impl<'a> Timed<'a> {
    fn new(socket: &'a Socket, time: Duration) -> Self {
        Self(socket, Instant::now() + time)
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let left = self.1.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
        self.0.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        self.0.read(out)
    }
}
