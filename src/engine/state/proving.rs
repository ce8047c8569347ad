//! What follows from a partition's result. [`blame`](crate::engine::policy::blame) explains how a wrong one is traced.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::State;
use crate::backend::contract::Sums;
use crate::backend::deferred::Deferred;
use crate::backend::fault::Fault;
use crate::engine::devices::Parked;
use crate::engine::jobs::work::Work;
use crate::engine::jobs::{Entry, Proved};
use crate::engine::key_cache::set::SetId;
use crate::engine::policy::blame::{Blame, History, Reload};
use crate::engine::policy::plan::Seat;
use crate::error::Error;
use crate::sys::files::Stamp;
use crate::telemetry::outcome::Interval;

/// What came of a partition.
pub enum Outcome {
    Proved(Box<Proved>),
    /// Its proof did not verify.
    Wrong(Box<Sums>),
    /// The set has other rows than the job's own circuit, whose rows have this digest.
    Foreign([u8; 16]),
    Failed(Fault),
    /// It waits for a sweep.
    Parked(Box<Parked>, Deferred),
    /// Its batch was spoilt, and another partition answers for that.
    Lost,
}

/// One run of a partition on a device.
pub struct Run {
    pub work: Arc<Work>,
    pub set: SetId,
    pub partition: usize,
    /// A fingerprint of its witness, if the circuit is a caller's.
    pub witness: u64,
    pub phases: Vec<Interval>,
    /// When the sweep that ended it ran.
    pub sweep: Option<Range<Instant>>,
}

/// What the end of a partition has brought to light.
pub enum Finding {
    /// This device erred.
    Fault { device: usize, in_service: bool },
    /// This derived key is intact by its checksums, and gives wrong proofs.
    WrongDerivedKey(PathBuf, Stamp),
    /// The derived key could not be read while it was streamed.
    UnusableDerivedKey(Error),
}

impl State {
    /// Ends a partition, whose keys the worker must have let go.
    pub fn proved(&mut self, seat: &Seat, run: &mut Run, outcome: Outcome) -> Option<Finding> {
        let (rank, &mut Run { set, partition, witness, .. }) = (run.work.ticket.rank, &mut *run);
        self.devices.release(seat);
        let Some(entry) = self.jobs.get_mut(rank).filter(|entry| entry.set() == set) else {
            // The job has ended, or has moved to another set.
            self.jobs.get_mut(rank).into_iter().for_each(|entry| entry.redo(partition));
            self.after.trash.push(Box::new(outcome));
            return None;
        };
        entry.book_phases(std::mem::take(&mut run.phases), run.sweep.take());
        let mut history = entry.history(partition);
        history.saw(witness);
        match outcome {
            Outcome::Proved(proof) => {
                self.jobs.proved(rank, partition, *proof);
                self.devices.health(seat.device).success();
                return self.vindicate(set, history);
            }
            Outcome::Parked(parked, deferred) => {
                self.devices.park(seat.device, *parked, deferred);
                self.unpark(|_, _| false);
                self.clear_the_way();
            }
            Outcome::Lost => entry.redo(partition),
            Outcome::Wrong(_) if self.sets[set].awaits_reload() => entry.redo(partition),
            Outcome::Wrong(sums) => {
                let blame = history.wrong(seat.device, *sums, self.sets[set].untried());
                return self.trace(run, history, blame);
            }
            Outcome::Foreign(rows) if entry.wanted.rows.is_none() => {
                entry.wanted.rows = Some(rows);
                entry.redo(partition);
                self.rehome(rank);
            }
            Outcome::Foreign(_) => {
                let problem =
                    "the circuit's constraints differ from one run to the next; they must not depend on chance";
                self.end(rank, Err(Error::Input(problem.to_owned())));
            }
            Outcome::Failed(Fault::Device(reason)) => {
                history.errored(seat.device);
                self.retry(run, history, &reason);
                return Some(self.fault(seat.device, &reason));
            }
            // Streamed points are read and tested as they are used, so a damaged file may only show now.
            Outcome::Failed(Fault::DerivedKey(error)) => {
                entry.redo(partition);
                return self.reload(set, Reload::WithoutDerivedKey).then_some(Finding::UnusableDerivedKey(error));
            }
            Outcome::Failed(fault) => {
                if matches!(fault, Fault::Parameters(_)) {
                    self.sets[set].retire();
                }
                self.end(rank, Err(fault.into()));
            }
        }
        None
    }

    /// Draws the conclusions from a good proof, after a partition's earlier runs.
    fn vindicate(&mut self, set: SetId, history: History<Sums>) -> Option<Finding> {
        self.sets.trust(set);
        if history.is_on_trial() {
            self.sets[set].acquit();
        }
        match history.exposed() {
            Blame::Device(device) => Some(self.fault(device, "it gave a wrong result")),
            Blame::DerivedKey => {
                self.sets[set].tried_derived_key().map(|(path, stamp)| Finding::WrongDerivedKey(path, stamp))
            }
            _ => None,
        }
    }

    /// Takes the next step in tracing a wrong result.
    fn trace(&mut self, run: &Run, history: History<Sums>, blame: Blame) -> Option<Finding> {
        let (rank, &Run { set, partition, .. }) = (run.work.ticket.rank, run);
        if blame == Blame::Parameters {
            self.sets[set].retire();
            self.end(rank, Err(bad_parameters(&self.sets[set].wanted.path, partition)));
            return None;
        }
        if history.has_varied() && history.exhausted() {
            let problem = format!(
                "no proof of partition {partition} verifies, though its witnesses are sound and differ from run to run; \
                 check that {} was made for exactly this circuit",
                self.sets[set].wanted.path.display()
            );
            self.end(rank, Err(Error::Input(problem)));
            return None;
        }
        if let Blame::Points(reload) = blame {
            self.reload(set, reload);
        }
        let reason = format!(
            "the card keeps miscalculating partition {partition}, whose witness is sound; check its cooling and its memory"
        );
        self.retry(run, history, &reason);
        if let Blame::Device(device) = blame { Some(self.fault(device, &reason)) } else { None }
    }

    /// Runs a partition again. If it has had all its runs, the job fails for `reason`.
    fn retry(&mut self, run: &Run, history: History<Sums>, reason: &str) {
        match self.jobs.get_mut(run.work.ticket.rank) {
            Some(entry) if !history.exhausted() => entry.retry(run.partition, history),
            _ => _ = self.end(run.work.ticket.rank, Err(Error::Device(reason.to_owned()))),
        }
    }

    /// As [`Set::reload`](crate::engine::key_cache::set::Set::reload).
    fn reload(&mut self, set: SetId, reload: Reload) -> bool {
        self.jobs.of_set(set).for_each(Entry::forgive);
        self.sets[set].reload(reload)
    }

    /// Counts a fault against a device.
    pub fn fault(&mut self, device: usize, reason: &str) -> Finding {
        self.devices.health(device).fault();
        self.unpark(|_, _| false);
        self.fail_stranded(&format!(
            "the last failed too often and was taken out of service: {reason}; if that goes on, restart the process"
        ));
        Finding::Fault { device, in_service: self.devices.health(device).in_service() }
    }
}

fn bad_parameters(path: &Path, partition: usize) -> Error {
    let problem = format!(
        "partition {partition} has a sound witness, yet gave the same proof that does not verify before and after a new \
         load, so the file is damaged or made for another circuit; download it again, or if `ringprover params check \
         --digests` finds it published and whole, try another card"
    );
    Error::parameters(path, problem)
}
