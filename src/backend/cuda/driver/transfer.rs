//! Bulk copies, by several threads at once, each through its own pinned buffer.

use std::ops::Range;
use std::sync::Arc;

use memmap2::MmapMut;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::{Buffer, Card, DevicePtr, Pinned, Stream};
use crate::backend::cuda::plan::tables::CHANNEL_BYTES;
use crate::backend::fault::Result;

/// A buffer on each side of the bus, and a stream.
pub struct Channel {
    pub host: Pinned<MmapMut>,
    pub device: Buffer,
    pub stream: Stream,
}

impl Channel {
    /// Lets `fill` write `bytes`, and copies them to the card.
    pub fn send(&mut self, to: DevicePtr<u8>, bytes: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        fill(&mut self.host.bytes()[..bytes])?;
        self.stream.upload(to, &self.host.bytes()[..bytes])
    }

    /// The same for bytes that are at hand.
    pub fn send_copy(&mut self, to: DevicePtr<u8>, bytes: &[u8]) -> Result<()> {
        self.send(to, bytes.len(), |host| {
            host.copy_from_slice(bytes);
            Ok(())
        })
    }

    /// Copies `bytes` from the card.
    pub fn receive(&mut self, from: DevicePtr<u8>, bytes: usize) -> Result<&[u8]> {
        let host = &mut self.host.bytes()[..bytes];
        self.stream.download(host, from)?;
        Ok(host)
    }
}

/// Channels that are made when first needed, and freed together.
pub struct Channels {
    card: Arc<Card>,
    places: Vec<Mutex<Option<Channel>>>,
}

impl Channels {
    pub fn new(card: &Arc<Card>, count: usize) -> Self {
        Self { card: card.clone(), places: (0..count).map(|_| Mutex::new(None)).collect() }
    }

    /// Lends a channel to `work`, which must not wait for rayon.
    pub fn with<T>(&self, work: impl FnOnce(&mut Channel) -> Result<T>) -> Result<T> {
        let shared = || self.places[rayon::current_thread_index().unwrap_or(0) % self.places.len()].lock();
        let mut place = self.places.iter().find_map(Mutex::try_lock).unwrap_or_else(shared);
        let channel = match place.take() {
            Some(channel) => channel,
            None => {
                let (host, device) = (self.card.staging(CHANNEL_BYTES)?, self.card.allocate(CHANNEL_BYTES)?);
                Channel { host, device, stream: Stream::new(&self.card, true)? }
            }
        };
        work(place.insert(channel))
    }

    /// Cuts `count` items into ranges that fill a channel, and runs `work` on them in parallel.
    pub fn each(
        &self,
        count: usize,
        item_bytes: usize,
        work: impl Fn(&mut Channel, Range<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        let step = CHANNEL_BYTES / item_bytes;
        (0..count)
            .step_by(step)
            .par_bridge()
            .try_for_each(|first| self.with(|channel| work(channel, first..count.min(first + step))))
    }

    /// Copies `from` to the card.
    pub fn upload(&self, to: DevicePtr<u8>, from: &[u8]) -> Result<()> {
        self.each(from.len(), 1, |channel, range| channel.send_copy(to.after(range.start), &from[range]))
    }

    /// Fills `to` from the card, with `read` turning each `item_bytes` into an item.
    pub fn download<T: Send>(
        &self,
        to: &mut [T],
        from: DevicePtr<u8>,
        item_bytes: usize,
        read: impl Fn(&mut [T], &[u8]) + Sync,
    ) -> Result<()> {
        let step = CHANNEL_BYTES / item_bytes;
        to.par_chunks_mut(step).enumerate().try_for_each(|(index, items)| {
            let from = from.after(index * step * item_bytes);
            self.with(|channel| channel.receive(from, items.len() * item_bytes).map(|bytes| read(items, bytes)))
        })
    }
}
