//! Reads lists of points from their files, onto the card or into host memory.

use std::ops::Range;
use std::sync::{Arc, Once};

use memmap2::MmapMut;
use rayon::prelude::*;

use super::files::Files;
use super::store::Store;
use crate::backend::contract::{Meter, Share};
use crate::backend::cuda::driver::transfer::Channels;
use crate::backend::cuda::driver::{Buffer, Card, DevicePtr, Grid, Pinned, Stream, host_memory};
use crate::backend::cuda::kernels;
use crate::backend::cuda::kernels::curve::{G1, G2};
use crate::backend::cuda::plan::lists::{Counts, List};
use crate::backend::cuda::plan::tables::{self, CHANNEL_BYTES};
use crate::backend::fault::Result;

/// Cuts a range of a list into pieces that fill a channel, and that begin where a derived key's chunks do.
pub fn pieces(list: List, points: Range<usize>) -> impl Iterator<Item = Range<usize>> + Send {
    let step = CHANNEL_BYTES / list.point_bytes();
    let piece = move |index: usize| points.start.max(index * step)..points.end.min((index + 1) * step);
    (points.start / step..points.end.div_ceil(step)).map(piece).filter(|piece| !piece.is_empty())
}

/// Queues the conversion of points from a parameter file's encoding, and the test of the curve's equation.
/// With `mirror_bits`, `to` is the whole list.
pub fn decode(
    stream: &Stream,
    (list, points): (List, &Range<usize>),
    [from, to]: [DevicePtr<u8>; 2],
    first_bad: DevicePtr<u32>,
    mirror_bits: u32,
) -> Result<()> {
    let (grid, count, first) = (Grid::threads(points.len()), points.len(), points.start);
    match list {
        List::B => kernels::decode::<G2>(stream, grid, from.cast(), count, first, mirror_bits, to.cast(), first_bad),
        _ => kernels::decode::<G1>(stream, grid, from.cast(), count, first, mirror_bits, to.cast(), first_bad),
    }
}

/// Pins memory for points, if that is allowed.
pub fn pinned(card: &Arc<Card>, memory: MmapMut) -> Pinned<MmapMut> {
    static UNPINNED: Once = Once::new();
    let memory = card.pin_memory(memory);
    if let Some(refusal) = &memory.refusal {
        UNPINNED.call_once(|| log::warn!("parameters stream more slowly, as the driver says: {refusal}"));
    }
    memory
}

pub struct Loader<'a> {
    card: Arc<Card>,
    channels: Channels,
    pub meter: Meter<'a>,
}

impl<'a> Loader<'a> {
    pub fn new(card: &Arc<Card>, meter: Meter<'a>) -> Self {
        Self { card: card.clone(), channels: Channels::new(card, tables::channels(meter.total)), meter }
    }

    /// The first `count` points of a list, on the card. Those in the `store` are not read again.
    ///
    /// If `mirrored`, they get the identity as a last point, and are put in bit-reversed order.
    pub fn onto_card(
        &self,
        (files, store): (&Files, Option<&Store>),
        list: List,
        count: usize,
        mirrored: bool,
    ) -> Result<Buffer> {
        let size = list.point_bytes();
        let (places, mirror_bits) = if mirrored { (count + 1, (count + 1).ilog2()) } else { (count, 0) };
        let (points, stream) = (self.card.allocate(places * size)?, Stream::new(&self.card, true)?);
        stream.fill(points.at::<u8>(count * size), 0, (places - count) * size)?;
        let first_bad = stream.uploaded(&[u32::MAX])?;
        self.channels.each(count, size, |channel, range| {
            let (bytes, place) = (range.len() * size, points.at(range.start * size));
            let raw = if files.is_native(list) { place } else { channel.device.at(0) };
            self.meter.advance(bytes)?;
            match store.filter(|store| store.held(list).start <= range.start && range.end <= store.held(list).end) {
                Some(store) => store.upload(&channel.stream, list, range.clone(), raw)?,
                None => channel.send(raw, bytes, |host| files.read(list, range.start, host))?,
            }
            if files.is_native(list) {
                return Ok(());
            }
            let to = if mirrored { points.at(0) } else { place };
            decode(&channel.stream, (list, &range), [raw, to], first_bad.at(0), mirror_bits)?;
            channel.stream.wait()
        })?;
        let mut bad = [0];
        stream.download(&mut bad, first_bad.at(0))?;
        files.check(list, bad[0]).map(|()| points)
    }

    /// The host's `share` of the `planned` points. What an `earlier` store has is not read again.
    pub fn onto_host(&self, files: &Files, share: Share, planned: Counts, earlier: Option<&Store>) -> Result<Store> {
        let start = planned.bytes().saturating_sub(share.streamed_bytes.max(share.host_bytes) as usize);
        let (from, to) = (planned.first(start), planned.first(start + share.host_bytes as usize));
        let wanted = |list: List| from[list].min(files.count(list))..to[list].min(files.count(list));
        for list in List::ALL.into_iter().filter(|&list| earlier.is_none() && files.is_native(list)) {
            self.verify(files, list, wanted(list).end..files.count(list))?;
        }
        Store::new(files.derived.is_some(), earlier, wanted, |list, points| self.in_memory(files, list, points))
    }

    /// Some points of a list in pinned memory, as the file has them.
    fn in_memory(&self, files: &Files, list: List, points: Range<usize>) -> Result<Pinned<MmapMut>> {
        let mut memory = host_memory(points.len() * list.point_bytes())?;
        let mut rest = &mut memory[..];
        let part = |piece: Range<usize>| Some((piece.start, rest.split_off_mut(..piece.len() * list.point_bytes())?));
        pieces(list, points.clone()).filter_map(part).par_bridge().try_for_each(|(first, bytes)| {
            self.meter.advance(bytes.len())?;
            files.read(list, first, bytes)
        })?;
        Ok(pinned(&self.card, memory))
    }

    /// Reads points of a derived key only for their checksums, while there is time to do without it.
    fn verify(&self, files: &Files, list: List, points: Range<usize>) -> Result<()> {
        pieces(list, points).par_bridge().try_for_each_init(Vec::new, |bytes, piece| {
            bytes.resize(piece.len() * list.point_bytes(), 0);
            self.meter.advance(bytes.len())?;
            files.read(list, piece.start, bytes)
        })
    }
}
