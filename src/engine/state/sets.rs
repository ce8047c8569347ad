//! A parameter set: one circuit with its keys and rings, from the first request for it to its eviction.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use parking_lot::Mutex;

use super::State;
use crate::backend::contract::{Footprint, Key, Stop};
use crate::engine::policy::blame::Reload;
use crate::engine::policy::order::Rank;
use crate::engine::policy::residency::Room;
use crate::engine::sync::ring::Ring;
use crate::error::Error;
use crate::groth16::cache;
use crate::groth16::job::CircuitSource;
use crate::groth16::verify::Verifier;
use crate::r1cs::compiled::{Compiled, Shape};
use crate::r1cs::witness::Layout;
use crate::sys::files::Stamp;
use crate::sys::region::Region;
use crate::telemetry::outcome::Loading;
use crate::telemetry::timeline::Cause;

pub type SetId = u64;

/// The set that a request needs.
#[derive(Clone)]
pub struct Wanted {
    pub source: Arc<dyn CircuitSource>,
    pub name: String,
    pub path: PathBuf,
    /// By this a replaced file is noticed.
    pub stamp: Option<Stamp>,
    /// The circuit's own name. Without one it is a caller's, and known only by its file.
    pub cache_name: Option<String>,
    /// The digest of a caller's rows, once they have turned out to differ from those that the file's set had.
    pub rows: Option<[u8; 16]>,
    /// Whether it is never evicted.
    pub kept: bool,
}

impl Wanted {
    pub fn new(source: Arc<dyn CircuitSource>, kept: bool) -> Self {
        let path = source.parameters();
        Self {
            name: source.name(),
            cache_name: source.cache_name(),
            stamp: Stamp::of(&path),
            rows: None,
            source,
            path,
            kept,
        }
    }

    fn is_same_circuit(&self, other: &Self) -> bool {
        self.path == other.path && self.cache_name == other.cache_name
    }
}

/// The memory of one ring.
pub struct RingMemory {
    /// First, so that it is dropped before the mapping.
    pub _registration: Option<Box<dyn Send + Sync>>,
    pub region: Arc<Region>,
    pub slot_words: usize,
}

impl RingMemory {
    pub fn words((memory, slot): (&Self, usize)) -> &[AtomicU64] {
        &memory.region.words()[slot * memory.slot_words..][..memory.slot_words]
    }
}

/// One node's ring.
pub struct NodeRing {
    pub node: usize,
    pub bytes: u64,
    pub ring: Ring<RingMemory>,
}

/// All that the workers need of a loaded set.
pub struct Keys {
    /// For each device, unless the set does not fit there or the device failed.
    pub on: Vec<Option<Box<dyn Key>>>,
    /// For each device.
    pub footprints: Vec<Footprint>,
    /// The points that some card streams, and those of them that are read from the files each time.
    pub streamed_bytes: u64,
    pub unloaded_bytes: u64,
    pub derived: bool,
    pub circuit: Arc<Compiled>,
    pub vk: VerifyingKey<Bls12>,
    /// Where a caller's rows go once a proof with them has verified, unless they are there.
    pub uncached: Mutex<Option<cache::Entry>>,
    pub verifier: Verifier,
}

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
    /// Its memory is being given back.
    Leaving,
    /// It stays only until its users have been told.
    Failed(Error),
}

pub struct Set {
    pub wanted: Wanted,
    pub stage: Stage,
    pub shape: Option<Shape>,
    /// The largest witness that has been asked for. It is fixed from the time that room is asked for.
    pub layout: Option<Layout>,
    /// Whether its jobs write each witness in a single span.
    pub single_span: bool,
    /// They are there before the keys, so that synthesis overlaps the load.
    pub rings: Vec<NodeRing>,
    /// What its loader last reported.
    pub report: Arc<Mutex<Loading>>,
    /// Tells its present loader to give up.
    pub stop: Arc<Stop>,
    /// Its jobs, and the calls that are preloading it.
    pub users: BTreeSet<Rank>,
    pub(super) holds: Room,
    /// Whether new requests join it. One that is not current goes as soon as it is idle.
    pub(super) current: bool,
    /// Whether it is making way for another, so that none of its partitions may begin.
    pub(super) draining: bool,
    /// Whether it has given a good proof.
    pub(super) proven: bool,
    /// Where its derived key is, if it has one.
    pub derived_key: Option<PathBuf>,
    /// That file as it was at the last load that used it.
    pub derived_stamp: Option<Stamp>,
    /// Whether its load failed in recording a caller's rows, or for their sizes, which tells nothing of other callers'.
    pub has_bad_rows: bool,
    /// Whether its derived key has come under suspicion, and is loaded no more.
    pub shuns_derived_key: bool,
    /// The loads in a row that a card has failed.
    pub failed_loads: u32,
    /// Whether it has given a wrong result twice, and so is to be loaded again.
    pub(super) awaits_reload: bool,
    /// Whether that has been done, and has not helped so far.
    pub(super) is_reloaded: bool,
    /// The devices on which a sweep has waited long for its points.
    pub(super) bus_bound: BTreeSet<usize>,
    pub(super) last_used: u64,
    /// Its jobs that have finished while an earlier one waited for room.
    pub(super) passed: u32,
    pub(super) load_began: Instant,
}

impl Set {
    pub fn keys(&self) -> Option<&Arc<Keys>> {
        if let Stage::Loaded(keys) = &self.stage { Some(keys) } else { None }
    }

    /// The one-time work that its jobs are waiting for.
    pub fn loading(&self) -> Option<Loading> {
        self.keys().is_none().then(|| self.report.lock().clone())
    }

    /// The load that could still cure a wrong result which repeats.
    pub(super) fn untried(&self) -> Option<Reload> {
        let is_derived = self.keys().is_some_and(|keys| keys.derived);
        if self.is_reloaded { is_derived.then_some(Reload::WithoutDerivedKey) } else { Some(Reload::Again) }
    }

    /// Why its partitions cannot be run.
    pub(super) fn obstacle(&self) -> Option<Cause> {
        match self.stage {
            Stage::Loaded(_) if !self.draining => None,
            Stage::Waiting(_) => Some(Cause::Memory),
            _ => Some(Cause::Parameters),
        }
    }

    /// Makes its slots large enough for `layout`, if it is not too late for that.
    pub fn accommodate(&mut self, layout: Layout) -> bool {
        let fits = self.layout.is_some_and(|own| own.max_values >= layout.max_values);
        let open = matches!(self.stage, Stage::Cold | Stage::Compiling);
        if open && !fits {
            self.layout = Some(layout);
        }
        open || fits
    }
}

impl State {
    /// A set that is still there: one with a user or a loader.
    pub fn set(&mut self, id: SetId) -> &mut Set {
        self.sets.get_mut(&id).expect("a set stays while it has a user or a loader")
    }

    pub fn has_set(&self, id: SetId) -> bool {
        self.sets.contains_key(&id)
    }

    fn current(&mut self, path: &Path) -> Option<(SetId, &mut Set)> {
        self.sets.iter_mut().find(|(_, set)| set.current && set.wanted.path == path).map(|(&id, set)| (id, set))
    }

    /// Makes `user` a user of the set that it wants, which is made if need be.
    pub fn join(&mut self, wanted: Wanted, user: Rank) -> SetId {
        // With no card left, trying one again is better than refusing all work until a restart.
        if self.devices.iter().all(|device| !device.health.in_service()) {
            self.devices.iter_mut().for_each(|device| device.health.parole());
        }
        for set in self.sets.values_mut().filter(|set| set.wanted.path == wanted.path) {
            set.current &= wanted.stamp.is_none() || wanted.stamp == set.wanted.stamp;
        }
        let serves = |set: &Set| {
            set.current
                && set.wanted.is_same_circuit(&wanted)
                && wanted.rows.is_none_or(|own| set.wanted.rows == Some(own))
        };
        if let Some((&id, set)) = self.sets.iter_mut().filter(|(_, set)| serves(set)).max_by_key(|(_, set)| set.proven)
        {
            set.wanted.kept |= wanted.kept;
            set.users.insert(user);
            return id;
        }
        let id = self.next_serial();
        let set = Set {
            wanted,
            stage: Stage::Cold,
            shape: None,
            layout: None,
            single_span: false,
            rings: Vec::new(),
            report: Arc::default(),
            stop: Arc::default(),
            users: BTreeSet::from([user]),
            holds: Room::default(),
            current: true,
            draining: false,
            proven: false,
            derived_key: None,
            derived_stamp: None,
            has_bad_rows: false,
            shuns_derived_key: false,
            failed_loads: 0,
            awaits_reload: false,
            is_reloaded: false,
            bus_bound: BTreeSet::new(),
            last_used: id,
            passed: 0,
            load_began: Instant::now(),
        };
        self.sets.insert(id, set);
        id
    }

    /// Undoes [`join`](Self::join). `served` says that the user got some of the cards' time.
    pub fn leave(&mut self, id: SetId, user: Rank, served: bool) {
        let now = self.next_serial();
        let waits = |set: &Set| set.keys().is_none() && set.users.first().is_some_and(|&first| first < user);
        let passed = served && self.sets.values().any(waits);
        let set = self.set(id);
        set.users.remove(&user);
        (set.last_used, set.passed) = (now, set.passed.saturating_add(passed.into()));
    }

    /// Moves a job to the set that it now wants, where its unproved partitions begin again.
    pub(super) fn rehome(&mut self, rank: Rank) {
        let Some(entry) = self.jobs.get_mut(&rank) else { return };
        let (old, wanted) = (entry.set, entry.wanted.clone());
        entry.restart(&mut self.after);
        for device in &mut self.devices {
            for parked in device.parked.extract_if(.., |(parked, _)| parked.work.ticket.rank == rank) {
                entry.todo.insert(parked.0.partition);
                self.after.trash.push(Box::new(parked));
            }
        }
        self.leave(old, rank, false);
        let home = self.join(wanted, rank);
        self.jobs.entry(rank).and_modify(|entry| entry.set = home);
        self.after.ring = true;
    }

    /// Notes a set's good proof. Any other rows for its file are wrong, or at best as good, and get no more jobs.
    pub(super) fn trust(&mut self, id: SetId) {
        if !std::mem::replace(&mut self.set(id).proven, true) && self.set(id).current {
            let wanted = self.set(id).wanted.clone();
            let rivals =
                self.sets.iter_mut().filter(|(other, set)| **other != id && set.wanted.is_same_circuit(&wanted));
            rivals.for_each(|(_, set)| set.current = false);
        }
    }

    /// Has the set of a parameter file evicted, if it is loaded and idle. Tells the bytes that it holds.
    pub fn dismiss(&mut self, path: &Path) -> Option<(SetId, u64)> {
        let (id, set) = self.current(path).filter(|(_, set)| set.keys().is_some() && set.users.is_empty())?;
        set.current = false;
        Some((id, set.holds.host + set.holds.devices.iter().sum::<u64>()))
    }

    /// The devices that may be given work.
    pub fn in_service(&self) -> Vec<usize> {
        (0..self.devices.len()).filter(|&device| self.devices[device].health.in_service()).collect()
    }

    /// Ends a load that went well.
    pub fn loaded(&mut self, id: SetId, keys: Keys) {
        let set = self.set(id);
        for (bytes, key) in set.holds.devices.iter_mut().zip(&keys.on) {
            *bytes *= u64::from(key.is_some());
        }
        (set.stage, set.passed, set.failed_loads) = (Stage::Loaded(Arc::new(keys)), 0, 0);
        self.book_load(id);
        self.fail_stranded("none that it was loaded on is in service");
    }

    fn book_load(&mut self, id: SetId) {
        let began = self.set(id).load_began;
        for entry in self.jobs.values_mut().filter(|entry| entry.set == id) {
            entry.timings.loading += began.max(entry.work.ticket.submitted).elapsed();
        }
    }

    /// Has a set's rings freed, which must come before its room is given to another.
    pub fn drop_rings(&mut self, id: SetId) {
        self.recall(id);
        let rings = std::mem::take(&mut self.set(id).rings);
        self.after.trash.push(Box::new(rings));
    }

    /// Ends a load that failed, after which the next request starts afresh. One that was cancelled begins again if
    /// the set has users.
    pub fn not_loaded(&mut self, id: SetId, error: Error) {
        self.book_load(id);
        let set = self.set(id);
        set.holds = Room::default();
        if error == Error::Cancelled {
            set.stage = Stage::Cold;
        } else {
            (set.stage, set.current) = (Stage::Failed(error), false);
        }
        self.jobs_of(id).into_iter().for_each(|rank| self.fail_if_doomed(rank));
    }

    /// Fails a job whose set failed, but only after its checks: bad input is the better news to give.
    pub(super) fn fail_if_doomed(&mut self, rank: Rank) {
        if let Some(entry) = self.jobs.get(&rank).filter(|entry| entry.checks.passed())
            && let set @ Set { stage: Stage::Failed(error), .. } = &self.sets[&entry.set]
        {
            if set.has_bad_rows && !Arc::ptr_eq(&set.wanted.source, &entry.wanted.source) {
                self.rehome(rank);
            } else {
                self.end(rank, Err(error.clone()));
            }
        }
    }

    pub(super) fn jobs_of(&self, id: SetId) -> Vec<Rank> {
        self.sets[&id].users.iter().copied().filter(|rank| self.jobs.contains_key(rank)).collect()
    }

    /// Takes a set's witnesses out of its rings, to be written again later.
    pub(super) fn recall(&mut self, id: SetId) {
        for entry in self.jobs.values_mut().filter(|entry| entry.set == id) {
            entry.recall(&mut self.after);
        }
    }
}
