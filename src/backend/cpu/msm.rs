//! Sums of multiples of points, by the bucket method. Runs on the current rayon pool.

use blstrs::Scalar;
use group::Group;
use rayon::prelude::*;

use super::digits::{Signed, windows};
use super::pages;
use super::point::{Base, Batch, Point, Summer};

/// Points taken at once, which bounds the working space of each thread.
pub const CHUNK_POINTS: usize = 1 << 24;
/// Additions that share an inversion.
const BATCH: usize = 1024;
/// Weighing a bucket costs about this many batched additions.
const BUCKET_COST: usize = 6;
const NEGATIVE: u32 = 1 << 31;

/// The sum of each point times its scalar.
pub fn msm<F: Base>(points: &[Point<F>], scalars: &[Scalar]) -> F::Group {
    assert_eq!(points.len(), scalars.len());
    points.chunks(CHUNK_POINTS).zip(scalars.chunks(CHUNK_POINTS)).map(|(points, scalars)| chunk(points, scalars)).sum()
}

/// The sum of some points.
pub fn sum<'a, F: Base>(points: impl Iterator<Item = &'a Point<F>>) -> F::Group {
    let mut summer = Summer::new(1);
    points.for_each(|point| summer.push(0, *point));
    summer.finish()[0].projective()
}

/// Double-and-add, in time that grows with the scalar's length.
pub fn short_multiple<G: Group>(point: &G, scalar: &Signed) -> G {
    (0..(scalar.bits() + 1).div_ceil(2)).rev().fold(G::identity(), |sum, window| {
        let sum = sum.double().double();
        match scalar.digit(window, 2) {
            0 => sum,
            1 => sum + point,
            -1 => sum - point,
            2 => sum + point.double(),
            _ => sum - point.double(),
        }
    })
}

fn chunk<F: Base>(points: &[Point<F>], scalars: &[Scalar]) -> F::Group {
    let scalars = pages::collect(scalars.par_iter().map(Signed::new));
    let long = scalars.par_iter().filter(|scalar| scalar.bits() > 64).count();
    // A task is one window of one part of the points, and the threads take tasks in rounds.
    let threads = rayon::current_num_threads();
    let cost = |&(width, parts): &(usize, usize)| {
        (windows(width) * parts).div_ceil(threads) * (long / parts + (BUCKET_COST << (width - 1)))
    };
    let plans = (3..=20).flat_map(|width| (1..=threads).map(move |parts| (width, parts)));
    let (width, parts) = plans.min_by_key(cost).expect("there is a thread");
    let part = points.len().div_ceil(parts);
    let whole = |index| -> F::Group {
        let parts = points.par_chunks(part).zip(scalars.par_chunks(part)).with_max_len(1);
        parts.map(|(points, scalars)| window(points, scalars, index, width)).sum()
    };
    let sums: Vec<_> = (0..windows(width)).into_par_iter().with_max_len(1).map(whole).collect();
    sums.iter().rev().fold(F::Group::identity(), |total, sum| (0..width).fold(total, |total, _| total.double()) + sum)
}

/// The sum of each point times one digit of its scalar. Digit `d` has bucket `|d| - 1`.
fn window<F: Base>(points: &[Point<F>], scalars: &[Signed], index: usize, width: usize) -> F::Group {
    let mut buckets = Vec::with_capacity((1 << (width - 1)) + BATCH);
    pages::advise(&mut buckets);
    buckets.resize(1 << (width - 1), Point::default());
    fill(&mut buckets, points, scalars.iter().map(|scalar| scalar.digit(index, width)));
    weigh(&buckets)
}

/// Adds each point to bucket `|d| - 1` of its digit `d`, or subtracts it if that is negative.
///
/// Points are read in order, and a batch adds at most one to each bucket. The few that find theirs taken are
/// sorted and summed afterwards, which also keeps the cost even when many digits are equal.
pub fn fill<F: Base>(slots: &mut Vec<Point<F>>, points: &[Point<F>], digits: impl Iterator<Item = i32>) {
    // Behind the buckets lie the batch's points.
    let buckets = slots.len();
    let (mut taken, mut targets) = (vec![0u64; buckets.div_ceil(64)], Vec::with_capacity(BATCH));
    let (mut batch, mut crowded) = (Batch::default(), Vec::new());
    let mut flush = |slots: &mut Vec<_>, targets: &mut Vec<usize>| {
        targets.drain(..).zip(buckets..).for_each(|(bucket, staged)| batch.add(slots, bucket, staged));
        batch.finish(slots);
        slots.truncate(buckets);
    };
    for ((point, digit), position) in points.iter().zip(digits).zip(0u32..) {
        let Some(bucket) = (digit.unsigned_abs() as usize).checked_sub(1) else { continue };
        let (word, bit) = (&mut taken[bucket / 64], 1 << (bucket % 64));
        if *word & bit != 0 {
            crowded.push((bucket as u32, position | (digit as u32 & NEGATIVE)));
            continue;
        }
        *word |= bit;
        pages::prefetch(&slots[bucket]);
        targets.push(bucket);
        slots.push(point.signed(digit < 0));
        if targets.len() == BATCH {
            flush(slots, &mut targets);
            taken.fill(0);
        }
    }
    flush(slots, &mut targets);

    crowded.sort_unstable_by_key(|&(bucket, _)| bucket);
    let runs: Vec<_> = crowded.chunk_by(|left, right| left.0 == right.0).collect();
    let mut summer = Summer::new(runs.len());
    for (run, entries) in runs.iter().enumerate() {
        summer.push(run, slots[entries[0].0 as usize]);
        for &(_, entry) in *entries {
            summer.push(run, points[(entry & !NEGATIVE) as usize].signed(entry & NEGATIVE != 0));
        }
    }
    runs.iter().zip(summer.finish()).for_each(|(entries, sum)| slots[entries[0].0 as usize] = sum);
}

/// The sum of each bucket times its number from 1.
pub fn weigh<F: Base>(buckets: &[Point<F>]) -> F::Group {
    let (mut running, mut weighted) = (F::Group::identity(), F::Group::identity());
    for sum in buckets.iter().rev().skip_while(|sum| sum.is_identity()) {
        F::accumulate(&mut running, sum);
        weighted += &running;
    }
    weighted
}
