//! Transforms over G1, for deriving a key.

use blstrs::Scalar;
use ff::Field;

use super::curve::plain;
use super::driver::{Buffer, Grid, Stream, launch};
use super::ntt::fill_table;
use super::transfer::Channels;
use crate::backend::contract::{Decimation, Factor, Points};
use crate::error::Result;
use crate::groth16::domain::root;
use crate::groth16::params::G1_BYTES;

/// As in cuda/g1_fft.cu: a twiddle is the product of two entries, for the low and the high bits of its exponent.
const TABLE_BITS: usize = 16;
/// The multiplications of one launch: a fraction of a second, so that no display's watchdog ends it.
const LAUNCH: usize = 1 << 23;

pub struct CardPoints<'a> {
    channels: &'a Channels,
    stream: Stream,
    points: Buffer,
    twiddles: Buffer,
}

impl<'a> CardPoints<'a> {
    pub fn upload(channels: &'a Channels, stream: Stream, native: &[u8]) -> Result<Self> {
        let (points, twiddles) = (stream.card().allocate(native.len())?, stream.card().allocate(64 << TABLE_BITS)?);
        channels.upload(points.at(0), native)?;
        Ok(Self { channels, stream, points, twiddles })
    }

    fn count(&self) -> usize {
        self.points.bytes() / G1_BYTES
    }
}

impl Points for CardPoints<'_> {
    fn butterflies(&mut self, half: usize, decimation: Decimation, inverse: bool) -> Result<()> {
        let squares = std::iter::successors(Some(root(2 * half, inverse)), |power| Some(power.square()));
        let roots: Vec<_> = squares.take(half.ilog2() as usize).collect();
        let (low, high) = roots.split_at(roots.len().min(TABLE_BITS));
        fill_table(&self.stream, self.twiddles.at(0), 1 << low.len(), low, Scalar::ONE)?;
        fill_table(&self.stream, self.twiddles.at(32 << TABLE_BITS), 1 << high.len(), high, Scalar::ONE)?;

        let (pairs, in_time) = (self.count() / 2, u32::from(decimation == Decimation::Time));
        let (points, twiddles) = (self.points.at(0), self.twiddles.at(0));
        for first in (0..pairs).step_by(LAUNCH) {
            let grid = Grid::threads(LAUNCH.min(pairs - first), 128);
            launch!(self.stream, "g1_butterflies", grid, points, first, pairs, half, twiddles, in_time)?;
        }
        self.stream.wait()
    }

    fn multiply(&mut self, factor: Factor) -> Result<()> {
        let count = self.count();
        let (scalar, by_index) = match factor {
            Factor::ReversedIndex => (Scalar::ZERO, 1),
            Factor::Scalar(scalar) => (scalar, 0),
        };
        for first in (0..count).step_by(LAUNCH) {
            let grid = Grid::threads(LAUNCH.min(count - first), 128);
            launch!(self.stream, "g1_scale", grid, self.points.at(0), first, count, plain(scalar), by_index)?;
        }
        self.stream.wait()
    }

    fn download(&self, out: &mut [u8]) -> Result<()> {
        self.channels.download(out, self.points.at(0), 1, <[u8]>::copy_from_slice)
    }
}
