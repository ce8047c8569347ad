//! A vector of points, for transforms over the group.

use blstrs::{G1Projective, Scalar};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::digits::Signed;
use super::msm::short_multiple;
use super::point::Point;
use crate::backend::arithmetic::{Decimation, Factor, Points};
use crate::backend::fault::Result;
use crate::groth16::domain::{powers, reversed, root};
use crate::groth16::params::G1_BYTES;

/// Points that share an inversion on the way out.
const BATCH: usize = 256;
/// Butterflies in one task.
const GRAIN: usize = 16;

/// See [`Points`].
pub struct Vector<'a> {
    pool: &'a ThreadPool,
    points: Vec<G1Projective>,
}

impl<'a> Vector<'a> {
    /// Reads points in the native encoding.
    pub fn new(pool: &'a ThreadPool, native: &[u8]) -> Self {
        let read = |bytes: &[u8]| Point::from_native(bytes).projective();
        Self { pool, points: pool.install(|| native.par_chunks_exact(G1_BYTES).map(read).collect()) }
    }
}

/// blst's multiplication takes the same time for any scalar, which a short one need not.
pub fn multiple(point: &G1Projective, scalar: &Scalar) -> G1Projective {
    match Signed::new(scalar) {
        short if short.bits() <= 96 => short_multiple(point, &short),
        _ => point * scalar,
    }
}

impl Points for Vector<'_> {
    fn butterflies(&mut self, half: usize, decimation: Decimation, inverse: bool) -> Result<()> {
        assert!(half.is_power_of_two() && self.points.len().is_multiple_of(2 * half));
        let root = root(2 * half, inverse);
        let task = |(index, (low, high)): (usize, (&mut [G1Projective], &mut [G1Projective]))| {
            for ((p, q), twiddle) in low.iter_mut().zip(high).zip(powers(root, index * GRAIN)) {
                (*p, *q) = match decimation {
                    Decimation::Frequency => (*p + *q, multiple(&(*p - *q), &twiddle)),
                    Decimation::Time => {
                        let q = multiple(q, &twiddle);
                        (*p + q, *p - q)
                    }
                };
            }
        };
        self.pool.install(|| {
            self.points.par_chunks_mut(2 * half).for_each(|block| {
                let (low, high) = block.split_at_mut(half);
                low.par_chunks_mut(GRAIN).zip(high.par_chunks_mut(GRAIN)).enumerate().for_each(task);
            });
        });
        Ok(())
    }

    fn multiply(&mut self, factor: Factor) -> Result<()> {
        let size = self.points.len();
        let scalar = |index| match factor {
            Factor::ReversedIndex => Scalar::from(reversed(index, size) as u64),
            Factor::Scalar(scalar) => scalar,
        };
        self.pool.install(|| {
            self.points.par_iter_mut().enumerate().for_each(|(index, point)| *point = multiple(point, &scalar(index)));
        });
        Ok(())
    }

    fn download(&self, out: &mut [u8]) -> Result<()> {
        assert_eq!(out.len(), self.points.len() * G1_BYTES);
        self.pool.install(|| {
            self.points.par_chunks(BATCH).zip(out.par_chunks_mut(BATCH * G1_BYTES)).for_each(|(points, out)| {
                let points = Point::normalize(points);
                points.iter().zip(out.chunks_exact_mut(G1_BYTES)).for_each(|(point, out)| point.to_native(out));
            });
        });
        Ok(())
    }
}
