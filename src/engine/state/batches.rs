//! Partitions that have done their own part on a card, and wait there for a sweep that they share.

use std::sync::Arc;
use std::time::Duration;

use blstrs::Scalar;

use super::{Held, Keys, SetId, State};
use crate::backend::contract::{Rest, Sums};
use crate::engine::jobs::work::Work;
use crate::engine::policy::batch::{Capacity, Member, due};
use crate::engine::policy::order::Rank;
use crate::engine::policy::plan::Seat;
use crate::engine::policy::priority::Priority;
use crate::engine::sync::interlock::Claim;

/// A partition whose sums lack what a sweep adds.
pub struct Parked {
    pub work: Arc<Work>,
    pub partition: usize,
    pub set: SetId,
    pub sums: Sums,
    /// The public inputs in its witness.
    pub written: Vec<Scalar>,
    /// The card's time on it so far.
    pub kernels: Duration,
    /// Whether an earlier run did not verify.
    pub examined: bool,
}

/// Partitions for a worker to sweep: at least one, the best first.
pub struct Batch {
    pub keys: Arc<Keys>,
    pub parked: Vec<Parked>,
    pub rests: Vec<Rest>,
}

/// A sweep that is due.
pub(super) struct Due {
    pub rank: Rank,
    priority: Priority,
    set: SetId,
}

impl State {
    /// The lanes of a set's key that are taken: by parked partitions, and by workers.
    pub(super) fn lanes_taken(&self, device: usize, set: SetId) -> [usize; 2] {
        let device = &self.devices[device];
        let parked = device.parked.iter().filter(|(parked, _)| parked.set == set).count();
        [parked, device.held.iter().filter(|held| held.set == set).map(|held| held.lanes).sum()]
    }

    /// The best sweep that is due on a device.
    pub(super) fn due(&self, device: usize) -> Option<Due> {
        let on_card = &self.devices[device];
        let has_parked = |id: SetId| on_card.parked.iter().any(|(parked, _)| parked.set == id);
        let of_set = |(&id, set): (&SetId, &super::Set)| {
            let footprint = set.keys().filter(|_| has_parked(id))?.footprints[device];
            let member = |&rank: &Rank| {
                let entry = self.jobs.get(&rank)?;
                let queued = if set.draining { 0 } else { entry.todo.len() + entry.open.len() + entry.ready.len() };
                let running = on_card.held.iter().filter(|held| held.ticket.rank == rank && !held.is_sweep).count();
                let parked = on_card.parked.iter().filter(|(parked, _)| parked.work.ticket.rank == rank).count();
                Some(Member { rank, parked, coming: queued + running })
            };
            let (is_full, is_bus_bound) =
                (self.lanes_taken(device, id)[0] == footprint.lanes, set.bus_bound.contains(&device));
            let members: Vec<_> = set.users.iter().filter_map(member).collect();
            let (priority, rank) = due(&members, Capacity { batch: footprint.batch, is_full, is_bus_bound })?;
            Some(Due { rank, priority, set: id })
        };
        self.sets.iter().filter_map(of_set).min_by_key(|due| due.rank)
    }

    /// The best sweep that is due, if it may run in a turn with this claim.
    pub fn take_batch_under(&mut self, seat: &Seat, claim: Claim) -> Option<Batch> {
        let due = self.due(seat.device).filter(|due| (due.set, due.priority as u8) == (claim.key, claim.priority))?;
        self.take_batch(seat, due)
    }

    pub(super) fn take_batch(&mut self, seat: &Seat, Due { priority, set, .. }: Due) -> Option<Batch> {
        let (keys, device) = (self.sets[&set].keys()?.clone(), &mut self.devices[seat.device]);
        device.parked.sort_by_key(|(parked, _)| (parked.work.ticket.rank, parked.partition));
        let belongs =
            |(parked, _): &mut (Parked, Rest)| parked.set == set && parked.work.ticket.rank.priority() == priority;
        let (parked, rests): (Vec<_>, Vec<_>) =
            device.parked.extract_if(.., belongs).take(keys.footprints[seat.device].batch).unzip();
        let ticket = parked.first()?.work.ticket.clone();
        device.held.push(Held { worker: seat.number, set, ticket, lanes: parked.len(), is_sweep: true });
        Some(Batch { keys, parked, rests })
    }

    /// Notes that a worker's sweep has ended, so that its lanes are free while it verifies.
    pub fn swept(&mut self, seat: &Seat, is_bus_bound: bool) {
        for held in self.devices[seat.device].held.iter_mut().filter(|held| held.worker == seat.number) {
            held.lanes = 0;
            self.sets.entry(held.set).and_modify(|set| set.bus_bound.extend(is_bus_bound.then_some(seat.device)));
        }
    }

    /// Drops the parked partitions of jobs that have ended, and sends those on cards that are out of service
    /// back to be written again.
    pub(super) fn unpark_stranded(&mut self) {
        for device in &mut self.devices {
            let in_service = device.health.in_service();
            let is_stranded =
                |(parked, _): &mut (Parked, Rest)| !in_service || parked.work.ticket.still_wanted().is_err();
            for stranded in device.parked.extract_if(.., is_stranded) {
                self.jobs
                    .entry(stranded.0.work.ticket.rank)
                    .and_modify(|entry| _ = entry.todo.insert(stranded.0.partition));
                self.after.trash.push(Box::new(stranded));
            }
        }
    }
}
