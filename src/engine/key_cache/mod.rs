//! The circuits that are loaded or wanted, and the memory that they share. An entry is called a *set*.

pub mod keys;
mod room;
pub mod set;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use self::keys::{HostCopy, Keys, Unloading, Wanted};
use self::set::{Recovery, Set, SetId, Stage, Standing};
use super::policy::order::Rank;
use super::policy::residency::Room;
use crate::backend::contract::{DeviceInfo, Stop};
use crate::backend::fault::Fault;
use crate::engine::policy::plan::ThreadPlan;
use crate::error::Error;
use crate::telemetry::status::Status;

pub struct KeyCache {
    sets: BTreeMap<SetId, Set>,
    plan: Arc<ThreadPlan>,
    /// The memory for sets.
    capacity: Room,
    /// The devices whose memory is the host's, and only borrowed while there are jobs.
    borrowed: Vec<usize>,
    /// Numbers sets and their uses.
    clock: u64,
}

/// What a set gives up.
pub struct Eviction {
    pub memory: Box<dyn Send>,
    pub bytes: u64,
    /// What must come before the memory is dropped.
    pub unloading: Option<Unloading>,
}

impl KeyCache {
    pub fn new(plan: Arc<ThreadPlan>, devices: &[DeviceInfo]) -> Self {
        let capacity = Room { host: plan.set_bytes(), devices: devices.iter().map(|it| it.budget_bytes).collect() };
        let borrowed = (0..devices.len()).filter(|&device| devices[device].is_borrowed).collect();
        Self { sets: BTreeMap::new(), plan, capacity, borrowed, clock: 0 }
    }

    pub fn get(&self, id: SetId) -> Option<&Set> {
        self.sets.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SetId, &Set)> {
        self.sets.iter().map(|(&id, set)| (id, set))
    }

    /// Makes `user` a user of the set that it wants, which is made if need be.
    pub fn join(&mut self, wanted: Wanted, user: Rank) -> SetId {
        for set in self.sets.values_mut().filter(|set| set.wanted.path == wanted.path) {
            if let Standing::Current { stands_in_for } = set.standing
                && ![None, set.wanted.stamp, stands_in_for].contains(&wanted.stamp)
            {
                let needs_no_file = set.keys().is_some_and(|keys| keys.share.streamed_bytes <= keys.share.host_bytes);
                set.standing = if needs_no_file { Standing::Fallback } else { Standing::Retired };
            }
        }
        let has_its_rows = |set: &Set| wanted.rows.is_none_or(|rows| set.wanted.rows == Some(rows));
        let serving =
            self.iter().filter(|(_, set)| set.is_current() && set.wanted.is_same_circuit(&wanted) && has_its_rows(set));
        let found = serving.max_by_key(|(_, set)| set.proven).map(|(id, _)| id);
        self.clock += 1;
        let id = found.unwrap_or(self.clock);
        let set = self.sets.entry(id).or_insert_with(|| Set::new(wanted.clone(), id));
        set.wanted.kept |= wanted.kept;
        set.wanted.is_urgent |= wanted.is_urgent;
        set.users.insert(user);
        id
    }

    /// Undoes [`join`](Self::join). `served` says that the user got some of the cards' time.
    pub fn leave(&mut self, id: SetId, user: Rank, served: bool) {
        let waits = |set: &Set| set.keys().is_none() && set.users.first().is_some_and(|&first| first < user);
        let has_passed = served && self.sets.values().any(waits);
        self.clock += 1;
        self[id].last_used = self.clock;
        self[id].users.remove(&user);
        self[id].passed = self[id].passed.saturating_add(has_passed.into());
    }

    /// Notes a set's good proof. Any other rows for its file are wrong, or at best as good, and get no more jobs.
    pub fn trust(&mut self, id: SetId) {
        if !std::mem::replace(&mut self[id].proven, true) && self[id].is_current() {
            let wanted = self[id].wanted.clone();
            let rivals =
                self.sets.iter_mut().filter(|(other, set)| **other != id && set.wanted.is_same_circuit(&wanted));
            rivals.for_each(|(_, set)| set.retire());
        }
    }

    /// Has the set of a parameter file evicted, if it is loaded or warm, and idle. Tells the bytes that it holds.
    pub fn dismiss(&mut self, path: &Path) -> Option<(SetId, u64)> {
        let has_memory =
            |set: &Set| set.is_filled() || (set.warm.is_some() && matches!(set.stage, Stage::Leaving { .. }));
        let is_it = |set: &Set| {
            set.standing != Standing::Retired && set.wanted.path == path && has_memory(set) && set.users.is_empty()
        };
        let (&id, set) = self.sets.iter_mut().find(|(_, set)| is_it(set))?;
        set.standing = Standing::Retired;
        set.stop.raise();
        Some((id, set.bytes()))
    }

    /// Removes the sets that hold nothing and that nobody wants.
    pub fn remove_unused(&mut self) -> Vec<Set> {
        let is_unused =
            |set: &Set| set.users.is_empty() && !set.is_filled() && matches!(set.stage, Stage::Cold | Stage::Failed(_));
        self.sets.extract_if(.., |_, set| is_unused(set)).map(|(_, set)| set).collect()
    }

    /// A set that needs a loader, which it is then taken to have.
    pub fn begin_load(&mut self) -> Option<SetId> {
        let (&id, set) = self.sets.iter_mut().find(|(_, set)| {
            matches!(set.stage, Stage::Cold) && !set.users.is_empty() && !(set.draining && set.is_filled())
        })?;
        set.stage = Stage::Compiling;
        set.load_began = Instant::now();
        set.stop = Arc::default();
        Some(id)
    }

    /// Ends a load, and tells when it began. After a failure the next request starts afresh. A load that was cancelled
    /// begins again if the set has users.
    pub fn end_load(&mut self, id: SetId, result: Result<Keys, Fault>) -> Instant {
        if !matches!(result, Err(Fault::Cancelled)) {
            self.settle_fallback(id, result.as_ref().err());
        }
        let set = &mut self[id];
        match result {
            Ok(keys) => {
                set.holds.devices.iter_mut().zip(&keys.on).for_each(|(bytes, key)| *bytes *= u64::from(key.is_some()));
                set.stage = Stage::Loaded(Arc::new(keys));
                set.passed = 0;
                set.failed_loads = 0;
            }
            Err(fault) => {
                set.holds = Room { host: if set.warm.is_some() { set.holds.host } else { 0 }, devices: Vec::new() };
                if fault != Fault::Cancelled {
                    set.retire();
                }
                set.stage = if fault == Fault::Cancelled { Stage::Cold } else { Stage::Failed(fault) };
            }
        }
        set.load_began
    }

    /// Lets go of the set that waited for this one's load, or if the new file is at fault, has it serve on.
    fn settle_fallback(&mut self, id: SetId, fault: Option<&Fault>) {
        let wanted = self[id].wanted.clone();
        let is_files_fault = matches!(fault, Some(Fault::Parameters(_) | Fault::Job(Error::Parameters { .. })));
        let is_older = |set: &Set| set.wanted.is_same_circuit(&wanted) && set.wanted.stamp != wanted.stamp;
        for set in self.sets.values_mut().filter(|set| set.standing == Standing::Fallback && is_older(set)) {
            set.standing = if is_files_fault && set.keys().is_some() {
                Standing::Current { stands_in_for: wanted.stamp }
            } else {
                Standing::Retired
            };
        }
    }

    /// Whether an older set serves in place of one that failed to load.
    pub fn has_stand_in(&self, id: SetId) -> bool {
        let wanted = &self[id].wanted;
        let stands_in = |set: &Set| {
            set.wanted.is_same_circuit(wanted) && set.standing == Standing::Current { stands_in_for: wanted.stamp }
        };
        wanted.stamp.is_some() && self.sets.values().any(stands_in)
    }

    /// Takes a set's memory, to be dropped without the lock. Its points may be copied from the `sound` device.
    pub fn begin_eviction(&mut self, id: SetId, sound: Option<usize>) -> Eviction {
        let set = &mut self[id];
        let (keys, held) = (set.keys().filter(|_| set.keeps_host).cloned(), set.bytes());
        let earlier = std::mem::replace(&mut set.warm, keys.as_ref().and_then(|keys| keys.warm()));
        let stage = std::mem::replace(&mut set.stage, Stage::Leaving { set_aside: 0 });
        let Some(keys) = keys.filter(|_| set.warm.is_some()) else {
            let memory = Box::new((earlier, stage, std::mem::take(&mut set.rings)));
            return Eviction { memory, bytes: held, unloading: None };
        };
        let (bytes, stop) = (held - set.holds.host, Arc::<Stop>::default());
        set.stop = stop.clone();
        let point_bytes = keys.footprints.iter().map(|footprint| footprint.point_bytes).max().unwrap_or(0);
        let room = self.room_to_unload(id, keys.share, point_bytes);
        let unloading = sound.zip(room).map(|(device, bytes)| Unloading { keys, device, bytes, stop });
        let set_aside = unloading.as_ref().map_or(0, |unloading| unloading.bytes);
        self[id].holds.host += set_aside;
        self[id].stage = Stage::Leaving { set_aside };
        Eviction { memory: Box::new((earlier, stage)), bytes, unloading }
    }

    /// Gives an evicted set's room back. If it still has jobs, it lines up to be loaded again. An [`Unloading`] may
    /// have given the `whole` copy.
    pub fn end_eviction(&mut self, id: SetId, whole: Option<HostCopy>) {
        let set = &mut self[id];
        let set_aside = set.set_aside();
        match set.warm.as_mut().zip(whole) {
            // The whole copy shares the earlier one's memory, so none is freed here.
            Some((warm, whole)) => (warm.points, warm.share.host_bytes) = (whole, warm.share.host_bytes + set_aside),
            None => set.forgo(set_aside),
        }
        set.stage = Stage::Cold;
        set.holds = Room { host: if set.warm.is_some() { set.holds.host } else { 0 }, devices: Vec::new() };
        set.draining = false;
        set.proven = false;
        set.recovery = if set.awaits_reload() { Recovery::OnTrial } else { Recovery::None };
    }

    /// Gives up all sets. The threads must have stopped.
    pub fn take_all(&mut self) -> Box<dyn Send> {
        Box::new(std::mem::take(&mut self.sets))
    }

    /// Adds the sets to a status. `is_job` tells their jobs from the calls that preload them.
    pub fn describe(&self, status: &mut Status, is_job: impl Fn(Rank) -> bool) {
        status.devices.iter_mut().zip(&self.capacity.devices).for_each(|(shown, &room)| shown.budget_bytes = room);
        for set in self.sets.values().filter(|set| !matches!(set.stage, Stage::Failed(_))) {
            status.ring_bytes += set.rings.iter().map(|ring| ring.bytes).sum::<u64>();
            status.memory_used_bytes += set.holds.host;
            status.circuits.push(set.status(set.users.iter().filter(|&&user| is_job(user)).count()));
        }
    }
}

/// A set stays while it has a user, a loader or memory.
impl std::ops::Index<SetId> for KeyCache {
    type Output = Set;
    fn index(&self, id: SetId) -> &Set {
        &self.sets[&id]
    }
}

impl std::ops::IndexMut<SetId> for KeyCache {
    fn index_mut(&mut self, id: SetId) -> &mut Set {
        self.sets.get_mut(&id).expect("the set is still there")
    }
}
