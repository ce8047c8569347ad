//! What every backend offers the engine.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use super::deferred::Deferred;
use super::fault::{Fault, Result};
pub use crate::groth16::assemble::Sums;
use crate::groth16::params::{ParamFile, Query};
use crate::r1cs::compiled::{Compiled, Sizes};
use crate::r1cs::witness::{Layout, Witness};
use crate::sys::progress::Report;
use crate::sys::region::Region;
use crate::telemetry::phase::Phase;

/// What a backend runs on.
#[derive(Clone, Debug, Default)]
pub struct DeviceInfo {
    /// The CUDA ordinal, or `None` for the CPU.
    pub ordinal: Option<u32>,
    /// The model's name.
    pub name: String,
    /// The card's address as sysfs spells it, such as `0000:3b:00.0`.
    pub pci_address: Option<String>,
    /// The card's memory.
    pub total_bytes: u64,
    /// How much of that the backend may use.
    pub budget_bytes: u64,
    /// Whether that leaves the host's own tasks no room, so that it is to be given back whenever no job is left.
    pub is_borrowed: bool,
    /// How much it holds now.
    pub used_bytes: u64,
    /// The most that it has held.
    pub peak_bytes: u64,
    /// All that has been copied to it.
    pub uploaded_bytes: u64,
}

/// Its name for a message. CUDA numbers cards fastest first and nvidia-smi by their addresses, so this has the address.
impl std::fmt::Display for DeviceInfo {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.ordinal, &self.pci_address) {
            (Some(ordinal), Some(address)) => write!(out, "card {ordinal} ({} at {address})", self.name),
            _ => out.write_str(&self.name),
        }
    }
}

/// The memory that a loaded [`Key`] holds, its working space included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// On the host, without the [`Share`].
    pub host_bytes: u64,
    /// On the card.
    pub device_bytes: u64,
    /// All its points.
    pub point_bytes: u64,
    /// Those that it does not keep on the card.
    pub streamed_bytes: u64,
    /// The part of those that each partition reads. A batch reads the rest once.
    pub streamed_each_time: u64,
    /// The most that each partition sends back of a vector that has no room on the card.
    pub vector_bytes: u64,
    /// How many witnesses it can hold at once, staged or [`Deferred`].
    pub lanes: usize,
    /// The most partitions in one [`Key::sweep`]. If it is 1, no partition is deferred.
    pub batch: usize,
}

/// The host's one copy of the points that cards stream. What it has no room for is read from the files.
#[derive(Clone, Copy, Default)]
pub struct Share {
    /// The greatest [`Footprint::streamed_bytes`] among the cards.
    pub streamed_bytes: u64,
    /// The memory that it may take. Any beyond `streamed_bytes` holds resident points too, for the next load.
    pub host_bytes: u64,
    /// The cards of one load have the same number, and so has a later load of the same files that builds on it.
    pub load: u64,
    /// Whether the host still has such an earlier load's copy. It has no room for a second, so a derived key that turns
    /// out unusable then fails the load with [`Fault::DerivedKey`](super::fault::Fault::DerivedKey).
    pub is_kept: bool,
}

impl Share {
    /// For a new load.
    pub fn new(streamed_bytes: u64, host_bytes: u64) -> Self {
        static LOADS: AtomicU64 = AtomicU64::new(1);
        Self { streamed_bytes, host_bytes, load: LOADS.fetch_add(1, Relaxed), is_kept: false }
    }
}

/// Raised to end a load early, or the copying of a key to the host.
#[derive(Default)]
pub struct Stop(AtomicBool);

impl Stop {
    pub fn raise(&self) {
        self.0.store(true, Relaxed);
    }

    /// [`Fault::Cancelled`] once it is raised.
    pub fn check(&self) -> Result<()> {
        if self.0.load(Relaxed) { Err(Fault::Cancelled) } else { Ok(()) }
    }
}

/// What a [`Key`] is made from. The lengths of the file's lists have been checked against the circuit.
#[derive(Clone, Copy)]
pub struct KeySource<'a> {
    /// The circuit.
    pub circuit: &'a Arc<Compiled>,
    /// Its parameters.
    pub parameters: &'a ParamFile,
    /// Where the derived key would be, unless those are turned off. If it is missing or unusable, the
    /// backend does without.
    pub derived: Option<&'a Path>,
    /// The largest witness that will be staged.
    pub layout: Layout,
    /// How many witnesses the workers would hold at once.
    pub lanes: usize,
    /// The memory on the card to stay within. A key that cannot do so takes as little as it can.
    pub room: u64,
    /// The same for all cards. [`Backend::footprint`] does not look at it.
    pub share: Share,
    /// Checked for each piece that is read.
    pub stop: &'a Stop,
}

impl<'a> KeySource<'a> {
    /// For a load of `total` bytes.
    pub fn meter(&self, report: Report<'a>, total: usize) -> Meter<'a> {
        Meter { report, stop: self.stop, done: AtomicUsize::new(0), total }
    }

    pub fn sizes(&self) -> KeySizes {
        let [in_a, in_b] = [Query::A, Query::BG2].map(|query| self.parameters.count(query));
        let circuit = Sizes { shape: self.circuit.shape, in_a, in_b, matrix_bytes: self.circuit.matrix_bytes() };
        KeySizes { circuit, layout: self.layout, lanes: self.lanes }
    }
}

/// Reports how far a load has come, and stops it on request.
pub struct Meter<'a> {
    report: Report<'a>,
    stop: &'a Stop,
    done: AtomicUsize,
    pub total: usize,
}

impl Meter<'_> {
    /// Counts bytes as read. `usize::MAX` ends the stage.
    pub fn advance(&self, bytes: usize) -> Result<()> {
        let bytes = self.total.min(bytes);
        let done = self.total.min(self.done.fetch_add(bytes, Relaxed) + bytes);
        (self.report)("loading parameters", done as u64, self.total as u64);
        self.stop.check()
    }
}

/// All of a [`KeySource`] that decides a key's memory.
#[derive(Clone, Copy, Debug)]
pub struct KeySizes {
    pub circuit: Sizes,
    pub layout: Layout,
    pub lanes: usize,
}

/// How a card adds points, and the times by which that was chosen.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Tuned {
    /// Of this format.
    pub version: u32,
    /// The model.
    pub card: String,
    /// Its version.
    pub driver: String,
    /// A digest of the kernels.
    pub build: String,
    /// One of the keys of `milliseconds`.
    pub choice: String,
    /// The times are for an MSM over 2 to this power of points.
    pub log_size: u32,
    /// For each way of adding.
    pub milliseconds: std::collections::BTreeMap<String, f64>,
}

/// One card, or the CPU. Any thread may call it.
pub trait Backend: Send + Sync {
    /// The device and its memory. Answers at once, also while kernels run.
    fn info(&self) -> DeviceInfo;

    /// What it can have now, its own memory included. That is less than its budget if another process has taken
    /// some since the start. An error means that the driver has given the card up.
    fn room(&self) -> Result<u64> {
        Ok(self.info().budget_bytes)
    }

    /// What a key of these sizes would take within `room`, by what is known of the device now.
    fn plan(&self, sizes: &KeySizes, room: u64) -> Footprint;

    /// What [`load`](Self::load) would take. A card's first large key has it [tuned](Self::tune) first.
    fn footprint(&self, source: &KeySource) -> Footprint {
        self.plan(&source.sizes(), source.room)
    }

    /// Times the ways in which it can add points, and keeps the best for later processes. `None` if it has no choice.
    fn tune(&self) -> Result<Option<Tuned>> {
        Ok(None)
    }

    /// What an earlier process has kept.
    fn tuned(&self) -> Option<Tuned> {
        None
    }

    /// Reads the parameters and sets aside all the memory that proving with them needs.
    fn load(&self, source: &KeySource, report: Report) -> Result<Box<dyn Key>>;

    /// Pins a region for uploads until the guard is dropped. One registration serves every card.
    fn register(&self, region: &Arc<Region>) -> Result<Box<dyn Send + Sync>>;

    /// The bytes of points that it has streamed since the last call.
    fn take_streamed(&self) -> u64 {
        0
    }

    /// Copies `words`, registered or not, to scratch memory on the card, and tells how long that took.
    fn upload_probe(&self, _words: &[AtomicU64]) -> Result<Duration> {
        Err(Fault::Device("this backend uploads nothing".to_owned()))
    }
}

/// A circuit and its parameters, loaded on a backend. Dropping it returns the memory.
pub trait Key: Send + Sync {
    /// Whether H is in the derivative basis.
    fn is_derived(&self) -> bool;

    /// What makes loading it again quick, if its memory is on a card: the host's copy of its points.
    fn host_copy(&self) -> Option<Box<dyn Send + Sync>> {
        None
    }

    /// The same with all its points, for which it copies those on the card. Its [`Share`] must hold all that are streamed.
    fn whole_host_copy(&self, _stop: &Stop) -> Result<Box<dyn Send + Sync>> {
        Err(Fault::internal("a key without a copy on the host was asked to complete it"))
    }

    /// Copies a witness to where the arithmetic will read it, after which its slot is free. Needs no
    /// turn on the interlock. Blocks while it holds [`Footprint::lanes`] witnesses.
    fn stage(&self, witness: Witness) -> Result<Box<dyn Staged + '_>>;

    /// Prepares one pass over the lists for what some of its partitions have left. The result is what each
    /// one's sums lack. Needs no turn.
    fn sweep(&self, _deferred: Vec<Deferred>) -> Result<Box<dyn Staged<Vec<Sums>> + '_>> {
        Err(Fault::internal("a key that leaves nothing was asked to sweep"))
    }
}

/// What a partition's own run gives.
pub struct Partial {
    /// They are whole unless something is deferred.
    pub sums: Sums,
    /// The witness, if its sums over B, L and A, and perhaps that over H, are left to a [`Key::sweep`].
    pub deferred: Option<Deferred>,
}

/// A witness, or a batch of them, that is ready for the arithmetic.
pub trait Staged<T = Partial> {
    /// False for a partition that leaves all its kernels to a sweep. That may be finished without a run.
    fn needs_turn(&self) -> bool {
        true
    }

    /// Runs the kernels to their end. The caller holds the interlock.
    ///
    /// `pause` is called between phases. It may lend the card to a partition of **another** key (a key
    /// has one working space), or stop the run with an error.
    fn run(&mut self, pause: &mut dyn FnMut() -> Result<()>) -> Result<()>;

    /// Collects the result of a successful run. Needs no turn.
    fn finish(self: Box<Self>) -> Result<(T, Vec<PhaseTime>)>;
}

/// An interval in which a phase ran. A phase may have several, and they do not include pauses.
#[derive(Clone, Copy, Debug)]
pub struct PhaseTime {
    /// The phase.
    pub phase: Phase,
    /// When it began.
    pub start: Instant,
    /// How long it took, by the device's clock.
    pub duration: Duration,
}
