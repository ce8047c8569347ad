//! From the rows' values a and b to the scalars of the H MSM.

use blstrs::Scalar;
use ff::{Field, PrimeField};

use super::clock::Clock;
use super::driver::{Address, Buffer, Grid, Stream, launch};
use super::msm::Scalars;
use super::ntt::{Finish, Ntt};
use crate::circuit::compiled::Compiled;
use crate::error::Result;
use crate::groth16::domain::power;
use crate::phase::Phase;

enum Basis {
    /// Six transforms give h's coefficients, in bit-reversed order. The tables lead to the coset and back.
    Powers { there: Buffer, back: Buffer },
    /// Four give `b T(a) + (a - a0) T(b)` row by row, where `T(v)` is the values of `X v'(X)`.
    Derivative { a0: Buffer },
}

pub struct Quotient {
    ntt: Ntt,
    basis: Basis,
    /// What the scalars still lack.
    factor: Scalar,
    /// About how many in a hundred are not zero.
    live_percent: usize,
}

fn inverse(value: Scalar) -> Scalar {
    value.invert().expect("no size and no coset's vanishing polynomial is zero")
}

impl Quotient {
    /// The most memory that it holds.
    pub fn bytes(size: usize) -> usize {
        Ntt::bytes(size) + 2 * Ntt::powers_bytes(size) + size / 8 + 8
    }

    pub fn new(stream: &Stream, circuit: &Compiled, derived: bool) -> Result<Self> {
        let size = circuit.shape.domain();
        let (ntt, over_size) = (Ntt::new(stream, size)?, inverse(Scalar::from(size as u64)));
        if derived {
            let a0 = circuit.boolean_rows();
            // Half the boolean rows are zero, and in hashes about a quarter of the others.
            let boolean: usize = a0.iter().map(|word| word.count_ones() as usize).sum();
            let live_percent = 100 * (circuit.shape.rows - boolean.min(circuit.shape.rows / 3)) / size;
            let basis = Basis::Derivative { a0: stream.uploaded(&a0)? };
            return Ok(Self { ntt, basis, factor: over_size * Scalar::from(1 << 32), live_percent });
        }
        let shift = Scalar::MULTIPLICATIVE_GENERATOR;
        let (there, back) = (ntt.powers(stream, shift, over_size)?, ntt.powers(stream, inverse(shift), Scalar::ONE)?);
        let factor = over_size * inverse(power(shift, size) - Scalar::ONE);
        Ok(Self { ntt, basis: Basis::Powers { there, back }, factor, live_percent: 100 })
    }

    pub fn is_derived(&self) -> bool {
        matches!(self.basis, Basis::Derivative { .. })
    }

    /// Leaves the scalars in place of `a`, and spoils the other two vectors.
    pub fn compute(&self, clock: &mut Clock, [a, b, spare]: [Address; 3]) -> Result<()> {
        let (ntt, times) = (&self.ntt, |times| Finish { times, ..Finish::default() });
        match &self.basis {
            Basis::Derivative { a0 } => {
                clock.piece(Phase::Ntt, |stream| ntt.turn(stream, [a, spare, spare], 0, times(b)))?;
                let finish = Finish { times: a, less: a0.at(0), plus: spare };
                clock.piece(Phase::Ntt, |stream| ntt.turn(stream, [b, b, a], 0, finish))
            }
            // On the coset, a b interpolates to (g^n - 1) h + c, and c is a b row by row.
            Basis::Powers { there, back } => {
                clock.piece(Phase::Ntt, |stream| ntt.split(stream, a, b, spare))?;
                clock.piece(Phase::Ntt, |stream| ntt.turn(stream, [a; 3], there.at(0), Finish::default()))?;
                clock.piece(Phase::Ntt, |stream| ntt.turn(stream, [b; 3], there.at(0), times(a)))?;
                clock.piece(Phase::Ntt, |stream| {
                    ntt.split(stream, b, 0, b)?;
                    launch!(stream, "ntt_unwrap", Grid::threads(ntt.size, 256), b, back.at(0), spare, ntt.size, a)
                })
            }
        }
    }

    /// `count` of the scalars that [`compute`](Self::compute) has left.
    pub fn scalars(&self, values: Address, count: usize) -> Scalars {
        Scalars { values, indices: 0, count, live: count * self.live_percent / 100, factor: self.factor }
    }
}
