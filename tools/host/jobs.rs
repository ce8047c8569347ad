//! The daemon's jobs: who waits for each, which requests are the same job, and results until they expire.
//!
//! Curio sends different requests under one id, so only a request that is identical in every field joins a job.

use std::collections::{HashMap, VecDeque};
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;
use ringprover::filecoin::{Input, Kind, SubmitRequest};
use ringprover::{Error, Priority, Proof, Request, internal};
use sha2::{Digest, Sha256};

use super::prover::Prover;
use crate::net::grpc::{Code, Status};
use crate::net::limits::{JOBS, Lease, RESULTS};

/// A request's id is cut to this many bytes.
const ID_BYTES: usize = 200;

/// A request whose kind is known.
#[derive(Hash)]
pub struct Order {
    pub request_id: String,
    pub kind: Kind,
    pub priority: Priority,
    pub payload: SubmitRequest,
}

impl Order {
    fn digest(&self) -> [u8; 32] {
        struct Sha(Sha256);
        impl Hasher for Sha {
            fn write(&mut self, bytes: &[u8]) {
                self.0.update(bytes);
            }
            fn finish(&self) -> u64 {
                unreachable!("only the whole digest is taken")
            }
        }
        let mut hasher = Sha(Sha256::new());
        self.hash(&mut hasher);
        hasher.0.finalize().into()
    }
}

pub struct Outcome {
    pub result: Result<Proof, Error>,
    /// From the request's arrival.
    pub total: Duration,
}

pub struct Job {
    pub id: String,
    pub kind: Kind,
    priority: Priority,
    digest: [u8; 32],
    arrived: Instant,
    /// The engine's side, from when it has taken the job until the end.
    running: Mutex<Option<Arc<ringprover::Job>>>,
    outcome: OnceLock<Outcome>,
    /// Disconnects when the outcome is there.
    pub ended: Receiver<()>,
}

impl Job {
    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.get()
    }

    pub fn in_engine(&self) -> Option<Arc<ringprover::Job>> {
        self.running.lock().clone()
    }
}

/// An unfinished job.
struct Open {
    job: Arc<Job>,
    /// Those who want its result. A `SubmitProof` never leaves.
    callers: usize,
    _ending: Sender<()>,
}

#[derive(Default)]
struct Table {
    by_id: HashMap<String, Arc<Job>>,
    /// By digest.
    open: HashMap<[u8; 32], Open>,
    /// With the time at which each ended.
    finished: VecDeque<(Instant, Arc<Job>)>,
    /// The threads of ordinary and of urgent jobs. A cancelled job's may still be waiting for the engine's queue.
    threads: [usize; 2],
    is_closed: bool,
}

impl Table {
    fn expire(&mut self, keep: Duration) {
        let mut excess = self.finished.len().saturating_sub(RESULTS);
        while let Some((_, job)) = self.finished.pop_front_if(|(ended, _)| excess > 0 || ended.elapsed() >= keep) {
            excess = excess.saturating_sub(1);
            self.by_id.remove(&job.id);
        }
    }

    fn open_mut(&mut self, job: &Job) -> Option<&mut Open> {
        self.open.get_mut(&job.digest).filter(|open| std::ptr::eq(&*open.job, job))
    }

    /// Ends a job, unless it has ended.
    fn finish(&mut self, job: &Job, result: Result<Proof, Error>) -> bool {
        if job.outcome.set(Outcome { result, total: job.arrived.elapsed() }).is_err() {
            return false;
        }
        if let Some(running) = job.running.lock().take() {
            running.cancel();
        }
        self.finished.extend(self.open.remove(&job.digest).map(|open| (Instant::now(), open.job)));
        true
    }
}

pub struct Jobs {
    prover: Arc<Prover>,
    keep: Duration,
    table: Mutex<Table>,
}

impl Jobs {
    pub fn new(prover: Arc<Prover>, keep: Duration) -> Arc<Self> {
        Arc::new(Self { prover, keep, table: Mutex::default() })
    }

    /// Starts a job or joins its twin, and counts one more caller for it. `lease` is held until the engine has the input.
    pub fn admit(self: &Arc<Self>, order: Order, lease: Option<Lease>) -> Result<Arc<Job>, Status> {
        let (arrived, digest) = (Instant::now(), order.digest());
        let mut table = self.table.lock();
        table.expire(self.keep);
        if let Some(open) = table.open.get_mut(&digest) {
            open.callers += 1;
            return Ok(Arc::clone(&open.job));
        }
        if table.is_closed {
            return Err(Code::Unavailable.because("the daemon is stopping"));
        }
        let class = usize::from(order.priority >= Priority::High);
        if table.threads[class] >= JOBS {
            return Err(Code::ResourceExhausted.because(format!("{JOBS} jobs are unfinished; send this one later")));
        }
        let (id, (ending, ended)) = (new_id(&order.request_id), bounded(0));
        let Order { kind, priority, payload, .. } = order;
        let (running, outcome) = (Mutex::default(), OnceLock::new());
        let job = Arc::new(Job { id, kind, priority, digest, arrived, running, outcome, ended });

        let (jobs, own) = (Arc::clone(self), Arc::clone(&job));
        let run = move || {
            let result = catch_unwind(AssertUnwindSafe(|| jobs.prove(&own, payload, lease)));
            let result = result.unwrap_or_else(|_| Err(Error::Internal("the job's thread panicked".to_owned())));
            let mut table = jobs.table.lock();
            table.threads[class] -= 1;
            table.finish(&own, result);
            drop(table);
            log_outcome(&own);
        };
        let spawned = thread::Builder::new().name("job".to_owned()).spawn(run);
        spawned.map_err(|error| Code::ResourceExhausted.because(format!("cannot start a thread: {error}")))?;
        table.threads[class] += 1;
        table.by_id.insert(job.id.clone(), Arc::clone(&job));
        table.open.insert(digest, Open { job: Arc::clone(&job), callers: 1, _ending: ending });
        Ok(job)
    }

    fn prove(&self, job: &Job, payload: SubmitRequest, lease: Option<Lease>) -> Result<Proof, Error> {
        let input = Input::from_request(payload);
        let engine = self.prover.wait_for_engine().filter(|_| job.outcome().is_none()).ok_or(Error::Cancelled)?;
        let running = input.and_then(|input| engine.submit(Request::from(input).priority(job.priority).id(&job.id)));
        let running = Arc::new(running.inspect_err(|error| internal::count_refusal(&engine, job.kind, error))?);
        drop((engine, lease));

        // `finish` sets the outcome before it looks here, so one of the two sides sees the other.
        *job.running.lock() = Some(Arc::clone(&running));
        if job.outcome().is_some() {
            job.running.lock().take();
            return Err(Error::Cancelled);
        }
        running.wait()
    }

    /// Takes one caller off a job. The last to leave cancels it.
    pub fn leave(&self, job: &Job) {
        let mut table = self.table.lock();
        let Some(open) = table.open_mut(job) else { return };
        open.callers -= 1;
        if open.callers == 0 {
            table.finish(job, Err(Error::Cancelled));
        }
    }

    pub fn find(&self, id: &str) -> Option<Arc<Job>> {
        let mut table = self.table.lock();
        table.expire(self.keep);
        table.by_id.get(id).cloned()
    }

    /// Whether the job was unfinished.
    pub fn cancel(&self, job: &Job) -> bool {
        self.table.lock().finish(job, Err(Error::Cancelled))
    }

    pub fn cancel_all(&self) {
        self.unfinished().iter().for_each(|job| _ = self.cancel(job));
    }

    pub fn unfinished(&self) -> Vec<Arc<Job>> {
        self.table.lock().open.values().map(|open| Arc::clone(&open.job)).collect()
    }

    /// The unfinished jobs that go before this one.
    pub fn position(&self, job: &Job) -> usize {
        let is_ahead = |other: &&Arc<Job>| (other.priority, job.arrived) > (job.priority, other.arrived);
        self.unfinished().iter().filter(is_ahead).count()
    }

    /// Admits no more jobs.
    pub fn close(&self) {
        self.table.lock().is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.table.lock().is_closed
    }
}

/// Clients use a request's id again, also after a restart. The random part makes a job's id name that job for ever.
fn new_id(request_id: &str) -> String {
    let stem = &request_id[..request_id.floor_char_boundary(ID_BYTES)];
    format!("{}~{:016x}", if stem.is_empty() { "job" } else { stem }, rand::random::<u64>())
}

fn log_outcome(job: &Job) {
    let Some(Outcome { result, total }) = job.outcome() else { return };
    match result {
        Ok(_) => log::info!("job {:?} was proved in {:.2} s", job.id, total.as_secs_f64()),
        Err(Error::Cancelled) => log::info!("job {:?} was cancelled", job.id),
        Err(error) => log::warn!("job {:?} failed: {error}", job.id),
    }
}
