//! The steps of the keeper, who starts loaders, gives sets their room, and evicts them.

use std::sync::Arc;
use std::time::Instant;

use bellperson::groth16::Proof as Groth16;
use blstrs::Bls12;
use bytesize::MIB;

use super::{Set, SetId, Stage, State};
use crate::engine::jobs::work::Work;
use crate::engine::policy::residency::{Applicant, Offer, Place, Resident, Room, Use, Verdict, decide, offer};
use crate::error::Error;

/// When the engine falls idle after inputs of this size, their memory is given back to the system.
const TIDY_BYTES: u64 = 64 << 20;

/// Something for the keeper to do.
pub enum Chore {
    /// Start a loader.
    Load(SetId),
    /// Drop a set's memory, and then call [`State::evicted`].
    Evict { id: SetId, name: String, bytes: u64, memory: Box<dyn Send> },
    /// Start a thread that turns a job's partitions into its result.
    Finish(Arc<Work>, Vec<Groth16<Bls12>>),
    /// Give the heap's free memory back.
    Tidy,
}

impl State {
    pub fn next_chore(&mut self) -> Option<Chore> {
        while let Some(rank) = self.finishing.pop() {
            if let Some(entry) = self.jobs.get(&rank) {
                return Some(Chore::Finish(entry.work.clone(), entry.proofs.values().cloned().collect()));
            }
        }
        if self.jobs.is_empty() && self.freed_bytes >= TIDY_BYTES {
            self.freed_bytes = 0;
            return Some(Chore::Tidy);
        }
        let unused =
            |_: &SetId, set: &mut Set| set.users.is_empty() && matches!(set.stage, Stage::Cold | Stage::Failed(_));
        for (_, set) in self.sets.extract_if(.., unused) {
            self.after.trash.push(Box::new(set));
            self.after.ring = true;
        }
        if let Some((&id, set)) = self.sets.iter_mut().find(|(_, set)| matches!(set.stage, Stage::Cold)) {
            (set.stage, set.load_began, set.stop) = (Stage::Compiling, Instant::now(), Arc::default());
            return Some(Chore::Load(id));
        }

        if self.sets.values().any(|set| matches!(set.stage, Stage::Leaving)) {
            return None;
        }
        let victims = self.admit();
        let is_idle = self.sets.values().all(|set| set.users.is_empty());
        for (id, set) in &mut self.sets {
            let borrows = self.borrowed.iter().zip(&set.holds.devices).any(|(&borrowed, &bytes)| borrowed && bytes > 0);
            set.current &= !(is_idle && borrows && !set.wanted.kept);
            let draining = victims.contains(id)
                || set.awaits_reload
                || (!set.current && set.users.is_empty() && set.keys().is_some());
            self.after.ring |= std::mem::replace(&mut set.draining, draining) != draining;
            if draining {
                set.stop.raise();
            }
        }
        let in_hand = |id: SetId| {
            (self.devices.iter())
                .any(|on| on.held.iter().any(|held| held.set == id) || on.parked.iter().any(|(it, _)| it.set == id))
        };
        let id = *self.sets.iter().find(|&(&id, set)| set.draining && set.keys().is_some() && !in_hand(id))?.0;
        self.recall(id);
        let set = self.set(id);
        let memory = Box::new((std::mem::replace(&mut set.stage, Stage::Leaving), std::mem::take(&mut set.rings)));
        let bytes = set.holds.host + set.holds.devices.iter().sum::<u64>();
        Some(Chore::Evict { id, name: set.wanted.name.clone(), bytes, memory })
    }

    /// Whether some set is making way for another.
    #[cfg(test)]
    pub fn is_draining(&self) -> bool {
        self.sets.values().any(|set| set.draining)
    }

    /// Gives an evicted set's room back. If it still has jobs, it lines up to be loaded again.
    pub fn evicted(&mut self, id: SetId) {
        let set = self.set(id);
        (set.stage, set.holds, set.draining, set.proven) = (Stage::Cold, Room::default(), false, false);
        set.is_reloaded = std::mem::take(&mut set.awaits_reload);
    }

    /// What a device has for sets.
    pub fn room(&self, device: usize) -> u64 {
        self.capacity.devices[device]
    }

    pub fn set_room(&mut self, device: usize, room: u64) {
        self.capacity.devices[device] = room;
    }

    /// Bounds the host's memory for sets by what the loaded ones hold, and the `spare` bytes that the system has now.
    pub fn set_spare_memory(&mut self, spare: u64) {
        let is_filled = |set: &&Set| matches!(set.stage, Stage::Loaded(_) | Stage::Leaving);
        let held: u64 = self.sets.values().filter(is_filled).map(|set| set.holds.host).sum();
        self.capacity.host = self.plan.set_bytes().min(held.saturating_add(spare));
    }

    /// Takes back host memory that a loading set was given.
    pub fn forgo(&mut self, id: SetId, bytes: u64) {
        self.set(id).holds.host -= bytes;
    }

    /// Whether `room` is too little for what a device's sets have been given. If so, they get no more from now on.
    pub fn is_crowded_out(&mut self, device: usize, room: u64) -> bool {
        let is_short = room < self.sets.values().map(|set| set.holds.at(Some(device))).sum();
        if is_short {
            self.set_room(device, room);
        }
        is_short
    }

    fn residents(&self) -> Vec<Resident<'_>> {
        self.sets.iter().filter_map(|(&id, set)| resident(id, set)).collect()
    }

    /// The memory that a set may plan for.
    pub fn offer(&self, id: SetId) -> Offer {
        offer(self.sets[&id].wanted.kept, &self.residents(), &self.capacity)
    }

    /// Gives room to the waiting sets in the order of their best jobs, up to the first for which others
    /// must go. Tells which those are. A set does not evict while an earlier one waits, or small ones could
    /// take turns for ever.
    fn admit(&mut self) -> Vec<SetId> {
        let mut waiting: Vec<_> = (self.sets.iter())
            .filter_map(|(&id, set)| match &set.stage {
                Stage::Waiting(need) => Some((*set.users.first()?, id, need.clone())),
                _ => None,
            })
            .collect();
        waiting.sort_by_key(|&(rank, ..)| rank);
        let mut is_behind = false;
        for (rank, id, need) in waiting {
            let applicant = Applicant { needs: &need.room, rank, kept: self.sets[&id].wanted.kept };
            match decide(&applicant, &self.residents(), &self.capacity) {
                Verdict::Wait => {
                    is_behind = true;
                    continue;
                }
                Verdict::Evict(_) if is_behind && !applicant.kept => continue,
                Verdict::Evict(victims) => return victims,
                Verdict::Admit => {
                    let set = self.set(id);
                    (set.stage, set.holds) = (Stage::Loading, need.room);
                }
                // A set that is never evicted has come since the plan was made.
                Verdict::Never(..) if need.limit != self.offer(id).limit => self.set(id).stage = Stage::Compiling,
                Verdict::Never(place, available) => {
                    self.not_loaded(id, self.too_large(id, place, need.room.at(place), available));
                }
            }
            self.after.ring = true;
        }
        Vec::new()
    }

    /// The refusal of a set, with a cap that also covers the queue and the sets that are never evicted.
    fn too_large(&self, id: SetId, place: Place, needed: u64, available: u64) -> Error {
        let (name, with_kept) = (&self.sets[&id].wanted.name, needed + self.capacity.at(place) - available);
        let (what, remedy) = match place {
            None => {
                let cap = self.plan.memory_for(with_kept).div_ceil(MIB);
                let remedy = format!("set RINGPROVER_MEMORY={cap}MiB or more, on a machine with that much free");
                (format!("circuit {name} on the host"), remedy)
            }
            Some(_) => {
                let cap = with_kept.div_ceil(MIB);
                let remedy = format!(
                    "that is with every point streamed; set RINGPROVER_VRAM={cap}MiB or more, on a card with that much free"
                );
                (format!("circuit {name} on a card"), remedy)
            }
        };
        Error::Memory { what, needed, available, remedy }
    }
}

fn resident(id: SetId, set: &Set) -> Option<Resident<'_>> {
    let usage = match (&set.stage, set.users.first()) {
        (Stage::Loaded(_), _) if set.wanted.kept && set.current => Use::Kept,
        (Stage::Loading, _) if set.wanted.kept => Use::Fixed,
        (Stage::Loaded(_) | Stage::Loading, None) => Use::Idle(set.last_used),
        (Stage::Loaded(_), Some(&best)) => Use::Busy(best, set.passed),
        (Stage::Loading, Some(&best)) => Use::Busy(best, 0),
        (Stage::Leaving, _) => Use::Fixed,
        _ => return None,
    };
    Some(Resident { id, holds: &set.holds, usage })
}
