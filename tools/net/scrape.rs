//! The HTTP port for Prometheus.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use socket2::Socket;

use super::listen::Listener;
use super::server::Acceptor;

const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_CLIENTS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(5);

/// Answers `GET /metrics` with the text that `metrics` returns.
pub fn start(listener: Listener, metrics: impl Fn() -> String + Send + Sync + 'static) -> io::Result<Acceptor> {
    let metrics = Arc::new(metrics);
    Acceptor::start(listener, move |socket| {
        // Each client's thread holds one reference.
        if Arc::strong_count(&metrics) > MAX_CLIENTS {
            return Err(io::Error::other(format!("{MAX_CLIENTS} others are open")));
        }
        let metrics = Arc::clone(&metrics);
        let client = move || answer(&socket, &*metrics).unwrap_or_else(|error| log::debug!("a scrape failed: {error}"));
        thread::Builder::new().name("scrape".to_owned()).spawn(client).map(drop)
    })
}

fn answer(mut socket: &Socket, metrics: &dyn Fn() -> String) -> io::Result<()> {
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    let (mut head, mut length) = ([0; MAX_REQUEST_BYTES], 0);
    let mut headers = [httparse::EMPTY_HEADER; 64];
    while httparse::Request::new(&mut [httparse::EMPTY_HEADER; 64])
        .parse(&head[..length])
        .is_ok_and(|it| it.is_partial())
    {
        length +=
            Some(socket.read(&mut head[length..])?).filter(|&count| count > 0).ok_or(io::ErrorKind::UnexpectedEof)?;
    }
    let mut request = httparse::Request::new(&mut headers);
    let method = request.parse(&head[..length]).ok().and(request.method);
    let (status, media, body) = match (method, request.path.and_then(|path| path.split('?').next())) {
        (Some("GET"), Some("/metrics")) => ("200 OK", "application/openmetrics-text; version=1.0.0", metrics()),
        (Some("GET"), _) => ("404 Not Found", "text/plain", "The metrics are at /metrics.\n".to_owned()),
        _ => ("400 Bad Request", "text/plain", "Only GET /metrics is served.\n".to_owned()),
    };
    let head = format!("Content-Type: {media}; charset=utf-8\r\nContent-Length: {}\r\nConnection: close", body.len());
    socket.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").as_bytes())
}
