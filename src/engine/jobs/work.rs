//! A job, as its caller and the engine's threads share it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, Sender};
use parking_lot::Mutex;

use crate::engine::policy::order::Rank;
use crate::engine::policy::priority::Priority;
use crate::error::{Error, Result};
use crate::groth16::job::Statement;
use crate::sys::budget::Reservation;
use crate::telemetry::outcome::Proof;

/// What the engine is asked for.
pub struct Order {
    pub statement: Arc<dyn Statement>,
    pub priority: Priority,
    /// The kind in status and metrics.
    pub kind: &'static str,
    /// The caller's name for it. Untrusted.
    pub label: Option<String>,
    /// Whether it has a deadline of seconds, so that its parameters stay loaded and it is never paced.
    pub kept: bool,
    /// What it holds beyond the statement's own count.
    pub heap_bytes: u64,
}

/// The caller's side of a job. It holds none of the job's memory.
pub struct Ticket {
    /// Safe to put in a timeline line.
    pub id: String,
    pub rank: Rank,
    pub kind: &'static str,
    pub partitions: usize,
    pub submitted: Instant,
    over: AtomicBool,
    result: OnceLock<Result<Proof>>,
    /// Nothing is ever sent: dropping the sender wakes every waiter.
    pending: Mutex<Option<Sender<()>>>,
    resolved: Receiver<()>,
}

impl Ticket {
    pub fn new(id: String, rank: Rank, kind: &'static str, partitions: usize, submitted: Instant) -> Self {
        let (sender, resolved) = channel::bounded(0);
        let (over, result, pending) = (AtomicBool::new(false), OnceLock::new(), Mutex::new(Some(sender)));
        Self { id, rank, kind, partitions, submitted, over, result, pending, resolved }
    }

    /// Tells the threads that still work on the job to stop.
    pub fn stop(&self) {
        self.over.store(true, Relaxed);
    }

    /// [`Error::Cancelled`] once the job has ended, for whatever reason.
    pub fn still_wanted(&self) -> Result<()> {
        if self.over.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub fn resolve(&self, result: Result<Proof>) {
        self.result.get_or_init(|| result);
        self.pending.lock().take();
    }

    /// The result, if it comes in time. [`Duration::MAX`] is no limit.
    pub fn wait(&self, timeout: Duration) -> Option<&Result<Proof>> {
        let _ = self.resolved.recv_timeout(timeout);
        self.result.get()
    }
}

/// The threads' side of a job. Its bytes leave the queue when the last of them lets go.
pub struct Work {
    pub ticket: Arc<Ticket>,
    pub statement: Arc<dyn Statement>,
    /// Whether the governor may hold it back.
    pub paced: bool,
    pub queued: Reservation,
}
