//! What every backend offers the engine.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use blstrs::Scalar;
use parking_lot::Mutex;

use crate::error::{Error, Result};
pub use crate::groth16::assemble::Sums;
use crate::groth16::params::ParamFile;
use crate::r1cs::compiled::Compiled;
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

/// The memory that a loaded [`Key`] holds, its working space included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// On the host, without the [`Share`].
    pub host_bytes: u64,
    /// On the card.
    pub device_bytes: u64,
    /// The points that it does not keep on the card.
    pub streamed_bytes: u64,
    /// How many witnesses it can hold at once, staged or as a [`Rest`].
    pub lanes: usize,
    /// The most partitions in one [`Key::sweep`]. If it is 1, no partition leaves a rest.
    pub batch: usize,
}

/// The host's one copy of the points that cards stream. What it has no room for is read from the files.
#[derive(Default)]
pub struct Share {
    /// The greatest [`Footprint::streamed_bytes`] among the cards.
    pub streamed_bytes: u64,
    /// The memory that it may take.
    pub host_bytes: u64,
    /// The first card to need it leaves it here for the others.
    pub store: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
}

/// Raised to end a load early.
#[derive(Default)]
pub struct Stop(AtomicBool);

impl Stop {
    pub fn raise(&self) {
        self.0.store(true, Relaxed);
    }

    /// [`Error::Cancelled`] once it is raised.
    pub fn check(&self) -> Result<()> {
        if self.0.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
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
    pub share: &'a Share,
    /// Checked for each piece that is read.
    pub stop: &'a Stop,
}

/// One card, or the CPU. Any thread may call it.
pub trait Backend: Arithmetic + Send + Sync {
    /// The device and its memory. Answers at once, also while kernels run.
    fn info(&self) -> DeviceInfo;

    /// What it can have now, its own memory included. That is less than its budget if another process has taken
    /// some since the start. An error means that the driver has given the card up.
    fn room(&self) -> Result<u64> {
        Ok(self.info().budget_bytes)
    }

    /// What [`load`](Self::load) would take.
    fn footprint(&self, source: &KeySource) -> Footprint;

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
        Err(Error::Device("this backend uploads nothing".to_owned()))
    }
}

/// A circuit and its parameters, loaded on a backend. Dropping it returns the memory.
pub trait Key: Send + Sync {
    /// Whether H is in the derivative basis.
    fn is_derived(&self) -> bool;

    /// Copies a witness to where the arithmetic will read it, after which its slot is free. Needs no
    /// turn on the interlock. Blocks while it holds [`Footprint::lanes`] witnesses.
    fn stage(&self, witness: Witness) -> Result<Box<dyn Staged + '_>>;

    /// Prepares one pass over the lists for what some of its partitions have left. The result is what each
    /// one's sums lack. Needs no turn.
    fn sweep(&self, _rests: Vec<Rest>) -> Result<Box<dyn Staged<Vec<Sums>> + '_>> {
        Err(Error::Internal("a key that leaves nothing was asked to sweep".to_owned()))
    }
}

/// The work that a partition has left for [`Key::sweep`]. It holds the witness's lane.
pub type Rest = Box<dyn Any + Send>;

/// What a partition's own run gives.
pub struct Partial {
    /// They are whole unless there is a rest.
    pub sums: Sums,
    /// What is left.
    pub rest: Option<Rest>,
}

/// A witness, or a batch of them, that is ready for the arithmetic.
pub trait Staged<T = Partial> {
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

/// How points are written to a file. The identity is never written in [`Self::Standard`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// As in a parameter file.
    Standard,
    /// x and y as they lie in memory: little-endian, in Montgomery form, and all zero for the identity.
    Native,
}

/// The bulk arithmetic of making test parameters and derived keys.
pub trait Arithmetic {
    /// Transforms a power-of-two number of values over bellperson's domain, from and to natural order.
    /// The inverse includes the division by their number.
    fn ntt(&self, values: &mut [Scalar], inverse: bool) -> Result<()>;

    /// Writes each scalar times G1's standard generator, 96 bytes each. Several threads may call it at once.
    fn g1_multiples(&self, scalars: &[Scalar], encoding: Encoding, out: &mut [u8]) -> Result<()>;

    /// The same in G2, 192 bytes each, in the standard encoding.
    fn g2_multiples(&self, scalars: &[Scalar], out: &mut [u8]) -> Result<()>;

    /// Takes a copy of any number of points of G1, in the native encoding. Some may be the identity.
    fn upload_points(&self, _native: &[u8]) -> Result<Box<dyn Points + '_>> {
        Err(Error::Device("this backend cannot derive keys; use the CPU backend".to_owned()))
    }
}

/// A vector of points of G1 on a backend. Each call returns when its work is done.
pub trait Points {
    /// One radix-2 stage, in place, on a power-of-two number of points.
    ///
    /// In each block of `2 * half` points, those at `j` and `j + half` are a pair `(p, q)`. Its twiddle `w`
    /// is bellperson's root of unity of order `2 * half` to the power `j`, or `-j` if `inverse`.
    fn butterflies(&mut self, half: usize, decimation: Decimation, inverse: bool) -> Result<()>;

    /// The stages of `half` and of twice that, in their order, if that is quicker than one by one. Tells whether it ran.
    fn two_stages(&mut self, _half: usize, _: Decimation, _inverse: bool) -> Result<bool> {
        Ok(false)
    }

    /// Multiplies every point.
    fn multiply(&mut self, factor: Factor) -> Result<()>;

    /// Writes all points in the native encoding.
    fn download(&self, out: &mut [u8]) -> Result<()>;
}

/// The two butterflies of [`Points::butterflies`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimation {
    /// `(p + q, w * (p - q))`. With `half` falling to 1, natural order becomes bit-reversed.
    Frequency,
    /// `(p + w * q, p - w * q)`. With `half` rising from 1, bit-reversed order becomes natural.
    Time,
}

/// What [`Points::multiply`] multiplies a point by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    /// Its index with the bits reversed, among a power-of-two number of points.
    ReversedIndex,
    /// One scalar for all. It may be short, and then should cost less.
    Scalar(Scalar),
}
