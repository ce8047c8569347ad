//! Threads that load the machine until they are dropped.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use blstrs::Scalar;
use ff::Field;

use crate::engine::sync::throttle::Throttle;
use crate::numa::pin::pin;
use crate::sys::region::Region;
use crate::sys::traffic::Sweep;

/// A witness is paced in steps of this size too.
const STEP_WORDS: usize = 16 << 10;

/// One busy thread on each of some CPUs.
pub struct Crowd {
    stop: Arc<AtomicBool>,
    done: Arc<AtomicU64>,
    began: Instant,
    threads: Vec<JoinHandle<()>>,
}

impl Crowd {
    /// `step` is given its thread's number and how often it has run there, and tells the work that it did.
    fn start(cpus: &[usize], step: impl Fn(usize, usize, &AtomicBool) -> u64 + Send + Sync + 'static) -> Self {
        let (stop, done, step) = (Arc::<AtomicBool>::default(), Arc::<AtomicU64>::default(), Arc::new(step));
        let thread = |(number, &cpu): (usize, &usize)| {
            let (stop, done, step) = (stop.clone(), done.clone(), step.clone());
            thread::spawn(move || {
                let _ = pin(&[cpu]);
                for round in (0..).take_while(|_| !stop.load(Relaxed)) {
                    done.fetch_add(step(number, round, &stop), Relaxed);
                }
            })
        };
        let threads = cpus.iter().enumerate().map(thread).collect();
        Self { stop, done, began: Instant::now(), threads }
    }

    /// Threads that sweep their own parts of `region` as fast as they can, or as `throttle` lets them.
    /// Their work is counted in bytes.
    pub fn sweeping(sweep: Sweep, region: &Arc<Region>, cpus: &[usize], throttle: Option<Arc<Throttle>>) -> Self {
        let (region, threads) = (region.clone(), cpus.len());
        let steps = (region.words().len() / STEP_WORDS / threads.max(1)).max(1);
        Self::start(cpus, move |number, round, stop| {
            let words = region.words().chunks(STEP_WORDS).nth(number * steps + round % steps).unwrap_or_default();
            sweep.over(words);
            let bytes = size_of_val(words) as u64;
            throttle.as_ref().map(|throttle| throttle.write(bytes, || !stop.load(Relaxed), || false));
            bytes
        })
    }

    /// The work done each second so far.
    pub fn rate(&self) -> f64 {
        self.done.load(Relaxed) as f64 / self.began.elapsed().as_secs_f64()
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

/// The products a second in the scalar field on some CPUs. Witnesses are mostly such work.
pub fn field_products(cpus: &[usize], time: Duration) -> f64 {
    const PRODUCTS: u64 = 20_000;
    let crowd = Crowd::start(cpus, |_, round, _| {
        black_box((0..PRODUCTS).fold(Scalar::from(round as u64 + 2), |x, _| x.square()));
        PRODUCTS
    });
    thread::sleep(time);
    crowd.rate()
}
