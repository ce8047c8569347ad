//! Transforms on the card. cuda/ntt.cu explains splitting and merging, and cuda/ntt_matrix.cu the upper passes.

pub mod group_fft;

use blstrs::Scalar;
use ff::{Field, PrimeField};

use super::driver::{Buffer, Card, DevicePtr, Grid, Stream};
use super::kernels::curve::{Fr, words};
use super::kernels::{self, Finish, Pass, Values};
use super::plan::shapes::{self, MATRIX_BYTES, NTT_TILE};
use super::plan::tables::{Twiddles, powers_bytes};
use crate::backend::fault::Result;
use crate::groth16::domain::{power, root};

const TILE_BITS: u32 = shapes::NTT_TILE_BITS as u32;
const MATRIX_STAGES: u32 = shapes::MATRIX_STAGES as u32;

/// A vector of the transform's size.
pub type Vector = DevicePtr<Fr>;

/// Fills `table` with `factor` times the product of `roots[k]` over the set bits k of each index.
pub fn fill_table(stream: &Stream, table: DevicePtr<Fr>, count: usize, roots: &[Scalar], factor: Scalar) -> Result<()> {
    let roots = stream.uploaded(&roots.iter().map(|&root| words(root)).collect::<Vec<_>>())?;
    kernels::ntt_fill_table(stream, Grid::threads(count), roots.at(0), count, words(factor), table)?;
    stream.wait()
}

/// The transforms of one size.
pub struct Ntt {
    pub size: usize,
    _twiddles: Buffer,
    /// From the highest bits to the lowest.
    passes: Vec<Pass>,
    /// So many of the first run on the tensor cores.
    matrix_passes: usize,
    matrix_grid: Grid,
    /// Whether the last pass makes most of its twiddles from two entries of the table.
    is_short: bool,
}

/// The passes that run on the tensor cores, in a vector of `2^log_size` elements.
fn matrix_passes(card: &Card, log_size: u32) -> u32 {
    // Below bit 9, few tiles share the work of making a twiddle's matrix. That hardly shows in a small transform,
    // which so takes every path of a large one.
    let lowest = if log_size > 16 { 9 } else { 4 };
    if card.shared_bytes < MATRIX_BYTES { 0 } else { log_size.saturating_sub(lowest) / MATRIX_STAGES }
}

impl Ntt {
    pub fn new(stream: &Stream, size: usize, short: bool) -> Result<Self> {
        let tables @ Twiddles { bits: [table_bits, second], spread_from, spread_count: count } =
            Twiddles::new(size, short);
        let twiddles = stream.card().allocate(tables.bytes())?;
        let roots: Vec<_> = (0..table_bits + second).map(|bit| root(4 << bit, true)).collect();
        let (low, high) = roots.split_at(table_bits as usize);
        fill_table(stream, twiddles.at(0), 1 << table_bits, low, Scalar::ONE)?;
        fill_table(stream, twiddles.at(32 << table_bits), 1 << second, high, Scalar::ONE)?;

        let (spread, spread_count) = (twiddles.at((32 << table_bits) + (32 << second)), count as u32);
        for part in 0..4 {
            // The table is in Montgomery form, which has a factor of 2^256.
            let factor = power(Scalar::from(2), 64 * part + 96) * power(Scalar::TWO_INV, 256);
            fill_table(stream, spread.after(count * part), count, low, factor)?;
        }

        // A strided pass has two stages at least, and nine at most, so that it moves 64 bytes at a time.
        let log_size = size.ilog2();
        let pass = |low, stages| Pass {
            twiddles: twiddles.at(0),
            spread,
            log_size,
            low,
            stages,
            table_bits,
            spread_from,
            spread_count,
        };
        let matrix_passes = matrix_passes(stream.card(), log_size);
        let matrix_from = log_size - matrix_passes * MATRIX_STAGES;
        let mut low = if matrix_from == TILE_BITS + 1 { TILE_BITS - 1 } else { matrix_from.min(TILE_BITS) };
        let mut passes = vec![pass(0, low)];
        while low < log_size {
            let stages = match matrix_from.saturating_sub(low) {
                0 => MATRIX_STAGES,
                left => left / left.div_ceil(TILE_BITS - 1),
            };
            passes.insert(0, pass(low, stages));
            low += stages;
        }
        let matrix_grid = Grid::blocks(stream.card().multiprocessors).shared(MATRIX_BYTES);
        Ok(Self {
            size,
            _twiddles: twiddles,
            passes,
            matrix_passes: matrix_passes as usize,
            matrix_grid,
            is_short: second > 0,
        })
    }

    fn grid(&self) -> Grid {
        Grid::blocks(self.size.div_ceil(NTT_TILE))
    }

    /// A table that gives `factor * base^k` at the position of coefficient k.
    pub fn powers(&self, stream: &Stream, base: Scalar, factor: Scalar) -> Result<Buffer> {
        let squares = std::iter::successors(Some(base), |power| Some(power.square()));
        let mut roots: Vec<_> = squares.take(self.size.ilog2() as usize).collect();
        roots.reverse();
        let (low, high) = roots.split_at(roots.len().min(TILE_BITS as usize));
        let table = stream.card().allocate(powers_bytes(self.size))?;
        fill_table(stream, table.at(0), 1 << low.len(), low, factor)?;
        fill_table(stream, table.at(32 * NTT_TILE), 1 << high.len(), high, Scalar::ONE).map(|()| table)
    }

    fn split_by(
        &self,
        stream: &Stream,
        passes: &[Pass],
        from: Values,
        times: Option<Vector>,
        to: Vector,
    ) -> Result<()> {
        passes.iter().enumerate().try_for_each(|(index, &pass)| {
            let (from, times) = if index == 0 { (from, times) } else { (to.into(), None) };
            if index < self.matrix_passes && times.is_none() {
                let Pass { twiddles, log_size, low, .. } = pass;
                return kernels::ntt_matrix_split(stream, self.matrix_grid, twiddles, log_size, low, from, to);
            }
            let kernel = if self.is_short && pass.low == 0 { kernels::ntt_split_short } else { kernels::ntt_split };
            kernel(stream, self.grid(), pass, from, times, to)
        })
    }

    fn merge_by(&self, stream: &Stream, passes: &[Pass], values: Vector, finish: Finish, to: Vector) -> Result<()> {
        passes.iter().enumerate().rev().try_for_each(|(index, &pass)| {
            let (finish, to) = if index == 0 { (finish, to) } else { (Finish::default(), values) };
            let (from, Pass { twiddles, log_size, low, .. }) = (Values::from(values), pass);
            if index < self.matrix_passes {
                return kernels::ntt_matrix_merge(stream, self.matrix_grid, twiddles, log_size, low, from, finish, to);
            }
            kernels::ntt_merge(stream, self.grid(), pass, from, finish, to)
        })
    }

    /// From values, times those at `times` if any, to bit-reversed coefficients times the size.
    pub fn split(&self, stream: &Stream, from: Vector, times: Option<Vector>, to: Vector) -> Result<()> {
        self.split_by(stream, &self.passes, from.into(), times, to)
    }

    /// From bit-reversed coefficients to values.
    pub fn merge(&self, stream: &Stream, values: Vector) -> Result<()> {
        assert!(!self.is_short, "a merge alone needs the full table");
        self.merge_by(stream, &self.passes, values, Finish::default(), values)
    }

    /// Splits, multiplies coefficient k by its entry of `powers` (by `k / 2^32` without that), and merges.
    /// The vector is at `through` between the first pass and the last.
    pub fn turn(
        &self,
        stream: &Stream,
        from: Values,
        [through, to]: [Vector; 2],
        powers: Option<Vector>,
        finish: Finish,
    ) -> Result<()> {
        let (&inner, outer) = self.passes.split_last().expect("there is a pass");
        if outer.is_empty() {
            return kernels::ntt_turn(stream, self.grid(), inner, from, powers, finish, to);
        }
        self.split_by(stream, outer, from, None, through)?;
        let kernel = if self.is_short { kernels::ntt_turn_short } else { kernels::ntt_turn };
        kernel(stream, self.grid(), inner, Values::from(through), powers, Finish::default(), through)?;
        self.merge_by(stream, outer, through, finish, to)
    }

    /// Changes between natural and bit-reversed order, and scales.
    pub fn mirror(&self, stream: &Stream, values: Vector, factor: Scalar) -> Result<()> {
        kernels::ntt_mirror(stream, Grid::threads(self.size), values, self.size.ilog2(), words(factor))
    }
}
