//! The points that some card lacks: in pinned memory as far as the host has room, and otherwise in their
//! files. One store serves all cards.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use memmap2::MmapMut;
use parking_lot::Mutex;

use super::files::Files;
use super::load::{Loader, pieces};
use crate::backend::contract::Share;
use crate::backend::cuda::driver::transfer::CHANNEL_BYTES;
use crate::backend::cuda::driver::{Card, DevicePtr, Pinned, Stream};
use crate::backend::cuda::plan::lists::{Counts, List};
use crate::backend::fault::{Fault, Result};
use crate::numa::pin::{pin, process_cpus};

/// The most bytes in one copy, so that an urgent job's upload does not wait long behind it.
pub const COPY_BYTES: usize = 256 << 20;
/// The threads that read a file at once, each into its own part of a pinned ring.
const READERS: usize = 8;

pub struct Store {
    pub files: Arc<Files>,
    /// For each list, the points that are in memory.
    held: Vec<(Range<usize>, Pinned<MmapMut>)>,
}

/// The stores of the loads that are under way or in use, which all the cards of an engine see.
#[derive(Default)]
pub struct Stores(Mutex<BTreeMap<u64, Arc<Mutex<Weak<Store>>>>>);

impl Stores {
    /// The store that another card has loaded for the same files, or else a new one. `None` if another card
    /// has had to do without the derived key.
    pub fn get(
        &self,
        share: Share,
        loader: &Loader,
        files: &Arc<Files>,
        planned: Counts,
    ) -> Result<Option<Arc<Store>>> {
        let place = {
            let mut places = self.0.lock();
            places.retain(|_, place| Arc::strong_count(place) > 1 || place.lock().strong_count() > 0);
            places.entry(share.load).or_default().clone()
        };
        let mut place = place.lock();
        match place.upgrade() {
            Some(store) if store.files.derived.is_some() == files.derived.is_some() => Ok(Some(store)),
            Some(_) if files.derived.is_some() => Ok(None),
            _ => {
                let store = Arc::new(Store::load(share, loader, files, planned)?);
                *place = Arc::downgrade(&store);
                Ok(Some(store))
            }
        }
    }
}

impl Store {
    fn load(share: Share, loader: &Loader, files: &Arc<Files>, planned: Counts) -> Result<Self> {
        let start = planned.bytes().saturating_sub(share.streamed_bytes as usize);
        let (from, to) = (planned.first(start), planned.first(start + share.host_bytes as usize));
        let hold = |list: List| {
            let points = from[list].min(files.count(list))..to[list].min(files.count(list));
            if files.is_native(list) {
                loader.verify(files, list, points.end..files.count(list))?;
            }
            Ok((points.clone(), loader.in_memory(files, list, points)?))
        };
        Ok(Self { files: files.clone(), held: List::ALL.into_iter().map(hold).collect::<Result<_>>()? })
    }

    fn reads_files(&self, resident: Counts) -> bool {
        List::ALL.iter().any(|&list| self.held[list as usize].0.end.max(resident[list]) < self.files.count(list))
    }
}

/// Brings points from a store to one card.
pub struct Courier {
    store: Arc<Store>,
    stream: Stream,
    readers: Vec<(Pinned<MmapMut>, Stream)>,
}

impl Courier {
    /// The host memory that one may hold, for lists of this many bytes.
    pub fn bytes(points: usize) -> usize {
        CHANNEL_BYTES.min(points) * READERS.min(points.div_ceil(CHANNEL_BYTES))
    }

    pub fn new(card: &Arc<Card>, store: Arc<Store>, planned: Counts, resident: Counts) -> Result<Self> {
        let (bytes, needed) = (CHANNEL_BYTES.min(planned.bytes()), usize::from(store.reads_files(resident)));
        let reader = |_| Ok((card.staging(bytes)?, Stream::new(card, false)?));
        let readers = (0..needed * Self::bytes(planned.bytes()) / bytes).map(reader).collect::<Result<_>>()?;
        Ok(Self { store, stream: Stream::new(card, false)?, readers })
    }

    /// Copies points to the card, as their file has them, and returns when they are there.
    pub fn fetch(&mut self, list: List, points: Range<usize>, to: DevicePtr<u8>) -> Result<()> {
        let (size, (held, memory)) = (list.point_bytes(), &self.store.held[list as usize]);
        let place = |point: usize| to.after((point - points.start) * size);
        self.stream.card().streamed.fetch_add((points.len() * size) as u64, Relaxed);
        let in_file = held.end.clamp(points.start, points.end);
        for first in (points.start..in_file).step_by(COPY_BYTES / size) {
            let bytes = (in_file - first).min(COPY_BYTES / size) * size;
            self.stream.upload(place(first), &memory.content()[(first - held.start) * size..][..bytes])?;
        }

        let (files, left) = (&self.store.files, Mutex::new(pieces(list, in_file..points.end)));
        let next = || left.lock().next();
        let read = |(ring, stream): &mut (Pinned<MmapMut>, Stream)| {
            // Off the worker's few CPUs, where it would hold up the launching of kernels. A refusal costs only time.
            let _ = pin(&process_cpus());
            std::iter::from_fn(next).try_for_each(|piece| {
                let bytes = &mut ring.bytes()[..piece.len() * size];
                files.read(list, piece.start, bytes)?;
                stream.upload(place(piece.start), bytes)
            })
        };
        let readers = self.readers.iter_mut().take(pieces(list, in_file..points.end).count());
        std::thread::scope(|scope| {
            let threads: Vec<_> = readers.map(|reader| spawn(scope, "rp-read", || read(reader))).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}

/// Starts a thread on the CPUs of the worker that calls this.
pub fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope std::thread::Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<std::thread::ScopedJoinHandle<'scope, T>> {
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, work);
    thread.map_err(|error| Fault::internal(format!("the system refused a thread for streaming ({error})")))
}
