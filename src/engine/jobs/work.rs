//! A job, as its caller and the engine's threads share it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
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

/// The share of a partition's work that its witness counts for in a job's progress. The arithmetic is the rest.
pub const WITNESS_SHARE: f64 = 0.2;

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
    pub deadline: Option<Instant>,
}

/// Is told a job's result. It must not block.
pub type Watcher = Box<dyn FnOnce(&Result<Proof>) + Send>;

/// The caller's side of a job. It holds none of the job's memory.
pub struct Ticket {
    /// Safe to put in a timeline line.
    pub id: String,
    pub rank: Rank,
    pub kind: &'static str,
    pub partitions: usize,
    pub submitted: Instant,
    over: AtomicBool,
    /// The work that has been done, in millionths of a partition.
    done: AtomicU64,
    result: OnceLock<Result<Proof>>,
    /// Until the result is there. Nothing is ever sent: dropping the sender wakes every waiter.
    pending: Mutex<Option<(Sender<()>, Vec<Watcher>)>>,
    resolved: Receiver<()>,
}

impl Ticket {
    pub fn new(id: String, rank: Rank, kind: &'static str, partitions: usize, submitted: Instant) -> Self {
        let (sender, resolved) = channel::bounded(0);
        let (over, result, pending) = (AtomicBool::new(false), OnceLock::new(), Mutex::new(Some((sender, Vec::new()))));
        Self { id, rank, kind, partitions, submitted, over, done: AtomicU64::new(0), result, pending, resolved }
    }

    /// Tells the threads that still work on the job to stop.
    pub fn stop(&self) {
        self.over.store(true, Relaxed);
    }

    /// [`Error::Cancelled`] once the job has ended, for whatever reason.
    pub fn still_wanted(&self) -> Result<()> {
        if self.over.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Counts this share of one partition's work as done.
    pub fn advance(&self, share: f64) {
        self.done.fetch_add((share * 1e6) as u64, Relaxed);
    }

    /// Of an unfinished job. Work that is done again counts again, so it stops short of 100.
    pub fn percent(&self) -> u8 {
        (self.done.load(Relaxed) / (10_000 * self.partitions as u64)).min(99) as u8
    }

    pub fn resolve(&self, result: Result<Proof>) {
        let (result, pending) = (self.result.get_or_init(|| result), self.pending.lock().take());
        pending.into_iter().flat_map(|(_, watchers)| watchers).for_each(|watcher| watcher(result));
    }

    pub fn when_resolved(&self, watcher: Watcher) {
        if let Some((_, watchers)) = &mut *self.pending.lock() {
            return watchers.push(watcher);
        }
        watcher(self.result.wait());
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
    pub deadline: Option<Instant>,
}
