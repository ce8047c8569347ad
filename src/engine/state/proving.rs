//! The steps of the GPU workers: taking a witness, and what follows from its result.

use std::path::PathBuf;
use std::sync::Arc;

use bellperson::groth16::Proof as Groth16;
use blstrs::Bls12;

use super::synthesis::{Cutting, Ready};
use super::{Batch, Entry, Found, Held, Keys, Parked, RingMemory, SetId, State};
use crate::backend::contract::{Rest, Sums};
use crate::engine::jobs::work::Work;
use crate::engine::policy::blame::{Blame, History, Reload};
use crate::engine::policy::order::{Duty, Rank, defers};
use crate::engine::policy::plan::Seat;
use crate::engine::sync::ring::Filled;
use crate::error::Error;
use crate::r1cs::witness::Layout;
use crate::sys::files::Stamp;
use crate::telemetry::outcome::Interval;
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

/// What came of a partition.
pub enum Outcome {
    Proved(Box<Groth16<Bls12>>),
    /// Its proof did not verify.
    Wrong(Box<Sums>),
    /// Its witness was examined and found false.
    Refuted(Error),
    /// The set has other rows than the job's own circuit, whose rows have this digest.
    Foreign([u8; 16]),
    Failed(Error),
    /// It waits for a sweep.
    Parked(Box<Parked>, Rest),
    /// Its batch was spoilt, and another partition answers for that.
    Lost,
}

/// What the end of a partition has brought to light.
pub enum Finding {
    /// This device erred.
    Fault(usize),
    /// This derived key is intact by its checksums, and gives wrong proofs.
    WrongDerivedKey(PathBuf, Stamp),
    /// The derived key could not be read while it was streamed.
    UnusableDerivedKey(Error),
}

impl State {
    /// The best witness or batch that a worker may take.
    pub fn next_task(&mut self, seat: &Seat) -> Found<Task> {
        let device = &self.devices[seat.device];
        if !device.health.in_service() {
            return Err(None);
        }
        let active =
            |held: &&Held| matches!(self.plan.workers[held.worker].duty, Duty::Ordinary(n) if n < self.active_workers);
        let all_busy = device.held.iter().filter(active).count() == self.active_workers;
        let lowest = device.held.iter().map(|held| held.ticket.rank.priority()).min().filter(|_| all_busy);

        let mut cause = None;
        let admits = |rank: Rank| seat.duty.admits(rank.priority(), self.active_workers, lowest);
        let found = self.jobs.iter().take_while(|&(&rank, _)| admits(rank)).find_map(|(&rank, entry)| {
            self.choose(entry, seat).map(|at| (rank, at)).map_err(|found| cause = cause.or(found)).ok()
        });
        let comes_first = |rank: Rank| admits(rank) && found.is_none_or(|(other, _)| rank <= other);
        if let Some(due) = self.due(seat.device).filter(|due| comes_first(due.rank)) {
            self.after.ring = true;
            return self.take_batch(seat, due).map(Task::Sweep).ok_or(None);
        }
        let (rank, at) = found.ok_or(cause)?;

        let entry = self.jobs.get_mut(&rank).ok_or(None)?;
        let (Some(keys), Cutting::Done(cut)) = (self.sets[&entry.set].keys(), &entry.cut) else { return Err(None) };
        let Ready { partition, node, slot } = entry.ready.remove(at);
        let examine = entry.failures.get(&partition).is_some_and(History::needs_examining);
        let (work, set) = (entry.work.clone(), entry.set);
        let held = Held { worker: seat.number, set, ticket: work.ticket.clone(), lanes: 1, is_sweep: false };
        self.devices[seat.device].held.push(held);
        self.after.ring = true;
        Ok(Task::Partition(
            Pickup { work, partition, set, keys: keys.clone(), layout: cut.layout, node, examine },
            slot,
        ))
    }

    /// Which of a job's ready witnesses a worker should take. The local ring comes first only within a job:
    /// across jobs, a busy node would leave the witnesses of the others lying for ever.
    fn choose(&self, entry: &Entry, seat: &Seat) -> Found<usize> {
        if entry.todo.is_empty() && entry.open.is_empty() && entry.ready.is_empty() {
            return Err(None);
        }
        let set = &self.sets[&entry.set];
        let keys = set.keys().filter(|_| !set.draining).ok_or(set.obstacle())?;
        let has_lane =
            |device| self.lanes_taken(device, entry.set).iter().sum::<usize>() < keys.footprints[device].lanes;
        if keys.on[seat.device].is_none() || !has_lane(seat.device) {
            return Err(None);
        }
        if entry.ready.is_empty() {
            return Err(Some(Cause::RingEmpty));
        }
        let suits = |ready: &Ready| {
            let avoided = entry.failures.get(&ready.partition).and_then(History::avoids);
            let mut others = self.able(keys).filter(|&other| other != seat.device && Some(other) != avoided);
            let held = |device: usize| self.devices[device].held.len();
            if avoided == Some(seat.device) {
                others.next().is_none()
            } else {
                !defers(held(seat.device), others.filter(|&other| has_lane(other)).map(held), self.active_workers)
            }
        };
        let suitable = entry.ready.iter().enumerate().filter(|(_, ready)| suits(ready));
        suitable.min_by_key(|(_, ready)| (ready.node != seat.node, ready.partition)).map(|(at, _)| at).ok_or(None)
    }

    /// The devices that can run a set's partitions.
    fn able<'a>(&'a self, keys: &'a Keys) -> impl Iterator<Item = usize> + 'a {
        (0..self.devices.len()).filter(|&device| keys.on[device].is_some() && self.devices[device].health.in_service())
    }

    /// Ends a partition of a [`Task`], whose keys the worker must have let go.
    pub fn proved(
        &mut self,
        seat: &Seat,
        (rank, id): (Rank, SetId),
        partition: usize,
        outcome: Outcome,
        phases: Vec<Interval>,
    ) -> Option<Finding> {
        self.devices[seat.device].held.retain(|held| held.worker != seat.number);
        let Some(entry) = self.jobs.get_mut(&rank) else {
            self.after.trash.push(Box::new(outcome));
            return None;
        };
        entry.timings.phases.extend(phases);
        if id != entry.set {
            entry.todo.insert(partition);
            self.after.trash.push(Box::new(outcome));
            return None;
        }
        let set = self.sets.get_mut(&id)?;
        let mut history = entry.failures.get(&partition).cloned().unwrap_or_default();

        let (culprit, error) = match outcome {
            Outcome::Parked(parked, rest) => {
                self.devices[seat.device].parked.push((*parked, rest));
                self.unpark_stranded();
                return None;
            }
            Outcome::Lost => {
                entry.todo.insert(partition);
                return None;
            }
            Outcome::Proved(proof) => {
                self.devices[seat.device].health.success();
                entry.proofs.insert(partition, *proof);
                if entry.proofs.len() == entry.work.ticket.partitions {
                    self.finishing.push(rank);
                }
                set.is_reloaded &= !history.is_on_trial();
                let derived_key = set.derived_key.clone().zip(set.derived_stamp);
                self.trust(id);
                return match history.exposed() {
                    Blame::Device(device) => Some(self.fault(device, "it gave a wrong result")),
                    Blame::DerivedKey => derived_key.map(|(path, stamp)| Finding::WrongDerivedKey(path, stamp)),
                    _ => None,
                };
            }
            Outcome::Foreign(rows) => {
                entry.todo.insert(partition);
                if entry.wanted.rows.replace(rows).is_none() {
                    self.rehome(rank);
                } else {
                    let problem =
                        "the circuit's constraints differ from one run to the next; they must not depend on chance";
                    self.end(rank, Err(Error::Input(problem.to_owned())));
                }
                return None;
            }
            // These points are under suspicion already.
            Outcome::Wrong(_) if set.awaits_reload => {
                entry.todo.insert(partition);
                return None;
            }
            // Streamed points are read and tested as they are used, so a damaged file may only show now.
            Outcome::Failed(ref error @ (Error::Parameters { ref path, .. } | Error::Io { ref path, .. })) => {
                if set.derived_key.as_ref() != Some(path) {
                    set.current = false;
                    self.end(rank, Err(error.clone()));
                    return None;
                }
                entry.todo.insert(partition);
                let is_news = !set.shuns_derived_key;
                self.reload(id, Reload::WithoutDerivedKey);
                return is_news.then(|| Finding::UnusableDerivedKey(error.clone()));
            }
            Outcome::Failed(error @ Error::Device(_)) => {
                history.errored(seat.device);
                (Some(seat.device), error)
            }
            Outcome::Refuted(error) | Outcome::Failed(error) => {
                self.end(rank, Err(error));
                return None;
            }
            Outcome::Wrong(sums) => {
                let culprit = match history.wrong(seat.device, *sums, set.untried()) {
                    Blame::Open | Blame::DerivedKey => None,
                    Blame::Device(device) => Some(device),
                    Blame::Points(reload) => {
                        self.reload(id, reload);
                        let entry = self.jobs.get_mut(&rank)?;
                        entry.failures.insert(partition, history);
                        entry.todo.insert(partition);
                        return None;
                    }
                    Blame::Parameters => {
                        set.current = false;
                        let error = bad_parameters(set, partition);
                        self.end(rank, Err(error));
                        return None;
                    }
                };
                let problem = format!(
                    "the card keeps miscalculating partition {partition}, whose witness is sound; check its cooling and its memory"
                );
                (culprit, Error::Device(problem))
            }
        };
        let reason = if let Error::Device(reason) = &error { reason.clone() } else { error.to_string() };
        if history.exhausted() {
            self.end(rank, Err(error));
        } else {
            entry.failures.insert(partition, history);
            entry.todo.insert(partition);
        }
        culprit.map(|device| self.fault(device, &reason))
    }

    /// Has a set loaded again once the partitions in hand have ended. What was held against its present points
    /// is forgotten, or each partition that met them would count as a fault of its own.
    fn reload(&mut self, id: SetId, reload: Reload) {
        self.jobs.values_mut().filter(|entry| entry.set == id).for_each(|entry| entry.failures.clear());
        let set = self.set(id);
        (set.awaits_reload, set.draining) = (true, true);
        set.shuns_derived_key |= reload == Reload::WithoutDerivedKey;
    }

    /// Counts a fault against a device.
    pub fn fault(&mut self, device: usize, reason: &str) -> Finding {
        self.devices[device].health.fault();
        self.unpark_stranded();
        self.fail_stranded(&format!(
            "the last failed too often and was taken out of service: {reason}; if that goes on, restart the process"
        ));
        Finding::Fault(device)
    }

    /// Fails the jobs of each set that no device in service has. With all of them out, a kept set stays, since
    /// the next request puts them back.
    pub(super) fn fail_stranded(&mut self, why: &str) {
        let stranded =
            self.sets.iter().filter(|(_, set)| set.keys().is_some_and(|keys| self.able(keys).next().is_none()));
        for id in stranded.map(|(&id, _)| id).collect::<Vec<_>>() {
            let (are_all_out, set) = (self.in_service().is_empty(), self.set(id));
            set.current &= set.wanted.kept && are_all_out;
            let error = Error::Device(format!("no card is left for circuit {}, as {why}", set.wanted.name));
            for rank in self.jobs_of(id) {
                self.end(rank, Err(error.clone()));
            }
        }
    }
}

fn bad_parameters(set: &super::Set, partition: usize) -> Error {
    let problem = format!(
        "partition {partition} has a sound witness, yet gave the same proof that does not verify before and after a new \
         load, so the file is damaged or made for another circuit; download it again, or if `ringprover params check \
         --digests` finds it published and whole, try another card"
    );
    Error::Parameters { path: set.wanted.path.clone(), problem }
}
