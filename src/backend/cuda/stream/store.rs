//! The points that some card lacks: in pinned memory as far as the host has room, and otherwise in their
//! files. One store serves all cards. That of a key which takes turns with others has its resident points too.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use memmap2::MmapMut;
use parking_lot::Mutex;

use super::files::Files;
use super::load::{Loader, pieces};
use crate::backend::contract::Share;
use crate::backend::cuda::driver::{Card, DevicePtr, Pinned, Stream};
use crate::backend::cuda::plan::lists::{Counts, List};
use crate::backend::cuda::plan::tables;
use crate::backend::fault::{Fault, Result};
use crate::numa::pin::{cpus_of, pin};

/// The most bytes in one copy, so that an urgent job's upload does not wait long behind it.
pub const COPY_BYTES: usize = 256 << 20;

pub struct Store {
    pub files: Arc<Files>,
    /// For each list, the points that are in memory.
    held: Vec<Arc<(Range<usize>, Pinned<MmapMut>)>>,
}

/// The stores of the loads that are under way or in use, which all the cards of an engine see.
#[derive(Default)]
pub struct Stores(Mutex<BTreeMap<u64, Arc<Mutex<OfOneKey>>>>);

type OfOneKey = Vec<Weak<Store>>;

impl Stores {
    /// The store that another card or an earlier load has made for the same files, with what it lacks of this `share`.
    /// `None` if another card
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
            places.retain(|_, place| {
                Arc::strong_count(place) > 1 || place.lock().iter().any(|store| store.strong_count() > 0)
            });
            places.entry(share.load).or_default().clone()
        };
        let mut place = place.lock();
        place.retain(|store| store.strong_count() > 0);
        let earlier = match place.iter().rev().find_map(Weak::upgrade) {
            Some(store) if store.files.derived.is_some() == files.derived.is_some() => Some(store),
            Some(_) if files.derived.is_some() => return Ok(None),
            _ => None,
        };
        let store = Store::load(share, loader, files, planned, earlier)?;
        place.retain(|other| other.as_ptr() != Arc::as_ptr(&store));
        place.push(Arc::downgrade(&store));
        Ok(Some(store))
    }
}

impl Store {
    fn load(
        share: Share,
        loader: &Loader,
        files: &Arc<Files>,
        planned: Counts,
        earlier: Option<Arc<Self>>,
    ) -> Result<Arc<Self>> {
        let start = planned.bytes().saturating_sub(share.streamed_bytes.max(share.host_bytes) as usize);
        let (from, to) = (planned.first(start), planned.first(start + share.host_bytes as usize));
        let wanted = |list: List| from[list].min(files.count(list))..to[list].min(files.count(list));
        let kept = |list: List| Some(&earlier.as_ref()?.held[list as usize]).filter(|held| held.0 == wanted(list));
        if let Some(earlier) = earlier.as_ref().filter(|_| List::ALL.into_iter().all(|list| kept(list).is_some())) {
            return Ok(earlier.clone());
        }
        let hold = |list: List| {
            if let Some(held) = kept(list) {
                return Ok(held.clone());
            }
            if files.is_native(list) {
                loader.verify(files, list, wanted(list).end..files.count(list))?;
            }
            Ok(Arc::new((wanted(list), loader.in_memory(files, list, wanted(list))?)))
        };
        Ok(Arc::new(Self { files: files.clone(), held: List::ALL.into_iter().map(hold).collect::<Result<_>>()? }))
    }

    /// The start of a list, as far as it is in memory.
    pub fn start_of(&self, list: List) -> &[u8] {
        let (points, memory) = &*self.held[list as usize];
        if points.start == 0 { memory.content() } else { &[] }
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
    /// The CPUs of the thread that loaded the key.
    cpus: Vec<usize>,
}

impl Courier {
    pub fn new(card: &Arc<Card>, store: Arc<Store>, planned: Counts, resident: Counts) -> Result<Self> {
        let (count, bytes) = if store.reads_files(resident) { tables::readers(planned.bytes()) } else { (0, 0) };
        let reader = |_| Ok((card.staging(bytes)?, Stream::new(card, false)?));
        let readers = (0..count).map(reader).collect::<Result<_>>()?;
        Ok(Self { store, stream: Stream::new(card, false)?, readers, cpus: cpus_of(0).unwrap_or_default() })
    }

    /// Copies points to the card, as their file has them, and returns when they are there.
    pub fn fetch(&mut self, list: List, points: Range<usize>, to: DevicePtr<u8>) -> Result<()> {
        let (size, (held, memory)) = (list.point_bytes(), &*self.store.held[list as usize]);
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
            let _ = pin(&self.cpus);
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
