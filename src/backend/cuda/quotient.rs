//! From a witness, through the rows' values a and b, to the scalars of the H MSM.

use blstrs::Scalar;
use ff::{Field, PrimeField};

use super::driver::queue::Queue;
use super::driver::{Buffer, Grid, Space, Stream};
use super::kernels::{self, Finish, Scale};
use super::msm::Scalars;
use super::ntt::{Ntt, Vector};
use super::plan::shapes;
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
    Three([Vector; 3]),
    Two([Vector; 2]),
    /// With a second on the host, and the space through which that comes back.
    One(Vector, &'a mut [u8], Space),
}

/// A vector that keeps one term while the next is computed.
enum Second<'a> {
    /// The term is computed in place.
    OnCard(Vector),
    OnHost(&'a mut [u8], Space),
}

/// What `ntt_combine` does.
#[derive(Clone, Copy)]
enum Combination {
    Add,
    Multiply,
    /// With a table of powers.
    Unwrap(Vector),
}

impl Second<'_> {
    /// Takes the term over from the first vector, if that is where it was computed.
    fn keep(&mut self, queue: &mut Queue, first: Vector) -> Result<()> {
        let Self::OnHost(host, _) = self else { return Ok(()) };
        host.chunks_mut(COPY_BYTES)
            .zip((0..).step_by(COPY_BYTES).map(|offset| first.cast().after(offset)))
            .try_for_each(|(part, from)| queue.piece(Phase::Stream, |stream| stream.download(part, from)))
    }

    fn combine(&self, queue: &mut Queue, (values, size): (Vector, usize), how: Combination) -> Result<()> {
        let (how, powers) = match how {
            Combination::Add => (shapes::COMBINE_ADD, None),
            Combination::Multiply => (shapes::COMBINE_MULTIPLY, None),
            Combination::Unwrap(powers) => (shapes::COMBINE_UNWRAP, Some(powers)),
        };
        let combine = |queue: &mut Queue, first: usize, count: usize, kept: Vector| {
            let grid = Grid::threads(count);
            queue
                .piece(Phase::Ntt, |stream| kernels::ntt_combine(stream, grid, values, first, count, kept, how, powers))
        };
        match self {
            Self::OnCard(kept) => combine(queue, 0, size, *kept),
            Self::OnHost(host, buffer) => {
                let step = buffer.bytes.min(COPY_BYTES) / 32;
                host[..32 * size].chunks(32 * step).zip((0..).step_by(step)).try_for_each(|(part, first)| {
                    queue.piece(Phase::Stream, |stream| stream.upload(buffer.at(0), part))?;
                    combine(queue, first, part.len() / 32, buffer.at(0))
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
    pub fn compute(
        &self,
        queue: &mut Queue,
        rows: (&Rows, kernels::Witness),
        vectors: Vectors,
        mirrored: bool,
    ) -> Result<()> {
        let (Vectors::Three([first, ..]) | Vectors::Two([first, _]) | Vectors::One(first, ..)) = vectors;
        match vectors {
            Vectors::Three(vectors) => self.in_three(queue, rows, vectors)?,
            Vectors::Two([_, second]) => self.in_two(queue, rows, first, Second::OnCard(second))?,
            Vectors::One(_, host, buffer) => self.in_two(queue, rows, first, Second::OnHost(host, buffer))?,
        }
        if mirrored || self.is_derived() {
            return Ok(());
        }
        queue.piece(Phase::Ntt, |stream| self.ntt.mirror(stream, first, Scalar::ONE))
    }

    fn in_three(
        &self,
        queue: &mut Queue,
        (rows, witness): (&Rows, kernels::Witness),
        [a, b, spare]: [Vector; 3],
    ) -> Result<()> {
        queue.piece(Phase::Rows, |stream| rows.evaluate(stream, A, witness, a))?;
        queue.piece(Phase::Rows, |stream| rows.evaluate(stream, B, witness, b))?;
        let (ntt, times) = (&self.ntt, |times| Finish { times: Some(times), ..Finish::default() });
        match &self.basis {
            Basis::Derivative { a0 } => {
                queue.piece(Phase::Ntt, |stream| ntt.turn(stream, [a, spare, spare], None, times(b)))?;
                let finish = Finish { times: Some(a), less: Some(a0.at(0)), plus: Some(spare) };
                queue.piece(Phase::Ntt, |stream| ntt.turn(stream, [b, b, a], None, finish))
            }
            // On the coset, a b interpolates to (g^n - 1) h + c, and c is a b row by row.
            Basis::Powers { there, back } => {
                queue.piece(Phase::Ntt, |stream| ntt.split(stream, a, Some(b), spare))?;
                queue.piece(Phase::Ntt, |stream| ntt.turn(stream, [a; 3], Some(there.at(0)), Finish::default()))?;
                queue.piece(Phase::Ntt, |stream| ntt.turn(stream, [b; 3], Some(there.at(0)), times(a)))?;
                queue.piece(Phase::Ntt, |stream| {
                    ntt.split(stream, b, None, b)?;
                    kernels::ntt_unwrap(stream, Grid::threads(ntt.size), b, back.at(0), spare, ntt.size, a)
                })
            }
        }
    }

    /// The same sums, term by term. Rows are evaluated again wherever they are needed, and the second vector
    /// only keeps a term, so that it may as well be on the host.
    fn in_two(
        &self,
        queue: &mut Queue,
        (rows, witness): (&Rows, kernels::Witness),
        first: Vector,
        mut second: Second,
    ) -> Result<()> {
        let (ntt, to_keep) = (&self.ntt, if let Second::OnCard(second) = second { second } else { first });
        let evaluate = |queue: &mut Queue, matrix, to| {
            queue.piece(Phase::Rows, |stream| rows.evaluate(stream, matrix, witness, to))
        };
        let scale = |queue: &mut Queue, matrix, out, less, plus| {
            queue.piece(Phase::Rows, |stream| rows.scale(stream, matrix, witness, Scale { out, less, plus }))
        };
        let turned = |queue: &mut Queue, matrix, to, powers| {
            evaluate(queue, matrix, to)?;
            queue.piece(Phase::Ntt, |stream| ntt.turn(stream, [to; 3], powers, Finish::default()))
        };
        match &self.basis {
            Basis::Derivative { a0 } if matches!(second, Second::OnCard(_)) => {
                evaluate(queue, A, to_keep)?;
                evaluate(queue, B, first)?;
                queue.piece(Phase::Ntt, |stream| {
                    ntt.turn(stream, [to_keep; 3], None, Finish { times: Some(first), ..Finish::default() })
                })?;
                queue.piece(Phase::Ntt, |stream| ntt.turn(stream, [first; 3], None, Finish::default()))?;
                scale(queue, A, first, Some(a0.at(0)), Some(to_keep))
            }
            Basis::Derivative { a0 } => {
                turned(queue, A, to_keep, None)?;
                scale(queue, B, to_keep, None, None)?;
                second.keep(queue, first)?;
                turned(queue, B, first, None)?;
                scale(queue, A, first, Some(a0.at(0)), None)?;
                second.combine(queue, (first, ntt.size), Combination::Add)
            }
            Basis::Powers { there, back } => {
                turned(queue, A, to_keep, Some(there.at(0)))?;
                second.keep(queue, first)?;
                turned(queue, B, first, Some(there.at(0)))?;
                second.combine(queue, (first, ntt.size), Combination::Multiply)?;
                queue.piece(Phase::Ntt, |stream| ntt.split(stream, first, None, to_keep))?;
                second.keep(queue, first)?;
                evaluate(queue, A, first)?;
                scale(queue, B, first, None, None)?;
                queue.piece(Phase::Ntt, |stream| ntt.split(stream, first, None, first))?;
                second.combine(queue, (first, ntt.size), Combination::Unwrap(back.at(0)))
            }
        }
    }

    /// `count` of the scalars that [`compute`](Self::compute) has left.
    pub fn scalars(&self, values: Vector, count: usize) -> Scalars {
        Scalars { values, vectors: 1, indices: None, count, live: count * self.live_percent / 100, factor: self.factor }
    }
}
