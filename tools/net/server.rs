//! The thread that accepts connections, and the bound on their number.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use socket2::Socket;

use super::connection::{self, Link, Shared};
use super::limits::CONNECTIONS;
use super::listen::Listener;
use super::poll::Waker;

/// A thread that hands each new connection to a function. Dropping it closes the listening socket.
pub struct Acceptor {
    stop: Arc<(AtomicBool, Waker)>,
    thread: Option<JoinHandle<()>>,
}

impl Acceptor {
    pub fn start(
        listener: Listener,
        mut take: impl FnMut(Socket) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let stop = Arc::new((AtomicBool::new(false), Waker::new()?));
        let signal = Arc::clone(&stop);
        let thread = thread::Builder::new().name("accept".to_owned()).spawn(move || {
            while !signal.0.load(SeqCst) {
                if let Some(Err(error)) = listener.accept(&signal.1).map(&mut take) {
                    log::warn!("turned a connection to {} away: {error}", listener.address());
                }
            }
        })?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.stop.0.store(true, SeqCst);
        self.stop.1.wake();
        // A panic has been reported where it happened.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The open gRPC connections.
#[derive(Default)]
pub struct Connections {
    open: Mutex<Vec<(Arc<Link>, JoinHandle<()>)>>,
}

impl Connections {
    /// Serves a new connection on a thread of its own.
    pub fn add(&self, socket: Socket, shared: &Arc<Shared>) -> io::Result<()> {
        let mut open = self.open.lock();
        open.retain(|(_, thread)| !thread.is_finished());
        if open.len() >= CONNECTIONS {
            let idle = open.iter().enumerate().filter_map(|(index, (link, _))| Some((link.idle_since()?, index)));
            let (_, oldest) = idle.min().ok_or_else(|| io::Error::other(format!("{CONNECTIONS} others are busy")))?;
            let (link, thread) = open.swap_remove(oldest);
            link.close();
            let _ = thread.join();
        }
        let link = Link::new()?;
        let (shared, own_link) = (Arc::clone(shared), Arc::clone(&link));
        let thread = thread::Builder::new().name("connection".to_owned()).spawn(move || {
            if let Err(error) = connection::serve(socket, shared, own_link) {
                log::debug!("a connection ended: {error}");
            }
        })?;
        open.push((link, thread));
        Ok(())
    }

    /// Delivers the last answers, and closes every connection.
    pub fn close(&self) {
        let open = std::mem::take(&mut *self.open.lock());
        open.iter().for_each(|(link, _)| link.close());
        open.into_iter().for_each(|(_, thread)| drop(thread.join()));
    }
}
