//! Tests many points for the subgroup of order r at once. Runs on the current rayon pool.

use blstrs::{Fp, G1Affine};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha20Rng;
use rayon::prelude::*;

use super::msm::fill;
use super::point::Point;

/// Testing a point costs as much as about 2^8 batched additions.
const TEST_COST_BITS: u32 = 8;

/// Deals the points into 2^c buckets at random, and tests the buckets' sums. With all other points placed, at most one
/// bucket hides a stray one, so it escapes a round with a chance of 2^-c.
pub fn contains_all(points: &[Point<Fp>]) -> bool {
    let bits = points.len().max(1).ilog2().saturating_sub(TEST_COST_BITS + 2).max(2);
    (0..128_u32.div_ceil(bits)).into_par_iter().all(|_| {
        let (mut buckets, mut generator) = (vec![Point::default(); 1 << bits], ChaCha20Rng::from_entropy());
        fill(&mut buckets, points, points.iter().map(|_| generator.gen_range(1..=1 << bits)));
        buckets.iter().all(|sum| G1Affine::from_raw_unchecked(sum.x, sum.y, false).is_torsion_free().into())
    })
}
