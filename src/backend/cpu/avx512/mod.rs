//! The two innermost loops, eight at a time with AVX-512F. Each function answers whether it did the work;
//! where it did not, the caller uses blst.
//!
//! Elements stay in blst's form in memory: least residues of the value times 2^384, or 2^256 for scalars.
#![allow(unsafe_code)]

mod lanes;

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use blstrs::{Fp, Scalar};
use ff::{BatchInverter, Field};
use rayon::prelude::*;

use self::lanes::{Lanes, Modulus};
use super::point::Point;

const P: Modulus<14> = Modulus::new(&[
    0xb9fe_ffff_ffff_aaab,
    0x1eab_fffe_b153_ffff,
    0x6730_d2a0_f6b0_f624,
    0x6477_4b84_f385_12bf,
    0x4b1b_a7b6_434b_acd7,
    0x1a01_11ea_397f_e69a,
]);
const R: Modulus<10> =
    Modulus::new(&[0xffff_ffff_0000_0001, 0x53bd_a402_fffe_5bfe, 0x3339_d808_09a1_d805, 0x73ed_a753_299d_7d48]);
// Both types are transparent wrappers of their words.
const _: () = assert!(size_of::<Fp>() == 48 && size_of::<Scalar>() == 32);

/// Fewer pairs than this do not pay for the eight lanes' inversions.
const MIN_PAIRS: usize = 16;

fn is_available() -> bool {
    is_x86_feature_detected!("avx512f")
}

/// The addresses of eight items of an array.
#[inline(always)]
fn places<T>(array: *mut T, index: impl Fn(usize) -> usize) -> [*mut i64; 8] {
    let place = |lane| array.wrapping_add(index(lane)).cast();
    [place(0), place(1), place(2), place(3), place(4), place(5), place(6), place(7)]
}

/// Adds the second point of each pair to the first. A pair's two `x` differ.
pub fn add_pairs(points: &mut [Point<Fp>], pairs: &[[u32; 2]]) -> bool {
    if pairs.len() < MIN_PAIRS || !is_available() {
        return false;
    }
    assert!(pairs.as_flattened().iter().all(|&index| (index as usize) < points.len()));
    // SAFETY: the CPU has the feature, each index is in range, and a point is its two coordinates.
    unsafe { add_pairs_unchecked(points.as_mut_ptr().cast(), pairs) };
    true
}

#[target_feature(enable = "avx512f")]
#[inline(never)]
fn times(left: &Lanes<14>, right: &Lanes<14>) -> Lanes<14> {
    left.times(right, &P)
}

/// # Safety
/// `coordinates` can be read and written for every point that a pair names.
#[target_feature(enable = "avx512f")]
unsafe fn add_pairs_unchecked(coordinates: *mut Fp, pairs: &[[u32; 2]]) {
    // A short last group repeats its last pair, whose sum is then written more than once.
    let at = |group: &[[u32; 2]], side: usize, coordinate: usize| {
        places(coordinates, |lane| 2 * group[lane.min(group.len() - 1)][side] as usize + coordinate)
    };
    // SAFETY: every address is that of a coordinate which the caller vouches for, or of an item of `totals`.
    unsafe {
        let load = |places: [*mut i64; 8]| Lanes::load::<0>(&P, &places);
        let (mut prefixes, mut running) = (Vec::with_capacity(pairs.len().div_ceil(8)), Lanes::one());
        for group in pairs.chunks(8) {
            prefixes.push(running);
            running = times(&running, &load(at(group, 1, 0)).minus(&load(at(group, 0, 0))));
        }

        // A product here divides by 2^392, so slopes are held times 2^388, and their squares are in blst's
        // form. That needs 2^780 over the integer in each lane, of which blst's inverse gives 2^768.
        let mut totals = [Fp::ZERO; 8];
        running.store(&P, &places(totals.as_mut_ptr(), |lane| lane));
        BatchInverter::invert_with_external_scratch(&mut totals, &mut [Fp::ZERO; 8]);
        totals = totals.map(|total| total.shl(12));
        let mut inverse = load(places(totals.as_mut_ptr(), |lane| lane));

        for (group, prefix) in pairs.chunks(8).zip(&prefixes).rev() {
            let (x_at, y_at) = (at(group, 0, 0), at(group, 0, 1));
            let (x, other_x, y) = (load(x_at), load(at(group, 1, 0)), load(y_at));
            let slope = times(&times(&inverse, prefix), &load(at(group, 1, 1)).minus(&y));
            inverse = times(&inverse, &other_x.minus(&x));
            // Between -2p and 1.01p; the next product is then between -0.03p and 1.03p.
            let new_x = times(&slope, &slope).minus(&x).minus(&other_x);
            times(&slope, &x.minus(&new_x).times_16()).minus(&y).store(&P, &y_at);
            new_x.store(&P, &x_at);
        }
    }
}

/// The most levels of a transform in one pass over memory. Their unpacked values fill the first-level cache.
const PASS_LEVELS: usize = 6;

/// Runs all levels of a transform on the current rayon pool. Block `i` of any level takes `twiddles[i]`. The
/// butterfly is `(p + wq, p - wq)` from the largest block on if `DOWN`, and else `(p + q, w(p - q))` from the smallest.
pub fn transform<const DOWN: bool>(values: &mut [Scalar], twiddles: &[Scalar]) -> bool {
    let size = values.len();
    if size < 8 << PASS_LEVELS || !size.is_power_of_two() || twiddles.len() != size / 2 || !is_available() {
        return false;
    }
    let all = size.ilog2() as usize;
    let (passes, values) = (all.div_ceil(PASS_LEVELS), AtomicPtr::new(values.as_mut_ptr()));
    for step in 0..passes {
        let pass = if DOWN { step } else { passes - 1 - step };
        let (above, end) = (all * pass / passes, all * (pass + 1) / passes);
        let (levels, below) = (end - above, all - end);
        (0..size >> levels >> 3).into_par_iter().with_min_len(16).for_each_init(Vec::new, |rows, group| {
            // SAFETY: the CPU has the feature, the columns exist, and each value is in one column of a pass.
            unsafe { columns::<DOWN>(values.load(Relaxed), twiddles, levels, below, 8 * group, rows) }
        });
    }
    true
}

/// Runs `levels` levels, which have `below` more under them, on eight columns from `first` on. A column is
/// the `2^levels` values that those levels mix.
///
/// Nothing is reduced on the way. Values at most double with each level, so they end under `2^7 r`.
///
/// # Safety
/// `values` has `2 * twiddles.len()` items, in which the columns exist and are not in use elsewhere.
#[target_feature(enable = "avx512f")]
unsafe fn columns<const DOWN: bool>(
    values: *mut Scalar,
    twiddles: &[Scalar],
    levels: usize,
    below: usize,
    first: usize,
    rows: &mut Vec<Lanes<10>>,
) {
    let blocks: [usize; 8] = std::array::from_fn(|lane| (first + lane) >> below);
    let tops: [usize; 8] =
        std::array::from_fn(|lane| (blocks[lane] << levels << below) + (first + lane) % (1 << below));
    let at = |row: usize| places(values, |lane| tops[lane] + (row << below));
    rows.clear();
    for row in 0..1 << levels {
        // SAFETY: the caller vouches for the columns.
        rows.push(unsafe { Lanes::load::<0>(&R, &at(row)) });
    }
    for step in 0..levels {
        let level = if DOWN { step } else { levels - 1 - step };
        let half = rows.len() >> (level + 1);
        for (block, rows) in rows.chunks_exact_mut(2 * half).enumerate() {
            let twiddles = places(twiddles.as_ptr().cast_mut(), |lane| (blocks[lane] << level) + block);
            // A product divides by 2^280, which is 2^24 too much.
            // SAFETY: no level has more blocks than there are twiddles, and these are only read.
            let twiddle = unsafe { Lanes::load::<24>(&R, &twiddles) };
            let (low, high) = rows.split_at_mut(half);
            for (p, q) in low.iter_mut().zip(high) {
                if DOWN {
                    // Limbs gain 2^28 with each level, and so stay under 2^31.
                    let product = twiddle.times(q, &R);
                    (*p, *q) = (p.plus(&product), p.minus(&product));
                } else {
                    let difference = p.minus(q);
                    *p = if step % 2 == 1 { p.plus(q).carried() } else { p.plus(q) };
                    *q = twiddle.times(&difference, &R);
                }
            }
        }
    }
    for (row, value) in rows.iter().enumerate() {
        // SAFETY: the caller vouches for the columns.
        unsafe { value.nearly_reduced(&R).store(&R, &at(row)) };
    }
}

#[cfg(test)]
mod tests {
    use blst::blst_fp;
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Elements whose words in memory are near 0, near the modulus, or anything.
    fn awkward<F: Field>(raw_one: F, count: usize) -> Vec<F> {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let element = |_| {
            let near_zero = match rng.gen_range(0..4) {
                0 => return F::random(&mut rng),
                1 => (0..rng.gen_range(0..384)).fold(raw_one, |power, _| power.double()),
                _ => (0..rng.gen_range(0..3)).map(|_| raw_one).sum(),
            };
            if rng.r#gen() { near_zero } else { -near_zero }
        };
        (0..count).map(element).collect()
    }

    #[test]
    #[ignore = "needs AVX-512F"]
    fn avx512f_additions_equal_the_chord_rule() {
        assert!(is_available());
        // The rule is an identity of the field, so the points need not be on the curve.
        let before = awkward(Fp::from(blst_fp { l: [1, 0, 0, 0, 0, 0] }), 40_000).as_chunks::<2>().0.to_vec();
        let distinct = |&[p, q]: &[u32; 2]| before[p as usize][0] != before[q as usize][0];
        let pairs: Vec<_> = (0..10_000).map(|index| [2 * index + 1, 2 * index]).filter(distinct).collect();
        for count in (MIN_PAIRS..MIN_PAIRS + 8).chain([pairs.len()]) {
            let mut points: Vec<_> = before.iter().map(|&[x, y]| Point { x, y }).collect();
            let mut expected = before.clone();
            for &[p, q] in &pairs[..count] {
                let ([x1, y1], [x2, y2]) = (before[p as usize], before[q as usize]);
                let slope = (y2 - y1) * (x2 - x1).invert().unwrap();
                let x = slope.square() - x1 - x2;
                expected[p as usize] = [x, slope * (x1 - x) - y1];
            }
            assert!(add_pairs(&mut points, &pairs[..count]));
            assert!(points.iter().map(|point| [point.x, point.y]).eq(expected), "{count} pairs");
        }
    }
}
