//! What is queued, loaded and running. One lock guards it all.
//!
//! Each method is one short step that never blocks and never calls a job's or a backend's code. What takes
//! time, even a destructor, is handed back to the caller or left in [`State::after`].

mod batches;
mod keeping;
mod proving;
mod sets;
mod synthesis;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bellperson::groth16::Proof as Groth16;
use blstrs::Bls12;

pub use self::batches::{Batch, Parked};
pub use self::keeping::Chore;
pub use self::proving::{Finding, Outcome, Pickup, Task};
pub use self::sets::{Keys, Need, NodeRing, RingMemory, Set, SetId, Stage, Wanted};
pub use self::synthesis::{Cut, Piece, SpanTask};
use super::jobs::work::Work;
use super::policy::blame::{Health, History};
use super::policy::order::Rank;
use super::policy::plan::Plan;
use super::policy::priority::Priority;
use super::policy::residency::Room;
use crate::backend::contract::{DeviceInfo, Rest, Sums};
use crate::error::{Error, Result};
use crate::telemetry::outcome::{Progress, Proof, Timings};
use crate::telemetry::status::{CircuitStatus, QueueStatus, Status};
use crate::telemetry::timeline::Cause;

/// Work for a thread, or else why there is none. No cause means that no job needs the thread.
pub type Found<T> = std::result::Result<T, Option<Cause>>;

/// An unfinished job. Each partition is in `todo`, `open` or `ready`, or with a worker, parked or proved.
pub struct Entry {
    pub work: Arc<Work>,
    wanted: Wanted,
    set: SetId,
    cut: synthesis::Cutting,
    checks: synthesis::Checks,
    todo: BTreeSet<usize>,
    open: Vec<synthesis::Open>,
    ready: Vec<synthesis::Ready>,
    proofs: BTreeMap<usize, Groth16<Bls12>>,
    failures: BTreeMap<usize, History<Sums>>,
    started: bool,
    timings: Timings,
}

/// A partition or a batch in a worker's hands.
struct Held {
    worker: usize,
    set: SetId,
    /// Of a batch, the best job's.
    ticket: Arc<super::jobs::work::Ticket>,
    /// The lanes of the key that it takes.
    lanes: usize,
    is_sweep: bool,
}

#[derive(Default)]
struct Device {
    health: Health,
    held: Vec<Held>,
    parked: Vec<(Parked, Rest)>,
}

/// What a step leaves to be done once the lock is let go.
#[derive(Default)]
pub struct After {
    /// Whether a sleeping thread may now have something to do.
    pub ring: bool,
    /// Jobs whose callers are to be told.
    pub ended: Vec<(Entry, Result<Proof>)>,
    /// Things that may be slow to drop.
    pub trash: Vec<Box<dyn Send>>,
}

pub struct State {
    plan: Arc<Plan>,
    /// The memory for parameter sets.
    capacity: Room,
    jobs: BTreeMap<Rank, Entry>,
    sets: BTreeMap<SetId, Set>,
    devices: Vec<Device>,
    /// For each synthesis thread, the priority of the piece that it is on.
    synthesising: Vec<Option<Priority>>,
    /// Jobs whose partitions are all proved, and which wait for a thread to join them.
    finishing: Vec<Rank>,
    /// Numbers sets, partitions in synthesis and uses of sets.
    serial: u64,
    /// Jobs that were completed, failed and were cancelled.
    totals: [u64; 3],
    /// The inputs of the jobs that have ended since the heap was last tidied.
    freed_bytes: u64,
    /// For each device, whether its memory is the host's, and only borrowed while there are jobs.
    borrowed: Vec<bool>,
    pub active_synth: usize,
    pub active_workers: usize,
    pub closing: bool,
    pub after: After,
}

impl State {
    pub fn new(plan: Arc<Plan>, devices: &[DeviceInfo]) -> Self {
        Self {
            devices: devices.iter().map(|_| Device::default()).collect(),
            capacity: Room {
                host: plan.set_bytes(),
                devices: devices.iter().map(|device| device.budget_bytes).collect(),
            },
            borrowed: devices.iter().map(|device| device.is_borrowed).collect(),
            jobs: BTreeMap::new(),
            sets: BTreeMap::new(),
            synthesising: vec![None; plan.synth.len()],
            finishing: Vec::new(),
            serial: 0,
            totals: [0; 3],
            freed_bytes: 0,
            active_synth: plan.synth_threads,
            active_workers: plan.gpu_workers,
            closing: false,
            after: After::default(),
            plan,
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Queues a job whose input is checked in `checks` pieces.
    pub fn enqueue(&mut self, work: Work, wanted: Wanted, checks: usize) {
        let (rank, partitions) = (work.ticket.rank, work.ticket.partitions);
        let entry = Entry {
            work: Arc::new(work),
            set: self.join(wanted.clone(), rank),
            wanted,
            cut: synthesis::Cutting::Due,
            checks: synthesis::Checks::new(checks),
            todo: (0..partitions).collect(),
            open: Vec::new(),
            ready: Vec::new(),
            proofs: BTreeMap::new(),
            failures: BTreeMap::new(),
            started: false,
            timings: Timings { partitions, ..Timings::default() },
        };
        self.jobs.insert(rank, entry);
    }

    /// Ends a job, unless it has ended already. Tells which.
    pub fn end(&mut self, rank: Rank, result: Result<Vec<u8>>) -> bool {
        let Some(mut entry) = self.jobs.remove(&rank) else { return false };
        entry.work.ticket.stop();
        self.freed_bytes += entry.work.queued.bytes();
        self.unpark_stranded();
        self.leave(entry.set, rank, entry.started);
        self.totals[result.as_ref().map_or_else(|error| if *error == Error::Cancelled { 2 } else { 1 }, |_| 0)] += 1;
        let timings = Timings { total: entry.work.ticket.submitted.elapsed(), ..std::mem::take(&mut entry.timings) };
        self.after.ended.push((entry, result.map(|bytes| Proof { bytes, timings })));
        true
    }

    /// Counts a failure outside any job.
    pub fn count_failure(&mut self) {
        self.totals[1] += 1;
    }

    /// Cancels every job, and tells the threads to stop.
    pub fn close(&mut self) {
        self.closing = true;
        self.sets.values().for_each(|set| set.stop.raise());
        while let Some((&rank, _)) = self.jobs.first_key_value() {
            self.end(rank, Err(Error::Cancelled));
        }
    }

    /// Gives up all that is loaded. The threads must have stopped.
    pub fn unload(&mut self) {
        self.after.trash.push(Box::new(std::mem::take(&mut self.sets)));
    }

    /// Whether some card has no partition in hand or in a ring beyond the one that it runs.
    pub fn hungry(&self) -> bool {
        let in_service = self.devices.iter().filter(|device| device.health.in_service()).count();
        let held = self.devices.iter().flat_map(|device| &device.held).count();
        let ready = self.jobs.values().flat_map(|entry| &entry.ready).take(2 * in_service).count();
        held + ready < 2 * in_service
    }

    /// How far an unfinished job has come.
    pub fn progress(&self, rank: Rank) -> Option<Progress> {
        let entry = self.jobs.get(&rank)?;
        let (partitions, proved, started) = (entry.work.ticket.partitions, entry.proofs.len(), entry.started);
        Some(Progress { partitions, proved, started, finished: false, loading: self.sets[&entry.set].loading() })
    }

    /// Fills in what the state knows of a status whose devices are already listed.
    pub fn describe(&self, status: &mut Status) {
        [status.completed, status.failed, status.cancelled] = self.totals;
        for (index, (device, shown)) in self.devices.iter().zip(&mut status.devices).enumerate() {
            let best = device.held.iter().map(|held| &held.ticket).min_by_key(|ticket| ticket.rank);
            (shown.job, shown.kind) = best.map(|ticket| (ticket.id.clone(), ticket.kind)).unzip();
            (shown.in_service, shown.faults) = (device.health.in_service(), device.health.faults);
            (shown.workers, shown.budget_bytes) = (self.active_workers, self.room(index));
        }
        let mut queues = BTreeMap::new();
        for entry in self.jobs.values() {
            let kind = entry.work.ticket.kind;
            let queue = queues.entry(kind).or_insert(QueueStatus { kind, pending: 0, running: 0 });
            *if entry.started { &mut queue.running } else { &mut queue.pending } += 1;
        }
        status.queues = queues.into_values().collect();
        for (&id, set) in self.sets.iter().filter(|(_, set)| !matches!(set.stage, Stage::Failed(_))) {
            let slots = set.rings.iter().map(|ring| ring.ring.occupancy());
            let (free_slots, slots) = slots.fold((0, 0), |sum, ring| (sum.0 + ring.0, sum.1 + ring.1));
            status.ring_bytes += set.rings.iter().map(|ring| ring.bytes).sum::<u64>();
            status.memory_used_bytes += set.holds.host;
            status.circuits.push(CircuitStatus {
                name: set.wanted.name.clone(),
                parameters: set.wanted.path.clone(),
                loaded: set.keys().is_some(),
                derived: set.keys().is_some_and(|keys| keys.derived),
                host_bytes: set.holds.host,
                device_bytes: set.holds.devices.iter().sum(),
                streamed_bytes: set.keys().map_or(0, |keys| keys.streamed_bytes),
                unloaded_bytes: set.keys().map_or(0, |keys| keys.unloaded_bytes),
                jobs: self.jobs.values().filter(|entry| entry.set == id).count(),
                slots,
                free_slots,
            });
        }
    }
}
