//! The lists L, A and B for one witness, where they are resident. Their scalars are its own variables.
//! A set bit costs one addition, a clear one nothing, and only the variables with values need a real MSM.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::driver::{Buffer, DevicePtr, Grid, Space, Stream, narrow};
use super::kernels::curve::{Affine, Curve, Fr};
use super::kernels::subset::{Present, Subset};
use super::kernels::{self, Members};
use super::msm::{Msm, Scalars};
use super::plan::lists::List;
use super::plan::msm::Size;
use super::queue::Queue;
use super::queue::results::Pending;
use crate::backend::fault::Result;
use crate::telemetry::phase::Phase;

/// Where a chunk's values are gathered, and the rest of the working space.
#[derive(Clone, Copy)]
pub struct Scratch {
    scalars: DevicePtr<Fr>,
    indices: DevicePtr<u32>,
    counter: DevicePtr<u32>,
    pub space: Space,
}

impl Scratch {
    pub fn new(working: &Buffer, indices: usize, rest: usize) -> Self {
        let (scalars, indices, counter) = (working.at(0), working.at(indices), working.at(rest - 4));
        Self { scalars, indices, counter, space: working.rest(rest) }
    }
}

/// The phases of a list's bits and of its values.
pub fn phases(list: List) -> [Phase; 2] {
    match list {
        List::H => [Phase::MsmH; 2],
        List::B => [Phase::BitsB, Phase::MsmB],
        List::L => [Phase::BitsL, Phase::MsmL],
        List::A => [Phase::BitsA, Phase::MsmA],
    }
}

/// How many of a chunk's points have a set bit in one witness, and how many have a value.
#[derive(Clone, Copy)]
pub struct Counts {
    bits: usize,
    values: usize,
    /// The variable before which it ends.
    end: usize,
}

/// A list of points, in chunks that each get their own MSM.
pub struct VariableList<G: Curve> {
    msm: Msm<G>,
    points: DevicePtr<Affine<G>>,
    pub present: Present,
    /// Each chunk's words of `present`, and its first point.
    chunks: Vec<(Range<usize>, usize)>,
    /// The phases of the bits and of the values.
    phases: [Phase; 2],
}

impl<G: Curve> VariableList<G> {
    /// A chunk spans `chunk` variables, a multiple of 64.
    pub fn new(
        stream: &Stream,
        msm: Msm<G>,
        (list, points): (List, DevicePtr<Affine<G>>),
        present: Subset,
        chunk: usize,
    ) -> Result<Self> {
        let words = |first: usize| (first..present.bits.len().min(first + chunk / 64), present.rank(64 * first));
        let chunks = (0..present.bits.len()).step_by(chunk / 64).map(words).collect();
        Ok(Self { msm, points, present: Present::new(stream, present)?, chunks, phases: phases(list) })
    }

    /// Sizes the work for a witness's variables below `end`, given its planes.
    pub fn count(&self, planes: &[AtomicU64], end: usize) -> Vec<Counts> {
        let count = |words: &Range<usize>| {
            let end = end.min(64 * words.end);
            let in_plane = |plane: usize| {
                let wanted =
                    |word: usize| self.present.subset.bits[word] & u64::MAX >> (64 * word + 64).saturating_sub(end);
                let ones = |word: usize| (planes[2 * word + plane].load(Relaxed) & wanted(word)).count_ones() as usize;
                (words.start..end.div_ceil(64)).map(ones).sum()
            };
            Counts { bits: in_plane(0), values: in_plane(1), end }
        };
        self.chunks.iter().map(|(words, _)| count(words)).collect()
    }

    /// Queues the MSMs whose results add up to the witness times this list.
    pub fn multiply(
        &self,
        queue: &mut Queue,
        witness: kernels::Witness,
        counts: &[Counts],
        scratch: Scratch,
    ) -> Result<Vec<Pending<G>>> {
        let mut pending = Vec::new();
        for ((words, first_point), &Counts { bits, values, end }) in self.chunks.iter().zip(counts) {
            let kernels::Subset { bits: present, ranks, .. } = self.present.view(&(0..0));
            let members = Members { present, ranks, first_word: narrow(words.start), end: narrow(end) };
            let select = |stream: &Stream, counter, out, scalars| {
                let grid = Grid::threads(end.div_ceil(64) - words.start);
                kernels::select_points(stream, grid, members, witness, counter, out, scalars)
            };
            let points = self.points.after(*first_point);
            if bits > 0 {
                let list = |stream: &Stream, length, entries| select(stream, length, entries, None);
                pending.push(self.msm.sum(queue, self.phases[0], (points, bits), list, scratch.space)?);
            }
            if values > 0 {
                queue.piece(self.phases[1], |stream| {
                    stream.fill(scratch.counter, 0, 1)?;
                    select(stream, scratch.counter, scratch.indices, Some(scratch.scalars))
                })?;
                let scalars = Scalars::variables(scratch.scalars, Some(scratch.indices), Size::of(values));
                pending.extend(self.msm.multiply(queue, [self.phases[1]; 2], points, scalars, scratch.space)?.concat());
            }
        }
        Ok(pending)
    }
}
