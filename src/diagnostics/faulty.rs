//! A backend that panics, fails and miscalculates at random, for soaks. No setting leads here.
// A trait's default method would silently stand in for the wrapped backend's own.
#![deny(clippy::missing_trait_methods)]

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use blstrs::{G1Projective, G2Projective, Scalar};
use delegate::delegate;
use ff::Field;
use group::Group;
use parking_lot::Mutex;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::backend::contract::{
    Backend, DeviceInfo, Footprint, Key, KeySizes, KeySource, Partial, PhaseTime, Staged, Stop, Sums, Tuned,
};
use crate::backend::deferred::Deferred;
use crate::backend::fault::{Fault, Result};
use crate::error::Error;
use crate::r1cs::witness::Witness;
use crate::sys::progress::Report;
use crate::sys::region::Region;

/// The text of every injected error and panic.
pub const INJECTED: &str = "an injected fault";
/// One device error in so many begins a run of them, long enough to take a card out of service.
const BURST: (u32, u32) = (16, 4);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mishap {
    Panic,
    Allocation,
    Device,
    WrongResult,
}

/// The source of faults for all of an engine's backends. It starts switched off.
pub struct Faults(Mutex<Dice>);

struct Dice {
    rng: ChaCha8Rng,
    rate: f64,
    is_on: bool,
    burst_left: u32,
    injected: Injected,
}

/// The faults that have struck.
#[derive(Clone, Copy, Debug, Default)]
pub struct Injected {
    /// Panics.
    pub panics: u64,
    /// Failed allocations on the host.
    pub allocations: u64,
    /// Errors of the device.
    pub device_errors: u64,
    /// Sums that were changed.
    pub wrong_results: u64,
}

impl Faults {
    /// `rate` is the chance of a fault in each load, partition and sweep.
    pub fn new(rate: f64, seed: u64) -> Self {
        let rng = ChaCha8Rng::seed_from_u64(seed);
        Self(Mutex::new(Dice { rng, rate, is_on: false, burst_left: 0, injected: Injected::default() }))
    }

    /// Starts or stops the faults of work that begins from now on.
    pub fn switch(&self, on: bool) {
        self.0.lock().is_on = on;
    }

    /// The counts so far.
    pub fn injected(&self) -> Injected {
        self.0.lock().injected
    }

    /// What befalls one piece of work, and at which of its first `steps`.
    fn draw(&self, steps: u32) -> Option<(Mishap, u32)> {
        use Mishap::*;
        let Dice { rng, rate, is_on: true, burst_left, .. } = &mut *self.0.lock() else { return None };
        let fault = if let Some(left) = burst_left.checked_sub(1) {
            *burst_left = left;
            Device
        } else {
            let faults = [Panic, Allocation, Device, Device, Device, WrongResult, WrongResult, WrongResult];
            let fault = rng.gen_bool(*rate).then(|| faults[rng.gen_range(0..faults.len())])?;
            *burst_left = if fault == Device && rng.gen_ratio(1, BURST.0) { BURST.1 } else { 0 };
            fault
        };
        Some((fault, rng.gen_range(0..steps)))
    }

    /// Panics or fails. A wrong result is left to [`spoil`](Self::spoil).
    fn strike(&self, fault: Mishap) -> Result<()> {
        let injected = &mut self.0.lock().injected;
        match fault {
            Mishap::Panic => {
                injected.panics += 1;
                // Unlike `panic!`, this prints nothing.
                resume_unwind(Box::new(INJECTED))
            }
            Mishap::Allocation => {
                injected.allocations += 1;
                Err(Error::memory(INJECTED, 1, 0, "try again").into())
            }
            Mishap::Device => {
                injected.device_errors += 1;
                Err(Fault::Device(INJECTED.to_owned()))
            }
            Mishap::WrongResult => Ok(()),
        }
    }

    /// Changes one of the three sums, never twice in the same way.
    fn spoil(&self, sums: &mut Sums) {
        let Dice { rng, injected, .. } = &mut *self.0.lock();
        injected.wrong_results += 1;
        let offset = Scalar::random(&mut *rng);
        match rng.gen_range(0..3) {
            0 => sums.a += G1Projective::generator() * offset,
            1 => sums.b += G2Projective::generator() * offset,
            _ => sums.c += G1Projective::generator() * offset,
        }
    }
}

/// `backend`, with faults in its loads and proofs.
pub fn wrap(backend: Arc<dyn Backend>, faults: &Arc<Faults>) -> Arc<dyn Backend> {
    Arc::new(Faulty { inner: backend, faults: faults.clone() })
}

struct Faulty<T> {
    inner: T,
    faults: Arc<Faults>,
}

impl Backend for Faulty<Arc<dyn Backend>> {
    delegate! {
        to self.inner {
            fn info(&self) -> DeviceInfo;
            fn room(&self) -> Result<u64>;
            fn plan(&self, sizes: &KeySizes, room: u64) -> Footprint;
            fn footprint(&self, source: &KeySource) -> Footprint;
            fn register(&self, region: &Arc<Region>) -> Result<Box<dyn Send + Sync>>;
            fn tune(&self) -> Result<Option<Tuned>>;
            fn tuned(&self) -> Option<Tuned>;
            fn take_streamed(&self) -> u64;
            fn upload_probe(&self, words: &[AtomicU64]) -> Result<Duration>;
        }
    }

    /// The fault strikes last, so that there is memory to give back.
    fn load(&self, source: &KeySource, report: Report) -> Result<Box<dyn Key>> {
        let (fate, key) = (self.faults.draw(1), self.inner.load(source, report)?);
        fate.map_or(Ok(()), |(fault, _)| self.faults.strike(fault))?;
        Ok(Box::new(Faulty { inner: key, faults: self.faults.clone() }))
    }
}

impl Key for Faulty<Box<dyn Key>> {
    delegate! {
        to self.inner {
            fn is_derived(&self) -> bool;
            fn host_copy(&self) -> Option<Box<dyn Send + Sync>>;
            fn whole_host_copy(&self, stop: &Stop) -> Result<Box<dyn Send + Sync>>;
        }
    }

    fn stage(&self, witness: Witness) -> Result<Box<dyn Staged + '_>> {
        Fated::start(self.inner.stage(witness)?, &self.faults, |partial: &mut Partial| Some(&mut partial.sums))
    }

    fn sweep(&self, deferred: Vec<Deferred>) -> Result<Box<dyn Staged<Vec<Sums>> + '_>> {
        Fated::start(self.inner.sweep(deferred)?, &self.faults, |sums| sums.last_mut())
    }
}

/// A run whose fault strikes after its upload, in a pause between its kernels, or else at its end.
struct Fated<'a, T> {
    inner: Box<dyn Staged<T> + 'a>,
    faults: &'a Faults,
    fault: Mishap,
    steps_left: u32,
    sums: fn(&mut T) -> Option<&mut Sums>,
}

impl<'a, T: 'a> Fated<'a, T> {
    /// More than a small circuit has pauses.
    const STEPS: u32 = 12;

    fn start(
        inner: Box<dyn Staged<T> + 'a>,
        faults: &'a Faults,
        sums: fn(&mut T) -> Option<&mut Sums>,
    ) -> Result<Box<dyn Staged<T> + 'a>> {
        let Some((fault, steps_left)) = faults.draw(Self::STEPS) else { return Ok(inner) };
        if steps_left == 0 {
            faults.strike(fault)?;
        }
        Ok(Box::new(Self { inner, faults, fault, steps_left, sums }))
    }
}

impl<T> Staged<T> for Fated<'_, T> {
    fn needs_turn(&self) -> bool {
        self.inner.needs_turn()
    }

    fn run(&mut self, pause: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.inner.run(&mut || {
            self.steps_left = self.steps_left.saturating_sub(1);
            if self.steps_left == 0 {
                self.faults.strike(self.fault)?;
            }
            pause()
        })
    }

    fn finish(self: Box<Self>) -> Result<(T, Vec<PhaseTime>)> {
        self.faults.strike(self.fault)?;
        let (mut result, times) = self.inner.finish()?;
        (self.sums)(&mut result).into_iter().for_each(|sums| self.faults.spoil(sums));
        Ok((result, times))
    }
}
