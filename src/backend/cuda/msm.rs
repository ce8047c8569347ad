//! Multi-scalar multiplication over one chunk of points: sort the digits, add the runs, weigh the buckets.
//! The card leaves a few points for each window, and the host joins them.
//!
//! Several vectors of scalars may share the points. Their windows are then taken as those of one MSM.

use std::marker::PhantomData;
use std::ops::Range;

use blstrs::Scalar;
use bytemuck::NoUninit;

use super::clock::Clock;
use super::curve::{Curve, plain};
use super::driver::{Address, Buffer, Card, Grid, Stream, launch};
use super::options::CudaOptions;
use super::results::{Pending, Results};
use crate::backend::plan::msm::{ADD_BLOCK, Pass, Tuning, run_block, vector_bytes};
use crate::backend::plan::windows::Windows;
use crate::error::{Error, Result};
use crate::phase::Phase;

/// As in cuda/sort.cu.
const SORT_BLOCK: usize = 512;
const SORT_TILE: usize = 12 * SORT_BLOCK;
/// Batch-affine additions move about 480 bytes each. They only pay where the memory can move this many bytes
/// in a multiprocessor's cycle: an H100 has 13, an RTX 3090 under 7, and an RTX 4090 has 3.
const AFFINE_BYTES_PER_CYCLE: f64 = 8.0;

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct Digits {
    words: Address,
    points: Address,
    count: u32,
    windows: Windows,
    group_window: u32,
    fine_bits: u32,
    period: u32,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct Runs {
    entries: Address,
    offsets: Address,
    first_buckets: Address,
    buckets: u32,
    count: u32,
}

const _: () = assert!(size_of::<Digits>() == 40 && size_of::<Runs>() == 32);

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
        let resident = |kernel| card.resident_threads(&G::kernel(kernel), run_block(G::FIELD));
        let resident = [resident("add_runs")?, resident("add_affine")?];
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
            let digits = pass.digits([values, indices], count, windows, group.start);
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

    /// The same MSM in two spaces of one size. While a group of windows is added in one, the next is sorted in the
    /// other, on `side`, which should be less urgent. Only the benchmark of kernels takes this way.
    pub fn multiply_sorting_ahead(
        &self,
        (clock, side): (&mut Clock, &Stream),
        phases: [Phase; 2],
        points: Address,
        scalars: Scalars,
        spaces: [Space; 2],
        results: &mut Results,
    ) -> Result<Pending<G>> {
        let Scalars { values, indices, vectors, count, live, .. } = scalars;
        let windows = self.tuning.windows(live);
        let (pending, groups) =
            (results.expect(Some(windows)), self.tuning.groups(windows, vectors, count, live, spaces[0].bytes));
        let sort = |stream: &Stream, index: usize| {
            let group = &groups[index];
            let pass = Placed::new(self.tuning.pass(windows, group.clone(), count, live), spaces[index % 2])?;
            pass.sort(stream, pass.digits([values, indices], count, windows, group.start), group.clone()).map(|()| pass)
        };
        let mut sorted = None;
        clock.piece(phases[0], |stream| {
            scalars.recode(stream, windows)?;
            sort(stream, 0).map(|pass| sorted = Some(pass))
        })?;
        for next in 1.. {
            let Some(pass) = sorted else { break };
            side.follow(clock.stream())?;
            sorted = (next < groups.len()).then(|| sort(side, next)).transpose()?;
            pass.add_and_weigh::<G>(clock, phases[1], points, results)?;
            clock.piece(phases[0], |stream| stream.follow(side))?;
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
            pass.sort(stream, pass.digits([patterns.words, 0], count, window, 0), 0..1)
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
            return Err(Error::Internal(format!(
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

    fn digits(&self, [words, points]: [Address; 2], count: usize, windows: Windows, group_window: u32) -> Digits {
        let fine_bits = self.plan.sorting.fine_bits;
        Digits { words, points, count: count as u32, windows, group_window, fine_bits, period: windows.count() }
    }

    fn sort(&self, stream: &Stream, digits: Digits, group: Range<u32>) -> Result<()> {
        let (plan, Runs { entries, offsets, buckets, .. }) = (&self.plan, self.runs);
        let (cursors, starts, binned) = (self.at(plan.cursors), self.at(plan.starts), self.at(plan.binned));
        let tiles = (digits.count as usize).div_ceil(SORT_TILE);
        // Long spans save atomics on the totals, and short ones fill the card.
        let span = (tiles / 256).clamp(1, 16);
        stream.fill(cursors, 0, plan.sorting.bins)?;
        let grid = Grid::blocks(tiles.div_ceil(span), SORT_BLOCK).layers(group.len());
        launch!(stream, "sort_count", grid, digits, span * SORT_TILE, cursors)?;
        let last_offset = offsets + 4 * u64::from(buckets);
        launch!(stream, "sort_starts", Grid::blocks(1, SORT_BLOCK), cursors, plan.sorting.bins, starts, last_offset)?;

        let bin = |window| {
            (digits.windows.first_bucket(window) - digits.windows.first_bucket(group.start)) >> digits.fine_bits
        };
        for first in group.clone().step_by(plan.sorting.together) {
            let end = group.end.min(first + plan.sorting.together as u32);
            let grid = Grid::blocks(tiles, SORT_BLOCK).layers((end - first) as usize);
            launch!(stream, "sort_coarse", grid, digits, first, starts, cursors, binned)?;
            let grid = Grid::blocks(bin(end) - bin(first), SORT_BLOCK);
            launch!(stream, "sort_fine", grid, binned, starts, bin(first), digits.fine_bits, offsets, entries)?;
        }
        Ok(())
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
                    launch!(stream, "runs_begin", each_run, runs)?;
                }
                if !adding.affine {
                    return launch!(stream, &G::kernel("add_runs"), grid, runs, first, points, slots);
                }
                let (schedule, kept) = (self.at(plan.schedule), self.at(plan.kept));
                launch!(stream, "runs_schedule", each_run, runs, first, step, self.at(plan.run_buckets), schedule)?;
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
