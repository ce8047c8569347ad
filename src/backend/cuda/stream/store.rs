//! The host's copy of a key's points, in pinned memory and as their files have them. One store serves all cards.
//! It has those that some card lacks, as far as the host has room. That of a key which takes turns with others has all.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use memmap2::MmapMut;
use parking_lot::Mutex;

use crate::backend::cuda::driver::{DevicePtr, Pinned, Stream};
use crate::backend::cuda::plan::lists::List;
use crate::backend::fault::Result;

/// The most bytes in one copy, so that an urgent job's upload does not wait long behind it.
pub const COPY_BYTES: usize = 256 << 20;

/// Consecutive points of a list.
struct Segment {
    points: Range<usize>,
    memory: Pinned<MmapMut>,
}

#[derive(Default)]
pub struct Store {
    /// Whether it is a copy of a derived key.
    pub is_derived: bool,
    /// For each list, adjoining segments in their order. Later stores of the same key share them.
    segments: [Vec<Arc<Segment>>; 4],
}

impl Store {
    /// Holds the `wanted` points of each list. It takes what it can from an `earlier` store, and has `fetch` get the rest.
    pub fn new(
        is_derived: bool,
        earlier: Option<&Self>,
        wanted: impl Fn(List) -> Range<usize>,
        mut fetch: impl FnMut(List, Range<usize>) -> Result<Pinned<MmapMut>>,
    ) -> Result<Self> {
        let mut store = Self { is_derived, ..Self::default() };
        for list in List::ALL {
            let Range { start, end } = wanted(list);
            let kept = earlier.iter().flat_map(|earlier| &earlier.segments[list as usize]);
            store.segments[list as usize]
                .extend(kept.filter(|it| start <= it.points.start && it.points.end <= end).cloned());
            let held = Some(store.held(list)).filter(|held| !held.is_empty()).unwrap_or(end..end);
            let segments = &mut store.segments[list as usize];
            for points in [start..held.start, held.end..end].into_iter().filter(|gap| !gap.is_empty()) {
                segments.push(Arc::new(Segment { memory: fetch(list, points.clone())?, points }));
            }
            segments.sort_by_key(|segment| segment.points.start);
        }
        Ok(store)
    }

    /// The points of a list that it has.
    pub fn held(&self, list: List) -> Range<usize> {
        let segments = &self.segments[list as usize];
        segments.first().zip(segments.last()).map_or(0..0, |(first, last)| first.points.start..last.points.end)
    }

    /// Copies some of those to the card.
    pub fn upload(&self, stream: &Stream, list: List, points: Range<usize>, to: DevicePtr<u8>) -> Result<()> {
        let size = list.point_bytes();
        for Segment { points: held, memory } in self.segments[list as usize].iter().map(Arc::as_ref) {
            let part = points.start.max(held.start)..points.end.min(held.end);
            if !part.is_empty() {
                let bytes = &memory.content()[(part.start - held.start) * size..][..part.len() * size];
                stream.upload(to.after((part.start - points.start) * size), bytes)?;
            }
        }
        Ok(())
    }
}

/// The stores that are in use, by the number of their load. All the cards of an engine see them.
#[derive(Default)]
pub struct Stores(Mutex<BTreeMap<u64, Arc<Mutex<OfOneKey>>>>);

type OfOneKey = Vec<Weak<Store>>;

impl Stores {
    /// Lets `make` build on the newest store that another card or an earlier load has made for the same files, one
    /// caller at a time. `None` if another card has had to do without the derived key.
    pub fn build(
        &self,
        load: u64,
        is_derived: bool,
        make: impl FnOnce(Option<&Store>) -> Result<Store>,
    ) -> Result<Option<Arc<Store>>> {
        let place = {
            let mut places = self.0.lock();
            places.retain(|_, place| {
                Arc::strong_count(place) > 1 || place.lock().iter().any(|store| store.strong_count() > 0)
            });
            places.entry(load).or_default().clone()
        };
        let mut place = place.lock();
        place.retain(|store| store.strong_count() > 0);
        let earlier = match place.iter().rev().find_map(Weak::upgrade) {
            Some(store) if store.is_derived == is_derived => Some(store),
            Some(_) if is_derived => return Ok(None),
            _ => None,
        };
        let store = Arc::new(make(earlier.as_deref())?);
        place.push(Arc::downgrade(&store));
        Ok(Some(store))
    }
}
