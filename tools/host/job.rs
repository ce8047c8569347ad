//! One job of the host, and what came of it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ringprover::filecoin::Kind;
use ringprover::{Error, Priority, Progress, Proof};

/// A caller's name for a request is cut to this many bytes.
const LABEL_BYTES: usize = 200;
/// An error's text is cut to this many. That holds a whole partition's sector numbers.
const MESSAGE_BYTES: usize = 32 << 10;

/// Why a job has no proof.
#[derive(Clone, Debug, Default, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    /// Of a PoSt: every sector whose own proof does not hold.
    pub bad_sectors: Vec<u64>,
    pub is_bad_input: bool,
    pub is_cancelled: bool,
    /// Whether the prover stopped, so that nothing is known to be wrong with the request.
    pub is_shutdown: bool,
}

impl Failure {
    /// One that is not the engine's.
    pub fn of(problem: impl std::fmt::Display) -> Self {
        let mut message = format!("{problem:#}");
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        message.shrink_to_fit();
        Self { message, ..Self::default() }
    }
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        let bad_sectors = if let Error::BadSectors { sectors, .. } = error { sectors.clone() } else { Vec::new() };
        Self {
            bad_sectors,
            // A setting is not the caller's here.
            is_bad_input: error.is_bad_input() && !matches!(error, Error::Config { .. }),
            is_cancelled: *error == Error::Cancelled,
            ..Self::of(error)
        }
    }
}

pub struct Outcome {
    pub result: Result<Vec<u8>, Failure>,
    /// From the request's arrival.
    pub total: Duration,
    /// The part of that in which it waited, here or in the engine.
    pub queued: Duration,
    pub loading: Duration,
    pub synthesis: Duration,
    pub kernels: Duration,
}

impl Outcome {
    /// What it takes to keep.
    pub(super) fn bytes(&self) -> usize {
        let held = self.result.as_ref().map_or_else(|it| it.message.len() + 8 * it.bad_sectors.len(), Vec::len);
        size_of::<Job>() + 4 * LABEL_BYTES + held
    }
}

type Watcher = Box<dyn FnOnce(&Outcome) + Send>;

pub struct Job {
    pub id: String,
    pub kind: Kind,
    pub priority: Priority,
    pub arrived: Instant,
    /// The engine's side, from when it has taken the job until the end.
    pub(super) running: Mutex<Option<Arc<ringprover::Job>>>,
    outcome: OnceLock<Outcome>,
    watchers: Mutex<BTreeMap<u64, Watcher>>,
}

impl Job {
    /// Callers use a label again, also after a restart. The random part makes a job's id name that job for ever.
    pub(super) fn new(label: &str, kind: Kind, priority: Priority, arrived: Instant) -> Arc<Self> {
        let stem = &label[..label.floor_char_boundary(LABEL_BYTES)];
        let id = format!("{}~{:016x}", if stem.is_empty() { "job" } else { stem }, rand::random::<u64>());
        let (running, outcome, watchers) = Default::default();
        Arc::new(Self { id, kind, priority, arrived, running, outcome, watchers })
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.get()
    }

    /// Its id in the engine and its progress, while it is there.
    pub fn in_engine(&self) -> Option<(String, Progress)> {
        let running = self.running.lock().clone()?;
        Some((running.id().to_owned(), running.progress()))
    }

    /// Has `watcher` told of the outcome, now or on the thread that ends the job. It must not block.
    pub fn watch(self: &Arc<Self>, watcher: impl FnOnce(&Outcome) + Send + 'static) -> Watch {
        static WATCHES: AtomicU64 = AtomicU64::new(0);
        let number = WATCHES.fetch_add(1, Relaxed);
        self.watchers.lock().insert(number, Box::new(watcher));
        self.tell_watchers();
        Watch(Arc::clone(self), number)
    }

    /// [`tell_watchers`](Self::tell_watchers) must follow.
    pub(super) fn end(&self, result: Result<&Proof, &Error>) {
        let (total, timings) = (self.arrived.elapsed(), result.map(Proof::timings).cloned().unwrap_or_default());
        let outcome = Outcome {
            result: result.map(|proof| proof.bytes().to_vec()).map_err(Failure::from),
            total,
            queued: total.saturating_sub(timings.loading + timings.working),
            loading: timings.loading,
            synthesis: timings.synthesis,
            kernels: timings.kernels(),
        };
        self.outcome.get_or_init(|| outcome);
    }

    pub(super) fn tell_watchers(&self) {
        let Some(outcome) = self.outcome() else { return };
        let watchers = std::mem::take(&mut *self.watchers.lock());
        watchers.into_values().for_each(|watcher| watcher(outcome));
    }

    pub(super) fn log_outcome(&self) {
        let (id, Some(Outcome { result, total, .. })) = (&self.id, self.outcome()) else { return };
        match result {
            Ok(_) => log::info!("job {id:?} was proved in {:.2} s", total.as_secs_f64()),
            Err(failure) if failure.is_cancelled => log::info!("job {id:?} was cancelled"),
            Err(failure) => log::warn!("job {id:?} failed: {failure}"),
        }
    }
}

/// Dropping it forgets the watcher.
pub struct Watch(Arc<Job>, u64);

impl Watch {
    pub fn job(&self) -> &Job {
        &self.0
    }

    /// Leaves the watcher there until the job ends.
    pub fn detach(mut self) {
        self.1 = u64::MAX;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let watcher = self.0.watchers.lock().remove(&self.1);
        drop(watcher);
    }
}
