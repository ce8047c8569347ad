//! The thread that accepts connections, and the bound on their number.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::Socket;

use super::connection::{self, Farewell, Link, Shared};
use super::handover::Offer;
use super::limits;
use super::listen::Listener;
use super::poll::Waker;

/// How often an address that is on offer looks for a successor.
const LOOK: Duration = Duration::from_millis(10);

/// How long after a notice a call may still be on its way.
const LAST_CALLS: Duration = Duration::from_secs(1);

/// A thread that hands each new connection to a function. Dropping it closes the listening socket.
pub struct Acceptor {
    pub door: Arc<Door>,
    address: String,
    thread: Option<JoinHandle<()>>,
}

/// Tells whether a new client would reach an [`Acceptor`] now.
pub struct Door {
    offer: Mutex<Option<Offer>>,
    is_paused: AtomicBool,
    is_stopped: AtomicBool,
    waker: Waker,
}

impl Door {
    pub fn is_shut(&self) -> bool {
        self.is_stopped.load(SeqCst)
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused.load(SeqCst)
    }
}

impl Acceptor {
    pub fn start(
        listener: Listener,
        mut take: impl FnMut(Socket) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let door = Arc::new(Door {
            offer: Mutex::default(),
            is_paused: false.into(),
            is_stopped: false.into(),
            waker: Waker::new()?,
        });
        let (own, address, shown) = (Arc::clone(&door), listener.address().identity(), listener.address().clone());
        let mut take = move |socket| {
            take(socket).unwrap_or_else(|error| log::warn!("turned a connection to {shown} away: {error}"))
        };
        let thread = thread::Builder::new().name("accept".to_owned()).spawn(move || {
            let mut successor = None;
            while !own.is_stopped.load(SeqCst) && successor.is_none() {
                let is_stopping = own.offer.lock().is_some();
                let timeout = if is_stopping { LOOK } else { Duration::MAX };
                match own.is_paused.load(SeqCst) {
                    true => thread::sleep(LOOK),
                    false => listener.accept(&own.waker, timeout, is_stopping).into_iter().for_each(&mut take),
                }
                successor = own.offer.lock().as_ref().and_then(Offer::claimed);
            }
            let last = listener.last_clients(&own.waker);
            drop((listener, own.offer.lock().take(), successor));
            own.is_stopped.store(true, SeqCst);
            last.into_iter().for_each(take);
        })?;
        Ok(Self { door, address, thread: Some(thread) })
    }

    /// Goes on accepting until another daemon asks for the address. If it cannot be offered, it is given up now.
    pub fn offer(&self) {
        let offer = Offer::make(&self.address).ok();
        self.door.is_stopped.store(offer.is_none(), SeqCst);
        *self.door.offer.lock() = offer;
        self.door.waker.wake();
    }

    /// While an address that is on offer is paused, new clients wait in the socket's backlog.
    pub fn pause(&self, is_paused: bool) {
        self.door.is_paused.store(is_paused, SeqCst);
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.door.is_stopped.store(true, SeqCst);
        self.door.waker.wake();
        // A panic has been reported where it happened.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// A connection that may have ended. Its thread owns the link, so that both descriptors close when it does.
struct Served {
    link: Weak<Link>,
    thread: JoinHandle<()>,
}

impl Served {
    fn bid(&self, farewell: Farewell) {
        if let Some(link) = self.link.upgrade() {
            link.bid(farewell);
        }
    }

    fn is_idle(&self) -> bool {
        self.link.upgrade().is_none_or(|link| link.idle_since().is_some())
    }
}

/// The open gRPC connections.
#[derive(Default)]
pub struct Connections {
    open: Mutex<Vec<Served>>,
    noticed: Mutex<Option<Instant>>,
}

impl Connections {
    /// Serves a new connection on a thread of its own.
    pub fn add(&self, socket: Socket, shared: &Arc<Shared>) -> io::Result<()> {
        let mut open = self.open.lock();
        open.retain(|served| !served.thread.is_finished());
        if open.len() >= limits::connections() {
            let idle =
                open.iter().zip(0..).filter_map(|(served, index)| Some((served.link.upgrade()?.idle_since()?, index)));
            let (_, oldest) = idle.min().ok_or_else(|| io::Error::other(format!("{} others are busy", open.len())))?;
            let oldest = open.swap_remove(oldest);
            oldest.bid(Farewell::Close);
            let _ = oldest.thread.join();
        }
        let link = Link::new()?;
        if self.noticed.lock().is_some() {
            link.bid(Farewell::AfterACall);
        }
        let (shared, weak) = (Arc::clone(shared), Arc::downgrade(&link));
        let thread = thread::Builder::new().name("connection".to_owned()).spawn(move || {
            if let Err(error) = connection::serve(socket, shared, link) {
                log::debug!("a connection ended: {error}");
            }
        })?;
        open.push(Served { link: weak, thread });
        Ok(())
    }

    /// Asks every client to make its next call on a new connection. Later ones are asked after their first call.
    pub fn give_notice(&self) {
        let open = self.open.lock();
        *self.noticed.lock() = Some(Instant::now());
        open.iter().for_each(|served| served.bid(Farewell::Notice));
    }

    /// Whether no call is open or on its way. A client that has had time to heed the notice is not waited for.
    pub fn are_quiet(&self) -> bool {
        let is_late = self.noticed.lock().is_some_and(|time| time.elapsed() > LAST_CALLS);
        self.open.lock().iter().all(|served| served.thread.is_finished() || (is_late && served.is_idle()))
    }

    /// Delivers the last answers, and closes every connection.
    pub fn close(&self) {
        let open = std::mem::take(&mut *self.open.lock());
        open.iter().for_each(|served| served.bid(Farewell::Close));
        open.into_iter().for_each(|served| drop(served.thread.join()));
    }
}
