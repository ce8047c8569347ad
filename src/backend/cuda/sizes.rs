//! All the memory that a key takes on the card, worked out before any is allocated.

use blstrs::G1Projective;

use super::driver::{Address, Buffer};
use super::lists::{Bench, VariableList};
use super::msm::{RESULT_BYTES, Space};
use super::plan::Tuning;
use super::quotient::Quotient;
use super::rows::Rows;
use super::transfer::{CHANNEL_BYTES, MOST_CHANNELS};
use super::witness::Room;
use crate::backend::contract::KeySource;
use crate::groth16::params::{G1_BYTES, G2_BYTES, Query};

/// What a large key leaves free where it can, so that a WinningPoSt's key fits beside it.
const SPARE_BYTES: usize = 3 << 29;

/// The working space is one buffer. It first holds three vectors for the transforms. Then the first of
/// them holds an MSM's scalars, and the others make way for its indices, digits and buckets.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// The most points in one MSM, a multiple of 64.
    pub chunk: usize,
    pub points: usize,
    /// The buffer for one partition's results.
    pub results: usize,
    pub working: usize,
    pub total: usize,
    vector: usize,
    scalars: usize,
    indices: usize,
}

impl Sizes {
    pub fn new(source: &KeySource, tunings: [Tuning; 2], chunk: Option<usize>, budget: usize) -> Self {
        let (shape, count) = (source.circuit.shape, |query| source.parameters.count(query));
        let (domain, variables) = (shape.domain(), shape.variables());
        let chunk = chunk.unwrap_or(usize::MAX).clamp(64, 1 << 27).next_multiple_of(64);
        let points = G1_BYTES * (domain + variables + count(Query::A)) + G2_BYTES * count(Query::BG2);
        let results = RESULT_BYTES * (domain.div_ceil(chunk) + 6 * variables.div_ceil(chunk));
        let fixed = points
            + Rows::bytes(source.circuit)
            + Quotient::bytes(domain)
            + 3 * VariableList::<G1Projective>::bytes(variables)
            + source.lanes * (Room::bytes(source.layout) + results)
            + CHANNEL_BYTES * MOST_CHANNELS.min(points.div_ceil(CHANNEL_BYTES));

        let (in_g1, in_g2) = (chunk.min(domain.max(variables)), chunk.min(count(Query::BG2)));
        let values = chunk.min(source.layout.max_values);
        let vector = 32 * domain.next_multiple_of(32);
        let (scalars, indices) = (vector.max(32 * values.next_multiple_of(32)), (4 * values + 4).next_multiple_of(256));
        let working = |msm: usize| (3 * vector).max(scalars + indices + msm);
        let least = working(tunings[0].least_bytes(in_g1).max(tunings[1].least_bytes(in_g2)));
        let best = working(tunings[0].best_bytes(in_g1).max(tunings[1].best_bytes(in_g2.min(values))));
        let working = best.min(budget.saturating_sub(fixed + SPARE_BYTES)).max(least);
        Self { chunk, points, results, working, total: fixed + working, vector, scalars, indices }
    }

    pub fn vectors(&self, working: &Buffer) -> [Address; 3] {
        [0, 1, 2].map(|index| working.at(index * self.vector))
    }

    pub fn bench(&self, working: &Buffer) -> Bench {
        let rest = self.scalars + self.indices;
        let space = Space { start: working.at(rest), bytes: self.working - rest };
        Bench { scalars: working.at(0), indices: working.at(self.scalars), counter: working.at(rest - 4), space }
    }
}
