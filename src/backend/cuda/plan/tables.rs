//! The sizes of a key's tables and buffers, other than its points and its working space.

use super::shapes::NTT_TILE;
use crate::r1cs::witness::Layout;

/// The size of the buffers through which points are loaded: a whole number of a derived key's chunks.
pub const CHANNEL_BYTES: usize = 12 << 20;
/// More threads than this gain nothing on the bus or the disk.
pub const MOST_CHANNELS: usize = 16;
/// The threads that read a file at once while it is streamed.
const READERS: usize = 8;
/// The host memory for the sums of paddings. That is four lengths of a 32 GiB WindowPoSt.
pub const PADDING_BYTES: usize = 96 << 20;
/// Room for the points that a sweep of ten witnesses leaves, so that the kernels seldom wait for a copy.
pub const RESULT_BYTES: usize = 256 << 10;

/// How many channels to use for moving `bytes`. A small key takes few, since all cards may load it at once.
pub fn channels(bytes: usize) -> usize {
    (bytes / (8 * CHANNEL_BYTES)).clamp(1, MOST_CHANNELS)
}

/// For streaming lists of this many bytes from their files: the readers, and the size of each one's buffer.
pub fn readers(bytes: usize) -> (usize, usize) {
    (READERS.min(bytes.div_ceil(CHANNEL_BYTES)), CHANNEL_BYTES.min(bytes))
}

/// A bitmap of the variables, and its ranks.
pub fn subset_bytes(variables: usize) -> usize {
    12 * variables.div_ceil(64)
}

/// Of a witness whose values come first: the offsets of its planes, of their ranks, and of its end.
pub fn witness_offsets(layout: Layout) -> [usize; 3] {
    let (words, planes) = (layout.variables().div_ceil(64), 32 * layout.max_values);
    [planes, planes + 16 * words, planes + 20 * words]
}

/// The tables of twiddles for one size of transform.
#[derive(Clone, Copy)]
pub struct Twiddles {
    /// The bits of a twiddle's number that the table's first part covers, and those of its second part.
    pub bits: [u32; 2],
    /// The lowest bit whose stage has spread twiddles (see cuda/spread.cuh), and how many those are.
    pub spread_from: u32,
    pub spread_count: usize,
}

impl Twiddles {
    /// A `short` table is a sixteenth of the size, and costs a little more time.
    pub fn new(size: usize, short: bool) -> Self {
        let all = (size.max(NTT_TILE) / 2).ilog2();
        let first = if short { all.saturating_sub(4).max(NTT_TILE.ilog2() - 1) } else { all };
        let spread_from = if short { 8 } else { 4 };
        Self { bits: [first, all - first], spread_from, spread_count: size.max(NTT_TILE) >> (spread_from + 1) }
    }

    pub fn bytes(self) -> usize {
        (32 << self.bits[0]) + (32 << self.bits[1]) + 4 * 32 * self.spread_count
    }
}

/// A table that gives a power for each coefficient.
pub fn powers_bytes(size: usize) -> usize {
    32 * (NTT_TILE + size.div_ceil(NTT_TILE))
}
