//! Where the working data of a sweep lies.

use super::pass::take;
use crate::groth16::params::{G1_BYTES, G2_BYTES};

/// The most witnesses in one pattern.
pub const PATTERN_BITS: usize = 16;
/// What the bus carries during one addition in G1 on an H100 with PCIe 5. Slower cards have slower buses too.
const BUS_BYTES_PER_ADDITION: usize = 12;

/// Offsets in the working space, and sizes.
#[derive(Clone, Copy, Debug)]
pub struct SweepSpace {
    /// The bytes of points in a chunk, in each buffer, and among the gathered ones.
    pub chunk_bytes: usize,
    pub buffers: [usize; 2],
    pub gathered: usize,
    /// For each group of witnesses, a total for each pattern.
    pub totals: usize,
    pub group_bytes: usize,
    /// At least one for each witness of a group. More make more buckets, which a large chunk needs.
    pub pattern_bits: usize,
    pub witnesses: usize,
    /// A chunk's patterns, or the scalars of gathered points. Those of several witnesses may reach into the rest.
    pub scalars: usize,
    pub rest: usize,
    /// Where the rest ends.
    pub end: usize,
    /// If quotients may be postponed to the sweep: the most resident points in one of their MSMs. H's scalars then lie
    /// before the buffers, and all that must outlast the transforms lies past the end.
    pub postponed_chunk: Option<usize>,
}

impl SweepSpace {
    /// For chunks of this many points of G1, in so many bytes.
    pub fn new(chunk: usize, batch: usize, end: usize) -> Self {
        let (mut rest, chunk_bytes) = (0, G1_BYTES * chunk);
        let pattern_bits = batch.max((chunk / 128).max(1).ilog2() as usize).min(PATTERN_BITS);
        let group_bytes = (2 * G2_BYTES) << pattern_bits;
        Self {
            chunk_bytes,
            buffers: [0; 2].map(|_| take(&mut rest, chunk_bytes)),
            gathered: take(&mut rest, chunk_bytes),
            totals: take(&mut rest, group_bytes * batch.div_ceil(PATTERN_BITS)),
            group_bytes,
            pattern_bits,
            witnesses: take(&mut rest, 32 * batch),
            scalars: take(&mut rest, 32 * chunk),
            rest,
            end,
            postponed_chunk: None,
        }
    }

    /// The bytes that a [new](Self::new) one keeps from chunk to chunk.
    pub fn lasting(&self) -> usize {
        self.scalars - self.gathered
    }

    /// A new one with those moved to its end, and with room for a `vector` at its start.
    pub fn after_vector(self, vector: usize) -> Self {
        let end = (self.end - self.lasting()) / 256 * 256;
        let [gathered, totals, witnesses] =
            [self.gathered, self.totals, self.witnesses].map(|at| at - self.gathered + end);
        let [scalars, rest] = [self.scalars, self.rest].map(|at| at - self.lasting() + vector);
        Self { buffers: self.buffers.map(|at| at + vector), gathered, totals, witnesses, scalars, rest, end, ..self }
    }

    /// The additions in G1 that take about as long as a chunk's way to the card. During more, both buffers
    /// would fill, and the bus would idle.
    pub fn filling_additions(&self) -> usize {
        self.chunk_bytes / BUS_BYTES_PER_ADDITION
    }
}
