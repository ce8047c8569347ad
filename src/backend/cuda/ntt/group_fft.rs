//! Transforms over G1, for deriving a key.

use std::ops::Range;

use blstrs::Scalar;
use ff::Field;

use super::fill_table;
use crate::backend::arithmetic::{Decimation, Factor, Points};
use crate::backend::cuda::driver::transfer::Channels;
use crate::backend::cuda::driver::{Buffer, Grid, Stream};
use crate::backend::cuda::kernels;
use crate::backend::cuda::kernels::curve::plain;
use crate::backend::cuda::plan::shapes::GROUP_TABLE_BITS;
use crate::backend::cuda::plan::tables::{CHANNEL_BYTES, MOST_CHANNELS};
use crate::backend::fault::Result;
use crate::error::Error;
use crate::groth16::domain::root;
use crate::groth16::params::G1_BYTES;

/// The multiplications of one launch for each multiprocessor: about a tenth of a second, far from a display's watchdog.
const LAUNCH: usize = 3 << 12;
const TWIDDLE_BYTES: usize = 64 << GROUP_TABLE_BITS;
const LEAST_TILE: usize = 64;
/// With more tiles than this, a derivation would take days.
const MOST_TILES: usize = 1 << 10;

pub struct CardPoints<'a> {
    channels: &'a Channels,
    stream: Stream,
    count: usize,
    /// All the points, or a tile of them.
    points: Buffer,
    /// The points, if the card has no room for them. Then each step takes them there tile by tile.
    on_host: Option<Vec<u8>>,
    twiddles: Buffer,
}

impl<'a> CardPoints<'a> {
    /// The most points that stay on a card with this much room.
    pub fn fitting(room: usize) -> usize {
        (room.saturating_sub(TWIDDLE_BYTES + MOST_CHANNELS * CHANNEL_BYTES) / G1_BYTES).max(LEAST_TILE)
    }

    /// Stays within `room` on the card, as far as it can.
    pub fn upload(channels: &'a Channels, stream: Stream, native: &[u8], room: usize) -> Result<Self> {
        let count = native.len() / G1_BYTES;
        let fitting = Self::fitting(room);
        if count > MOST_TILES * fitting {
            let needed = (TWIDDLE_BYTES + MOST_CHANNELS * CHANNEL_BYTES + count.div_ceil(MOST_TILES) * G1_BYTES) as u64;
            let (what, remedy) = ("deriving this key on the card", "free some of its memory, or raise RINGPROVER_VRAM");
            return Err(Error::memory(what, needed, room as u64, remedy).into());
        }
        let (tile, on_host) =
            if count <= fitting { (count, None) } else { (1 << fitting.ilog2(), Some(native.to_vec())) };
        let (points, twiddles) = (stream.card().allocate(tile * G1_BYTES)?, stream.card().allocate(TWIDDLE_BYTES)?);
        if on_host.is_none() {
            channels.upload(points.at(0), native)?;
        }
        Ok(Self { channels, stream, count, points, on_host, twiddles })
    }

    fn launch(&self) -> usize {
        LAUNCH * self.stream.card().multiprocessors
    }

    fn tile(&self) -> usize {
        self.points.bytes / G1_BYTES
    }

    /// With the powers of the root of this order, or of its inverse.
    fn fill_twiddles(&self, order: usize, inverse: bool) -> Result<()> {
        let squares = std::iter::successors(Some(root(order, inverse)), |power| Some(power.square()));
        let roots: Vec<_> = squares.take(order.ilog2() as usize).collect();
        let (low, high) = roots.split_at(roots.len().min(GROUP_TABLE_BITS));
        fill_table(&self.stream, self.twiddles.at(0), 1 << low.len(), low, Scalar::ONE)?;
        fill_table(&self.stream, self.twiddles.at(32 << GROUP_TABLE_BITS), 1 << high.len(), high, Scalar::ONE)
    }

    /// Lets `queue` work on some ranges of the points, which lie one after another on the card.
    fn with_tile(&mut self, ranges: &[Range<usize>], queue: impl FnOnce(&Stream, &Buffer) -> Result<()>) -> Result<()> {
        let Some(all) = &mut self.on_host else {
            return queue(&self.stream, &self.points).and_then(|()| self.stream.wait());
        };
        let place = |(index, range): (usize, &Range<usize>)| {
            (self.points.at(index * range.len() * G1_BYTES), range.start * G1_BYTES..range.end * G1_BYTES)
        };
        let places = || ranges.iter().enumerate().map(place);
        places().try_for_each(|(to, bytes)| self.channels.upload(to, &all[bytes]))?;
        queue(&self.stream, &self.points)?;
        self.stream.wait()?;
        places().try_for_each(|(from, bytes)| self.channels.download(&mut all[bytes], from, 1, <[u8]>::copy_from_slice))
    }
}

impl Points for CardPoints<'_> {
    fn butterflies(&mut self, half: usize, decimation: Decimation, inverse: bool) -> Result<()> {
        let launch = self.launch();
        self.fill_twiddles(2 * half, inverse)?;
        // A tile has whole blocks, or the same part of both halves of one.
        let (pairs, in_time, twiddles) =
            (self.tile() / 2, u32::from(decimation == Decimation::Time), self.twiddles.at(0));
        for first_pair in (0..self.count / 2).step_by(pairs) {
            let (place, part) = (first_pair % half, half.min(pairs));
            let start = 2 * first_pair - place;
            self.with_tile(&[start, start + half.max(pairs)].map(|start| start..start + pairs), |stream, points| {
                (0..pairs).step_by(launch).try_for_each(|first| {
                    let grid = Grid::threads(launch.min(pairs - first));
                    kernels::g1_butterflies(stream, grid, points.at(0), first, pairs, part, place, twiddles, in_time)
                })
            })?;
        }
        Ok(())
    }

    fn two_stages(&mut self, half: usize, decimation: Decimation, inverse: bool) -> Result<bool> {
        let launch = self.launch();
        let (quartets, in_time, twiddles) =
            (self.tile() / 4, u32::from(decimation == Decimation::Time), self.twiddles.at(0));
        if half > quartets {
            return Ok(false);
        }
        self.fill_twiddles(4 * half, inverse)?;
        for start in (0..self.count).step_by(4 * quartets) {
            self.with_tile(std::slice::from_ref(&(start..start + 4 * quartets)), |stream, points| {
                (0..quartets).step_by(launch / 4).try_for_each(|first| {
                    let grid = Grid::threads((launch / 4).min(quartets - first));
                    kernels::g1_quartets(stream, grid, points.at(0), first, quartets, half, twiddles, in_time)
                })
            })?;
        }
        Ok(true)
    }

    fn multiply(&mut self, factor: Factor) -> Result<()> {
        let launch = self.launch();
        let (total, tile) = (self.count, self.tile().max(1));
        let (scalar, by_index) = match factor {
            Factor::ReversedIndex => (Scalar::ZERO, 1u32),
            Factor::Scalar(scalar) => (scalar, 0),
        };
        for range in (0..total).step_by(tile).map(|start| start..total.min(start + tile)) {
            self.with_tile(std::slice::from_ref(&range), |stream, points| {
                range.clone().step_by(launch).try_for_each(|first| {
                    let (at, count) = (points.at((first - range.start) * G1_BYTES), launch.min(range.end - first));
                    kernels::g1_scale(stream, Grid::threads(count), at, count, first, total, plain(scalar), by_index)
                })
            })?;
        }
        Ok(())
    }

    fn download(&self, out: &mut [u8]) -> Result<()> {
        let Some(all) = &self.on_host else {
            return self.channels.download(out, self.points.at(0), 1, <[u8]>::copy_from_slice);
        };
        out.copy_from_slice(all);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use blstrs::G1Projective;
    use group::Group;

    use super::*;
    use crate::backend::cuda::driver::{Card, count_cards};
    use crate::backend::cuda::kernels::curve::Curve;

    /// The emulator refuses a long launch. It is quick over identities, so only the last point is another.
    #[test]
    #[ignore = "needs the emulator"]
    fn a_long_step_takes_several_launches_and_reaches_the_last_point() -> Result<()> {
        const COUNT: usize = 1 << 17;
        count_cards()?;
        let card = Card::open(0, None, &kernels::images())?;
        let channels = Channels::new(&card, 1);
        let mut native = vec![G1Projective::identity().native(); COUNT];
        native[COUNT - 1] = G1Projective::generator().native();
        let mut bytes = bytemuck::cast_slice(&native.concat()).to_vec();

        let mut points = CardPoints::upload(&channels, Stream::new(&card, false)?, &bytes, usize::MAX)?;
        points.multiply(Factor::Scalar(Scalar::from(5)))?;
        points.butterflies(1, Decimation::Time, false)?;
        assert!(points.two_stages(1, Decimation::Frequency, false)?);
        points.download(&mut bytes)?;

        // The last four points are 0, 0, 5 and -5 times the generator before the two stages.
        let expected = (G1Projective::generator() * Scalar::from(10)).native();
        assert_eq!(bytes[(COUNT - 3) * G1_BYTES..][..G1_BYTES], *bytemuck::cast_slice::<_, u8>(&expected));
        Ok(())
    }
}
