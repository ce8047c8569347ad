//! Queues of kernels and copies.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytemuck::{NoUninit, Pod};

use super::calls::*;
use super::card::{Card, Kernel};
use super::memory::{Buffer, DevicePtr, pieces};
use crate::backend::fault::{Fault, Result};

/// A point in a stream. Those who wait for it sleep rather than spin.
pub struct Event {
    handle: Handle,
    card: Arc<Card>,
}

impl Event {
    pub fn new(card: &Arc<Card>) -> Result<Self> {
        card.enter()?;
        let (mut handle, flags) = (Handle::default(), cust::sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32);
        cuEventCreate(&mut handle, flags).check("make an event").map(|()| Self { handle, card: card.clone() })
    }

    pub fn wait(&self) -> Result<()> {
        self.card.enter()?;
        // SAFETY: the event is alive.
        unsafe { cuEventSynchronize(self.handle) }.check("finish the kernels")
    }

    /// Both must have been passed.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        self.card.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive.
        unsafe { cuEventElapsedTime(&mut milliseconds, earlier.handle, self.handle) }.check("read the card's clock")?;
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1000.0))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this owns the handle, and the driver keeps what a stream still needs of it.
        let _ = unsafe { cuEventDestroy_v2(self.handle) };
    }
}

/// How many threads a launch has. The size of a block is the kernel's own.
#[derive(Clone, Copy)]
pub struct Grid {
    count: usize,
    counts_blocks: bool,
    layers: usize,
    shared: usize,
}

impl Grid {
    /// At least so many.
    pub fn threads(count: usize) -> Self {
        Self { count, counts_blocks: false, layers: 1, shared: 0 }
    }

    pub fn blocks(count: usize) -> Self {
        Self { counts_blocks: true, ..Self::threads(count) }
    }

    /// Repeated along y.
    pub fn layers(self, layers: usize) -> Self {
        Self { layers, ..self }
    }

    /// With dynamic shared memory.
    pub fn shared(self, bytes: usize) -> Self {
        Self { shared: bytes, ..self }
    }
}

#[derive(Clone, Copy)]
enum Direction {
    In,
    Out,
}

/// A queue of work on a card, for one thread at a time.
pub struct Stream {
    handle: Handle,
    urgent: bool,
    drained: Event,
    /// For [`Self::fork`], from its first use on.
    side: OnceLock<Box<Stream>>,
}

impl Stream {
    /// The blocks of an `urgent` one go before those of the others.
    pub fn new(card: &Arc<Card>, urgent: bool) -> Result<Self> {
        let (mut handle, drained) = (Handle::default(), Event::new(card)?);
        cuStreamCreateWithPriority(&mut handle, 0, -i32::from(urgent)).check("make a stream")?;
        Ok(Self { handle, urgent, drained, side: OnceLock::new() })
    }

    pub fn card(&self) -> &Arc<Card> {
        &self.drained.card
    }

    /// Queues a kernel, unless the grid is empty.
    ///
    /// # Safety
    /// `arguments` point to one value for each of the kernel's parameters, of that parameter's size.
    pub unsafe fn launch(&self, name: &str, grid: Grid, arguments: &[*const c_void]) -> Result<()> {
        let Kernel { handle, threads, own_shared } = self.card().kernels[name];
        // The driver would allow more than a model that the card imitates has.
        if own_shared + grid.shared > self.card().shared_bytes {
            return Err(Fault::internal(format!("{name} asks for more shared memory than the card has")));
        }
        let blocks = if grid.counts_blocks { grid.count } else { grid.count.div_ceil(threads) };
        if blocks * grid.layers == 0 {
            return Ok(());
        }
        self.card().enter()?;
        let [x, y, threads, shared] = [blocks, grid.layers, threads, grid.shared].map(narrow);
        let (arguments, none) = (arguments.as_ptr(), std::ptr::null());
        // SAFETY: the driver copies each argument before it returns.
        unsafe { cuLaunchKernel(handle, x, y, 1, threads, 1, 1, shared, self.handle, arguments, none) }
            .check(format_args!("launch {name}"))
    }

    /// Queues the filling of `count` places with a 32-bit word.
    pub fn fill<T>(&self, at: DevicePtr<T>, word: u32, count: usize) -> Result<()> {
        self.card().enter()?;
        // SAFETY: reaches device memory alone.
        unsafe { cuMemsetD32Async(at.address(), word, count * size_of::<T>() / 4, self.handle) }.check("fill memory")
    }

    /// Copies to the card after the work queued so far, and waits.
    pub fn upload<T: NoUninit>(&self, to: DevicePtr<T>, from: &[T]) -> Result<()> {
        self.copy_in(to, from)
    }

    /// The same for part of a ring slot, which nobody writes meanwhile.
    pub fn upload_words(&self, to: DevicePtr<u64>, from: &[AtomicU64]) -> Result<()> {
        self.copy_in(to.cast(), from)
    }

    /// A new buffer with this content.
    pub fn uploaded<T: NoUninit>(&self, from: &[T]) -> Result<Buffer> {
        let buffer = self.card().allocate(size_of_val(from))?;
        self.upload(buffer.at(0), from).map(|()| buffer)
    }

    fn copy_in<T>(&self, to: DevicePtr<T>, from: &[T]) -> Result<()> {
        self.card().uploaded.fetch_add(size_of_val(from) as u64, Relaxed);
        self.copy(Direction::In, from.as_ptr() as usize, to.cast(), size_of_val(from))
    }

    /// Copies from the card after the work queued so far, and waits.
    pub fn download<T: Pod>(&self, to: &mut [T], from: DevicePtr<T>) -> Result<()> {
        // A copy to pageable memory would spin until the queue is empty.
        self.wait()?;
        self.copy(Direction::Out, to.as_mut_ptr() as usize, from.cast(), size_of_val(to))
    }

    fn copy(&self, direction: Direction, host: usize, device: DevicePtr<u8>, bytes: usize) -> Result<()> {
        self.card().enter()?;
        let earliest_end = self.card().pace(direction as usize, bytes);
        let queued =
            pieces(host..host + bytes).try_for_each(|piece| {
                let (host, device) = (piece.start as *mut c_void, device.after(piece.start - host).address());
                match direction {
                    // SAFETY: the caller borrows the host's bytes until the wait below has seen the copy end.
                    Direction::In => unsafe { cuMemcpyHtoDAsync_v2(device, host, piece.len(), self.handle) }
                        .check("copy to the card"),
                    // SAFETY: the same, and the bytes that are written may hold anything.
                    Direction::Out => unsafe { cuMemcpyDtoHAsync_v2(host, device, piece.len(), self.handle) }
                        .check("copy from the card"),
                }
            });
        queued.and(self.wait())?;
        std::thread::sleep(earliest_end.saturating_duration_since(Instant::now()));
        Ok(())
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        self.card().enter()?;
        // SAFETY: the stream and the event are alive.
        unsafe { cuEventRecord(event.handle, self.handle) }.check("record an event")
    }

    /// Lets `launch` queue work here and on a second stream, to run at the same time. Both follow what has been
    /// queued so far, and later work follows both.
    pub fn fork(&self, launch: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let side = match self.side.get() {
            Some(side) => side,
            None => Self::new(self.card(), self.urgent).map(|side| self.side.get_or_init(|| Box::new(side)))?,
        };
        side.follow(self)?;
        launch(side).and(self.follow(side))
    }

    /// Makes its later work wait for what `other` has been given so far.
    fn follow(&self, other: &Self) -> Result<()> {
        other.record(&other.drained)?;
        // SAFETY: the stream and the event are alive.
        unsafe { cuStreamWaitEvent(self.handle, other.drained.handle, 0) }.check("join two streams")
    }

    /// Sleeps until the queue is empty.
    pub fn wait(&self) -> Result<()> {
        self.record(&self.drained)?;
        self.drained.wait()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this owns the handle, and the driver finishes what is queued.
        let _ = unsafe { cuStreamDestroy_v2(self.handle) };
    }
}

/// A count or an index, as the kernels take it.
pub fn narrow(count: usize) -> u32 {
    count.try_into().expect("the planner keeps every count below 2^32")
}
