//! A card, its context and its kernels.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::calls::CardAttribute::*;
use super::calls::KernelAttribute::*;
use super::calls::*;
use crate::backend::fault::{Fault, Result};
use crate::config::Like;

const OLDEST_CAPABILITY: usize = 75;
/// The shared memory that the system takes for each block.
const RESERVED_SHARED: usize = 1 << 10;

/// The number of cards that the process can see.
pub fn count_cards() -> Result<u32> {
    cuInit(0).check("start the driver")?;
    let mut count = 0;
    cuDeviceGetCount(&mut count).check("count the cards").map(|()| count as u32)
}

pub fn check_version() -> Result<()> {
    let mut version = 0;
    cuDriverGetVersion(&mut version).check("ask for the driver's version")?;
    // A driver runs the code of any toolkit of its major version, and these are the first that unpack ours.
    let (needed, release) = if env!("TOOLKIT_MAJOR") == "12" { (12_040, "550") } else { (13_000, "580") };
    if version < needed {
        let [found, needed] = [version, needed].map(|version| format!("{}.{}", version / 1000, version % 1000 / 10));
        return Err(Fault::Device(format!(
            "the NVIDIA driver is too old: it runs CUDA {found}, and this build needs {needed}; install driver {release} or later"
        )));
    }
    Ok(())
}

/// One compiled source file.
#[derive(Clone)]
pub struct Image {
    /// The source's name, without `.cu`.
    pub name: &'static str,
    pub code: Cow<'static, [u8]>,
    pub kernels: &'static [&'static str],
}

/// A kernel that is loaded.
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    pub handle: Handle,
    /// The threads of a block, as its source declares them.
    pub threads: usize,
    pub own_shared: usize,
}

/// One card, with our kernels loaded.
#[derive(Default)]
pub struct Card {
    device: i32,
    context: Option<Handle>,
    modules: Vec<Handle>,
    pub(super) kernels: HashMap<&'static str, Kernel>,
    pub name: String,
    pub pci_address: String,
    pub multiprocessors: usize,
    /// The most shared memory that a block can have.
    pub shared_bytes: usize,
    /// The bytes that its memory moves for each multiprocessor in one of their cycles, if it says.
    pub bytes_per_cycle: Option<f64>,
    /// The model that it imitates.
    pub like: Option<Like>,
    /// If so, until when that one's bus would be busy in each direction.
    bus: Mutex<[Option<Instant>; 2]>,
    pub(super) used: AtomicU64,
    pub(super) peak: AtomicU64,
    pub(super) uploaded: AtomicU64,
    /// The streamed points among those bytes that nobody has been told of.
    pub streamed: AtomicU64,
}

impl Card {
    /// Loads every kernel now, so that no proof waits for one.
    pub fn open(ordinal: u32, like: Option<Like>, images: &[Image]) -> Result<Arc<Self>> {
        let mut card = Self::default();
        cuDeviceGet(&mut card.device, ordinal as i32).check(format_args!("open card {ordinal}"))?;
        let capability = card.describe()?;
        // CUDA numbers cards fastest first, and nvidia-smi by their addresses.
        let named = format!("card {ordinal} ({} at {})", card.name, card.pci_address);
        if capability < OLDEST_CAPABILITY {
            return Err(Fault::Device(format!("{named} is older than Turing, and is not supported")));
        }
        let mut context = Handle::default();
        cuDevicePrimaryCtxRetain(&mut context, card.device)
            .check(format_args!("use {named}, which may be busy or broken"))?;
        card.context = Some(context);
        card.enter()?;
        let action = format!("load the kernels on {named}; build with {capability} in CUDAARCHS");
        images.iter().try_for_each(|image| card.load(image, &action))?;
        if let Some(like) = like {
            card.name = format!("{} as an emulated {} at {} GB/s", card.name, like.name, like.bus_gb_per_second);
            card.shared_bytes = card.shared_bytes.min(Like::SHARED_BYTES - RESERVED_SHARED);
            (card.bytes_per_cycle, card.like) = (Some(like.bytes_per_cycle()), Some(like));
        }
        Ok(Arc::new(card))
    }

    /// Tells its compute capability, such as 86.
    fn describe(&mut self) -> Result<usize> {
        let mut name = [0; 128];
        // SAFETY: the driver writes no more than the length that it is given.
        unsafe { cuDeviceGetName(name.as_mut_ptr(), 127, self.device) }.check("ask for the card's name")?;
        self.name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let ask = |attribute| {
            let mut value = 0;
            cuDeviceGetAttribute(&mut value, attribute, self.device).check("ask for the card's properties")?;
            Ok::<_, Fault>(value as usize)
        };
        let (domain, bus) = (ask(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?, ask(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?);
        self.pci_address = format!("{domain:04x}:{bus:02x}:{:02x}.0", ask(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?);
        self.multiprocessors = ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        self.shared_bytes = ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let known = |attribute| ask(attribute).unwrap_or(0) as f64;
        // Each wire carries two bits in a cycle of the memory's clock.
        let bytes =
            known(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) * known(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 4.0;
        let cycles = known(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * self.multiprocessors as f64;
        self.bytes_per_cycle = Some(bytes / cycles).filter(|ratio| ratio.is_normal());
        Ok(10 * ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? + ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
    }

    fn load(&mut self, image: &Image, action: &str) -> Result<()> {
        // The driver wants an image aligned.
        let (mut module, code) = (Handle::default(), bytemuck::pod_collect_to_vec::<u8, u64>(&image.code));
        // SAFETY: a fatbin holds its own length.
        unsafe { cuModuleLoadData(&mut module, code.as_ptr().cast()) }.check(action)?;
        self.modules.push(module);
        for &name in image.kernels {
            let (mut handle, mut threads, mut own_shared) = (Handle::default(), 0, 0);
            let symbol = CString::new(name).expect("a kernel's name is a word");
            // SAFETY: the module is loaded, and so is each kernel that it yields.
            unsafe {
                cuModuleGetFunction(&mut handle, module, symbol.as_ptr()).check(action)?;
                cuFuncGetAttribute(&mut threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, handle).check(action)?;
                // A launch may ask for all the shared memory that the kernel does not have of its own.
                cuFuncGetAttribute(&mut own_shared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle).check(action)?;
                let rest = self.shared_bytes as i32 - own_shared;
                cuFuncSetAttribute(handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, rest).check(action)?;
            }
            self.kernels.insert(name, Kernel { handle, threads: threads as usize, own_shared: own_shared as usize });
        }
        Ok(())
    }

    /// Makes the card current on this thread.
    pub(super) fn enter(&self) -> Result<()> {
        // SAFETY: the card holds its context until it is dropped.
        unsafe { cuCtxSetCurrent(self.context.unwrap_or_default()) }.check("use the card")
    }

    /// The card's free and total bytes, as the driver counts them.
    pub fn memory(&self) -> Result<(u64, u64)> {
        self.enter()?;
        let (mut free, mut total) = (0, 0);
        cuMemGetInfo_v2(&mut free, &mut total).check("ask for the free memory")?;
        let (free, total) = (free as u64, total as u64);
        let left = |like: Like| (like.free_mib << 20).saturating_sub(self.used.load(Relaxed));
        Ok(self.like.map_or((free, total), |like| (free.min(left(like)), total.min(like.total_mib << 20))))
    }

    /// When a copy that begins now may end, on the bus that it imitates.
    pub(super) fn pace(&self, direction: usize, bytes: usize) -> Instant {
        let now = Instant::now();
        let Some(like) = self.like else { return now };
        let busy_until = &mut self.bus.lock()[direction];
        *busy_until
            .insert(busy_until.unwrap_or(now).max(now) + Duration::from_nanos(bytes as u64 / like.bus_gb_per_second))
    }

    /// The bytes in this card's buffers, now and at most, and all that have been copied to it.
    pub fn usage(&self) -> [u64; 3] {
        [&self.used, &self.peak, &self.uploaded].map(|bytes| bytes.load(Relaxed))
    }

    /// How many threads of a kernel the card runs at once, with `shared` bytes of dynamic shared memory.
    pub fn resident_threads(&self, kernel: &str, shared: usize) -> Result<usize> {
        self.enter()?;
        let (Kernel { handle, threads, own_shared }, mut blocks) = (self.kernels[kernel], 0);
        // SAFETY: the kernel is loaded.
        unsafe { cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, handle, threads as i32, shared) }
            .check("ask for a kernel's occupancy")?;
        let fitting = self.like.map_or(usize::MAX, |_| Like::SHARED_BYTES / (own_shared + shared + RESERVED_SHARED));
        Ok(fitting.min(blocks as usize).max(1) * threads * self.multiprocessors)
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        if self.context.is_some() {
            let _ = self.enter();
            // SAFETY: each buffer, stream and event holds the card, so nothing uses the modules or the context.
            unsafe {
                self.modules.iter().for_each(|&module| _ = cuModuleUnload(module));
                let _ = cuDevicePrimaryCtxRelease_v2(self.device);
            }
        }
    }
}
