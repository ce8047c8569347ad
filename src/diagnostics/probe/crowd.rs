//! Threads that load the machine until they are dropped.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use blstrs::Scalar;
use ff::Field;

use crate::engine::sync::throttle::Throttle;
use crate::error::Result;
use crate::numa::bind::bind;
use crate::numa::pin::pin;
use crate::numa::topology::Node;
use crate::sys::region::Region;
use crate::sys::traffic::Sweep;

/// A witness is paced in steps of this size too.
const STEP_WORDS: usize = 16 << 10;

/// A chase reads this often in a step.
const STEP_READS: u64 = 4096;

/// What a neighbour of the prover does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Neighbour {
    /// Field products, in registers. It is the control: it takes cores as the others do, and no memory.
    Compute,
    /// Copies, as fast as memory allows.
    Stream,
    /// Reads at random places, each of which depends on the last, as sealing's PreCommit1 does.
    Chase,
}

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

    /// Neighbours over a [`table`]. They count products, bytes or reads.
    pub fn of(neighbour: Neighbour, table: &Arc<Region>, cpus: &[usize]) -> Self {
        const PRODUCTS: u64 = 20_000;
        let chased = table.clone();
        match neighbour {
            Neighbour::Compute => Self::start(cpus, |_, round, _| {
                black_box((0..PRODUCTS).fold(Scalar::from(round as u64 + 2), |x, _| x.square()));
                PRODUCTS
            }),
            Neighbour::Stream => Self::sweeping(Sweep::Copy, table, cpus, None),
            Neighbour::Chase => Self::start(cpus, move |number, round, _| {
                let words = chased.words();
                let next = |state: u64, _| {
                    let place = ((state >> 32) * words.len() as u64) >> 32;
                    (state ^ words[place as usize].load(Relaxed)).wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1)
                };
                black_box((0..STEP_READS).fold((number << 40 | round) as u64, next));
                STEP_READS
            }),
        }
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

/// Memory on a node, with every page there.
pub fn table(words: usize, node: &Node) -> Result<Arc<Region>> {
    let region = Region::new(words)?;
    // Where binding is refused, the first touch below places the pages.
    let _ = bind(region.words(), node.id);
    Sweep::Touch.across(region.words(), &node.cpus().into_iter().map(|cpu| vec![cpu]).collect::<Vec<_>>());
    Ok(Arc::new(region))
}
