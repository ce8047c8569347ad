//! Reads lists of points from their files onto the card.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::curve::Curve;
use super::driver::{Buffer, Card, Grid, launch};
use super::transfer::Channels;
use crate::error::Result;
use crate::groth16::derived::{DerivedFile, List};
use crate::groth16::params::{G1_BYTES, ParamFile, Query};
use crate::progress::Report;

pub struct Loader<'a> {
    card: Arc<Card>,
    channels: Channels,
    report: Report<'a>,
    done: AtomicU64,
    total: u64,
}

impl<'a> Loader<'a> {
    /// `total` is the bytes to expect.
    pub fn new(card: &Arc<Card>, report: Report<'a>, total: usize) -> Self {
        Self { card: card.clone(), channels: Channels::new(card), report, done: AtomicU64::new(0), total: total as u64 }
    }

    /// Counts bytes as read. `usize::MAX` ends the stage.
    pub fn advance(&self, bytes: usize) {
        let bytes = self.total.min(bytes as u64);
        (self.report)("loading parameters", self.total.min(self.done.fetch_add(bytes, Relaxed) + bytes), self.total);
    }

    /// A list of the parameter file. The card converts the raw bytes and tests the curve's equation.
    ///
    /// H gets the identity as its missing last point, and is put in bit-reversed order, like its scalars.
    pub fn standard<G: Curve>(&self, file: &ParamFile, query: Query) -> Result<Buffer> {
        let (count, size) = (file.count(query), query.point_bytes());
        let (places, mirror_bits) = if query == Query::H { (count + 1, (count + 1).ilog2()) } else { (count, 0) };
        let (points, stream) = (self.card.allocate(places * size)?, self.card.stream(true)?);
        stream.fill(points.at(count * size), 0, (places - count) * size / 4)?;
        let first_bad = stream.uploaded(&[u32::MAX])?;
        self.channels.each(count, size, |channel, range| {
            let (raw, first, count) = (channel.device.at(0), range.start, range.len());
            channel.send(raw, count * size, |host| file.read(query, first, host))?;
            let grid = Grid::threads(count, 128);
            launch!(
                channel.stream,
                &G::kernel("decode"),
                grid,
                raw,
                count,
                first,
                mirror_bits,
                points.at(0),
                first_bad.at(0)
            )?;
            self.advance(count * size);
            channel.stream.wait()
        })?;
        let mut bad = [0];
        stream.download(&mut bad, first_bad.at(0))?;
        if bad == [u32::MAX] { Ok(points) } else { Err(file.bad_point(query, bad[0] as usize)) }
    }

    /// A list of a derived key, whose checksums vouch for it.
    pub fn derived(&self, file: &DerivedFile, list: List) -> Result<Buffer> {
        let points = self.card.allocate(file.count(list) * G1_BYTES)?;
        self.channels.each(file.count(list), G1_BYTES, |channel, range| {
            self.advance(range.len() * G1_BYTES);
            channel.send(points.at(range.start * G1_BYTES), range.len() * G1_BYTES, |host| {
                file.read(list, range.start, host)
            })
        })?;
        Ok(points)
    }
}
