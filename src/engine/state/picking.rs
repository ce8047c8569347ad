//! What a GPU worker takes next: a witness, or a batch of parked partitions for a sweep.

use std::sync::Arc;

use super::State;
use crate::backend::deferred::Deferred;
use crate::engine::devices::Parked;
use crate::engine::jobs::synthesis::Ready;
use crate::engine::jobs::work::Work;
use crate::engine::jobs::{Entry, Found};
use crate::engine::key_cache::keys::{Keys, RingMemory};
use crate::engine::key_cache::set::{Set, SetId};
use crate::engine::policy::batch::{Capacity, Member, due};
use crate::engine::policy::order::{Duty, Rank, defers};
use crate::engine::policy::plan::Seat;
use crate::engine::policy::priority::Priority;
use crate::engine::sync::interlock::Claim;
use crate::engine::sync::ring::Filled;
use crate::r1cs::witness::Layout;
use crate::telemetry::timeline::Cause;

/// What a worker is to do.
pub enum Task {
    Partition(Pickup, Filled<RingMemory>),
    Sweep(Batch),
}

/// A partition for a worker.
pub struct Pickup {
    pub work: Arc<Work>,
    pub partition: usize,
    pub set: SetId,
    pub keys: Arc<Keys>,
    pub layout: Layout,
    /// The node of the ring.
    pub node: usize,
    /// Whether an earlier run did not verify, so that the witness is to be examined.
    pub examine: bool,
}

/// Partitions for a worker to sweep: at least one, the best first.
pub struct Batch {
    pub keys: Arc<Keys>,
    pub parked: Vec<Parked>,
    pub deferred: Vec<Deferred>,
}

/// A sweep that is due.
struct Due {
    rank: Rank,
    priority: Priority,
    set: SetId,
}

impl State {
    /// The best witness or batch that a worker may take.
    pub fn next_task(&mut self, seat: &Seat) -> Found<Task> {
        if !self.devices.health(seat.device).in_service() {
            return Err(None);
        }
        let held = self.devices.held(seat.device);
        let is_active =
            |worker: usize| matches!(self.plan.workers[worker].duty, Duty::Ordinary(n) if n < self.active_workers);
        let all_busy = held.iter().filter(|held| is_active(held.worker)).count() == self.active_workers;
        let lowest = held.iter().map(|held| held.ticket.rank.priority()).min().filter(|_| all_busy);

        let mut cause = None;
        let admits = |rank: Rank| seat.duty.admits(rank.priority(), self.active_workers, lowest);
        let found = self.jobs.iter().take_while(|&(rank, _)| admits(rank)).find_map(|(rank, entry)| {
            self.choose(entry, seat).map(|at| (rank, at)).map_err(|found| cause = cause.or(found)).ok()
        });
        let comes_first = |rank: Rank| admits(rank) && found.is_none_or(|(other, _)| rank <= other);
        if let Some(due) = self.due(seat.device).filter(|due| comes_first(due.rank)) {
            self.after.ring = true;
            return self.take_batch(seat, due).map(Task::Sweep).ok_or(None);
        }
        let (rank, at) = found.ok_or(cause)?;

        let entry = self.jobs.get_mut(rank).ok_or(None)?;
        let set = entry.set();
        let (keys, layout) = self.sets[set].keys().cloned().zip(entry.layout()).ok_or(None)?;
        let Ready { partition, node, slot } = entry.take_ready(at);
        let examine = entry.history(partition).needs_examining();
        self.devices.hold(seat, set, entry.work.ticket.clone());
        self.after.ring = true;
        Ok(Task::Partition(Pickup { work: entry.work.clone(), partition, set, keys, layout, node, examine }, slot))
    }

    /// Which of a job's ready witnesses a worker should take. The local ring comes first only within a job:
    /// across jobs, a busy node would leave the witnesses of the others lying for ever.
    fn choose(&self, entry: &Entry, seat: &Seat) -> Found<usize> {
        if entry.queued() == 0 {
            return Err(None);
        }
        let set = &self.sets[entry.set()];
        let keys = set.keys().filter(|_| !set.is_draining()).ok_or(set.obstacle())?;
        let has_lane = |device| self.devices.lanes_taken(device, entry.set()) < keys.footprints[device].lanes;
        if keys.on[seat.device].is_none() || !has_lane(seat.device) {
            return Err(None);
        }
        if entry.ready().is_empty() {
            return Err(Some(Cause::RingEmpty));
        }
        let suits = |ready: &Ready| {
            let avoided = entry.history(ready.partition).avoids();
            let mut others = self.devices.able(keys).filter(|&other| other != seat.device && Some(other) != avoided);
            let held = |device: usize| self.devices.held(device).len();
            if avoided == Some(seat.device) {
                others.next().is_none()
            } else {
                !defers(held(seat.device), others.filter(|&other| has_lane(other)).map(held), self.active_workers)
            }
        };
        let suitable = entry.ready().iter().enumerate().filter(|(_, ready)| suits(ready));
        suitable.min_by_key(|(_, ready)| (ready.node != seat.node, ready.partition)).map(|(at, _)| at).ok_or(None)
    }

    /// The best sweep that is due on a device.
    fn due(&self, device: usize) -> Option<Due> {
        let of_set = |(id, set): (SetId, &Set)| {
            let parked = self.devices.parked(device).filter(|parked| parked.set == id).count();
            let footprint = set.keys().filter(|_| parked > 0)?.footprints[device];
            let member = |&rank: &Rank| {
                let queued = self.jobs.get(rank)?.queued() * usize::from(!set.is_draining());
                let running =
                    self.devices.held(device).iter().filter(|held| held.ticket.rank == rank && !held.is_sweep);
                let parked = self.devices.parked(device).filter(|parked| parked.work.ticket.rank == rank).count();
                Some(Member { rank, parked, coming: queued + running.count() })
            };
            let is_bus_bound = set.bus_bound.contains(&device);
            let capacity = Capacity { batch: footprint.batch, is_full: parked == footprint.lanes, is_bus_bound };
            let (priority, rank) = due(&set.users().iter().filter_map(member).collect::<Vec<_>>(), capacity)?;
            Some(Due { rank, priority, set: id })
        };
        self.sets.iter().filter_map(of_set).min_by_key(|due| due.rank)
    }

    /// The best sweep that is due, if it may run in a turn with this claim.
    pub fn take_batch_under(&mut self, seat: &Seat, claim: Claim) -> Option<Batch> {
        let due = self.due(seat.device).filter(|due| (due.set, due.priority as u8) == (claim.key, claim.priority))?;
        self.take_batch(seat, due)
    }

    fn take_batch(&mut self, seat: &Seat, Due { priority, set, .. }: Due) -> Option<Batch> {
        let keys = self.sets[set].keys()?.clone();
        let batch = self.devices.hold_batch(seat, set, priority, keys.footprints[seat.device].batch);
        let (parked, deferred): (Vec<_>, _) = batch.into_iter().unzip();
        (!parked.is_empty()).then_some(Batch { keys, parked, deferred })
    }

    /// Notes that a worker's sweep has ended.
    pub fn swept(&mut self, seat: &Seat, is_bus_bound: bool) {
        if let Some(set) = self.devices.free_lanes(seat) {
            self.sets[set].has_given_up = false;
            self.sets[set].bus_bound.extend(is_bus_bound.then_some(seat.device));
        }
    }
}
