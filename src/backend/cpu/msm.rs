//! Sums of multiples of points, by the bucket method. Runs on the current rayon pool.

use blstrs::Scalar;
use group::Group;
use rayon::prelude::*;

use super::digits::{Signed, windows};
use super::pages;
use super::point::{Base, Point, Summer};

/// Points sorted at once, which bounds the working space of each thread.
pub const CHUNK_POINTS: usize = 1 << 24;
/// Buckets in one task.
const TASK_BUCKETS: usize = 1 << 12;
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
    let cost = |&width: &usize| windows(width) * (long + (BUCKET_COST << (width - 1)));
    let width = (3..=20).min_by_key(cost).expect("the range is not empty");
    let sums: Vec<_> = (0..windows(width))
        .into_par_iter()
        .with_max_len(1)
        .map(|index| window(points, &scalars, index, width))
        .collect();
    sums.iter().rev().fold(F::Group::identity(), |total, sum| (0..width).fold(total, |total, _| total.double()) + sum)
}

/// The sum of each point times one digit of its scalar.
fn window<F: Base>(points: &[Point<F>], scalars: &[Signed], index: usize, width: usize) -> F::Group {
    // A counting sort. Digit `d` has bucket `|d| - 1`, whose entries end up at `bounds[|d| - 1]..bounds[|d|]`.
    let buckets = 1 << (width - 1);
    let digits = || scalars.iter().map(|scalar| scalar.digit(index, width)).zip(0u32..).filter(|&(d, _)| d != 0);
    let mut bounds = vec![0u32; buckets + 1];
    digits().for_each(|(digit, _)| bounds[digit.unsigned_abs() as usize] += 1);
    let total = bounds.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
    let mut entries = Vec::with_capacity(total as usize);
    pages::advise(&mut entries);
    entries.resize(total as usize, 0u32);
    for (digit, point) in digits() {
        let next = &mut bounds[digit.unsigned_abs() as usize];
        entries[*next as usize] = point | (digit as u32 & NEGATIVE);
        *next += 1;
    }

    let task = |first: usize| {
        let bounds = &bounds[first..=buckets.min(first + TASK_BUCKETS)];
        let mut summer = Summer::new(bounds.len() - 1);
        let mut gathered = Vec::new();
        for (bucket, range) in bounds.windows(2).enumerate() {
            for part in entries[range[0] as usize..range[1] as usize].chunks(256) {
                // Nothing but loads, so that their cache misses overlap.
                gathered.extend(part.iter().map(|&entry| points[(entry & !NEGATIVE) as usize]));
                for (point, entry) in gathered.drain(..).zip(part) {
                    summer.push(bucket, point.signed(entry & NEGATIVE != 0));
                }
            }
        }
        let (mut running, mut weighted) = (F::Group::identity(), F::Group::identity());
        for sum in summer.finish().iter().rev().skip_while(|sum| sum.is_identity()) {
            F::accumulate(&mut running, sum);
            weighted += &running;
        }
        weighted + short_multiple(&running, &Signed::new(&Scalar::from(first as u64)))
    };
    (0..buckets).into_par_iter().step_by(TASK_BUCKETS).with_max_len(1).map(task).sum()
}
