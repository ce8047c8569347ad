//! The lists L, A and B for one witness, where they are resident. Their scalars are its own variables.
//! A set bit costs one addition, a clear one nothing, and only the variables with values need a real MSM.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use blstrs::Scalar;
use bytemuck::NoUninit;
use ff::Field;

use super::driver::clock::Clock;
use super::driver::{Address, Buffer, Grid, Stream, launch};
use super::kernels::curve::Curve;
use super::kernels::subset::{Subset, View};
use super::kernels::witness::OnCard;
use super::msm::results::{Pending, Results};
use super::msm::{Msm, Scalars, Space};
use super::plan::lists::List;
use crate::backend::fault::Result;
use crate::telemetry::phase::Phase;

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct Members {
    present: Address,
    ranks: Address,
    first_word: u32,
    end_word: u32,
}

const _: () = assert!(size_of::<Members>() == 24);

/// Where a chunk's values are gathered, and the rest of the working space.
#[derive(Clone, Copy)]
pub struct Bench {
    scalars: Address,
    indices: Address,
    counter: Address,
    space: Space,
}

impl Bench {
    pub fn new(working: &Buffer, indices: usize, rest: usize) -> Self {
        let (scalars, indices, counter) = (working.at(0), working.at(indices), working.at(rest - 4));
        Self { scalars, indices, counter, space: Space::rest_of(working, rest) }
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
}

/// A list of points, in chunks that each get their own MSM.
pub struct VariableList<G> {
    msm: Msm<G>,
    points: Address,
    /// The variables that have a point, here and on the card.
    present: Subset,
    on_card: Buffer,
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
        (list, points): (List, Address),
        present: Subset,
        chunk: usize,
    ) -> Result<Self> {
        let words = |first: usize| (first..present.bits.len().min(first + chunk / 64), present.rank(64 * first));
        let chunks = (0..present.bits.len()).step_by(chunk / 64).map(words).collect();
        Ok(Self { msm, points, on_card: present.uploaded(stream)?, present, chunks, phases: phases(list) })
    }

    /// Sizes the work for a witness, given its planes.
    pub fn count(&self, planes: &[AtomicU64]) -> Vec<Counts> {
        let count = |words: &Range<usize>| {
            let pairs = planes[2 * words.start..2 * words.end].chunks_exact(2).zip(&self.present.bits[words.clone()]);
            pairs.fold(Counts { bits: 0, values: 0 }, |sum, (pair, present)| Counts {
                bits: sum.bits + (pair[0].load(Relaxed) & present).count_ones() as usize,
                values: sum.values + (pair[1].load(Relaxed) & present).count_ones() as usize,
            })
        };
        self.chunks.iter().map(|(words, _)| count(words)).collect()
    }

    /// Queues the MSMs whose results add up to the witness times this list.
    pub fn multiply(
        &self,
        clock: &mut Clock,
        witness: OnCard,
        counts: &[Counts],
        bench: Bench,
        results: &mut Results,
    ) -> Result<Vec<Pending<G>>> {
        let mut pending = Vec::new();
        for ((words, first_point), &Counts { bits, values }) in self.chunks.iter().zip(counts) {
            let View { bits: present, ranks, .. } = self.present.view(self.on_card.at(0), &(0..0));
            let members = Members { present, ranks, first_word: words.start as u32, end_word: words.end as u32 };
            let select = |stream: &Stream, counter: Address, out: Address, scalars: Address| {
                launch!(
                    stream,
                    "select_points",
                    Grid::threads(words.len(), 256),
                    members,
                    witness,
                    counter,
                    out,
                    scalars
                )
            };
            let points = self.points + (first_point * 2 * G::FIELD) as u64;
            if bits > 0 {
                let list = |stream: &Stream, length, entries| select(stream, length, entries, 0);
                pending.push(self.msm.sum(clock, self.phases[0], (points, bits), list, bench.space, results)?);
            }
            if values > 0 {
                clock.piece(self.phases[1], |stream| {
                    stream.fill(bench.counter, 0, 1)?;
                    select(stream, bench.counter, bench.indices, bench.scalars)
                })?;
                let scalars = Scalars {
                    values: bench.scalars,
                    vectors: 1,
                    indices: bench.indices,
                    count: values,
                    live: values,
                    factor: Scalar::ONE,
                };
                pending.push(self.msm.multiply(clock, [self.phases[1]; 2], points, scalars, bench.space, results)?);
            }
        }
        Ok(pending)
    }
}
