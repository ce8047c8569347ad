//! The unfinished jobs, and where each of their partitions is.

pub mod clock;
pub mod synthesis;
pub mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bellperson::groth16::Proof as Groth16;
use blstrs::{Bls12, Scalar};

use self::clock::Clock;
use self::synthesis::{Checks, Cutting, Open, Ready};
use self::work::{Ticket, Work};
use super::key_cache::keys::Wanted;
use super::key_cache::set::SetId;
use super::policy::order::Rank;
use crate::backend::contract::Sums;
use crate::engine::policy::blame::History;
use crate::error::Error;
use crate::telemetry::outcome::{Interval, Loading, Progress, Proof, Timings};
use crate::telemetry::status::{QueueStatus, Status};
use crate::telemetry::timeline::Cause;

/// When the engine falls idle after inputs of this size, their memory is given back to the system.
const TIDY_BYTES: u64 = 64 << 20;

/// Work for a thread, or else why there is none. No cause means that no job needs the thread.
pub type Found<T> = std::result::Result<T, Option<Cause>>;

/// A partition's verified proof, and its public inputs.
pub type Proved = (Groth16<Bls12>, Vec<Scalar>);

/// An unfinished job. Each partition is in `todo`, `open` or `ready`, or with a worker, parked or proved.
pub struct Entry {
    pub work: Arc<Work>,
    pub wanted: Wanted,
    set: SetId,
    cut: Cutting,
    checks: Checks,
    todo: BTreeSet<usize>,
    open: Vec<Open>,
    ready: Vec<Ready>,
    proofs: BTreeMap<usize, Proved>,
    failures: BTreeMap<usize, History<Sums>>,
    started: bool,
    timings: Timings,
    clock: Clock,
    /// When its last partition was proved.
    proved_at: Option<Instant>,
}

impl Entry {
    pub fn set(&self) -> SetId {
        self.set
    }

    pub fn is_started(&self) -> bool {
        self.started
    }

    /// The partitions that no worker has yet.
    pub fn queued(&self) -> usize {
        self.todo.len() + self.open.len() + self.ready.len()
    }

    pub fn ready(&self) -> &[Ready] {
        &self.ready
    }

    pub fn take_ready(&mut self, at: usize) -> Ready {
        self.ready.remove(at)
    }

    /// Has a partition written and run again.
    pub fn redo(&mut self, partition: usize) {
        self.todo.insert(partition);
    }

    /// A partition's failed runs.
    pub fn history(&self, partition: usize) -> History<Sums> {
        self.failures.get(&partition).cloned().unwrap_or_default()
    }

    /// [`redo`](Self::redo), after a failed run.
    pub fn retry(&mut self, partition: usize, history: History<Sums>) {
        self.failures.insert(partition, history);
        self.redo(partition);
    }

    /// Forgets what was held against the present points, or each partition that met them would count as a fault.
    pub fn forgive(&mut self) {
        self.failures.clear();
    }

    /// Ties the job to another set. Its witnesses must have been recalled.
    pub fn move_to(&mut self, set: SetId) {
        self.set = set;
        self.cut = Cutting::Due;
        self.forgive();
    }

    /// `shared` is a sweep whose phases another job is booked.
    pub fn book_phases(&mut self, phases: Vec<Interval>, shared: Option<Range<Instant>>) {
        self.clock.work.extend(phases.iter().map(|phase| phase.start..phase.start + phase.duration).chain(shared));
        self.timings.phases.extend(phases);
    }

    /// Counts a load that ends now.
    pub fn book_load(&mut self, began: Instant) {
        self.clock.loads.push(began..Instant::now());
    }

    pub fn progress(&self, loading: Option<Loading>) -> Progress {
        let (partitions, percent) = (self.work.ticket.partitions, self.work.ticket.percent());
        Progress { partitions, percent, proved: self.proofs.len(), started: self.started, finished: false, loading }
    }

    /// What the caller gets for the job's bytes.
    pub fn proof(&mut self, bytes: Vec<u8>) -> Proof {
        let life = self.work.ticket.submitted..Instant::now();
        self.clock.work.extend(self.proved_at.map(|proved| proved..life.end));
        let ([loading, working, queued], total) = (self.clock.divide(&life), life.end - life.start);
        let public_inputs = std::mem::take(&mut self.proofs).into_values().map(|(_, inputs)| inputs).collect();
        Proof {
            bytes,
            public_inputs,
            timings: Timings { total, queued, loading, working, ..std::mem::take(&mut self.timings) },
        }
    }
}

/// In the order in which they are served.
#[derive(Default)]
pub struct Jobs {
    entries: BTreeMap<Rank, Entry>,
    /// Those whose partitions are all proved, and which wait for a thread to join them.
    finishing: Vec<Rank>,
    completed: u64,
    failed: u64,
    cancelled: u64,
    /// The inputs of the jobs that have ended since the heap was last tidied.
    freed_bytes: u64,
}

impl Jobs {
    /// Adds a job whose input is checked in `checks` pieces.
    pub fn add(&mut self, work: Work, wanted: Wanted, set: SetId, checks: usize) {
        let Ticket { rank, partitions, .. } = *work.ticket;
        let entry = Entry {
            work: Arc::new(work),
            wanted,
            set,
            cut: Cutting::Due,
            checks: Checks::new(checks),
            todo: (0..partitions).collect(),
            open: Vec::new(),
            ready: Vec::new(),
            proofs: BTreeMap::new(),
            failures: BTreeMap::new(),
            started: false,
            timings: Timings { partitions, ..Timings::default() },
            clock: Clock::default(),
            proved_at: None,
        };
        self.entries.insert(rank, entry);
    }

    /// Takes a job out and counts its end, unless it has ended already.
    pub fn remove(&mut self, rank: Rank, error: Option<&Error>) -> Option<Entry> {
        let entry = self.entries.remove(&rank)?;
        entry.work.ticket.stop();
        self.freed_bytes += entry.work.queued.bytes();
        self.count(error);
        Some(entry)
    }

    /// Counts an end, also of a request that never became a job.
    pub fn count(&mut self, error: Option<&Error>) {
        match error {
            None => self.completed += 1,
            Some(Error::Cancelled) => self.cancelled += 1,
            Some(_) => self.failed += 1,
        }
    }

    pub fn get(&self, rank: Rank) -> Option<&Entry> {
        self.entries.get(&rank)
    }

    pub fn get_mut(&mut self, rank: Rank) -> Option<&mut Entry> {
        self.entries.get_mut(&rank)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Rank, &Entry)> {
        self.entries.iter().map(|(&rank, entry)| (rank, entry))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Rank, &mut Entry)> {
        self.entries.iter_mut().map(|(&rank, entry)| (rank, entry))
    }

    pub fn of_set(&mut self, id: SetId) -> impl Iterator<Item = &mut Entry> {
        self.entries.values_mut().filter(move |entry| entry.set == id)
    }

    pub fn ranks_of(&mut self, id: SetId) -> Vec<Rank> {
        self.of_set(id).map(|entry| entry.work.ticket.rank).collect()
    }

    /// Keeps a partition's verified proof.
    pub fn proved(&mut self, rank: Rank, partition: usize, proof: Proved) {
        let Some(entry) = self.entries.get_mut(&rank) else { return };
        entry.proofs.insert(partition, proof);
        if entry.proofs.len() == entry.work.ticket.partitions {
            entry.proved_at = Some(Instant::now());
            self.finishing.push(rank);
        }
    }

    /// A job that has all its proofs, once.
    pub fn next_finished(&mut self) -> Option<(Arc<Work>, Vec<Groth16<Bls12>>)> {
        let entry = std::iter::from_fn(|| self.finishing.pop()).find_map(|rank| self.entries.get(&rank))?;
        Some((entry.work.clone(), entry.proofs.values().map(|(proof, _)| proof.clone()).collect()))
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.entries.values().filter_map(|entry| entry.work.deadline).min()
    }

    /// Whether it is time to give the heap's free memory back, which is then taken to be done.
    pub fn takes_a_tidying(&mut self) -> bool {
        self.entries.is_empty() && self.freed_bytes >= TIDY_BYTES && std::mem::take(&mut self.freed_bytes) > 0
    }

    pub fn describe(&self, status: &mut Status) {
        (status.completed, status.failed, status.cancelled) = (self.completed, self.failed, self.cancelled);
        let mut queues = BTreeMap::new();
        for entry in self.entries.values() {
            let kind = entry.work.ticket.kind;
            let queue = queues.entry(kind).or_insert(QueueStatus { kind, pending: 0, running: 0 });
            *if entry.started { &mut queue.running } else { &mut queue.pending } += 1;
        }
        status.queues = queues.into_values().collect();
    }
}
