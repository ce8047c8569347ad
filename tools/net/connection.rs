//! One client's connection. Its thread only moves bytes and keeps time, and each call is handled on another.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::task::Wake;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prost::bytes::Bytes;
use ringprover::internal::unwinding;
use socket2::Socket;

use super::grpc::{self, Answer, Call, Code, PREFIX_BYTES, Pending, Service, Status};
use super::http2::{Event, Head, Session, StreamId};
use super::incoming::Incoming;
use super::limits::{CALLS, FREE_BYTES, Lease, Pools, RETRY};
use super::poll::Waker;

const GRPC_HEADERS: [(&str, &str); 3] =
    [(":status", "200"), ("content-type", "application/grpc"), ("grpc-accept-encoding", "identity")];
const IO_BYTES: usize = 128 << 10;
/// How long calls that were on their way are still taken after a client has been given notice.
const NOTICE: Duration = Duration::from_millis(250);
/// How long a closing connection may take to deliver its last answers.
const LINGER: Duration = Duration::from_secs(2);

/// What all connections share.
pub struct Shared {
    service: Arc<dyn Service>,
    pools: Pools,
    calls: AtomicUsize,
    message_bytes: usize,
    stall: Duration,
}

impl Shared {
    pub fn new(service: Arc<dyn Service>, buffer_bytes: usize, message_bytes: usize, stall: Duration) -> Arc<Self> {
        Arc::new(Self { service, pools: Pools::new(buffer_bytes), calls: AtomicUsize::new(0), message_bytes, stall })
    }
}

/// One of the [`CALLS`], held until both the stream and its handler have ended.
struct Ticket(Arc<Shared>);

impl Ticket {
    fn take(shared: &Arc<Shared>) -> Option<Arc<Self>> {
        let ticket = Self(Arc::clone(shared));
        (shared.calls.fetch_add(1, SeqCst) < CALLS).then(|| Arc::new(ticket))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.calls.fetch_sub(1, SeqCst);
    }
}

/// How soon a connection is to end. It only ever gets sooner.
#[derive(Clone, Copy)]
pub enum Farewell {
    /// Its client gets notice as soon as it has made a call.
    AfterACall = 1,
    /// Its client gets notice now. Open calls go on.
    Notice,
    /// It delivers the answers that it has, and closes.
    Close,
}

/// What a call's handler returned.
type Handled = Result<Box<dyn Pending>, Status>;

/// How other threads reach a connection.
pub struct Link {
    waker: Waker,
    handled: Mutex<Vec<(StreamId, Handled)>>,
    farewell: AtomicU8,
    is_gone: AtomicBool,
    idle_since: Mutex<Option<Instant>>,
}

impl Link {
    pub fn new() -> io::Result<Arc<Self>> {
        let idle_since = Mutex::new(Some(Instant::now()));
        Ok(Arc::new(Self {
            waker: Waker::new()?,
            handled: Mutex::default(),
            farewell: 0.into(),
            is_gone: false.into(),
            idle_since,
        }))
    }

    /// Since when it has had no call to answer.
    pub fn idle_since(&self) -> Option<Instant> {
        *self.idle_since.lock()
    }

    pub fn bid(&self, farewell: Farewell) {
        self.farewell.fetch_max(farewell as u8, SeqCst);
        self.waker.wake();
    }

    fn has_bid(&self, farewell: Farewell) -> bool {
        self.farewell.load(SeqCst) >= farewell as u8
    }
}

impl Wake for Link {
    fn wake(self: Arc<Self>) {
        self.waker.wake();
    }
}

struct Stream {
    ticket: Option<Arc<Ticket>>,
    deadline: Option<Instant>,
    /// When the client last had its turn or took it.
    moved: Instant,
    stage: Stage,
}

enum Stage {
    Receiving(Incoming),
    Handling,
    Waiting(Box<dyn Pending>),
    Answered,
}

struct Connection {
    shared: Arc<Shared>,
    link: Arc<Link>,
    session: Session,
    /// In order of age, so that the oldest request gets credit first.
    streams: BTreeMap<StreamId, Stream>,
    has_had_a_call: bool,
    /// When the client was given notice, and whether it has then been told that no more calls are taken.
    notice: Option<(Instant, bool)>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A pending answer holds the link, so none may be left in it.
        self.link.is_gone.store(true, SeqCst);
        drop(std::mem::take(&mut *self.link.handled.lock()));
    }
}

/// Serves a connection until either side ends it. Calls that are still open are then dropped.
pub fn serve(mut socket: Socket, shared: Arc<Shared>, link: Arc<Link>) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let mut connection = Connection::new(shared, link)?;
    let (mut input, mut output) = (vec![0; IO_BYTES], Vec::new());
    let mut written_at = Instant::now();
    let mut close_by = None;
    loop {
        match socket.read(&mut input) {
            Ok(0) => return Ok(()),
            Ok(count) => connection.session.receive(&input[..count])?,
            Err(error) => retry_later(error)?,
        }
        connection.handle_events()?;
        connection.collect_answers()?;
        let mut timeout = connection.keep_time()?.min(connection.take_leave()?);
        if connection.link.has_bid(Farewell::Close) {
            close_by.get_or_insert(Instant::now() + LINGER);
        }

        connection.session.send(&mut output, IO_BYTES)?;
        // Sending closes the streams that it ends.
        connection.handle_events()?;
        if output.is_empty() {
            written_at = Instant::now();
            if connection.session.is_over() {
                return Ok(());
            }
        } else {
            match socket.write(&output) {
                Ok(count) => {
                    output.drain(..count);
                    (written_at, timeout) = (Instant::now(), Duration::ZERO);
                }
                Err(error) => retry_later(error)?,
            }
        }
        if written_at.elapsed() > connection.shared.stall || close_by.is_some_and(|time| time < Instant::now()) {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "the client does not take its answers"));
        }
        connection.link.waker.wait(&socket, !output.is_empty(), timeout)?;
    }
}

fn retry_later(error: io::Error) -> io::Result<()> {
    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) { Ok(()) } else { Err(error) }
}

impl Connection {
    fn new(shared: Arc<Shared>, link: Arc<Link>) -> io::Result<Self> {
        let session = Session::new(CALLS as u32, FREE_BYTES as u32)?;
        Ok(Self { shared, link, session, streams: BTreeMap::new(), has_had_a_call: false, notice: None })
    }

    /// Sends HTTP/2's two GOAWAYs as they fall due. Returns how soon it must run again.
    fn take_leave(&mut self) -> io::Result<Duration> {
        let is_due = self.link.has_bid(if self.has_had_a_call { Farewell::AfterACall } else { Farewell::Notice });
        if is_due && self.notice.is_none() {
            self.session.give_notice()?;
            self.notice = Some((Instant::now(), false));
        }
        if let Some((since, is_final @ false)) = &mut self.notice {
            if since.elapsed() < NOTICE && !self.link.has_bid(Farewell::Close) {
                return Ok(NOTICE.saturating_sub(since.elapsed()));
            }
            *is_final = true;
            self.session.go_away()?;
        }
        Ok(Duration::MAX)
    }

    fn handle_events(&mut self) -> io::Result<()> {
        for event in self.session.events() {
            let (id, outcome) = match event {
                Event::Request(id, head)
                    if head.method != "POST" || !head.content_type.starts_with("application/grpc") =>
                {
                    self.session.answer(
                        id,
                        &[(":status", "415"), ("grpc-status", "3"), ("grpc-message", "this port speaks gRPC only")],
                    )?;
                    continue;
                }
                Event::Request(id, head) => (id, self.open(id, head)),
                Event::Response(_) => continue,
                Event::Data(id, data) => (id, self.extend(id, &data)),
                Event::End(id) => (id, self.dispatch(id)),
                Event::Closed(id) => {
                    self.streams.remove(&id);
                    continue;
                }
            };
            if let Err(status) = outcome {
                self.answer(id, Err(status))?;
            }
        }
        let mut idle_since = self.link.idle_since.lock();
        *idle_since = self.streams.is_empty().then(|| idle_since.unwrap_or_else(Instant::now));
        Ok(())
    }

    fn open(&mut self, id: StreamId, head: Head) -> Result<(), Status> {
        let (now, ticket) = (Instant::now(), Ticket::take(&self.shared));
        self.has_had_a_call = true;
        let refusal = if !self.shared.service.has_method(&head.path) {
            Some(Code::Unimplemented.because(format!("there is no method {}", head.path)))
        } else if ticket.is_none() {
            Some(Code::ResourceExhausted.because(format!("{CALLS} calls are open already")))
        } else {
            None
        };
        let deadline = grpc::parse_timeout(&head.timeout).and_then(|timeout| now.checked_add(timeout));
        let incoming = Incoming::new(head.path);
        self.streams.insert(id, Stream { ticket, deadline, moved: now, stage: Stage::Receiving(incoming) });
        refusal.map_or(Ok(()), Err)
    }

    fn extend(&mut self, id: StreamId, data: &[u8]) -> Result<(), Status> {
        let Some(Stream { stage: Stage::Receiving(incoming), moved, .. }) = self.streams.get_mut(&id) else {
            return Ok(());
        };
        // A trickle must not hold the others up, so a call that overdraws only moves by using up a step of credit.
        if !incoming.lease.as_ref().is_some_and(Lease::overdraws) {
            *moved = Instant::now();
        }
        incoming.extend(data, self.shared.message_bytes)
    }

    /// Hands a whole request to a thread of its own.
    fn dispatch(&mut self, id: StreamId) -> Result<(), Status> {
        let Some(stream) = self.streams.get_mut(&id) else { return Ok(()) };
        let Stage::Receiving(incoming) = &mut stream.stage else { return Ok(()) };
        if !incoming.is_whole() {
            return Err(Code::InvalidArgument.because("the call ends before its message does"));
        }
        let waker = Arc::clone(&self.link).into();
        let message = Bytes::from(std::mem::take(&mut incoming.bytes)).split_off(PREFIX_BYTES);
        let call = Call { path: std::mem::take(&mut incoming.path), message, lease: incoming.lease.take(), waker };
        stream.stage = Stage::Handling;

        let (service, link, ticket) = (Arc::clone(&self.shared.service), Arc::clone(&self.link), stream.ticket.clone());
        let handler = move || {
            let answer = unwinding(|| service.call(call))
                .unwrap_or_else(|_| Err(Code::Internal.because("the call's handler panicked; see the daemon's log")));
            let mut handled = link.handled.lock();
            if !link.is_gone.load(SeqCst) {
                handled.push((id, answer));
            }
            drop(handled);
            link.waker.wake();
            drop(ticket);
        };
        let spawned = thread::Builder::new().name("call".to_owned()).spawn(handler);
        spawned.map(drop).map_err(|error| Code::ResourceExhausted.because(format!("cannot start a thread: {error}")))
    }

    fn collect_answers(&mut self) -> io::Result<()> {
        let handled = std::mem::take(&mut *self.link.handled.lock());
        for (id, handled) in handled {
            match (handled, self.streams.get_mut(&id)) {
                (Ok(pending), Some(Stream { stage: stage @ Stage::Handling, .. })) => *stage = Stage::Waiting(pending),
                (Ok(_), _) => {}
                (Err(status), _) => self.answer(id, Err(status))?,
            }
        }
        Ok(())
    }

    /// Does nothing if the stream has been answered or closed meanwhile.
    fn answer(&mut self, id: StreamId, answer: Answer) -> io::Result<()> {
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| !matches!(stream.stage, Stage::Answered)) else {
            return Ok(());
        };
        (stream.stage, stream.moved, stream.deadline) = (Stage::Answered, Instant::now(), None);
        match answer {
            Ok(message) => {
                self.session.answer_with_body(id, &GRPC_HEADERS, grpc::frame(&message), ("grpc-status", "0"))
            }
            Err(status) => {
                let (code, message) = ((status.code as u8).to_string(), status.header_value());
                self.session
                    .answer(id, &[&GRPC_HEADERS[..], &[("grpc-status", &code), ("grpc-message", &message)]].concat())
            }
        }
    }

    /// Gives credit, sends the answers that are there, and ends calls that are late or stalled. Returns how soon it must run again.
    fn keep_time(&mut self) -> io::Result<Duration> {
        let (now, shared) = (Instant::now(), &self.shared);
        let mut timeout = shared.stall.min(LINGER) / 2;
        let (mut ready, mut failed) = (Vec::new(), Vec::new());
        for (&id, stream) in &mut self.streams {
            if let Stage::Receiving(incoming) = &mut stream.stage
                && let Some(wanted) = incoming.wanted()
            {
                if incoming.grant(wanted, |path, start| shared.pools.0[shared.service.urgency(path, start)].lease()) {
                    self.session.grant(id, wanted as i32)?;
                } else {
                    timeout = timeout.min(RETRY);
                }
                // Waiting for credit is no fault of the client's.
                stream.moved = now;
            }
            if let Stage::Waiting(pending) = &mut stream.stage {
                match pending.look() {
                    Ok(answer) => ready.push((id, answer)),
                    Err(due) => {
                        timeout = timeout.min(due.map_or(Duration::MAX, |due| due.saturating_duration_since(now)))
                    }
                }
            }
            let is_stalled = now - stream.moved > shared.stall;
            match (&stream.stage, stream.deadline) {
                (_, Some(deadline)) if deadline <= now => {
                    failed.push((id, Code::DeadlineExceeded.because("the call's deadline has passed")));
                }
                (Stage::Receiving(_), _) if is_stalled => {
                    failed.push((id, Code::Unavailable.because("the request stalled before its end")));
                }
                (Stage::Answered, _) if is_stalled => {
                    self.session.reset(id)?;
                    stream.moved = now;
                }
                (_, Some(deadline)) => timeout = timeout.min(deadline - now),
                _ => {}
            }
        }
        let failed = failed.into_iter().map(|(id, status)| (id, Err(status)));
        ready.into_iter().chain(failed).try_for_each(|(id, answer)| self.answer(id, answer))?;
        Ok(timeout)
    }
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use std::net::Shutdown;
    use std::os::unix::net::UnixStream;

    use proptest::prelude::*;

    use super::*;

    struct Echo;

    impl Service for Echo {
        fn has_method(&self, path: &str) -> bool {
            path == "/"
        }
        fn urgency(&self, _: &str, _: &[u8]) -> usize {
            0
        }
        fn call(&self, call: Call) -> Handled {
            Ok(Box::new(call.message.to_vec()))
        }
    }

    /// What a client sends for two calls, the second with its prefix cut in two.
    fn conversation() -> Vec<u8> {
        let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
            [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
        };
        // POST, http, /, an authority and the content type, in HPACK.
        let head = b"\x83\x86\x84\x01\x01x\x0f\x10\x10application/grpc";
        let (first, second) = (grpc::frame(b"first"), grpc::frame(b"second"));
        let start = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frame(4, 0, 0, b"")];
        let heads = [frame(1, 4, 1, head), frame(1, 4, 3, head)];
        let bodies = [frame(0, 0, 3, &second[..2]), frame(0, 1, 1, &first), frame(0, 1, 3, &second[2..])];
        [start.concat(), heads.concat(), bodies.concat()].concat()
    }

    fn connect(bytes: &[u8]) -> (UnixStream, Arc<Shared>, thread::JoinHandle<io::Result<()>>) {
        let (mut client, server) = UnixStream::pair().unwrap();
        client.write_all(bytes).unwrap();
        let shared = Shared::new(Arc::new(Echo), 1 << 20, 1 << 20, Duration::from_secs(600));
        let own = Arc::clone(&shared);
        (client, shared, thread::spawn(move || serve(server.into(), own, Link::new()?)))
    }

    #[test]
    fn interleaved_calls_get_their_own_answers() {
        let (mut client, ..) = connect(&conversation());
        let (mut answers, mut chunk) = (Vec::new(), [0; 1024]);
        let has = |answers: &[u8], stream: u8, message: &[u8]| {
            let expected = [&[stream][..], &grpc::frame(message)].concat();
            answers.windows(expected.len()).any(|window| window == expected)
        };
        client.set_read_timeout(Some(Duration::from_secs(600))).unwrap();
        while !(has(&answers, 1, b"first") && has(&answers, 3, b"second")) {
            let count = client.read(&mut chunk).unwrap();
            assert_ne!(count, 0, "the connection ended after {answers:?}");
            answers.extend(&chunk[..count]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_damaged_conversation_leaves_no_call_open(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
            let mut bytes = conversation();
            edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
            let (client, shared, server) = connect(&bytes);
            client.shutdown(Shutdown::Write).unwrap();
            prop_assert!(server.join().is_ok(), "the connection's thread panicked");
            while Arc::strong_count(&shared) > 1 {
                thread::yield_now();
            }
            prop_assert_eq!(shared.calls.load(SeqCst), 0);
        }
    }
}
