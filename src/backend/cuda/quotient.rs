//! From a witness, through the rows' values a and b, to the scalars of the H MSM.

use blstrs::Scalar;
use ff::{Field, PrimeField};

use super::driver::{Buffer, DevicePtr, Grid, Space, Stream};
use super::kernels::{self, Finish, Scale, Values};
use super::msm::Scalars;
use super::ntt::{Ntt, Vector};
use super::plan::msm::Size;
use super::queue::Queue;
use super::rows::Rows;
use super::second::{Combination, Second};
use crate::backend::contract::KeySource;
use crate::backend::fault::Result;
use crate::groth16::domain::power;
use crate::r1cs::compiled::{A, B};
use crate::r1cs::offsets::Offsets;
use crate::telemetry::phase::Phase;

enum Basis {
    /// Six transforms give h's coefficients, in bit-reversed order. The tables lead to the coset and back.
    Powers { there: Buffer, back: Buffer },
    /// Four give `(b - b0) T(a) + (a - a0) T(b)` row by row, where `T(v)` is the values of `X v'(X)`.
    Derivative(CardOffsets),
}

/// a0 and b0, unless one is all zero.
struct CardOffsets([Option<Buffer>; 2]);

impl CardOffsets {
    fn of(&self, matrix: usize) -> Option<DevicePtr<u32>> {
        self.0[matrix].as_ref().map(|codes| codes.at(0))
    }
}

/// Where the transforms work.
pub enum Vectors<'a> {
    /// With room for the codes of two.
    Three([Vector; 3], [DevicePtr<u8>; 2]),
    Two([Vector; 2]),
    /// With room for the second on the host, and some space on the card.
    One(Vector, &'a mut [u8], Space),
}

pub struct Quotient {
    ntt: Ntt,
    basis: Basis,
    /// What the scalars still lack.
    factor: Scalar,
    /// About how many in a hundred are not zero.
    live_percent: usize,
    /// Whether small values of rows are kept as codes. See cuda/values.cuh.
    has_codes: bool,
}

fn inverse(value: Scalar) -> Scalar {
    value.invert().expect("no size and no coset's vanishing polynomial is zero")
}

impl Quotient {
    pub fn new(stream: &Stream, source: &KeySource, offsets: Option<&Offsets>, short_twiddles: bool) -> Result<Self> {
        let (rows, size) = (source.circuit.shape.rows, source.circuit.shape.domain());
        let (ntt, over_size) = (Ntt::new(stream, size, short_twiddles)?, inverse(Scalar::from(size as u64)));
        if let Some(offsets) = offsets {
            // Half the boolean rows are zero, and in hashes about a quarter of the others.
            let live_percent = 100 * (rows - offsets.count(A).min(rows / 3)) / size;
            let upload =
                |matrix| (offsets.count(matrix) > 0).then(|| stream.uploaded(offsets.codes(matrix))).transpose();
            let basis = Basis::Derivative(CardOffsets([upload(A)?, upload(B)?]));
            let has_codes = source.layout.max_values <= size / 2;
            return Ok(Self { ntt, basis, factor: over_size * Scalar::from(1 << 32), live_percent, has_codes });
        }
        let shift = Scalar::MULTIPLICATIVE_GENERATOR;
        let (there, back) = (ntt.powers(stream, shift, over_size)?, ntt.powers(stream, inverse(shift), Scalar::ONE)?);
        let factor = over_size * inverse(power(shift, size) - Scalar::ONE);
        Ok(Self { ntt, basis: Basis::Powers { there, back }, factor, live_percent: 100, has_codes: false })
    }

    pub fn is_derived(&self) -> bool {
        matches!(self.basis, Basis::Derivative(_))
    }

    /// Leaves the scalars in the first vector. Coefficients are in bit-reversed order if `mirrored`.
    pub fn compute(
        &self,
        queue: &mut Queue,
        rows: (&Rows, kernels::Witness),
        vectors: Vectors,
        mirrored: bool,
    ) -> Result<()> {
        let (Vectors::Three([first, ..], _) | Vectors::Two([first, _]) | Vectors::One(first, ..)) = vectors;
        match vectors {
            Vectors::Three(vectors, codes) => self.in_three(queue, rows, vectors, codes)?,
            Vectors::Two([_, second]) => self.in_two(queue, rows, first, Second::Whole(second))?,
            Vectors::One(_, host, space) => {
                self.in_two(queue, rows, first, Second::Spilling { host, space, packed: 0 })?
            }
        }
        if mirrored || self.is_derived() {
            return Ok(());
        }
        queue.piece(Phase::Ntt, |stream| self.ntt.mirror(stream, first, Scalar::ONE))
    }

    /// [`Ntt::turn`], in place.
    fn turn(&self, queue: &mut Queue, vector: Vector, powers: Option<Vector>, finish: Finish) -> Result<()> {
        queue.piece(Phase::Ntt, |stream| self.ntt.turn(stream, vector.into(), [vector; 2], powers, finish))
    }

    fn in_three(
        &self,
        queue: &mut Queue,
        (rows, witness): (&Rows, kernels::Witness),
        [a, b, spare]: [Vector; 3],
        codes: [DevicePtr<u8>; 2],
    ) -> Result<()> {
        let [in_a, in_b] = [(a, codes[A]), (b, codes[B])]
            .map(|(full, codes)| Values { full: Some(full), codes: self.has_codes.then_some(codes) });
        queue.piece(Phase::Rows, |stream| rows.evaluate(stream, A, witness, in_a))?;
        queue.piece(Phase::Rows, |stream| rows.evaluate(stream, B, witness, in_b))?;
        let ntt = &self.ntt;
        match &self.basis {
            Basis::Derivative(offsets) => {
                let finish = Finish { times: in_b, less: offsets.of(B), plus: None };
                queue.piece(Phase::Ntt, |stream| ntt.turn(stream, in_a, [spare; 2], None, finish))?;
                let finish = Finish { times: in_a, less: offsets.of(A), plus: Some(spare) };
                queue.piece(Phase::Ntt, |stream| ntt.turn(stream, in_b, [b, a], None, finish))
            }
            // On the coset, a b interpolates to (g^n - 1) h + c, and c is a b row by row.
            Basis::Powers { there, back } => {
                queue.piece(Phase::Ntt, |stream| ntt.split(stream, a, Some(b), spare))?;
                self.turn(queue, a, Some(there.at(0)), Finish::default())?;
                self.turn(queue, b, Some(there.at(0)), Finish { times: a.into(), ..Finish::default() })?;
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
        let (ntt, to_keep) = (&self.ntt, if let Second::Whole(second) = second { second } else { first });
        let evaluate = |queue: &mut Queue, matrix, to: Vector| {
            queue.piece(Phase::Rows, |stream| rows.evaluate(stream, matrix, witness, to.into()))
        };
        let scale = |queue: &mut Queue, matrix, out, less, plus| {
            queue.piece(Phase::Rows, |stream| rows.scale(stream, matrix, witness, Scale { out, less, plus }))
        };
        let turned = |queue: &mut Queue, matrix, to: Vector, powers| {
            evaluate(queue, matrix, to)?;
            self.turn(queue, to, powers, Finish::default())
        };
        match &self.basis {
            Basis::Derivative(offsets) if matches!(second, Second::Whole(_)) => {
                evaluate(queue, A, to_keep)?;
                evaluate(queue, B, first)?;
                self.turn(queue, to_keep, None, Finish { times: first.into(), less: offsets.of(B), plus: None })?;
                self.turn(queue, first, None, Finish::default())?;
                scale(queue, A, first, offsets.of(A), Some(to_keep))
            }
            Basis::Derivative(offsets) => {
                turned(queue, A, to_keep, None)?;
                scale(queue, B, to_keep, offsets.of(B), None)?;
                second.keep(queue, first, ntt.size)?;
                turned(queue, B, first, None)?;
                scale(queue, A, first, offsets.of(A), None)?;
                second.combine(queue, first, ntt.size, Combination::Add)
            }
            Basis::Powers { there, back } => {
                turned(queue, A, to_keep, Some(there.at(0)))?;
                second.keep(queue, first, ntt.size)?;
                turned(queue, B, first, Some(there.at(0)))?;
                second.combine(queue, first, ntt.size, Combination::Multiply)?;
                queue.piece(Phase::Ntt, |stream| ntt.split(stream, first, None, to_keep))?;
                second.keep(queue, first, ntt.size)?;
                evaluate(queue, A, first)?;
                scale(queue, B, first, None, None)?;
                queue.piece(Phase::Ntt, |stream| ntt.split(stream, first, None, first))?;
                second.combine(queue, first, ntt.size, Combination::Unwrap(back.at(0)))
            }
        }
    }

    /// Counts the scalars that are not zero, in stretches of so many. That takes a pass over them, and `spare` space.
    pub fn count_live(&self, queue: &mut Queue, values: Vector, spare: Space) -> Result<(usize, Vec<u32>)> {
        let (size, on_card) = (self.ntt.size, spare.at(0));
        let stretch = (size / 1024).max(256);
        let mut counts = vec![0; size.div_ceil(stretch)];
        queue.piece(Phase::Sort, |stream| {
            stream.fill(on_card, 0, counts.len())?;
            kernels::ntt_count_live(stream, Grid::threads(size), values, size, stretch.ilog2(), on_card)?;
            stream.download(&mut counts, on_card)
        })?;
        Ok((stretch, counts))
    }

    /// `count` of the scalars that [`compute`](Self::compute) has left, of which so many are `live` if that is known.
    pub fn scalars(&self, values: Vector, count: usize, live: Option<usize>) -> Scalars {
        let size = Size { live: live.unwrap_or(count * self.live_percent / 100).min(count), ..Size::of(count) };
        Scalars { values, indices: None, size, factor: self.factor, may_repeat: false }
    }
}
