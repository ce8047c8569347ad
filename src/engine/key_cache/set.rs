//! An entry of the key cache: one circuit with its keys and rings, from the first request for it to its eviction.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::keys::{HostCopy, Keys, NodeRing, Wanted, Warm};
use crate::backend::contract::{Share, Stop};
use crate::backend::fault::Fault;
use crate::engine::policy::blame::Reload;
use crate::engine::policy::order::Rank;
use crate::engine::policy::residency::Room;
use crate::r1cs::compiled::Shape;
use crate::r1cs::witness::Layout;
use crate::sys::files::Stamp;
use crate::telemetry::outcome::Loading;
use crate::telemetry::status::CircuitStatus;
use crate::telemetry::timeline::Cause;

pub type SetId = u64;

/// What a set would take.
#[derive(Clone, Debug)]
pub struct Need {
    pub room: Room,
    /// The devices to load it on.
    pub devices: Vec<usize>,
    /// The [`Offer::limit`](crate::engine::policy::residency::Offer::limit) that it was planned for.
    pub limit: Room,
}

pub enum Stage {
    /// It has no loader.
    Cold,
    /// Its loader is reading or compiling the circuit, or planning its memory.
    Compiling,
    /// Its loader waits for room.
    Waiting(Need),
    /// It has its room, and its loader is filling that.
    Loading,
    Loaded(Arc<Keys>),
    /// Its memory is being given back. It also holds what is `set_aside` on the host for its resident points.
    Leaving {
        set_aside: u64,
    },
    /// It stays only until its users have been told.
    Failed(Fault),
}

/// Whether new requests join a set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// They do. It may serve in place of a later state of its file, which could not be loaded.
    Current { stands_in_for: Option<Stamp> },
    /// Its file has changed, and it stays in case the new one cannot be loaded.
    Fallback,
    /// It goes as soon as it is idle.
    Retired,
}

/// How far a set has come in tracing a wrong result that repeats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recovery {
    None,
    /// It is to be loaded again.
    Due,
    /// It has been, and that has not helped so far.
    OnTrial,
}

/// A set's derived key.
#[derive(Default)]
struct DerivedKey {
    /// Its path and its stamp at the last load that used it.
    tried: Option<(PathBuf, Stamp)>,
    /// Whether it has come under suspicion, and is loaded no more.
    is_shunned: bool,
}

/// What a set's jobs have said of their witnesses, which sizes its rings.
#[derive(Clone, Copy)]
pub struct Slots {
    /// The largest witness. It is fixed from the time that room is asked for.
    pub layout: Layout,
    /// Whether one thread writes each.
    pub is_single_span: bool,
}

pub struct Set {
    pub wanted: Wanted,
    /// Known once the circuit has been read.
    pub shape: Option<Shape>,
    /// They are there before the keys, so that synthesis overlaps the load.
    pub rings: Vec<NodeRing>,
    /// From the time that it leaves the cards until it is back. It then keeps its rings too.
    pub warm: Option<Warm>,
    /// What its loader last reported.
    pub report: Arc<Mutex<Loading>>,
    /// Tells its present loader to give up.
    pub stop: Arc<Stop>,
    /// The loads in a row that a card has failed.
    pub failed_loads: u32,
    /// Whether it has given up work on partitions since its last sweep.
    pub has_given_up: bool,
    /// The devices on which a sweep has waited long for its points.
    pub bus_bound: BTreeSet<usize>,
    pub(super) stage: Stage,
    /// Its jobs, and the calls that are preloading it.
    pub(super) users: BTreeSet<Rank>,
    pub(super) holds: Room,
    pub(super) standing: Standing,
    /// Whether it is making way for another, so that none of its partitions may begin.
    pub(super) draining: bool,
    /// Whether that takes only its memory on the cards.
    pub(super) keeps_host: bool,
    /// Whether it has given a good proof.
    pub(super) proven: bool,
    pub(super) recovery: Recovery,
    pub(super) last_used: u64,
    /// Its jobs that have finished while an earlier one waited for room.
    pub(super) passed: u32,
    pub(super) load_began: Instant,
    slots: Option<Slots>,
    derived: DerivedKey,
}

impl Set {
    pub(super) fn new(wanted: Wanted, now: u64) -> Self {
        Self {
            wanted,
            shape: None,
            rings: Vec::new(),
            warm: None,
            keeps_host: false,
            report: Arc::default(),
            stop: Arc::default(),
            failed_loads: 0,
            has_given_up: false,
            bus_bound: BTreeSet::new(),
            stage: Stage::Cold,
            users: BTreeSet::new(),
            holds: Room::default(),
            standing: Standing::Current { stands_in_for: None },
            draining: false,
            proven: false,
            recovery: Recovery::None,
            last_used: now,
            passed: 0,
            load_began: Instant::now(),
            slots: None,
            derived: DerivedKey::default(),
        }
    }

    pub fn stage(&self) -> &Stage {
        &self.stage
    }

    pub fn users(&self) -> &BTreeSet<Rank> {
        &self.users
    }

    pub fn slots(&self) -> Option<Slots> {
        self.slots
    }

    pub fn is_draining(&self) -> bool {
        self.draining
    }

    pub fn keys(&self) -> Option<&Arc<Keys>> {
        if let Stage::Loaded(keys) = &self.stage { Some(keys) } else { None }
    }

    /// Whether a load that has ended so leaves it as warm as it was.
    pub fn stays_warm(&self, fault: &Fault) -> bool {
        *fault == Fault::Cancelled && self.warm.is_some() && self.keeps_host
    }

    /// Whether it has memory, and no loader.
    pub fn is_filled(&self) -> bool {
        self.keys().is_some() || (self.warm.is_some() && matches!(self.stage, Stage::Cold))
    }

    /// Whether it has memory that nobody will use again.
    pub(super) fn is_done(&self) -> bool {
        self.standing == Standing::Retired && self.users.is_empty() && self.is_filled()
    }

    /// The one-time work that its jobs are waiting for.
    pub fn loading(&self) -> Option<Loading> {
        self.keys().is_none().then(|| self.report.lock().clone())
    }

    /// Why its partitions cannot be run.
    pub fn obstacle(&self) -> Option<Cause> {
        match self.stage {
            Stage::Loaded(_) if !self.draining => None,
            Stage::Waiting(_) => Some(Cause::Memory),
            _ => Some(Cause::Parameters),
        }
    }

    /// Has new requests load the file afresh.
    pub fn retire(&mut self) {
        if self.is_current() {
            self.standing = Standing::Retired;
        }
    }

    pub(super) fn is_current(&self) -> bool {
        matches!(self.standing, Standing::Current { .. })
    }

    /// Makes its slots large enough for these witnesses, if it is not too late for that.
    pub fn accommodate(&mut self, wanted: Slots) -> bool {
        let fitting = self.slots.filter(|own| own.layout.max_values >= wanted.layout.max_values);
        let is_taken =
            fitting.is_some() || (self.warm.is_none() && matches!(self.stage, Stage::Cold | Stage::Compiling));
        if is_taken {
            self.slots = Some(Slots { layout: fitting.unwrap_or(wanted).layout, ..wanted });
        }
        is_taken
    }

    /// Lines up for room, unless a job with a larger witness than `planned` has come meanwhile.
    pub fn ask_for_room(&mut self, planned: Layout, need: Need) {
        if self.slots.is_some_and(|slots| slots.layout == planned) {
            self.stage = Stage::Waiting(need);
        }
    }

    /// Gives back host memory that it was given and will not fill.
    pub fn forgo(&mut self, bytes: u64) {
        self.holds.host -= bytes;
    }

    /// Tells whether a load may use this derived key. A trial without one says nothing of it if the parameter file
    /// has been written to meanwhile, so it is then forgotten.
    /// Also gives up the host's copy, if that is of the key that was there before.
    pub fn tries_derived_key(
        &mut self,
        key: Option<(PathBuf, Stamp)>,
        parameters: Option<Stamp>,
    ) -> (bool, Option<HostCopy>) {
        self.derived.tried.take_if(|_| parameters != self.wanted.stamp);
        if self.derived.is_shunned {
            return (false, None);
        }
        let is_new = std::mem::replace(&mut self.derived.tried, key) != self.derived.tried;
        (true, is_new.then(|| self.take_host_copy()).flatten())
    }

    /// Has a warm set read its files again, into the same room. The copy is to be dropped without the lock.
    pub fn take_host_copy(&mut self) -> Option<HostCopy> {
        let warm = self.warm.as_mut()?;
        warm.share = Share::new(0, warm.share.host_bytes);
        Some(std::mem::take(&mut warm.points))
    }

    pub fn tried_derived_key(&self) -> Option<(PathBuf, Stamp)> {
        self.derived.tried.clone()
    }

    /// Whether its points are under suspicion already.
    pub fn awaits_reload(&self) -> bool {
        self.recovery == Recovery::Due
    }

    /// The load that could still cure a wrong result which repeats.
    pub fn untried(&self) -> Option<Reload> {
        match self.recovery {
            Recovery::OnTrial => self.keys().is_some_and(|keys| keys.derived).then_some(Reload::WithoutDerivedKey),
            Recovery::None | Recovery::Due => Some(Reload::Again),
        }
    }

    /// Has it loaded again once the partitions in hand have ended. Tells whether it shuns its derived key anew.
    pub fn reload(&mut self, reload: Reload) -> bool {
        self.recovery = Recovery::Due;
        self.draining = true;
        reload == Reload::WithoutDerivedKey && !std::mem::replace(&mut self.derived.is_shunned, true)
    }

    /// Notes that the partition for whose sake it was loaded again has now proved.
    pub fn acquit(&mut self) {
        if self.recovery == Recovery::OnTrial {
            self.recovery = Recovery::None;
        }
    }

    pub(super) fn set_aside(&self) -> u64 {
        if let Stage::Leaving { set_aside } = self.stage { set_aside } else { 0 }
    }

    /// What its eviction would free.
    pub(super) fn bytes(&self) -> u64 {
        self.holds.host - self.set_aside() + self.holds.devices.iter().sum::<u64>()
    }

    pub(super) fn status(&self, jobs: usize) -> CircuitStatus {
        let share = self.keys().map(|keys| keys.share).unwrap_or_default();
        let occupancy = || self.rings.iter().map(|ring| ring.ring.occupancy());
        CircuitStatus {
            name: self.wanted.name.clone(),
            parameters: self.wanted.path.clone(),
            loaded: self.keys().is_some(),
            derived: self.keys().map_or(self.warm.as_ref().is_some_and(|warm| warm.derived), |keys| keys.derived),
            host_bytes: self.holds.host,
            device_bytes: self.holds.devices.iter().sum(),
            streamed_bytes: share.streamed_bytes,
            unloaded_bytes: share.streamed_bytes.saturating_sub(share.host_bytes),
            jobs,
            slots: occupancy().map(|(_, all)| all).sum(),
            free_slots: occupancy().map(|(free, _)| free).sum(),
        }
    }
}
