//! The CUDA driver, behind types that own what they name.
//!
//! Every copy has finished when its call returns, and kernels reach device memory alone. So a wrong
//! address can fail the card, but cannot touch the host's memory.
#![allow(unsafe_code)]

pub mod clock;
pub mod transfer;

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytemuck::NoUninit;
use cust::context::{Context, CurrentContext};
use cust::device::{Device, DeviceAttribute};
use cust::error::CudaResult;
use cust::event::EventFlags;
use cust::module::Module;
use cust::stream::StreamFlags;
use cust::sys;
use memmap2::MmapMut;

use super::kernels::Image;
use crate::backend::fault::{Fault, Result};
use crate::error::Error;
use crate::sys::region::Region;

fn check(action: impl std::fmt::Display, status: sys::CUresult) -> Result<()> {
    if status == sys::CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = std::ptr::null();
    // SAFETY: the driver sets `text` to a static C string, or leaves it null.
    let text = unsafe {
        sys::cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown" } else { CStr::from_ptr(text) }
    };
    Err(Fault::Device(format!("cannot {action}: {} (CUDA error {})", text.to_string_lossy(), status as i32)))
}

fn tried<T>(action: &str, result: CudaResult<T>) -> Result<T> {
    result.map_err(|error| Fault::Device(format!("cannot {action}: {error}")))
}

/// Zeroed host memory, on huge pages where they are offered.
pub fn host_memory(bytes: usize) -> Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes).map_err(|error| Error::Config {
        variable: "RINGPROVER_MEMORY".to_owned(),
        problem: format!("the system refused {bytes} bytes ({error}); set this to what it can give"),
    })?;
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

/// The number of cards that the process can see.
pub fn count_cards() -> Result<u32> {
    // SAFETY: takes no pointers.
    check("start the driver", unsafe { sys::cuInit(0) })?;
    tried("count the cards", Device::num_devices())
}

/// One card, with our kernels loaded.
pub struct Card {
    /// Each kernel's `CUfunction`.
    functions: HashMap<&'static str, usize>,
    modules: Vec<Module>,
    context: Context,
    pub name: String,
    pub pci_address: String,
    pub multiprocessors: usize,
    /// The most shared memory that a block can have.
    pub shared_bytes: usize,
    /// The bytes that its memory moves for each multiprocessor in one of their cycles, if it says.
    pub bytes_per_cycle: Option<f64>,
    used: AtomicU64,
    peak: AtomicU64,
    uploaded: AtomicU64,
    /// The streamed points among those bytes that nobody has been told of.
    pub streamed: AtomicU64,
}

impl Card {
    /// Loads every kernel now, so that no proof waits for one.
    pub fn open(ordinal: u32, images: &[Image]) -> Result<Arc<Self>> {
        let device = tried(&format!("open card {ordinal}"), Device::get_device(ordinal))?;
        let attribute = |attribute| tried("ask for the card's properties", device.get_attribute(attribute));
        let pci = [DeviceAttribute::PciDomainId, DeviceAttribute::PciBusId, DeviceAttribute::PciDeviceId];
        let multiprocessors = attribute(DeviceAttribute::MultiprocessorCount)? as usize;
        let (mut shared_bytes, most) =
            (0, sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
        // SAFETY: `shared_bytes` is a live integer.
        check("ask for the card's properties", unsafe {
            sys::cuDeviceGetAttribute(&mut shared_bytes, most, device.as_raw())
        })?;
        let number = |name| attribute(name).ok().filter(|&number| number > 0).map(f64::from);
        let bytes_per_cycle = || {
            // Each wire carries two bits in a cycle of the memory's clock.
            let bytes =
                number(DeviceAttribute::MemoryClockRate)? * number(DeviceAttribute::GlobalMemoryBusWidth)? / 4.0;
            Some(bytes / (number(DeviceAttribute::ClockRate)? * multiprocessors as f64))
        };
        let mut card = Self {
            functions: HashMap::new(),
            modules: Vec::new(),
            context: tried("make a context", Context::new(device))?,
            name: tried("ask for the card's name", device.name())?,
            pci_address: format!("{:04x}:{:02x}:{:02x}.0", attribute(pci[0])?, attribute(pci[1])?, attribute(pci[2])?),
            multiprocessors,
            shared_bytes: shared_bytes as usize,
            bytes_per_cycle: bytes_per_cycle(),
            used: AtomicU64::new(0),
            peak: AtomicU64::new(0),
            uploaded: AtomicU64::new(0),
            streamed: AtomicU64::new(0),
        };
        for image in images {
            let action = format!("load the kernels on {} (is its architecture in CUDAARCHS?)", card.name);
            let module = tried(&action, Module::from_fatbin(&image.code, &[]))?;
            for &name in image.kernels {
                let function = tried(&action, module.get_function(name))?.to_raw();
                check(&action, card.allow_shared(function))?;
                card.functions.insert(name, function as usize);
            }
            card.modules.push(module);
        }
        Ok(Arc::new(card))
    }

    /// Lets a launch ask for all the shared memory that the kernel does not have of its own.
    fn allow_shared(&self, function: sys::CUfunction) -> sys::CUresult {
        use sys::CUfunction_attribute::{
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
        };
        let mut own = 0;
        // SAFETY: `function` belongs to a live module, and `own` is a live integer.
        unsafe {
            match sys::cuFuncGetAttribute(&mut own, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function) {
                sys::CUresult::CUDA_SUCCESS => sys::cuFuncSetAttribute(
                    function,
                    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    self.shared_bytes as i32 - own,
                ),
                failure => failure,
            }
        }
    }

    /// Makes the card current on this thread.
    fn enter(&self) -> Result<()> {
        tried("use the card", CurrentContext::set_current(&self.context))
    }

    fn function(&self, kernel: &str) -> sys::CUfunction {
        self.functions[kernel] as sys::CUfunction
    }

    /// The card's free and total bytes, as the driver counts them.
    pub fn memory(&self) -> Result<(u64, u64)> {
        self.enter()?;
        let (free, total) = tried("ask for the free memory", cust::memory::mem_get_info())?;
        Ok((free as u64, total as u64))
    }

    /// The bytes in this card's buffers, now and at most, and all that have been copied to it.
    pub fn usage(&self) -> [u64; 3] {
        [&self.used, &self.peak, &self.uploaded].map(|bytes| bytes.load(Relaxed))
    }

    /// How many threads of a kernel the card runs at once, with `shared` bytes of dynamic shared memory.
    pub fn resident_threads(&self, kernel: &str, block: usize, shared: usize) -> Result<usize> {
        self.enter()?;
        let mut blocks = 0;
        // SAFETY: the function is loaded, and `blocks` is a live integer.
        check("ask for a kernel's occupancy", unsafe {
            sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, self.function(kernel), block as i32, shared)
        })?;
        Ok(blocks.max(1) as usize * block * self.multiprocessors)
    }

    /// Memory with any content.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        self.enter()?;
        let mut address = 0;
        // SAFETY: `address` is a live integer.
        check(format_args!("allocate {bytes} bytes"), unsafe { sys::cuMemAlloc_v2(&mut address, bytes.max(1)) })?;
        self.peak.fetch_max(self.used.fetch_add(bytes as u64, Relaxed) + bytes as u64, Relaxed);
        Ok(Buffer { card: self.clone(), address, bytes })
    }

    /// A queue of work. The blocks of an `urgent` one go before those of the others.
    pub fn stream(self: &Arc<Self>, urgent: bool) -> Result<Stream> {
        self.enter()?;
        let stream = tried("make a stream", cust::stream::Stream::new(StreamFlags::DEFAULT, Some(-i32::from(urgent))))?;
        Ok(Stream { stream, drained: self.event()?, card: self.clone() })
    }

    /// A marker whose waiters sleep rather than spin.
    pub fn event(self: &Arc<Self>) -> Result<Event> {
        self.enter()?;
        Ok(Event {
            event: tried("make an event", cust::event::Event::new(EventFlags::BLOCKING_SYNC))?,
            card: self.clone(),
        })
    }

    /// Pins a region for every card.
    pub fn pin_region(self: &Arc<Self>, region: Arc<Region>) -> Result<Pinned<Arc<Region>>> {
        let (start, bytes) = (region.words().as_ptr() as usize, size_of_val(region.words()));
        self.pin(start, bytes)?;
        Ok(Pinned { card: self.clone(), range: Some((start, bytes)), memory: Some(region) })
    }

    /// Host memory for copies. If pinning is refused, they are only slower.
    pub fn staging(self: &Arc<Self>, bytes: usize) -> Result<Pinned<MmapMut>> {
        host_memory(bytes).map(|memory| self.pin_memory(memory))
    }

    /// Pins memory for every card, if that is allowed.
    pub fn pin_memory(self: &Arc<Self>, memory: MmapMut) -> Pinned<MmapMut> {
        let start = memory.as_ptr() as usize;
        let is_pinned = !memory.is_empty() && self.pin(start, memory.len()).is_ok();
        Pinned { card: self.clone(), range: is_pinned.then_some((start, memory.len())), memory: Some(memory) }
    }

    fn pin(&self, start: usize, bytes: usize) -> Result<()> {
        self.enter()?;
        // SAFETY: both callers put the mapping in a `Pinned`, which unregisters it before it is unmapped.
        check("pin host memory", unsafe {
            sys::cuMemHostRegister_v2(start as *mut c_void, bytes, sys::CU_MEMHOSTREGISTER_PORTABLE)
        })
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        // The modules are unloaded next, from the current context.
        let _ = self.enter();
    }
}

/// Host memory that the driver knows.
pub struct Pinned<M> {
    card: Arc<Card>,
    /// The start and the length of what was registered.
    range: Option<(usize, usize)>,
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

    pub fn is_pinned(&self) -> bool {
        self.range.is_some() || self.content().is_empty()
    }
}

impl<M> Drop for Pinned<M> {
    fn drop(&mut self) {
        let Some((start, bytes)) = self.range else { return };
        // SAFETY: `start` was registered, its mapping is still alive, and no copy outlives its call.
        let unregister = || check("unpin host memory", unsafe { sys::cuMemHostUnregister(start as *mut c_void) });
        if let Err(error) = self.card.enter().and_then(|()| unregister()) {
            // Other cards may go on taking these addresses for the old pages, so they are never used again.
            log::warn!("{bytes} bytes may stay locked until a restart: {error}");
            std::mem::forget(self.memory.take());
            // SAFETY: the range is a whole mapping that now stays for ever, and its content is no longer needed.
            unsafe { libc::madvise(start as *mut c_void, bytes, libc::MADV_DONTNEED) };
        }
    }
}

/// An address on the card. 0 is null.
pub type Address = u64;

/// Memory on the card.
pub struct Buffer {
    card: Arc<Card>,
    address: Address,
    bytes: usize,
}

impl Buffer {
    /// The address of a byte.
    pub fn at(&self, offset: usize) -> Address {
        assert!(offset <= self.bytes, "an address outside its buffer");
        self.address + offset as u64
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.card.enter().is_ok() {
            // SAFETY: the buffer owns the allocation, and the driver waits for the work that uses it.
            unsafe { sys::cuMemFree_v2(self.address) };
        }
        self.card.used.fetch_sub(self.bytes as u64, Relaxed);
    }
}

/// A point in a stream.
pub struct Event {
    event: cust::event::Event,
    card: Arc<Card>,
}

impl Event {
    pub fn wait(&self) -> Result<()> {
        self.card.enter()?;
        tried("finish the kernels", self.event.synchronize())
    }

    /// Both must have been passed.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        self.card.enter()?;
        let milliseconds = tried("read the card's clock", self.event.elapsed_time_f32(&earlier.event))?;
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1000.0))
    }
}

/// A kernel's argument, padded with zeros. So an integer may be wider here than in the kernel.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Argument([u8; 48]);

impl Argument {
    pub fn of<T: NoUninit>(value: T) -> Self {
        let mut bytes = [0; 48];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Self(bytes)
    }
}

/// How many threads a launch has.
#[derive(Clone, Copy)]
pub struct Grid {
    blocks: usize,
    layers: usize,
    block: usize,
    shared: usize,
}

impl Grid {
    pub fn blocks(blocks: usize, block: usize) -> Self {
        Self { blocks, layers: 1, block, shared: 0 }
    }

    /// At least `threads`, in blocks of `block`.
    pub fn threads(threads: usize, block: usize) -> Self {
        Self::blocks(threads.div_ceil(block), block)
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

/// `launch!(stream, kernel, grid, arguments...)`.
macro_rules! launch {
    ($stream:expr, $kernel:expr, $grid:expr, $($argument:expr),+ $(,)?) => {
        $stream.launch($kernel, $grid, &[$($crate::backend::cuda::driver::Argument::of($argument)),+])
    };
}
pub(crate) use launch;

/// A queue of work on a card, for one thread at a time.
pub struct Stream {
    stream: cust::stream::Stream,
    drained: Event,
    card: Arc<Card>,
}

impl Stream {
    pub fn card(&self) -> &Arc<Card> {
        &self.card
    }

    /// Queues a kernel, unless the grid is empty.
    pub fn launch(&self, kernel: &str, grid: Grid, arguments: &[Argument]) -> Result<()> {
        if grid.blocks * grid.layers == 0 {
            return Ok(());
        }
        self.card.enter()?;
        // The null at the end lets the emulator count them.
        let mut pointers: Vec<_> =
            arguments.iter().map(|argument| argument.0.as_ptr() as *mut c_void).chain([null_mut()]).collect();
        let (x, y, block) = (grid.blocks as u32, grid.layers as u32, grid.block as u32);
        let (function, shared, stream) = (self.card.function(kernel), grid.shared as u32, self.stream.as_inner());
        // SAFETY: the driver copies each argument before it returns, and none of a kernel's is larger than
        // an `Argument`. The emulator's tests hold their number to each kernel's.
        let status = unsafe {
            sys::cuLaunchKernel(function, x, y, 1, block, 1, 1, shared, stream, pointers.as_mut_ptr(), null_mut())
        };
        check(format_args!("launch {kernel}"), status)
    }

    /// Queues the filling of 32-bit words.
    pub fn fill(&self, at: Address, word: u32, words: usize) -> Result<()> {
        self.card.enter()?;
        // SAFETY: reaches device memory alone.
        check("fill memory", unsafe { sys::cuMemsetD32Async(at, word, words, self.stream.as_inner()) })
    }

    /// Copies to the card after the work queued so far, and waits.
    pub fn upload<T: NoUninit>(&self, to: Address, from: &[T]) -> Result<()> {
        self.copy_in(to, from)
    }

    /// The same for part of a ring slot, which nobody writes meanwhile.
    pub fn upload_words(&self, to: Address, from: &[AtomicU64]) -> Result<()> {
        self.copy_in(to, from)
    }

    /// A new buffer with this content.
    pub fn uploaded<T: NoUninit>(&self, from: &[T]) -> Result<Buffer> {
        let buffer = self.card.allocate(size_of_val(from))?;
        self.upload(buffer.at(0), from).map(|()| buffer)
    }

    fn copy_in<T>(&self, to: Address, from: &[T]) -> Result<()> {
        self.card.enter()?;
        self.card.uploaded.fetch_add(size_of_val(from) as u64, Relaxed);
        if !from.is_empty() {
            // SAFETY: `from` is borrowed until the wait below has seen the copy end.
            check("copy to the card", unsafe {
                sys::cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), size_of_val(from), self.stream.as_inner())
            })?;
        }
        self.wait()
    }

    /// Copies from the card after the work queued so far, and waits.
    pub fn download<T: bytemuck::Pod>(&self, to: &mut [T], from: Address) -> Result<()> {
        // A copy to pageable memory would spin until the queue is empty.
        self.wait()?;
        if !to.is_empty() {
            // SAFETY: any bytes are a valid `T`, and `to` is borrowed until the wait below has seen the copy end.
            check("copy from the card", unsafe {
                sys::cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, size_of_val(to), self.stream.as_inner())
            })?;
        }
        self.wait()
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        self.card.enter()?;
        tried("record an event", event.event.record(&self.stream))
    }

    /// Sleeps until the queue is empty.
    pub fn wait(&self) -> Result<()> {
        self.record(&self.drained)?;
        self.drained.wait()
    }
}
