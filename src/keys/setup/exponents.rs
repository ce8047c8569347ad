//! The scalars of which a key's points are multiples. Runs on the current rayon pool.

use blstrs::Scalar;
use ff::{BatchInverter, Field};
use rand::RngCore;
use rand::rngs::OsRng;
use rayon::prelude::*;

use crate::backend::cpu::pages;
use crate::groth16::domain::{power, powers, root, size_inverse};
use crate::r1cs::compiled::Compiled;

/// Scalars that one thread takes at a time.
const GRAIN: usize = 1 << 13;

/// Whoever knows this can forge proofs, so it is never stored.
#[derive(Clone, Copy)]
pub struct Trapdoor {
    pub(crate) alpha: Scalar,
    pub(crate) beta: Scalar,
    pub(crate) gamma: Scalar,
    pub(crate) delta: Scalar,
    pub(crate) tau: Scalar,
}

impl Trapdoor {
    /// One that nobody knows.
    pub fn secret() -> Self {
        Self::random(OsRng)
    }

    /// Draws one in which nothing is zero, and tau is in no domain.
    pub fn random(mut rng: impl RngCore) -> Self {
        loop {
            let all @ [alpha, beta, gamma, delta, tau] = std::array::from_fn(|_| Scalar::random(&mut rng));
            if !all.contains(&Scalar::ZERO) && power(tau, 1 << 32) != Scalar::ONE {
                return Self { alpha, beta, gamma, delta, tau };
            }
        }
    }

    /// The domain's vanishing polynomial at tau.
    pub(super) fn vanishing(&self, size: usize) -> Scalar {
        power(self.tau, size) - Scalar::ONE
    }

    /// Each row's Lagrange polynomial at tau, which is `Z(tau) / n / (tau / omega^row - 1)`.
    pub(super) fn lagrange(&self, size: usize) -> Vec<Scalar> {
        let mut values = zeros(size);
        let scale = self.vanishing(size) * size_inverse(size);
        let (step, scale_inverse) = (root(size, true), inverse(scale));
        values.par_chunks_mut(GRAIN).enumerate().for_each(|(chunk, values)| {
            let mut next = self.tau * scale_inverse * power(step, chunk * GRAIN);
            for value in values.iter_mut() {
                *value = next - scale_inverse;
                next *= step;
            }
            BatchInverter::invert_with_external_scratch(values, &mut vec![Scalar::ZERO; values.len()]);
        });
        values
    }
}

/// The inverse of a part of a trapdoor, or of its vanishing polynomial.
pub fn inverse(value: Scalar) -> Scalar {
    value.invert().expect("a trapdoor has no zero")
}

/// A vector whose pages have been touched by all threads.
pub fn zeros(count: usize) -> Vec<Scalar> {
    pages::collect(rayon::iter::repeat_n(Scalar::ZERO, count))
}

/// Visits each value with its index and that power of `base`.
pub fn with_powers(values: &mut [Scalar], base: Scalar, visit: impl Fn(&mut Scalar, usize, Scalar) + Sync) {
    values.par_chunks_mut(GRAIN).enumerate().for_each(|(chunk, values)| {
        let first = chunk * GRAIN;
        (values.iter_mut().zip(first..).zip(powers(base, first)))
            .for_each(|((value, k), power)| visit(value, k, power));
    });
}

/// Adds a matrix's transpose times `rows`, a value for each row, to `sums`, a value for each variable.
pub fn add_transposed(circuit: &Compiled, matrix: usize, rows: &[Scalar], sums: &mut [Scalar]) {
    let owned = circuit.split_by_instance(sums);
    let imported: Vec<_> = (owned.into_par_iter().zip(&circuit.instances).with_max_len(1))
        .map(|(own, instance)| {
            let block = &circuit.blocks[instance.block as usize];
            let mut imported = vec![Scalar::ZERO; instance.imports.len()];
            for (row, value) in rows[instance.first_row as usize..][..block.rows()].iter().enumerate() {
                for (column, code) in block.matrices[matrix].row(row) {
                    let sum = match column.checked_sub(block.own) {
                        None => &mut own[column as usize],
                        Some(import) => &mut imported[import as usize],
                    };
                    match code {
                        0 => *sum += value,
                        1 => *sum -= value,
                        _ => *sum += value * circuit.coefficients[code as usize],
                    }
                }
            }
            imported
        })
        .collect();
    for (instance, imported) in circuit.instances.iter().zip(imported) {
        instance.imports.iter().zip(imported).for_each(|(&variable, sum)| sums[variable as usize] += sum);
    }
}
