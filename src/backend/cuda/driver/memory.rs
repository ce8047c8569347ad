//! Memory on the card, and host memory that it can reach.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapMut;

use super::calls::*;
use super::card::Card;
use crate::backend::fault::{Fault, Result};
use crate::error::Error;
use crate::sys::region::Region;

/// The address of a `T` on the card. A kernel sees `None` in its place as null.
#[repr(transparent)]
pub struct DevicePtr<T>(NonZeroU64, PhantomData<fn() -> T>);

impl<T> Copy for DevicePtr<T> {}

impl<T> Clone for DevicePtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

// SAFETY: it is an integer, without padding.
unsafe impl<T: 'static> bytemuck::NoUninit for DevicePtr<T> {}

impl<T> DevicePtr<T> {
    /// The one that lies `count` places further on.
    pub fn after(self, count: usize) -> Self {
        Self(self.0.saturating_add((count * size_of::<T>()) as u64), PhantomData)
    }

    pub fn cast<U>(self) -> DevicePtr<U> {
        DevicePtr(self.0, PhantomData)
    }

    pub fn address(self) -> u64 {
        self.0.get()
    }
}

/// Bytes on the card, which somebody else owns.
#[derive(Clone, Copy)]
pub struct Space {
    start: DevicePtr<u8>,
    pub bytes: usize,
}

impl Space {
    /// What lies so many bytes from the start.
    pub fn at<T>(self, offset: usize) -> DevicePtr<T> {
        self.rest(offset).start.cast()
    }

    /// All that follows the first `offset` bytes.
    pub fn rest(self, offset: usize) -> Self {
        let bytes = self.bytes.checked_sub(offset).expect("an address is in its buffer");
        Self { start: self.start.after(offset), bytes }
    }

    /// All before an offset.
    pub fn until(self, end: usize) -> Self {
        Self { bytes: end.min(self.bytes), ..self }
    }
}

/// Owns a [`Space`].
#[derive(derive_more::Deref)]
pub struct Buffer {
    card: Arc<Card>,
    #[deref]
    space: Space,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.card.enter().is_ok() {
            // SAFETY: the buffer owns the allocation, and the driver waits for the work that uses it.
            let _ = unsafe { cuMemFree_v2(self.start.address()) };
        }
        self.card.used.fetch_sub(self.bytes as u64, Relaxed);
    }
}

/// Zeroed host memory, on huge pages where they are offered.
pub fn host_memory(bytes: usize) -> Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes).map_err(|error| {
        Error::config(
            "RINGPROVER_MEMORY",
            format!("the system refused {bytes} bytes ({error}); set this to what it can give"),
        )
    })?;
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

impl Card {
    /// Memory with any content.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        self.enter()?;
        let mut address = 0;
        cuMemAlloc_v2(&mut address, bytes.max(1)).check(format_args!("allocate {bytes} bytes"))?;
        let start = DevicePtr(NonZeroU64::new(address).expect("the driver has succeeded"), PhantomData);
        self.peak.fetch_max(self.used.fetch_add(bytes as u64, Relaxed) + bytes as u64, Relaxed);
        Ok(Buffer { card: self.clone(), space: Space { start, bytes } })
    }

    /// Pins a region for every card.
    pub fn pin_region(self: &Arc<Self>, region: Arc<Region>) -> Result<Pinned<Arc<Region>>> {
        let (start, bytes) = (region.words().as_ptr() as usize, size_of_val(region.words()));
        let mut pinned = self.pin(region, start..start + bytes);
        pinned.refusal.take().map_or(Ok(pinned), Err)
    }

    /// Host memory for copies. If pinning is refused, they are only slower.
    pub fn staging(self: &Arc<Self>, bytes: usize) -> Result<Pinned<MmapMut>> {
        host_memory(bytes).map(|memory| self.pin_memory(memory))
    }

    /// Pins memory for every card, if that is allowed.
    pub fn pin_memory(self: &Arc<Self>, memory: MmapMut) -> Pinned<MmapMut> {
        let (start, bytes) = (memory.as_ptr() as usize, memory.len());
        self.pin(memory, start..start + bytes)
    }

    fn pin<M>(self: &Arc<Self>, memory: M, addresses: Range<usize>) -> Pinned<M> {
        let mut pinned = Pinned { card: self.clone(), pieces: Vec::new(), refusal: None, memory: Some(memory) };
        let register = |piece: Range<usize>| {
            // SAFETY: the mapping is in a `Pinned`, which unregisters it before it is unmapped.
            let status =
                unsafe { cuMemHostRegister_v2(piece.start, piece.len(), cust::sys::CU_MEMHOSTREGISTER_PORTABLE) };
            status.check("pin host memory").map(|()| pinned.pieces.push(piece))
        };
        pinned.refusal = self.enter().and_then(|()| pieces(addresses).try_for_each(register)).err();
        pinned
    }
}

/// Cuts host addresses as they are pinned. Linux 6.11 pins at most 2 GB in a call, and no copy may span two pieces.
pub(super) fn pieces(addresses: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    const BYTES: usize = 1 << 30;
    let piece = move |index: usize| addresses.start.max(index * BYTES)..addresses.end.min((index + 1) * BYTES);
    (addresses.start / BYTES..addresses.end.div_ceil(BYTES)).map(piece).filter(|piece| !piece.is_empty())
}

/// Host memory that the driver knows.
pub struct Pinned<M> {
    card: Arc<Card>,
    /// The addresses that were registered.
    pieces: Vec<Range<usize>>,
    /// Why the others were not.
    pub refusal: Option<Fault>,
    /// Present until the drop.
    memory: Option<M>,
}

impl Pinned<MmapMut> {
    pub fn bytes(&mut self) -> &mut [u8] {
        self.memory.as_deref_mut().unwrap_or_default()
    }

    pub fn content(&self) -> &[u8] {
        self.memory.as_deref().unwrap_or_default()
    }
}

impl<M> Drop for Pinned<M> {
    fn drop(&mut self) {
        for piece in &self.pieces {
            // SAFETY: the piece was registered, its mapping is still alive, and no copy outlives its call.
            let unregister = || unsafe { cuMemHostUnregister(piece.start) }.check("unpin host memory");
            if let Err(error) = self.card.enter().and_then(|()| unregister()) {
                // Other cards may go on taking these addresses for the old pages, so they are never used again.
                log::warn!("{} bytes may stay locked until a restart: {error}", piece.len());
                std::mem::forget(self.memory.take());
                // SAFETY: the piece is part of a mapping that now stays for ever, and its content is no longer needed.
                unsafe { libc::madvise(piece.start as *mut c_void, piece.len(), libc::MADV_DONTNEED) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn memory_is_pinned_whole_in_pieces_of_at_most_a_gibibyte() {
        const GIB: usize = 1 << 30;
        let pieces: Vec<_> = super::pieces(GIB - 4096..3 * GIB + 1).collect();
        assert_eq!(pieces, [GIB - 4096..GIB, GIB..2 * GIB, 2 * GIB..3 * GIB, 3 * GIB..3 * GIB + 1]);
    }
}
