//! Multi-scalar multiplication over one chunk of points: sort the digits, add the runs, weigh the buckets.
//! The card leaves a few points for each window, and the host joins them.
//!
//! Several vectors of scalars may share the points. Their windows are then taken as those of one MSM.

pub mod multiples;
pub mod results;
pub mod sort;

use std::marker::PhantomData;
use std::ops::Range;

use blstrs::Scalar;
use bytemuck::NoUninit;

use self::results::{Pending, Results};
use self::sort::{Digits, sort};
use super::driver::clock::Clock;
use super::driver::{Address, Buffer, Card, Grid, Stream, launch};
use super::kernels::curve::{Curve, plain};
use super::plan::msm::{ADD_BLOCK, Pass, Tuning, run_block, vector_bytes};
use super::plan::options::CudaOptions;
use super::plan::windows::Windows;
use crate::backend::fault::{Fault, Result};
use crate::telemetry::phase::Phase;

/// Batch-affine additions move about 460 bytes each. They only pay where the memory can move this many bytes
/// in a multiprocessor's cycle: an H100 has 13, an RTX 3090 under 7, and an RTX 4090 has 3.
const AFFINE_BYTES_PER_CYCLE: f64 = 8.0;

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct Runs {
    entries: Address,
    offsets: Address,
    first_buckets: Address,
    buckets: u32,
    count: u32,
}

const _: () = assert!(size_of::<Runs>() == 32);

/// The dynamic shared memory of the batch-affine kernel: a `Warp::Exchange` of cuda/warp.cuh for each warp.
fn exchange_bytes<G: Curve>() -> usize {
    2176 * run_block(G::FIELD) / 32
}

/// Working space on the card.
#[derive(Clone, Copy)]
pub struct Space {
    pub start: Address,
    pub bytes: usize,
}

impl Space {
    /// A buffer from `offset` on.
    pub fn rest_of(buffer: &Buffer, offset: usize) -> Self {
        Self { start: buffer.at(offset), bytes: buffer.bytes() - offset }
    }
}

/// Scalars on the card, which an MSM overwrites.
#[derive(Clone, Copy)]
pub struct Scalars {
    /// In Montgomery form, one vector after the other, each with room for a multiple of 32.
    pub values: Address,
    pub vectors: usize,
    /// Each one's point, or null if they are in the points' order.
    pub indices: Address,
    /// In each vector.
    pub count: usize,
    /// About how many of those are not zero.
    pub live: usize,
    /// They are all multiplied by this.
    pub factor: Scalar,
}

impl Scalars {
    fn recode(&self, stream: &Stream, windows: Windows) -> Result<()> {
        let grid = Grid::threads(self.count, 256);
        (0..self.vectors).try_for_each(|vector| {
            let values = self.values + (vector * vector_bytes(self.count)) as u64;
            launch!(stream, "sort_recode", grid, values, self.count, plain(self.factor), windows.halves())
        })
    }
}

/// Where points are summed by their patterns.
#[derive(Clone, Copy)]
pub struct Patterns {
    /// A chunk's patterns, as the scalars of one window.
    pub words: Address,
    pub bits: usize,
    /// A point for each pattern.
    pub totals: Address,
}

/// The MSMs of one group on one card.
#[derive(Clone, Copy)]
pub struct Msm<G> {
    pub tuning: Tuning,
    group: PhantomData<G>,
}

impl<G: Curve> Msm<G> {
    pub fn new(card: &Card, options: &CudaOptions) -> Result<Self> {
        let resident = |kernel, shared| card.resident_threads(&G::kernel(kernel), run_block(G::FIELD), shared);
        let resident = [resident("add_runs", 0)?, resident("add_affine", exchange_bytes::<G>())?];
        let has_slow_memory = card.bytes_per_cycle.is_some_and(|bytes| bytes < AFFINE_BYTES_PER_CYCLE);
        let affine = options.batch_affine.or(has_slow_memory.then_some(false));
        let tuning = Tuning { field: G::FIELD, resident, window: options.msm_window, affine };
        Ok(Self { tuning, group: PhantomData })
    }

    /// Queues an MSM. `phases` name its sorting and its additions. See [`Pending::of_vector`] for the results.
    pub fn multiply(
        &self,
        clock: &mut Clock,
        phases: [Phase; 2],
        points: Address,
        scalars: Scalars,
        space: Space,
        results: &mut Results,
    ) -> Result<Pending<G>> {
        let Scalars { values, indices, vectors, count, live, .. } = scalars;
        let windows = self.tuning.windows(live);
        let pending = results.expect(Some(windows));
        for group in self.tuning.groups(windows, vectors, count, live, space.bytes) {
            let pass = Placed::new(self.tuning.pass(windows, group.clone(), count, live), space)?;
            let digits = Digits { words: values, points: indices, count, windows };
            clock.piece(phases[0], |stream| {
                if group.start == 0 {
                    scalars.recode(stream, windows)?;
                }
                pass.sort(stream, digits, group)
            })?;
            pass.add_and_weigh::<G>(clock, phases[1], points, results)?;
        }
        Ok(pending)
    }

    /// Queues the sum of `count` points. `list` queues a kernel that appends their entries to a list, given
    /// the addresses of its zeroed length and of the list.
    pub fn sum(
        &self,
        clock: &mut Clock,
        phase: Phase,
        (points, count): (Address, usize),
        list: impl FnOnce(&Stream, Address, Address) -> Result<()>,
        space: Space,
        results: &mut Results,
    ) -> Result<Pending<G>> {
        let pending = results.expect(None);
        let pass = Placed::new(self.tuning.sum(count), space)?;
        clock.piece(phase, |stream| {
            stream.fill(pass.runs.offsets, 0, 2)?;
            list(stream, pass.runs.offsets + 4, pass.runs.entries)
        })?;
        pass.add_and_weigh::<G>(clock, phase, points, results).map(|()| pending)
    }

    pub fn clear_totals(&self, stream: &Stream, patterns: Patterns) -> Result<()> {
        stream.fill(patterns.totals, 0, G::FIELD << patterns.bits)
    }

    /// Queues the addition of each point to the total of its pattern. `write` queues the writing of those.
    pub fn add_by_pattern(
        &self,
        clock: &mut Clock,
        phase: Phase,
        (points, count): (Address, usize),
        patterns: Patterns,
        write: impl FnOnce(&Stream) -> Result<()>,
        space: Space,
    ) -> Result<()> {
        let (window, pass) = self.tuning.patterns(count, patterns.bits);
        let pass = Placed::new(pass, space)?;
        clock.piece(phase, |stream| {
            write(stream)?;
            pass.sort(stream, Digits { words: patterns.words, points: 0, count, windows: window }, 0..1)
        })?;
        pass.add::<G>(clock, phase, points, |stream| {
            let grid = Grid::threads(pass.plan.buckets(), ADD_BLOCK);
            launch!(stream, &G::kernel("keep_patterns"), grid, pass.runs, pass.at(pass.plan.slots), patterns.totals)
        })
    }

    /// Queues, for each of the lowest `wanted` bits, the sum of the totals whose pattern has it.
    pub fn fold_totals(
        &self,
        clock: &mut Clock,
        phase: Phase,
        Patterns { bits, totals, .. }: Patterns,
        wanted: usize,
        results: &mut Results,
    ) -> Result<Vec<Pending<G>>> {
        let mut sums = Vec::new();
        clock.piece(phase, |stream| {
            for bit in (0..bits).rev() {
                let grid = Grid::threads(1 << bit, ADD_BLOCK).layers(bits - bit);
                launch!(stream, &G::kernel("fold_patterns"), grid, totals, 1u32 << bit)?;
            }
            (0..wanted).try_for_each(|bit| {
                sums.push(results.expect(None));
                let (total, out) = (totals + ((4 * G::FIELD) << bit) as u64, results.place::<G>(stream, 1)?);
                launch!(stream, &G::kernel("to_jacobian"), Grid::threads(1, ADD_BLOCK), total, 1u32, out)
            })
        })?;
        Ok(sums)
    }
}

/// A pass in its working space.
struct Placed {
    plan: Pass,
    start: Address,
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
        let [entries, offsets, first_buckets] =
            [plan.entries, plan.offsets, plan.first_buckets].map(|at| space.start + at as u64);
        let runs =
            Runs { entries, offsets, first_buckets, buckets: plan.buckets() as u32, count: plan.adding.runs as u32 };
        Ok(Self { plan, start: space.start, runs })
    }

    fn at(&self, offset: usize) -> Address {
        self.start + offset as u64
    }

    fn sort(&self, stream: &Stream, digits: Digits, group: Range<u32>) -> Result<()> {
        sort(stream, (&self.plan, self.start), digits, group)
    }

    /// Leaves each bucket's sum in its slot, and lets `then` queue what becomes of them.
    fn add<G: Curve>(
        &self,
        clock: &mut Clock,
        phase: Phase,
        points: Address,
        then: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<()> {
        let (plan, runs, adding, slots) = (&self.plan, self.runs, self.plan.adding, self.at(self.plan.slots));
        let (each_run, grid) = (Grid::threads(adding.runs, 256), Grid::threads(adding.threads, run_block(G::FIELD)));
        // Only the card knows how many digits are not zero. Launches past the end of the runs do nothing.
        let (end, step) = match adding.affine {
            true => (plan.most_entries.div_ceil(adding.runs), adding.steps),
            false => (adding.runs, adding.threads),
        };
        for first in (0..end).step_by(step) {
            clock.piece(phase, |stream| {
                if first == 0 {
                    stream.fill(runs.first_buckets + 4 * u64::from(runs.count), 0, 1)?;
                    launch!(stream, "runs_begin", each_run, runs)?;
                }
                if !adding.affine {
                    return launch!(stream, &G::kernel("add_runs"), grid, runs, first, points, slots);
                }
                let (schedule, kept) = (self.at(plan.schedule), self.at(plan.kept));
                launch!(stream, "runs_schedule", each_run, runs, first, step, self.at(plan.run_buckets), schedule)?;
                let grid = grid.shared(exchange_bytes::<G>());
                launch!(stream, &G::kernel("add_affine"), grid, runs, first, step, schedule, points, kept, slots)
            })?;
        }

        clock.piece(phase, |stream| {
            for level in (0..=adding.runs.ilog(4)).rev() {
                let grid = Grid::threads(adding.runs, ADD_BLOCK);
                launch!(stream, &G::kernel("fold_pieces"), grid, runs, 4u32.pow(level), slots)?;
            }
            then(stream)
        })
    }

    fn add_and_weigh<G: Curve>(
        &self,
        clock: &mut Clock,
        phase: Phase,
        points: Address,
        results: &mut Results,
    ) -> Result<()> {
        let (plan, runs, slots, left) = (&self.plan, self.runs, self.at(self.plan.slots), 2 * self.plan.segments);
        self.add::<G>(clock, phase, points, |stream| {
            let ([mut from, mut to], mut count) =
                (plan.stretches.map(|at| self.at(at)), plan.buckets() >> plan.stretch_bits);
            launch!(
                stream,
                &G::kernel("weigh_buckets"),
                Grid::threads(count, ADD_BLOCK),
                runs,
                slots,
                plan.stretch_bits,
                from
            )?;
            while count > plan.segments {
                count /= 2;
                launch!(
                    stream,
                    &G::kernel("join_stretches"),
                    Grid::threads(count, ADD_BLOCK).layers(2),
                    from,
                    count,
                    to
                )?;
                std::mem::swap(&mut from, &mut to);
            }
            (0..left).step_by(Results::most::<G>()).try_for_each(|first| {
                let count = Results::most::<G>().min(left - first);
                let (from, out) = (from + (4 * G::FIELD * first) as u64, results.place::<G>(stream, count)?);
                launch!(stream, &G::kernel("to_jacobian"), Grid::threads(count, ADD_BLOCK), from, count, out)
            })
        })
    }
}
