//! Multi-scalar multiplication over one chunk of points, by Pippenger's method with signed digits: sort the digits
//! into buckets, add up each bucket, and weigh the buckets by their digits. docs/mathematics.md derives it.
//! The card leaves a few points for each window, and the host joins them.
//!
//! Several vectors of scalars may share the points. Their windows are then taken as those of one MSM.

pub mod multiples;
pub mod results;
pub mod sort;

use std::marker::PhantomData;
use std::ops::Range;

use blstrs::Scalar;

use self::results::{Pending, Results};
use self::sort::{Digits, sort};
use super::driver::queue::Queue;
use super::driver::{Card, DevicePtr, Grid, Space, Stream, narrow};
use super::kernels::curve::{Affine, Curve, Fr, Point, plain};
use super::kernels::{self, Runs};
use super::plan::msm::{Pass, Tuning, run_block, vector_bytes};
use super::plan::options::CudaOptions;
use super::plan::shapes::EXCHANGE_BYTES;
use super::plan::windows::Windows;
use crate::backend::fault::{Fault, Result};
use crate::telemetry::phase::Phase;

/// Batch-affine additions move about 460 bytes each. They only pay where the memory can move this many bytes
/// in a multiprocessor's cycle: an H100 has 13, an RTX 3090 under 7, and an RTX 4090 has 3.
const AFFINE_BYTES_PER_CYCLE: f64 = 8.0;

/// The dynamic shared memory of the batch-affine kernel: a `Warp::Exchange` of cuda/warp.cuh for each warp.
fn exchange_bytes<G: Curve>() -> usize {
    EXCHANGE_BYTES * run_block(G::FIELD) / 32
}

/// Scalars on the card, which an MSM overwrites.
#[derive(Clone, Copy)]
pub struct Scalars {
    /// In Montgomery form, one vector after the other, each with room for a multiple of 32.
    pub values: DevicePtr<Fr>,
    pub vectors: usize,
    /// Each one's point, unless they are in the points' order.
    pub indices: Option<DevicePtr<u32>>,
    /// In each vector.
    pub count: usize,
    /// About how many of those are not zero.
    pub live: usize,
    /// They are all multiplied by this.
    pub factor: Scalar,
}

impl Scalars {
    fn recode(&self, stream: &Stream, windows: Windows) -> Result<()> {
        let grid = Grid::threads(self.count);
        (0..self.vectors).try_for_each(|vector| {
            let values = self.values.after(vector * vector_bytes(self.count) / size_of::<Fr>());
            kernels::sort_recode(stream, grid, values, self.count, plain(self.factor), Fr(windows.halves()))
        })
    }
}

/// Where points are summed by their patterns.
#[derive(Clone, Copy)]
pub struct Patterns<G: Curve> {
    /// A chunk's patterns, as the scalars of one window.
    pub words: DevicePtr<u32>,
    pub bits: usize,
    /// A point for each pattern.
    pub totals: DevicePtr<Point<G>>,
}

/// The MSMs of one group on one card.
#[derive(Clone, Copy)]
pub struct Msm<G> {
    pub tuning: Tuning,
    group: PhantomData<G>,
}

impl<G: Curve> Msm<G> {
    pub fn new(card: &Card, options: &CudaOptions) -> Result<Self> {
        let resident = |kernel, shared| card.resident_threads(&G::kernel(kernel), shared);
        let resident = [resident("add_runs", 0)?, resident("add_affine", exchange_bytes::<G>())?];
        let has_slow_memory = card.bytes_per_cycle.is_some_and(|bytes| bytes < AFFINE_BYTES_PER_CYCLE);
        let affine = options.batch_affine.or(has_slow_memory.then_some(false));
        let tuning = Tuning { field: G::FIELD, resident, window: options.msm_window, affine };
        Ok(Self { tuning, group: PhantomData })
    }

    /// Queues an MSM. `phases` name its sorting and its additions. See [`Pending::of_vector`] for the results.
    pub fn multiply(
        &self,
        queue: &mut Queue,
        phases: [Phase; 2],
        points: DevicePtr<Affine<G>>,
        scalars: Scalars,
        space: Space,
        results: &mut Results,
    ) -> Result<Pending<G>> {
        let Scalars { values, indices, vectors, count, live, .. } = scalars;
        let windows = self.tuning.windows(live);
        let pending = results.expect(Some(windows));
        for group in self.tuning.groups(windows, vectors, count, live, space.bytes) {
            let pass = Placed::new(self.tuning.pass(windows, group.clone(), count, live), space)?;
            let digits = Digits { words: values.cast(), points: indices, count, windows };
            queue.piece(phases[0], |stream| {
                if group.start == 0 {
                    scalars.recode(stream, windows)?;
                }
                pass.sort(stream, digits, group)
            })?;
            pass.add_and_weigh::<G>(queue, phases[1], points, results)?;
        }
        Ok(pending)
    }

    /// Queues the sum of `count` points. `list` queues a kernel that appends their entries to a list, given
    /// the addresses of its zeroed length and of the list.
    pub fn sum(
        &self,
        queue: &mut Queue,
        phase: Phase,
        (points, count): (DevicePtr<Affine<G>>, usize),
        list: impl FnOnce(&Stream, DevicePtr<u32>, DevicePtr<u32>) -> Result<()>,
        space: Space,
        results: &mut Results,
    ) -> Result<Pending<G>> {
        let pending = results.expect(None);
        let pass = Placed::new(self.tuning.sum(count), space)?;
        queue.piece(phase, |stream| {
            stream.fill(pass.runs.offsets, 0, 2)?;
            list(stream, pass.runs.offsets.after(1), pass.runs.entries)
        })?;
        pass.add_and_weigh::<G>(queue, phase, points, results).map(|()| pending)
    }

    pub fn clear_totals(&self, stream: &Stream, patterns: Patterns<G>) -> Result<()> {
        stream.fill(patterns.totals, 0, 1 << patterns.bits)
    }

    /// Queues the addition of each point to the total of its pattern. `write` queues the writing of those.
    pub fn add_by_pattern(
        &self,
        queue: &mut Queue,
        phase: Phase,
        (points, count): (DevicePtr<Affine<G>>, usize),
        patterns: Patterns<G>,
        write: impl FnOnce(&Stream) -> Result<()>,
        space: Space,
    ) -> Result<()> {
        let (window, pass) = self.tuning.patterns(count, patterns.bits);
        let pass = Placed::new(pass, space)?;
        queue.piece(phase, |stream| {
            write(stream)?;
            pass.sort(stream, Digits { words: patterns.words, points: None, count, windows: window }, 0..1)
        })?;
        pass.add::<G>(queue, phase, points, |stream| {
            let grid = Grid::threads(pass.plan.buckets());
            kernels::keep_patterns::<G>(stream, grid, pass.runs, pass.at(pass.plan.slots), patterns.totals)
        })
    }

    /// Queues, for each of the lowest `wanted` bits, the sum of the totals whose pattern has it.
    pub fn fold_totals(
        &self,
        queue: &mut Queue,
        phase: Phase,
        Patterns { bits, totals, .. }: Patterns<G>,
        wanted: usize,
        results: &mut Results,
    ) -> Result<Vec<Pending<G>>> {
        let mut sums = Vec::new();
        queue.piece(phase, |stream| {
            for bit in (0..bits).rev() {
                let grid = Grid::threads(1 << bit).layers(bits - bit);
                kernels::fold_patterns::<G>(stream, grid, totals, 1u32 << bit)?;
            }
            (0..wanted).try_for_each(|bit| {
                sums.push(results.expect(None));
                let (total, out) = (totals.after(1 << bit), results.place::<G>(stream, 1)?);
                kernels::to_jacobian::<G>(stream, Grid::threads(1), total, 1u32, out)
            })
        })?;
        Ok(sums)
    }
}

/// A pass in its working space.
struct Placed {
    plan: Pass,
    space: Space,
    runs: Runs,
}

impl Placed {
    fn new(plan: Pass, space: Space) -> Result<Self> {
        if plan.bytes > space.bytes {
            return Err(Fault::internal(format!(
                "an MSM needs {} bytes, and {} were planned",
                plan.bytes, space.bytes
            )));
        }
        let [entries, offsets, first_buckets] = [plan.entries, plan.offsets, plan.first_buckets].map(|at| space.at(at));
        let runs =
            Runs { entries, offsets, first_buckets, buckets: narrow(plan.buckets()), count: narrow(plan.adding.runs) };
        Ok(Self { plan, space, runs })
    }

    fn at<T>(&self, offset: usize) -> DevicePtr<T> {
        self.space.at(offset)
    }

    fn sort(&self, stream: &Stream, digits: Digits, group: Range<u32>) -> Result<()> {
        sort(stream, &self.plan, self.space, digits, group)
    }

    /// Leaves each bucket's sum in its slot, and lets `then` queue what becomes of them.
    fn add<G: Curve>(
        &self,
        queue: &mut Queue,
        phase: Phase,
        points: DevicePtr<Affine<G>>,
        then: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<()> {
        let (plan, runs, adding, slots) = (&self.plan, self.runs, self.plan.adding, self.at(self.plan.slots));
        let (each_run, grid) = (Grid::threads(adding.runs), Grid::threads(adding.threads));
        // Only the card knows how many digits are not zero. Launches past the end of the runs do nothing.
        let (end, step) = match adding.affine {
            true => (plan.most_entries.div_ceil(adding.runs), adding.steps),
            false => (adding.runs, adding.threads),
        };
        for first in (0..end).step_by(step) {
            queue.piece(phase, |stream| {
                if first == 0 {
                    stream.fill(runs.first_buckets.after(adding.runs), 0, 1)?;
                    kernels::runs_begin(stream, each_run, runs)?;
                }
                if !adding.affine {
                    return kernels::add_runs::<G>(stream, grid, runs, first, points, slots);
                }
                let (schedule, kept) = (self.at(plan.schedule), self.at(plan.kept));
                kernels::runs_schedule(stream, each_run, runs, first, step, self.at(plan.run_buckets), schedule)?;
                let grid = grid.shared(exchange_bytes::<G>());
                kernels::add_affine::<G>(stream, grid, runs, first, step, schedule, points, kept, slots)
            })?;
        }

        queue.piece(phase, |stream| {
            for level in (0..=adding.runs.ilog(4)).rev() {
                let grid = Grid::threads(adding.runs);
                kernels::fold_pieces::<G>(stream, grid, runs, 4u32.pow(level), slots)?;
            }
            then(stream)
        })
    }

    fn add_and_weigh<G: Curve>(
        &self,
        queue: &mut Queue,
        phase: Phase,
        points: DevicePtr<Affine<G>>,
        results: &mut Results,
    ) -> Result<()> {
        let (plan, runs, slots, left) = (&self.plan, self.runs, self.at(self.plan.slots), 2 * self.plan.segments);
        self.add::<G>(queue, phase, points, |stream| {
            let ([mut from, mut to], mut count) =
                (plan.stretches.map(|at| self.at(at)), plan.buckets() >> plan.stretch_bits);
            kernels::weigh_buckets::<G>(stream, Grid::threads(count), runs, slots, plan.stretch_bits, from)?;
            while count > plan.segments {
                count /= 2;
                kernels::join_stretches::<G>(stream, Grid::threads(count).layers(2), from, count, to)?;
                std::mem::swap(&mut from, &mut to);
            }
            (0..left).step_by(Results::most::<G>()).try_for_each(|first| {
                let count = Results::most::<G>().min(left - first);
                let (from, out) = (from.cast().after(first), results.place::<G>(stream, count)?);
                kernels::to_jacobian::<G>(stream, Grid::threads(count), from, count, out)
            })
        })
    }
}
