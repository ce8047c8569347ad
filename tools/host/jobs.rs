//! The host's jobs: those that wait for the engine, who wants each, and results until they expire.
//!
//! A waiting job is data. For each urgency, one thread gives the engine the best one that it has room for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use ringprover::filecoin::{Input, Kind};
use ringprover::{Engine, Error, Priority, Proof, Request, internal};

use super::job::Job;
use super::prover::Prover;

/// The unfinished jobs of each [`class`].
const JOBS: usize = 2048;
/// Those of one priority that the engine has at once. That fills any batch, and keeps the engine's searches short.
const IN_ENGINE: usize = 64;
/// What is kept of finished jobs.
const RESULT_BYTES: usize = 16 << 20;
/// The engine frees a job's room a moment after its end, so a feeder that finds none looks again this soon.
const RETRY: Duration = Duration::from_millis(5);

/// A request, whatever its protocol.
pub struct Order {
    /// The caller's name for it. Untrusted.
    pub label: String,
    pub kind: Kind,
    pub priority: Priority,
    /// A request joins an unfinished job that has the same.
    pub digest: [u8; 32],
    pub arrived: Instant,
    /// A request that cannot be read becomes a job that has failed.
    pub input: Result<Input, Error>,
    /// Whatever counts its bytes, which is held until the engine has the input.
    pub held: Box<dyn Send>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the prover is stopping")]
    Stopping,
    #[error("{JOBS} jobs are unfinished; send this one later")]
    Full,
}

/// Which of the engine's three queues a priority uses.
fn class(priority: Priority) -> usize {
    usize::from(priority >= Priority::High) + usize::from(priority >= Priority::Critical)
}

/// A job's place in line. The least is first.
type Place = (Reverse<Priority>, u64);

/// An unfinished job.
struct Open {
    job: Arc<Job>,
    digest: [u8; 32],
    callers: usize,
    waiting: Option<(Input, Box<dyn Send>)>,
}

#[derive(Default)]
struct Table {
    open: BTreeMap<Place, Open>,
    by_digest: HashMap<[u8; 32], Place>,
    by_id: HashMap<String, (Arc<Job>, Place)>,
    /// With the time at which each ended, and its bytes.
    finished: VecDeque<(Instant, usize, String)>,
    finished_bytes: usize,
    serial: u64,
    is_draining: bool,
    is_closed: bool,
}

impl Table {
    fn expire(&mut self, keep: Duration) {
        while let Some((_, bytes, id)) =
            self.finished.pop_front_if(|(ended, ..)| self.finished_bytes > RESULT_BYTES || ended.elapsed() >= keep)
        {
            self.finished_bytes -= bytes;
            self.by_id.remove(&id);
        }
    }

    fn of_class(&self, wanted: usize) -> impl Iterator<Item = (&Place, &Open)> {
        self.open.iter().filter(move |(_, open)| class(open.job.priority) == wanted)
    }

    /// The first waiting job of a class, and whether the engine can take it now.
    fn next(&self, class: usize, engine: &Engine) -> Option<(Place, bool)> {
        let (&place, open, input) =
            self.of_class(class).find_map(|(place, open)| Some((place, open, &open.waiting.as_ref()?.0)))?;
        let ahead = self.open.range((place.0, 0)..place).count();
        Some((place, ahead < IN_ENGINE && internal::has_room(engine, input, open.job.priority)))
    }
}

pub struct Jobs {
    prover: Arc<Prover>,
    keep: Duration,
    table: Mutex<Table>,
    changed: Condvar,
}

impl Jobs {
    /// A finished job can be found for `keep`.
    pub fn start(prover: Arc<Prover>, keep: Duration) -> std::io::Result<Arc<Self>> {
        let jobs = Arc::new(Self { prover, keep, table: Mutex::default(), changed: Condvar::new() });
        for class in 0..3 {
            let own = Arc::clone(&jobs);
            thread::Builder::new().name("feeder".to_owned()).spawn(move || own.feed(class))?;
        }
        Ok(jobs)
    }

    /// Makes a job or joins its twin.
    pub fn admit(self: &Arc<Self>, order: Order) -> Result<Caller, Refusal> {
        let Order { label, kind, priority, digest, arrived, input, held } = order;
        let caller = |job: &Arc<Job>, place| Caller { job: Arc::clone(job), place, jobs: Some(Arc::clone(self)) };
        let mut table = self.table.lock();
        table.expire(self.keep);
        if let Some(&place) = table.by_digest.get(&digest)
            && let Some(twin) = table.open.get_mut(&place)
        {
            twin.callers += 1;
            return Ok(caller(&twin.job, place));
        }
        if table.is_closed || (table.is_draining && internal::priority_of(kind) < Priority::High) {
            return Err(Refusal::Stopping);
        }
        if table.of_class(class(priority)).count() >= JOBS {
            return Err(Refusal::Full);
        }
        table.serial += 1;
        let (job, place) = (Job::new(&label, kind, priority, arrived), (Reverse(priority), table.serial));
        let (error, waiting) = (input.as_ref().err().cloned(), input.ok().map(|input| (input, held)));
        table.open.insert(place, Open { job: Arc::clone(&job), digest, callers: 1, waiting });
        table.by_digest.insert(digest, place);
        table.by_id.insert(job.id.clone(), (Arc::clone(&job), place));
        drop(table);
        self.changed.notify_all();
        if let Some(error) = error {
            self.prover.wait_for_engine().inspect(|engine| internal::core(engine).count_refusal(kind.name(), &error));
            self.finish(place, Err(&error));
        }
        Ok(caller(&job, place))
    }

    fn feed(self: &Arc<Self>, class: usize) {
        let Some(engine) = self.prover.wait_for_engine() else { return };
        let mut table = self.table.lock();
        while !table.is_closed {
            match table.next(class, &engine) {
                None => self.changed.wait(&mut table),
                Some((_, false)) => _ = self.changed.wait_for(&mut table, RETRY),
                Some((place, true)) => {
                    let open = table.open.get_mut(&place).expect("it was just found");
                    let (job, (input, _held)) = (Arc::clone(&open.job), open.waiting.take().expect("it waits"));
                    parking_lot::MutexGuard::unlocked(&mut table, || self.submit(&engine, place, &job, input));
                }
            }
        }
    }

    fn submit(self: &Arc<Self>, engine: &Engine, place: Place, job: &Job, input: Input) {
        let submit = || engine.submit(Request::from(input).priority(job.priority).id(&job.id));
        match internal::unwinding(submit).unwrap_or_else(|text| Err(Error::Internal(text))) {
            Ok(running) => {
                let (running, jobs) = (Arc::new(running), Arc::clone(self));
                *job.running.lock() = Some(Arc::clone(&running));
                internal::when_ended(&running, move |result| _ = jobs.finish(place, result.as_ref()));
                // `finish` sets the outcome before it looks at `running`, so one of the two sides sees the other.
                if job.outcome().is_some() {
                    job.running.lock().take();
                }
            }
            Err(error) => _ = self.finish(place, Err(&error)),
        }
    }

    /// Ends a job, and tells whether it was unfinished.
    fn finish(&self, place: Place, result: Result<&Proof, &Error>) -> bool {
        self.finish_if(place, result, |_| true)
    }

    fn finish_if(&self, place: Place, result: Result<&Proof, &Error>, ends: impl FnOnce(&mut Open) -> bool) -> bool {
        let mut table = self.table.lock();
        let ends = table.open.get_mut(&place).is_some_and(ends);
        let Some(Open { job, digest, .. }) = ends.then(|| table.open.remove(&place)).flatten() else { return false };
        job.end(result);
        let bytes = job.outcome().map_or(0, |outcome| outcome.bytes());
        table.by_digest.remove(&digest);
        table.finished.push_back((Instant::now(), bytes, job.id.clone()));
        table.finished_bytes += bytes;
        table.expire(self.keep);
        drop(table);

        let running = job.running.lock().take();
        running.inspect(|running| _ = running.cancel());
        self.changed.notify_all();
        job.log_outcome();
        job.tell_watchers();
        true
    }

    pub fn find(&self, id: &str) -> Option<Arc<Job>> {
        let mut table = self.table.lock();
        table.expire(self.keep);
        table.by_id.get(id).map(|(job, _)| Arc::clone(job))
    }

    /// Tells whether there was such a job, and it was unfinished.
    pub fn cancel(&self, id: &str) -> bool {
        let place = self.table.lock().by_id.get(id).map(|&(_, place)| place);
        place.is_some_and(|place| self.finish(place, Err(&Error::Cancelled)))
    }

    /// In the order in which they are served.
    pub fn unfinished(&self) -> Vec<Arc<Job>> {
        self.table.lock().open.values().map(|open| Arc::clone(&open.job)).collect()
    }

    /// Admits only PoSts from now on.
    pub fn drain(&self) {
        self.table.lock().is_draining = true;
    }

    pub fn is_draining(&self) -> bool {
        self.table.lock().is_draining
    }

    /// Admits no more jobs, and cancels the unfinished ones.
    pub fn close(&self) {
        self.drain();
        self.table.lock().is_closed = true;
        self.changed.notify_all();
        self.unfinished().iter().for_each(|job| _ = self.cancel(&job.id));
    }
}

/// One who wants a job's result. When the last is dropped, the job is cancelled.
pub struct Caller {
    pub job: Arc<Job>,
    place: Place,
    jobs: Option<Arc<Jobs>>,
}

impl Caller {
    /// The unfinished jobs that go before it.
    pub fn position(&self) -> usize {
        self.jobs.as_ref().map_or(0, |jobs| jobs.table.lock().open.range(..self.place).count())
    }

    /// Wants the job until it ends.
    pub fn stay(mut self) {
        self.jobs = None;
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        let is_last = |open: &mut Open| {
            open.callers -= 1;
            open.callers == 0
        };
        self.jobs.as_ref().inspect(|jobs| _ = jobs.finish_if(self.place, Err(&Error::Cancelled), is_last));
    }
}
