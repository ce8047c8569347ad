//! What each device has in hand, what waits on it for a sweep, and whether it may be given work.

use std::sync::Arc;
use std::time::Duration;

use blstrs::Scalar;

use super::jobs::work::{Ticket, Work};
use super::key_cache::keys::Keys;
use super::key_cache::set::SetId;
use super::policy::priority::Priority;
use crate::backend::contract::Sums;
use crate::backend::deferred::Deferred;
use crate::engine::policy::blame::Health;
use crate::engine::policy::plan::Seat;
use crate::telemetry::status::Status;

/// A partition that has done its own part on a card. Its sums lack what a sweep adds.
pub struct Parked {
    pub work: Arc<Work>,
    pub partition: usize,
    pub set: SetId,
    pub sums: Sums,
    /// The public inputs in its witness.
    pub written: Vec<Scalar>,
    /// A fingerprint of that.
    pub witness: u64,
    /// The card's time on it so far.
    pub kernels: Duration,
    /// Whether an earlier run did not verify.
    pub examined: bool,
}

/// A partition or a batch in a worker's hands.
pub struct Held {
    pub worker: usize,
    pub set: SetId,
    /// Of a batch, the best job's.
    pub ticket: Arc<Ticket>,
    /// The lanes of the key that it takes.
    pub lanes: usize,
    pub is_sweep: bool,
}

#[derive(Default)]
struct Device {
    health: Health,
    held: Vec<Held>,
    parked: Vec<(Parked, Deferred)>,
}

/// By their positions.
pub struct Devices(Vec<Device>);

impl Devices {
    pub fn new(count: usize) -> Self {
        Self((0..count).map(|_| Device::default()).collect())
    }

    pub fn health(&mut self, device: usize) -> &mut Health {
        &mut self.0[device].health
    }

    /// Those that may be given work.
    pub fn in_service(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&device| self.0[device].health.in_service())
    }

    /// Those that can run a set's partitions.
    pub fn able<'a>(&'a self, keys: &'a Keys) -> impl Iterator<Item = usize> + 'a {
        self.in_service().filter(|&device| keys.on[device].is_some())
    }

    /// With no card left, trying one again is better than refusing all work until a restart.
    pub fn parole_if_all_are_out(&mut self) {
        if self.in_service().next().is_none() {
            self.0.iter_mut().for_each(|device| device.health.parole());
        }
    }

    pub fn held(&self, device: usize) -> &[Held] {
        &self.0[device].held
    }

    pub fn parked(&self, device: usize) -> impl Iterator<Item = &Parked> {
        self.0[device].parked.iter().map(|(parked, _)| parked)
    }

    /// The lanes of a set's key that parked partitions and workers have taken.
    pub fn lanes_taken(&self, device: usize, set: SetId) -> usize {
        let in_hand: usize = self.held(device).iter().filter(|held| held.set == set).map(|held| held.lanes).sum();
        in_hand + self.parked(device).filter(|parked| parked.set == set).count()
    }

    /// Whether any device still needs a set's keys.
    pub fn use_set(&self, set: SetId) -> bool {
        let uses =
            |device| self.held(device).iter().any(|it| it.set == set) || self.parked(device).any(|it| it.set == set);
        (0..self.0.len()).any(uses)
    }

    /// Gives a worker one partition.
    pub fn hold(&mut self, seat: &Seat, set: SetId, ticket: Arc<Ticket>) {
        self.0[seat.device].held.push(Held { worker: seat.number, set, ticket, lanes: 1, is_sweep: false });
    }

    /// Gives a worker up to `most` of the parked partitions of one set and priority, the best first.
    pub fn hold_batch(&mut self, seat: &Seat, set: SetId, priority: Priority, most: usize) -> Vec<(Parked, Deferred)> {
        let device = &mut self.0[seat.device];
        device.parked.sort_by_key(|(parked, _)| (parked.work.ticket.rank, parked.partition));
        let belongs = |parked: &Parked| parked.set == set && parked.work.ticket.rank.priority() == priority;
        let batch: Vec<_> = device.parked.extract_if(.., |(parked, _)| belongs(parked)).take(most).collect();
        let held = |ticket| Held { worker: seat.number, set, ticket, lanes: batch.len(), is_sweep: true };
        device.held.extend(batch.first().map(|(first, _)| held(first.work.ticket.clone())));
        batch
    }

    /// Frees the lanes of a worker's batch while it verifies, and tells its set.
    pub fn free_lanes(&mut self, seat: &Seat) -> Option<SetId> {
        let held = self.0[seat.device].held.iter_mut().find(|held| held.worker == seat.number)?;
        held.lanes = 0;
        Some(held.set)
    }

    pub fn release(&mut self, seat: &Seat) {
        self.0[seat.device].held.retain(|held| held.worker != seat.number);
    }

    pub fn park(&mut self, device: usize, parked: Parked, deferred: Deferred) {
        self.0[device].parked.push((parked, deferred));
    }

    /// Takes out the parked partitions that `goes` picks, and all on cards that are out of service.
    pub fn unpark(&mut self, goes: impl Fn(usize, &Parked) -> bool) -> Vec<(Parked, Deferred)> {
        let mut taken = Vec::new();
        for (device, Device { health, parked, .. }) in self.0.iter_mut().enumerate() {
            taken.extend(parked.extract_if(.., |(parked, _)| !health.in_service() || goes(device, parked)));
        }
        taken
    }

    /// Fills in a status whose devices are already listed.
    pub fn describe(&self, status: &mut Status, workers: usize) {
        for (device, shown) in self.0.iter().zip(&mut status.devices) {
            let best = device.held.iter().map(|held| &held.ticket).min_by_key(|ticket| ticket.rank);
            (shown.job, shown.kind) = best.map(|ticket| (ticket.id.clone(), ticket.kind)).unzip();
            shown.in_service = device.health.in_service();
            shown.faults = device.health.faults;
            shown.workers = workers;
        }
    }
}
