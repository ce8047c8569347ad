//! Brings streamed points to one card: from the host's copy, and otherwise from their files.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapMut;
use parking_lot::Mutex;

use super::files::Files;
use super::load::pieces;
use super::store::{COPY_BYTES, Store};
use crate::backend::cuda::driver::{Card, DevicePtr, Pinned, Stream};
use crate::backend::cuda::plan::lists::{Counts, List};
use crate::backend::cuda::plan::tables;
use crate::backend::fault::{Fault, Result};
use crate::error::joined;
use crate::numa::pin::{cpus_of, pin};

pub struct Courier {
    files: Arc<Files>,
    store: Arc<Store>,
    stream: Stream,
    readers: Vec<(Pinned<MmapMut>, Stream)>,
    /// The CPUs of the thread that loaded the key.
    cpus: Vec<usize>,
}

impl Courier {
    pub fn new(
        card: &Arc<Card>,
        (files, store): (Arc<Files>, Arc<Store>),
        planned: Counts,
        resident: Counts,
    ) -> Result<Self> {
        let reads_files = List::ALL.iter().any(|&list| store.held(list).end.max(resident[list]) < files.count(list));
        let (count, bytes) = if reads_files { tables::readers(planned.bytes()) } else { (0, 0) };
        let reader = |_| Ok((card.staging(bytes)?, Stream::new(card, false)?));
        let readers = (0..count).map(reader).collect::<Result<_>>()?;
        Ok(Self { files, store, stream: Stream::new(card, false)?, readers, cpus: cpus_of(0).unwrap_or_default() })
    }

    /// Copies points to the card, as their file has them, and returns when they are there.
    pub fn fetch(&mut self, list: List, points: Range<usize>, to: DevicePtr<u8>) -> Result<()> {
        let size = list.point_bytes();
        let place = |point: usize| to.after((point - points.start) * size);
        self.stream.card().streamed.fetch_add((points.len() * size) as u64, Relaxed);
        let in_file = self.store.held(list).end.clamp(points.start, points.end);
        for first in (points.start..in_file).step_by(COPY_BYTES / size) {
            self.store.upload(&self.stream, list, first..in_file.min(first + COPY_BYTES / size), place(first))?;
        }

        let (files, left) = (&self.files, Mutex::new(pieces(list, in_file..points.end)));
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
            threads.into_iter().try_for_each(|thread| joined(thread?.join()))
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
