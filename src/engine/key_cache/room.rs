//! Which sets get memory, and which make way for them. The rules are in [`residency`](crate::engine::policy::residency).

use bytesize::MIB;

use super::KeyCache;
use super::set::{Set, SetId, Stage};
use crate::backend::contract::Share;
use crate::engine::policy::residency::{Applicant, Offer, Place, Resident, Room, Use, Verdict, decide, offer};
use crate::error::Error;

/// What a round of [`KeyCache::make_room`] has done.
#[derive(Default)]
pub struct Round {
    /// Whether any set has moved on.
    pub has_news: bool,
    /// The sets that can never fit, and why.
    pub refused: Vec<(SetId, Error)>,
    /// A warm set that is to give up its memory on the host, since it and another wait for each other's.
    pub cooled: Option<SetId>,
}

impl KeyCache {
    /// What a device has for sets.
    pub fn room(&self, device: usize) -> u64 {
        self.capacity.devices[device]
    }

    pub fn set_room(&mut self, device: usize, room: u64) {
        self.capacity.devices[device] = room;
    }

    /// Bounds the host's memory for sets by what they hold, and the `spare` bytes that the system has now. A load in
    /// progress has taken an unknown part of its room, so the earlier bound stays if that is possible.
    pub fn set_spare_memory(&mut self, spare: u64) {
        let is_filled =
            |set: &&Set| set.warm.is_some() || matches!(set.stage, Stage::Loaded(_) | Stage::Leaving { .. });
        let filled: u64 = self.sets.values().filter(is_filled).map(|set| set.holds.host).sum();
        let given: u64 = self.sets.values().map(|set| set.holds.host).sum();
        let [least, most] = [filled, given].map(|held| self.plan.set_bytes().min(held.saturating_add(spare)));
        self.capacity.host = self.capacity.host.clamp(least, most);
    }

    /// Whether `room` is too little for what a device's sets have been given. If so, they get no more from now on.
    pub fn is_crowded_out(&mut self, device: usize, room: u64) -> bool {
        let is_short = room < self.sets.values().map(|set| set.holds.at(Some(device))).sum();
        if is_short {
            self.set_room(device, room);
        }
        is_short
    }

    /// The memory that a set may plan for.
    pub fn offer(&self, id: SetId) -> Offer {
        offer(self[id].wanted.kept, &self.residents(id), &self.capacity)
    }

    /// Admits the sets that fit, and has those drain that must go. `None` while an eviction is under way.
    pub fn make_room(&mut self) -> Option<Round> {
        let leaving = || self.sets.values().filter(|set| matches!(set.stage, Stage::Leaving { .. }));
        if leaving().next().is_some() {
            if self.is_in_a_hurry() {
                leaving().for_each(|set| set.stop.raise());
            }
            return None;
        }
        let mut round = Round::default();
        let (victims, lacks_host) = self.admit(&mut round);
        let is_idle = self.sets.values().all(|set| set.users.is_empty());
        for (id, set) in &mut self.sets {
            let borrows = self.borrowed.iter().any(|&device| set.holds.at(Some(device)) > 0);
            let is_owed = is_idle && borrows && !set.wanted.kept && set.keys().is_some();
            let draining = victims.contains(id) || set.awaits_reload() || set.is_done() || is_owed;
            set.keeps_host = set.is_current() && !set.awaits_reload() && !(lacks_host && victims.contains(id));
            round.has_news |= std::mem::replace(&mut set.draining, draining) != draining;
            if draining {
                set.stop.raise();
            }
        }
        Some(round)
    }

    /// Whether anything is too urgent to wait for a leaving set's copy to the host: the load of a set that is never
    /// evicted, or an eviction that a caller may be waiting for.
    fn is_in_a_hurry(&self) -> bool {
        self.sets.values().any(|set| set.is_done() || (set.wanted.kept && matches!(set.stage, Stage::Waiting(_))))
    }

    /// The memory that a leaving set lacks on the host for all its points, if that is free once those who wait have
    /// theirs.
    pub(super) fn room_to_unload(&self, id: SetId, share: Share, point_bytes: u64) -> Option<u64> {
        let awaited = |set: &Set| match &set.stage {
            Stage::Waiting(need) => need.room.host.saturating_sub(set.holds.host),
            _ => 0,
        };
        let promised: u64 = self.sets.values().map(awaited).sum();
        let lacking = point_bytes.saturating_sub(share.host_bytes);
        let fits = self[id].holds.host + lacking + promised <= self.offer(id).free.host;
        (lacking > 0 && share.host_bytes >= share.streamed_bytes && fits && !self.is_in_a_hurry()).then_some(lacking)
    }

    /// All but one.
    fn residents(&self, applicant: SetId) -> Vec<Resident<'_>> {
        self.iter().filter(|&(id, _)| id != applicant).filter_map(|(id, set)| resident(id, set)).collect()
    }

    /// Gives room to the waiting sets in the order of their best jobs, up to the first for which others
    /// must go. Tells which those are, and whether the host lacks memory too. A set does not evict while an earlier one waits, or small ones could
    /// take turns for ever.
    fn admit(&mut self, round: &mut Round) -> (Vec<SetId>, bool) {
        let mut waiting: Vec<_> = (self.iter())
            .filter_map(|(id, set)| match &set.stage {
                Stage::Waiting(need) => Some((*set.users.first()?, id, need.clone())),
                _ => None,
            })
            .collect();
        waiting.sort_by_key(|&(rank, ..)| rank);
        let mut is_behind = false;
        for (rank, id, need) in waiting {
            let applicant = Applicant { needs: &need.room, rank, kept: self[id].wanted.kept };
            let verdict = |needs| decide(&Applicant { needs, ..applicant }, &self.residents(id), &self.capacity);
            match verdict(&need.room) {
                Verdict::Wait if is_behind && self[id].warm.is_some() && !self.is_any_at_work() => {
                    self[id].stage = Stage::Compiling;
                    (round.cooled, round.has_news) = (Some(id), true);
                    break;
                }
                Verdict::Wait => {
                    is_behind = true;
                    continue;
                }
                // A warm set may be what the earlier one waits for.
                Verdict::Evict(_) if is_behind && !applicant.kept && self[id].warm.is_none() => continue,
                Verdict::Evict(victims) => {
                    return (victims, verdict(&Room { host: need.room.host, devices: Vec::new() }) != Verdict::Admit);
                }
                Verdict::Admit => (self[id].stage, self[id].holds) = (Stage::Loading, need.room),
                // A set that is never evicted has come since the plan was made.
                Verdict::Never(..) if need.limit != self.offer(id).limit => self[id].stage = Stage::Compiling,
                Verdict::Never(place, available) => {
                    round.refused.push((id, self.too_large(id, place, need.room.at(place), available)));
                }
            }
            round.has_news = true;
        }
        (Vec::new(), false)
    }

    /// Whether any set that can be evicted has its room and a use for it, and so will make way in time.
    fn is_any_at_work(&self) -> bool {
        let has_room = |set: &Set| matches!(set.stage, Stage::Loading | Stage::Loaded(_));
        self.sets.values().any(|set| has_room(set) && !set.wanted.kept && !set.users.is_empty())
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
        (Stage::Loaded(_), _) if set.wanted.kept && set.is_current() => Use::Kept,
        (Stage::Loading, _) if set.wanted.kept => Use::Fixed,
        (Stage::Loaded(_) | Stage::Loading, None) => Use::Idle(set.last_used),
        (Stage::Loaded(_), Some(&best)) => Use::Busy(best, set.passed),
        (Stage::Loading, Some(&best)) => Use::Busy(best, 0),
        (Stage::Leaving { .. }, _) => Use::Fixed,
        (Stage::Cold, None) if set.warm.is_some() => Use::Idle(set.last_used),
        _ if set.warm.is_some() => Use::Fixed,
        _ => return None,
    };
    Some(Resident { id, holds: &set.holds, usage })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::config::Config;
    use crate::diagnostics::toy::{Mix, Toy};
    use crate::engine::key_cache::keys::{Wanted, Warm};
    use crate::engine::key_cache::set::{Need, Standing};
    use crate::engine::policy::order::Rank;
    use crate::engine::policy::plan::ThreadPlan;
    use crate::engine::policy::priority::Priority;
    use crate::groth16::custom;
    use crate::numa::topology::Topology;

    const GIB: u64 = 1 << 30;

    fn toy() -> Toy {
        Toy::new(Mix::Bits, 1, 1)
    }

    /// With room for 100 GiB, and two sets that each have a job.
    fn cache() -> (KeyCache, [SetId; 2]) {
        let plan = ThreadPlan::new(Topology::of_process(false), &[], &Config::default(), 1000 * GIB).unwrap();
        let mut cache = KeyCache::new(Arc::new(plan), &[]);
        cache.set_spare_memory(100 * GIB);
        let wanted =
            |number: u64| Wanted::new(custom::source(toy(), number.to_string().into()), false, Priority::Normal);
        let sets = [0, 1].map(|number| cache.join(wanted(number), Rank::new(Priority::Normal, number)));
        (cache, sets)
    }

    fn warm() -> Warm {
        let parameters = bellperson::groth16::generate_random_parameters(toy(), &mut rand::thread_rng()).unwrap();
        let circuit = Arc::new(toy().compiled().unwrap());
        Warm { circuit, share: Share::default(), points: Arc::default(), derived: false, _vk: Arc::new(parameters.vk) }
    }

    fn host(gib: u64) -> Room {
        Room { host: gib * GIB, devices: Vec::new() }
    }

    #[test]
    fn what_a_load_has_taken_so_far_does_not_count_twice() {
        let (mut cache, [loading, _]) = cache();
        (cache[loading].stage, cache[loading].holds) = (Stage::Loading, host(55));
        for (spare, capacity) in [(50, 100), (20, 75), (90, 90)] {
            cache.set_spare_memory(spare * GIB);
            assert_eq!(cache.capacity.host, capacity * GIB, "with {spare} GiB to spare");
        }
    }

    #[test]
    fn a_leaving_set_keeps_its_resident_points_only_in_memory_that_nobody_waits_for() {
        let (mut cache, [leaving, waiting]) = cache();
        (cache[leaving].stage, cache[leaving].holds) = (Stage::Leaving { set_aside: 0 }, host(31));
        let mut room = |needed, held| {
            cache[waiting].stage = Stage::Waiting(Need { room: host(needed), devices: Vec::new(), limit: host(100) });
            cache.room_to_unload(leaving, Share::new(30 * GIB, held * GIB), 42 * GIB)
        };
        assert_eq!(room(56, 30), Some(12 * GIB));
        assert_eq!([room(57, 30), room(1, 29), room(1, 42)], [None; 3]);
    }

    #[test]
    fn a_set_that_stays_in_case_its_new_file_is_bad_can_be_evicted() {
        let (mut cache, [id, _]) = cache();
        let path = cache[id].wanted.path.clone();
        cache[id].warm = Some(warm());
        (cache[id].standing, cache[id].users) = (Standing::Fallback, Default::default());
        assert!(cache.dismiss(&path).is_some() && cache[id].is_done());
    }

    #[test]
    fn of_two_warm_sets_that_wait_for_each_other_the_later_makes_way() {
        let (mut cache, sets @ [first, second]) = cache();
        for id in sets {
            let need = Need { room: host(60), devices: Vec::new(), limit: host(100) };
            (cache[id].stage, cache[id].holds, cache[id].warm) = (Stage::Waiting(need), host(45), Some(warm()));
        }
        assert_eq!(cache.make_room().unwrap().cooled, Some(second));
        cache[second].warm = None;
        cache.make_room();
        assert!(matches!(cache[first].stage, Stage::Loading));
    }
}
