//! What a request asks of the key cache, and what the workers get from it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use parking_lot::Mutex;

use crate::backend::contract::{Footprint, Key, Share, Stop};
use crate::backend::fault::{Fault, Result};
use crate::engine::policy::priority::Priority;
use crate::engine::sync::ring::Ring;
use crate::groth16::cache;
use crate::groth16::job::CircuitSource;
use crate::groth16::verify::Verifier;
use crate::r1cs::compiled::Compiled;
use crate::sys::files::Stamp;
use crate::sys::region::Region;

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
    /// Whether its jobs are urgent, so that it had better be small than wait for another to leave.
    pub is_urgent: bool,
}

impl Wanted {
    pub fn new(source: Arc<dyn CircuitSource>, kept: bool, priority: Priority) -> Self {
        let path = source.parameters();
        let stamp = Stamp::of(&path);
        Self {
            name: source.name(),
            cache_name: source.cache_name(),
            stamp,
            rows: None,
            source,
            path,
            kept,
            is_urgent: priority >= Priority::High,
        }
    }

    pub(super) fn is_same_circuit(&self, other: &Self) -> bool {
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

/// What stays on the host of a set that has had to leave the cards, so that it returns without its files.
#[derive(Clone)]
pub struct Warm {
    pub circuit: Arc<Compiled>,
    pub share: Share,
    pub points: HostCopy,
    pub derived: bool,
    /// While somebody holds it, opening the file does not test its points again.
    pub _vk: Arc<VerifyingKey<Bls12>>,
}

/// Keeps the backends' copy of a set's points on the host.
pub type HostCopy = Arc<Vec<Box<dyn Send + Sync>>>;

/// The copying of a leaving set's resident points to the host.
pub struct Unloading {
    pub keys: Arc<Keys>,
    pub device: usize,
    /// The memory that has been set aside for them.
    pub bytes: u64,
    pub stop: Arc<Stop>,
}

impl Unloading {
    pub fn run(&self) -> Result<HostCopy> {
        let key = self.keys.on[self.device].as_ref().ok_or_else(|| Fault::internal("a device lacks its key"))?;
        Ok(Arc::new(vec![key.whole_host_copy(&self.stop)?]))
    }
}

impl Keys {
    /// `None` unless its keys are on cards, and its rows are known to be right.
    pub fn warm(&self) -> Option<Warm> {
        let points = self.on.iter().flatten().map(|key| key.host_copy()).collect::<Option<_>>()?;
        self.uncached.lock().is_none().then(|| Warm {
            circuit: self.circuit.clone(),
            share: self.share,
            points: Arc::new(points),
            derived: self.derived,
            _vk: self.vk.clone(),
        })
    }
}

/// All that the workers need of a loaded set.
pub struct Keys {
    /// For each device, unless the set does not fit there or the device failed.
    pub on: Vec<Option<Box<dyn Key>>>,
    /// For each device.
    pub footprints: Vec<Footprint>,
    pub share: Share,
    pub derived: bool,
    pub circuit: Arc<Compiled>,
    pub vk: Arc<VerifyingKey<Bls12>>,
    /// Where a caller's rows go once a proof with them has verified, unless they are there.
    pub uncached: Mutex<Option<cache::Entry>>,
    pub verifier: Verifier,
    /// How often the last partition's arithmetic paused.
    pub pauses: AtomicU32,
}
