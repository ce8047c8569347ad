//! From a witness, through the rows' values a and b, to the scalars of the H MSM.

use blstrs::Scalar;
use ff::{Field, PrimeField};

use super::driver::clock::Clock;
use super::driver::{Address, Buffer, Grid, Stream, launch};
use super::kernels::witness::OnCard;
use super::msm::{Scalars, Space};
use super::ntt::{Finish, Ntt};
use super::rows::Rows;
use super::stream::store::COPY_BYTES;
use crate::backend::fault::Result;
use crate::groth16::domain::power;
use crate::r1cs::compiled::{A, B, Compiled};
use crate::telemetry::phase::Phase;

enum Basis {
    /// Six transforms give h's coefficients, in bit-reversed order. The tables lead to the coset and back.
    Powers { there: Buffer, back: Buffer },
    /// Four give `b T(a) + (a - a0) T(b)` row by row, where `T(v)` is the values of `X v'(X)`.
    Derivative { a0: Buffer },
}

/// Where the transforms work.
pub enum Vectors<'a> {
    Three([Address; 3]),
    Two([Address; 2]),
    /// With a second on the host, and the space through which that comes back.
    One(Address, &'a mut [u8], Space),
}

/// A vector that keeps one term while the next is computed.
enum Second<'a> {
    /// The term is computed in place.
    OnCard(Address),
    OnHost(&'a mut [u8], Space),
}

/// As in cuda/ntt.cu.
#[derive(Clone, Copy)]
enum Combination {
    Add,
    Multiply,
    /// With a table of powers.
    Unwrap(Address),
}

impl Second<'_> {
    /// Takes the term over from the first vector, if that is where it was computed.
    fn keep(&mut self, clock: &mut Clock, first: Address) -> Result<()> {
        let Self::OnHost(host, _) = self else { return Ok(()) };
        host.chunks_mut(COPY_BYTES)
            .zip((first..).step_by(COPY_BYTES))
            .try_for_each(|(part, from)| clock.piece(Phase::Stream, |stream| stream.download(part, from)))
    }

    fn combine(&self, clock: &mut Clock, (values, size): (Address, usize), how: Combination) -> Result<()> {
        let (how, powers) = match how {
            Combination::Add => (0u32, 0),
            Combination::Multiply => (1, 0),
            Combination::Unwrap(powers) => (2, powers),
        };
        let combine = |clock: &mut Clock, first: usize, count: usize, kept: Address| {
            let grid = Grid::threads(count, 256);
            clock.piece(Phase::Ntt, |stream| {
                launch!(stream, "ntt_combine", grid, values, first, count, kept, how, powers)
            })
        };
        match self {
            Self::OnCard(kept) => combine(clock, 0, size, *kept),
            Self::OnHost(host, buffer) => {
                let step = buffer.bytes.min(COPY_BYTES) / 32;
                host[..32 * size].chunks(32 * step).zip((0..).step_by(step)).try_for_each(|(part, first)| {
                    clock.piece(Phase::Stream, |stream| stream.upload(buffer.start, part))?;
                    combine(clock, first, part.len() / 32, buffer.start)
                })
            }
        }
    }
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
    /// The most memory that it holds beside its twiddles.
    pub fn bytes(size: usize) -> usize {
        2 * Ntt::powers_bytes(size) + size / 8 + 8
    }

    pub fn new(stream: &Stream, circuit: &Compiled, derived: bool, short_twiddles: bool) -> Result<Self> {
        let size = circuit.shape.domain();
        let (ntt, over_size) = (Ntt::new(stream, size, short_twiddles)?, inverse(Scalar::from(size as u64)));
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

    /// Leaves the scalars in the first vector. Coefficients are in bit-reversed order if `mirrored`.
    pub fn compute(&self, clock: &mut Clock, rows: (&Rows, OnCard), vectors: Vectors, mirrored: bool) -> Result<()> {
        let (Vectors::Three([first, ..]) | Vectors::Two([first, _]) | Vectors::One(first, ..)) = vectors;
        match vectors {
            Vectors::Three(vectors) => self.in_three(clock, rows, vectors)?,
            Vectors::Two([_, second]) => self.in_two(clock, rows, first, Second::OnCard(second))?,
            Vectors::One(_, host, buffer) => self.in_two(clock, rows, first, Second::OnHost(host, buffer))?,
        }
        if mirrored || self.is_derived() {
            return Ok(());
        }
        clock.piece(Phase::Ntt, |stream| self.ntt.mirror(stream, first, Scalar::ONE))
    }

    fn in_three(&self, clock: &mut Clock, (rows, witness): (&Rows, OnCard), [a, b, spare]: [Address; 3]) -> Result<()> {
        clock.piece(Phase::Rows, |stream| rows.evaluate(stream, A, witness, a))?;
        clock.piece(Phase::Rows, |stream| rows.evaluate(stream, B, witness, b))?;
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

    /// The same sums, term by term. Rows are evaluated again wherever they are needed, and the second vector
    /// only keeps a term, so that it may as well be on the host.
    fn in_two(
        &self,
        clock: &mut Clock,
        (rows, witness): (&Rows, OnCard),
        first: Address,
        mut second: Second,
    ) -> Result<()> {
        let (ntt, to_keep) = (&self.ntt, if let Second::OnCard(second) = second { second } else { first });
        let evaluate = |clock: &mut Clock, matrix, to| {
            clock.piece(Phase::Rows, |stream| rows.evaluate(stream, matrix, witness, to))
        };
        let scale = |clock: &mut Clock, matrix, to, less, plus| {
            clock.piece(Phase::Rows, |stream| rows.scale(stream, matrix, witness, [to, less, plus]))
        };
        let turned = |clock: &mut Clock, matrix, to, powers| {
            evaluate(clock, matrix, to)?;
            clock.piece(Phase::Ntt, |stream| ntt.turn(stream, [to; 3], powers, Finish::default()))
        };
        match &self.basis {
            Basis::Derivative { a0 } if to_keep != first => {
                evaluate(clock, A, to_keep)?;
                evaluate(clock, B, first)?;
                clock.piece(Phase::Ntt, |stream| {
                    ntt.turn(stream, [to_keep; 3], 0, Finish { times: first, ..Finish::default() })
                })?;
                clock.piece(Phase::Ntt, |stream| ntt.turn(stream, [first; 3], 0, Finish::default()))?;
                scale(clock, A, first, a0.at(0), to_keep)
            }
            Basis::Derivative { a0 } => {
                turned(clock, A, to_keep, 0)?;
                scale(clock, B, to_keep, 0, 0)?;
                second.keep(clock, first)?;
                turned(clock, B, first, 0)?;
                scale(clock, A, first, a0.at(0), 0)?;
                second.combine(clock, (first, ntt.size), Combination::Add)
            }
            Basis::Powers { there, back } => {
                turned(clock, A, to_keep, there.at(0))?;
                second.keep(clock, first)?;
                turned(clock, B, first, there.at(0))?;
                second.combine(clock, (first, ntt.size), Combination::Multiply)?;
                clock.piece(Phase::Ntt, |stream| ntt.split(stream, first, 0, to_keep))?;
                second.keep(clock, first)?;
                evaluate(clock, A, first)?;
                scale(clock, B, first, 0, 0)?;
                clock.piece(Phase::Ntt, |stream| ntt.split(stream, first, 0, first))?;
                second.combine(clock, (first, ntt.size), Combination::Unwrap(back.at(0)))
            }
        }
    }

    /// `count` of the scalars that [`compute`](Self::compute) has left.
    pub fn scalars(&self, values: Address, count: usize) -> Scalars {
        Scalars { values, vectors: 1, indices: 0, count, live: count * self.live_percent / 100, factor: self.factor }
    }
}
