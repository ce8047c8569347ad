//! From a witness to the scalars of H. Runs on the current rayon pool.

use blstrs::Scalar;
use ff::{Field, PrimeField};
use rayon::prelude::*;

use super::ntt::{GRAIN, Transform, with_reversed};
use super::pages;
use crate::groth16::domain::{power, size_inverse};
use crate::r1cs::compiled::{A, B, Compiled};
use crate::r1cs::offsets::{self, Offsets};
use crate::r1cs::satisfy::Assignment;

/// One matrix times the witness, padded to the domain.
pub fn rows(circuit: &Compiled, assignment: &Assignment, matrix: usize) -> Vec<Scalar> {
    let mut values = pages::collect(rayon::iter::repeat_n(Scalar::ZERO, circuit.shape.domain()));
    let mut rest = &mut values[..];
    let parts: Vec<_> = (circuit.instances.iter())
        .map(|instance| rest.split_off_mut(..circuit.blocks[instance.block as usize].rows()).unwrap_or_default())
        .collect();
    parts.into_par_iter().zip(&circuit.instances).for_each(|(part, instance)| {
        (part.par_iter_mut().enumerate().with_min_len(GRAIN))
            .for_each(|(row, value)| *value = assignment.row(circuit, instance, matrix, row));
    });
    values
}

/// Both directions of a domain's transform.
pub struct Transforms {
    forward: Transform,
    inverse: Transform,
}

impl Transforms {
    /// For a domain of `size` rows.
    pub fn new(size: usize) -> Self {
        Self { forward: Transform::new(size, false), inverse: Transform::new(size, true) }
    }

    /// The coefficients of `(a * b - c) / Z`, in bit-reversed order, by six transforms.
    ///
    /// On the coset of `g`, `Z` is the constant `g^n - 1`. So `a * b` interpolated from there is
    /// `(g^n - 1) * h + c`, and `c` is interpolated from `a * b` on the domain itself.
    pub fn coefficients(&self, mut a: Vec<Scalar>, mut b: Vec<Scalar>) -> Vec<Scalar> {
        let (size, g) = (a.len(), Scalar::MULTIPLICATIVE_GENERATOR);
        let invert = |value: Scalar| value.invert().expect("the generator is in no domain");
        let mut c = pages::collect(a.par_iter().zip(&b).map(|(a, b)| a * b));
        self.inverse.down(&mut c);
        for values in [&mut a, &mut b] {
            self.inverse.down(values);
            with_reversed(values, |k| power(g, k), |value, high, low| *value *= high * low);
            self.forward.up(values);
        }
        a.par_iter_mut().zip(b).for_each(|(a, b)| *a *= b);
        self.inverse.down(&mut a);

        // No inverse transform has divided by n: three are in `a`, which gets 1/n with each part, and one in `c`.
        let (g_inverse, n_inverse) = (invert(g), size_inverse(size));
        with_reversed(&mut a, |k| power(g_inverse, k) * n_inverse, |value, high, low| *value *= high * low);
        let scale = n_inverse * invert(power(g, size) - Scalar::ONE);
        a.par_iter_mut().zip(c).for_each(|(a, c)| *a = (*a - c) * scale);
        a
    }

    /// The scalars of a derived key's list G, in natural order, by four transforms.
    pub fn derivative(&self, a: Vec<Scalar>, mut b: Vec<Scalar>, offsets: &Offsets) -> Vec<Scalar> {
        let n_inverse = size_inverse(a.len());
        let differentiate = |values: &mut [Scalar]| {
            self.inverse.down(values);
            with_reversed(values, |k| Scalar::from(k as u64) * n_inverse, |value, high, low| *value *= high + low);
            self.forward.up(values);
        };
        let mut scalars = pages::collect(a.par_iter().copied());
        differentiate(&mut scalars);
        scalars
            .par_iter_mut()
            .zip(&b)
            .enumerate()
            .for_each(|(row, (scalar, b))| *scalar *= b - offsets::scalar(offsets.get(B, row)));
        differentiate(&mut b);
        scalars.par_iter_mut().zip(a).zip(b).enumerate().for_each(|(row, ((scalar, a), b))| {
            *scalar += (a - offsets::scalar(offsets.get(A, row))) * b;
        });
        scalars
    }
}
