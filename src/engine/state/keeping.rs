//! The steps of the keeper and the loaders: loading sets, and evicting them.

use std::sync::Arc;

use bellperson::groth16::Proof as Groth16;
use blstrs::Bls12;

use super::State;
use crate::backend::fault::Fault;
use crate::engine::devices::Parked;
use crate::engine::jobs::Entry;
use crate::engine::jobs::work::Work;
use crate::engine::key_cache::Eviction;
use crate::engine::key_cache::keys::Keys;
use crate::engine::key_cache::set::{Set, SetId, Stage};
use crate::engine::policy::batch::MOST_GIVEN_UP;
use crate::engine::policy::order::Rank;
use crate::error::Error;

/// Something for the keeper to do.
pub enum Chore {
    /// Start a loader.
    Load(SetId),
    /// Drop a set's memory, and then end its eviction.
    Evict { id: SetId, name: String, eviction: Eviction },
    /// Start a thread that turns a job's partitions into its result.
    Finish(Arc<Work>, Vec<Groth16<Bls12>>),
    /// Give the heap's free memory back.
    Tidy,
}

impl State {
    pub fn next_chore(&mut self) -> Option<Chore> {
        if let Some((work, proofs)) = self.jobs.next_finished() {
            return Some(Chore::Finish(work, proofs));
        }
        if self.jobs.takes_a_tidying() {
            return Some(Chore::Tidy);
        }
        let unused = self.sets.remove_unused();
        self.after.ring |= !unused.is_empty();
        self.after.trash.push(Box::new(unused));
        if let Some(id) = self.sets.begin_load() {
            return Some(Chore::Load(id));
        }

        let round = self.sets.make_room()?;
        self.after.ring |= round.has_news;
        self.clear_the_way();
        round.cooled.inspect(|&id| self.drop_rings(id));
        for (id, error) in round.refused {
            self.drop_rings(id);
            self.end_load(id, Err(error.into()));
        }
        let mut loaded = self.sets.iter().filter(|(_, set)| set.is_filled());
        let (id, set) = loaded.find(|&(id, set)| set.is_draining() && !self.devices.use_set(id))?;
        let name = set.wanted.name.clone();
        let sound = set.keys().and_then(|keys| self.devices.able(keys).next());
        drop(loaded);
        self.recall(id);
        Some(Chore::Evict { id, name, eviction: self.sets.begin_eviction(id, sound) })
    }

    /// Sends back the parked partitions that are not worth a sweep, where a set that streams its lists must leave.
    pub(super) fn clear_the_way(&mut self) {
        let leaving: Vec<_> = (self.sets.iter().filter(|(_, set)| set.is_draining()))
            .filter_map(|(id, set)| Some((id, set.keys()?.footprints.clone())))
            .collect();
        for (id, footprints) in leaving {
            for device in (0..footprints.len()).filter(|&device| footprints[device].streamed_bytes > 0) {
                let has_worked = |parked: &Parked| !parked.kernels.is_zero();
                let worked =
                    self.devices.parked(device).filter(|parked| parked.set == id && has_worked(parked)).count();
                let is_settled = self.devices.held(device).iter().all(|held| held.set != id || held.is_sweep);
                // Not twice in a row, so that its jobs get on however often it must leave.
                let all = is_settled && (1..=MOST_GIVEN_UP).contains(&worked) && !self.sets[id].has_given_up;
                self.sets[id].has_given_up |= all;
                self.unpark(|on, parked| (on, parked.set) == (device, id) && (all || !has_worked(parked)));
            }
        }
    }

    /// Takes a set's witnesses out of its rings, to be written again later.
    fn recall(&mut self, id: SetId) {
        self.after.trash.extend(self.jobs.of_set(id).map(Entry::recall));
    }

    /// Has a set's rings freed, and all else that it has kept warm, which must come before its room is given to another.
    pub fn drop_rings(&mut self, id: SetId) {
        self.recall(id);
        self.after.trash.push(Box::new(self.sets[id].warm.take()));
        self.after.trash.push(Box::new(std::mem::take(&mut self.sets[id].rings)));
    }

    pub fn end_load(&mut self, id: SetId, result: Result<Keys, Fault>) {
        if result.is_ok() {
            self.after.trash.push(Box::new(self.sets[id].warm.take()));
        }
        let began = self.sets.end_load(id, result);
        self.jobs.of_set(id).for_each(|entry| entry.book_load(began));
        self.jobs.ranks_of(id).into_iter().for_each(|rank| self.fail_if_doomed(rank));
        self.fail_stranded("none that it was loaded on is in service");
    }

    /// Fails a job whose set failed, but only after its checks: bad input is the better news to give.
    pub(super) fn fail_if_doomed(&mut self, rank: Rank) {
        let Some(entry) = self.jobs.get(rank).filter(|entry| entry.has_passed_its_checks()) else { return };
        let set = &self.sets[entry.set()];
        // A job that has asked for its own rows has tried the stand-in's.
        let may_take_a_stand_in = entry.wanted.stamp == set.wanted.stamp && entry.wanted.rows.is_none();
        match set.stage() {
            Stage::Failed(Fault::Circuit(_)) if !Arc::ptr_eq(&set.wanted.source, &entry.wanted.source) => {
                self.rehome(rank)
            }
            Stage::Failed(_) if self.sets.has_stand_in(entry.set()) && may_take_a_stand_in => self.rehome(rank),
            Stage::Failed(fault) => _ = self.end(rank, Err(fault.clone().into())),
            _ => {}
        }
    }

    /// Fails the jobs of each set that no device in service has. With all of them out, a kept set stays, since
    /// the next request puts them back.
    pub(super) fn fail_stranded(&mut self, why: &str) {
        let is_stranded = |set: &Set| set.keys().is_some_and(|keys| self.devices.able(keys).next().is_none());
        for id in self.sets.iter().filter(|(_, set)| is_stranded(set)).map(|(id, _)| id).collect::<Vec<_>>() {
            let set = &mut self.sets[id];
            if !set.wanted.kept || self.devices.in_service().next().is_some() {
                set.retire();
            }
            let error = Error::Device(format!("no card is left for circuit {}, as {why}", set.wanted.name));
            self.jobs.ranks_of(id).into_iter().for_each(|rank| _ = self.end(rank, Err(error.clone())));
        }
    }
}
