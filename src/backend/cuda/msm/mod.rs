//! Multi-scalar multiplication over one chunk of points, by Pippenger's method with signed digits: sort the digits
//! into buckets, add up each bucket, and weigh the buckets by their digits. docs/mathematics.md derives it.
//! The card leaves a few points for each window, and the host joins them.
//!
//! Several vectors of scalars may share the points. Their windows are then taken as those of one MSM.

mod merge;
pub mod multiples;
mod pass;
pub mod patterns;
mod sort;

use std::marker::PhantomData;
use std::ops::Range;

use blstrs::Scalar;

use self::merge::Task;
use self::pass::{Placed, Points, affine_shared};
use self::sort::{Digits, sort};
use super::driver::{Card, DevicePtr, Grid, Space, Stream, narrow};
use super::kernels::curve::{Affine, Curve, Fr, plain};
use super::kernels::{self, WindowGroup};
use super::plan::msm::{Addition, Cut, Size, Tuning, vector_bytes};
use super::plan::pass::{Pass, Weighing};
use super::plan::windows::Windows;
use super::queue::results::{Pending, total};
use super::queue::{Ledger, Queue};
use crate::backend::fault::Result;
use crate::config::Config;
use crate::telemetry::phase::Phase;

/// The phases of an MSM over H.
pub const OF_H: [Phase; 2] = [Phase::Sort, Phase::MsmH];

/// Scalars on the card, which an MSM overwrites.
#[derive(Clone, Copy)]
pub struct Scalars {
    /// In Montgomery form, one vector after the other, each with room for a multiple of 32.
    pub values: DevicePtr<Fr>,
    /// Each one's point, unless they are in the points' order.
    pub indices: Option<DevicePtr<u32>>,
    pub size: Size,
    /// They are all multiplied by this.
    pub factor: Scalar,
    /// Whether it is worth looking for equal ones.
    pub may_repeat: bool,
}

impl Scalars {
    /// Variables of a witness.
    pub fn variables(values: DevicePtr<Fr>, indices: Option<DevicePtr<u32>>, size: Size) -> Self {
        Self { values, indices, size, factor: ff::Field::ONE, may_repeat: true }
    }

    fn recode(&self, stream: &Stream, windows: Windows) -> Result<()> {
        let Size { vectors, count, .. } = self.size;
        (0..vectors).try_for_each(|vector| {
            let values = self.values.after(vector * vector_bytes(count) / size_of::<Fr>());
            kernels::sort_recode(stream, Grid::threads(count), values, count, plain(self.factor), Fr(windows.halves()))
        })
    }
}

/// The MSMs of one group on one card.
#[derive(Clone, Copy)]
pub struct Msm<G> {
    pub tuning: Tuning,
    group: PhantomData<G>,
}

impl<G: Curve> Msm<G> {
    pub fn new(card: &Card, addition: Addition, config: &Config) -> Result<Self> {
        let tuning = Tuning::new(G::FIELD, addition, card.bytes_per_cycle, config);
        let xyzz = card.resident_threads(&G::kernel(if tuning.tensor { "add_runs_tensor" } else { "add_runs" }), 0)?;
        let affine = card.resident_threads(&G::kernel("add_affine"), affine_shared::<G>())?;
        Ok(Self { tuning: Tuning { resident: [xyzz, affine], ..tuning }, group: PhantomData })
    }

    /// Queues an MSM, and gives the terms of each vector's result. `phases` name its sorting and its additions.
    pub fn multiply(
        &self,
        queue: &mut Queue,
        phases: [Phase; 2],
        points: DevicePtr<Affine<G>>,
        scalars: Scalars,
        space: Space,
    ) -> Result<Vec<Vec<Pending<G>>>> {
        let mut begun = self.begin(queue, phases, points, scalars, space)?;
        while begun.advance(queue)? {}
        Ok(begun.terms)
    }

    /// Runs one MSM alone, to its end, and gives each vector's result.
    pub fn run(
        &self,
        (stream, ledger): (&Stream, &mut Ledger),
        points: DevicePtr<Affine<G>>,
        scalars: Scalars,
        space: Space,
    ) -> Result<Vec<G>> {
        let terms = self.multiply(&mut Queue::start(stream, ledger, &mut || Ok(())), OF_H, points, scalars, space)?;
        let results = ledger.results.download(stream)?;
        Ok(terms.iter().map(|terms| total(terms, results)).collect())
    }

    /// Queues what comes before an MSM's first pass. Unless scalars may repeat, `space` is free between its passes.
    pub fn begin(
        &self,
        queue: &mut Queue,
        phases @ [sorting, adding]: [Phase; 2],
        points: DevicePtr<Affine<G>>,
        scalars: Scalars,
        space: Space,
    ) -> Result<Begun<G>> {
        let task = Task { points: points.into(), scalars, space };
        let Task { points, scalars, space } = if scalars.may_repeat { self.merged(queue, adding, task)? } else { task };
        let Cut { windows, passes, .. } = self.tuning.cut(scalars.size, space.bytes);
        let digits =
            Digits { words: scalars.values.cast(), points: scalars.indices, count: scalars.size.count, windows };
        queue.piece(sorting, |stream| scalars.recode(stream, windows))?;
        let terms = vec![Vec::new(); scalars.size.vectors];
        Ok(Begun { phases, points, digits, space, passes: passes.into_iter(), terms })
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
    ) -> Result<Pending<G>> {
        let plan = self.tuning.sum(count);
        let pass = Placed::new(&plan, space)?;
        // Where all runs are full and there is one bucket, it does not matter whether they are interleaved.
        let filled = count.next_multiple_of(plan.adding.runs);
        queue.piece(phase, |stream| {
            stream.fill(pass.runs.offsets, 0, 2)?;
            list(stream, pass.total(), pass.runs.entries)?;
            stream.fill(pass.runs.entries.after(count), u32::MAX, filled - count)?;
            stream.fill(pass.total(), narrow(filled), 1)
        })?;
        pass.add(queue, phase, points.into())?;
        pass.weigh(queue, phase)
    }
}

/// An MSM whose passes are queued one by one.
pub struct Begun<G: Curve> {
    phases: [Phase; 2],
    points: Points<G>,
    digits: Digits,
    space: Space,
    passes: std::vec::IntoIter<(Range<u32>, Pass)>,
    /// Of each vector's result, so far.
    pub terms: Vec<Vec<Pending<G>>>,
}

impl<G: Curve> Begun<G> {
    /// Queues the next pass, and tells whether there was one.
    pub fn advance(&mut self, queue: &mut Queue) -> Result<bool> {
        let Some((group, plan)) = self.passes.next() else { return Ok(false) };
        let Self { phases: [sorting, adding], points, digits, space, .. } = *self;
        let (pass, windows, period) = (Placed::new(&plan, space)?, digits.windows, digits.windows.count());
        queue.piece(sorting, |stream| sort(stream, &pass, digits, group.clone()))?;
        pass.add(queue, adding, points)?;
        let mut term = |window: u32, point: Pending<G>, index: usize, shift: u32| {
            self.terms[(window / period) as usize].push(point.later(index, windows.position(window % period) + shift));
        };
        if let Weighing::Prefixes(smaller) = &plan.weighing {
            let smaller = Placed::new(smaller, space.rest(pass.places.weighing[0]))?;
            let on_card = WindowGroup { windows, first: group.start, period };
            queue.piece(adding, |stream| pass.list_prefixes(stream, on_card, &smaller))?;
            smaller.add::<G>(queue, adding, space.at(pass.places.slots).into())?;
            // A window has become two segments: the low and the high digits of its weights.
            let sums = smaller.weigh(queue, adding)?;
            for (nth, window) in group.enumerate() {
                term(window, sums, 4 * nth, 0);
                term(window, sums, 4 * nth + 2, smaller.plan.segment_bits);
            }
        } else {
            // The upper segment of a wide window lacks the length of the lower in each weight.
            let sums = pass.weigh(queue, adding)?;
            let first = |window| 2 * (windows.first_segment(window) - windows.first_segment(group.start));
            for window in group.clone() {
                term(window, sums, first(window), 0);
                (first(window) + 2..first(window + 1)).for_each(|index| term(window, sums, index, 0));
            }
        }
        Ok(true)
    }
}
