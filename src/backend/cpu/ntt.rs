//! Transforms over the scalar field that never reorder. They run on the current rayon pool.
//!
//! Each block of butterflies has a single twiddle, and blocks are visited depth first, so all but the
//! top levels work inside the cache.

use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

use crate::groth16::domain::{power, reversed, root};

/// Values that one thread takes at a time.
pub const GRAIN: usize = 1 << 11;

/// The twiddles for one size and one direction. Neither direction divides by the size.
pub struct Transform {
    /// The root's powers in bit-reversed order: block `i` of any level takes entry `i`.
    twiddles: Vec<Scalar>,
}

impl Transform {
    /// For `size` values, a power of two.
    pub fn new(size: usize, inverse: bool) -> Self {
        let mut twiddles = vec![Scalar::ONE; size.div_ceil(2)];
        let root = root(size, inverse);
        with_reversed(&mut twiddles, |k| power(root, k), |twiddle, high, low| *twiddle = high * low);
        Self { twiddles }
    }

    /// Transforms values in natural order into bit-reversed order.
    pub fn down(&self, values: &mut [Scalar]) {
        self.run::<true>(values);
    }

    /// Transforms values in bit-reversed order into natural order.
    pub fn up(&self, values: &mut [Scalar]) {
        self.run::<false>(values);
    }

    fn run<const DOWN: bool>(&self, values: &mut [Scalar]) {
        #[cfg(target_arch = "x86_64")]
        if super::avx512::transform::<DOWN>(values, &self.twiddles) {
            return;
        }
        self.visit::<DOWN>(values, 0);
    }

    fn visit<const DOWN: bool>(&self, values: &mut [Scalar], block: usize) {
        if values.len() <= GRAIN {
            let levels = values.len().ilog2();
            for step in 0..levels {
                let level = if DOWN { step } else { levels - 1 - step };
                let half = values.len() >> (level + 1);
                for (part, index) in values.chunks_exact_mut(2 * half).zip(block << level..) {
                    let (low, high) = part.split_at_mut(half);
                    self.butterflies::<DOWN>(low, high, index);
                }
            }
            return;
        }
        let (low, high) = values.split_at_mut(values.len() / 2);
        let across = |low: &mut [Scalar], high: &mut [Scalar]| {
            (low.par_chunks_mut(GRAIN).zip(high.par_chunks_mut(GRAIN)))
                .for_each(|(low, high)| self.butterflies::<DOWN>(low, high, block));
        };
        if DOWN {
            across(low, high);
        }
        rayon::join(|| self.visit::<DOWN>(low, 2 * block), || self.visit::<DOWN>(high, 2 * block + 1));
        if !DOWN {
            across(low, high);
        }
    }

    #[inline]
    fn butterflies<const DOWN: bool>(&self, low: &mut [Scalar], high: &mut [Scalar], block: usize) {
        let twiddle = &self.twiddles[block];
        for (p, q) in low.iter_mut().zip(high) {
            let mut difference = *p;
            if DOWN && block != 0 {
                *q *= twiddle;
            }
            difference -= &*q;
            *p += &*q;
            if !DOWN && block != 0 {
                difference *= twiddle;
            }
            *q = difference;
        }
    }
}

/// Visits a power-of-two number of values. Each one's index, with its bits reversed, is the sum of two
/// parts, and `visit` gets `of` both. `of` is called only about the square root as many times.
pub fn with_reversed(
    values: &mut [Scalar],
    of: impl Fn(usize) -> Scalar + Sync,
    visit: impl Fn(&mut Scalar, &Scalar, &Scalar) + Sync,
) {
    let size = values.len();
    let run = 1 << size.ilog2().div_ceil(2);
    let highs: Vec<_> = (0..run).map(|index| of(reversed(index, size))).collect();
    values.par_chunks_mut(run).enumerate().for_each(|(index, values)| {
        let low = of(reversed(index * run, size));
        values.iter_mut().zip(&highs).for_each(|(value, high)| visit(value, high, &low));
    });
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Where there are vector instructions, nothing else runs the portable code on large sizes.
    #[test]
    fn the_portable_and_the_chosen_code_agree() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let largest = -Scalar::from(blst::blst_fr { l: [1, 0, 0, 0] });
        for size in [1 << 9, 1 << 12, 1 << 13] {
            let random: Vec<_> = (0..size).map(|_| Scalar::random(&mut rng)).collect();
            let alternating =
                (0..size).map(|at: usize| largest * Scalar::from(u64::from(at.count_ones() % 2))).collect();
            for input in [random, alternating, vec![largest; size], vec![Scalar::ZERO; size]] {
                let transform = Transform::new(size, false);
                let [mut down, mut portable_down, mut up, mut portable_up] = [(); 4].map(|()| input.clone());
                transform.down(&mut down);
                transform.visit::<true>(&mut portable_down, 0);
                transform.up(&mut up);
                transform.visit::<false>(&mut portable_up, 0);
                assert!(down == portable_down && up == portable_up, "{size} values");
            }
        }
    }
}
