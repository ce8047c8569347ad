//! The jobs, the key cache and the devices under one lock, and the steps that span them.
//!
//! Each method is one short step that never blocks and never calls a job's or a backend's code. What takes
//! time, even a destructor, is handed back to the caller or left in [`State::after`].

pub mod keeping;
pub mod picking;
pub mod proving;
mod synthesis;

use std::sync::Arc;
use std::time::Instant;

use super::devices::{Devices, Parked};
use super::jobs::work::{Ticket, Work};
use super::jobs::{Entry, Jobs};
use super::key_cache::KeyCache;
use super::key_cache::keys::Wanted;
use super::key_cache::set::SetId;
use super::policy::order::Rank;
use super::policy::plan::ThreadPlan;
use super::policy::priority::Priority;
use crate::backend::contract::DeviceInfo;
use crate::error::{Error, Result};
use crate::telemetry::outcome::{Progress, Proof};
use crate::telemetry::status::{JobStatus, Status};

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
    pub jobs: Jobs,
    pub sets: KeyCache,
    pub devices: Devices,
    pub active_synth: usize,
    pub active_workers: usize,
    pub after: After,
    plan: Arc<ThreadPlan>,
    /// For each synthesis thread, the priority of the piece that it is on.
    synthesising: Vec<Option<Priority>>,
    /// Numbers the partitions in synthesis.
    serial: u64,
    /// What every call gets once the engine has stopped.
    closed: Option<Error>,
}

impl State {
    pub fn new(plan: Arc<ThreadPlan>, devices: &[DeviceInfo]) -> Self {
        Self {
            jobs: Jobs::default(),
            sets: KeyCache::new(plan.clone(), devices),
            devices: Devices::new(devices.len()),
            active_synth: plan.synth_threads,
            active_workers: plan.gpu_workers,
            after: After::default(),
            synthesising: vec![None; plan.synth.len()],
            serial: 0,
            closed: None,
            plan,
        }
    }

    /// Fails once the engine has stopped.
    pub fn require_open(&self) -> Result<()> {
        self.closed.clone().map_or(Ok(()), Err)
    }

    /// Makes a job or a preload a user of the set that it wants.
    pub fn join(&mut self, wanted: Wanted, user: Rank) -> SetId {
        self.devices.parole_if_all_are_out();
        self.sets.join(wanted, user)
    }

    /// Queues a job whose input is checked in `checks` pieces.
    pub fn enqueue(&mut self, work: Work, wanted: Wanted, checks: usize) {
        let rank = work.ticket.rank;
        let set = self.join(wanted.clone(), rank);
        self.jobs.add(work, wanted, set, checks);
        if let Err(error) = self.require_open() {
            self.end(rank, Err(error));
        }
    }

    /// Ends a job, unless it has ended already. Tells which.
    pub fn end(&mut self, rank: Rank, result: Result<Vec<u8>>) -> bool {
        let Some(mut entry) = self.jobs.remove(rank, result.as_ref().err()) else { return false };
        let result = result.map(|bytes| entry.proof(bytes));
        let (set, is_served) = (entry.set(), entry.is_started());
        // First, so that the caller is told even if the rest should panic.
        self.after.ended.push((entry, result));
        self.unpark(|_, parked| parked.work.ticket.rank == rank);
        self.sets.leave(set, rank, is_served);
        true
    }

    /// Ends the jobs whose deadlines have passed.
    pub fn expire(&mut self, now: Instant) {
        let is_late = |(_, entry): &(Rank, &Entry)| entry.work.deadline.is_some_and(|deadline| deadline <= now);
        for rank in self.jobs.iter().filter(is_late).map(|(rank, _)| rank).collect::<Vec<_>>() {
            self.end(rank, Err(Error::Expired));
        }
    }

    /// Moves a job to the set that it now wants, where its unproved partitions begin again.
    fn rehome(&mut self, rank: Rank) {
        self.unpark(|_, parked| parked.work.ticket.rank == rank);
        let Some(entry) = self.jobs.get_mut(rank) else { return };
        self.after.trash.push(entry.recall());
        self.sets.leave(entry.set(), rank, false);
        entry.move_to(self.sets.join(entry.wanted.clone(), rank));
        self.after.ring = true;
    }

    /// Sends back to be written again the parked partitions that `goes` picks, and those on cards out of service.
    fn unpark(&mut self, goes: impl Fn(usize, &Parked) -> bool) {
        let unparked = self.devices.unpark(goes);
        for (parked, _) in &unparked {
            self.jobs.get_mut(parked.work.ticket.rank).into_iter().for_each(|entry| entry.redo(parked.partition));
        }
        if !unparked.is_empty() {
            self.after.ring = true;
            self.after.trash.push(Box::new(unparked));
        }
    }

    /// Ends every job and every later call with `error`, and tells the threads to stop. This must work on a state that
    /// a panic has left half changed, so it trusts no part to agree with another.
    pub fn close(&mut self, error: &Error) {
        self.closed.get_or_insert_with(|| error.clone());
        self.sets.iter().for_each(|(_, set)| set.stop.raise());
        for rank in self.jobs.iter().map(|(rank, _)| rank).collect::<Vec<_>>() {
            self.after.ended.extend(self.jobs.remove(rank, Some(error)).map(|entry| (entry, Err(error.clone()))));
        }
        self.unpark(|_, _| true);
    }

    /// Whether some card has no partition in hand or in a ring beyond the one that it runs.
    pub fn hungry(&self) -> bool {
        let wanted = 2 * self.devices.in_service().count();
        let held: usize = self.devices.in_service().map(|device| self.devices.held(device).len()).sum();
        held + self.jobs.iter().flat_map(|(_, entry)| entry.ready()).take(wanted).count() < wanted
    }

    /// How far an unfinished job has come.
    pub fn progress(&self, rank: Rank) -> Option<Progress> {
        self.jobs.get(rank).map(|entry| entry.progress(self.sets[entry.set()].loading()))
    }

    /// Fills in what the state knows of a status whose devices are already listed.
    pub fn describe(&self, status: &mut Status) {
        self.jobs.describe(status);
        let job = |(rank, entry): (Rank, &Entry)| {
            let Ticket { id, kind, submitted, .. } = &*entry.work.ticket;
            let (priority, age, progress) = (rank.priority().into(), submitted.elapsed(), self.progress(rank)?);
            Some(JobStatus { id: id.clone(), kind, priority, age, progress })
        };
        status.jobs = self.jobs.iter().filter_map(job).collect();
        self.devices.describe(status, self.active_workers);
        self.sets.describe(status, |user| self.jobs.get(user).is_some());
    }
}
