//! Sums of points by their *patterns*: a point's variable's bit in each of several witnesses.

use super::Msm;
use super::pass::Placed;
use super::sort::{Digits, sort};
use crate::backend::cuda::driver::{DevicePtr, Grid, Space, Stream};
use crate::backend::cuda::kernels;
use crate::backend::cuda::kernels::curve::{Affine, Curve, Point};
use crate::backend::cuda::queue::Queue;
use crate::backend::cuda::queue::results::Pending;
use crate::backend::fault::Result;
use crate::telemetry::phase::Phase;

/// Where points are summed by their patterns.
#[derive(Clone, Copy)]
pub struct Patterns<G: Curve> {
    pub msm: Msm<G>,
    /// A chunk's patterns, as the scalars of one window.
    pub words: DevicePtr<u32>,
    pub bits: usize,
    /// A point for each pattern.
    pub totals: DevicePtr<Point<G>>,
}

impl<G: Curve> Patterns<G> {
    pub fn clear(&self, stream: &Stream) -> Result<()> {
        stream.fill(self.totals, 0, 1 << self.bits)
    }

    /// Queues the addition of each point to the total of its pattern. `write` queues the writing of those.
    pub fn add(
        &self,
        queue: &mut Queue,
        phase: Phase,
        (points, count): (DevicePtr<Affine<G>>, usize),
        write: impl FnOnce(&Stream) -> Result<()>,
        space: Space,
    ) -> Result<()> {
        let (windows, plan) = self.msm.tuning.patterns(count, self.bits);
        let (pass, digits) = (Placed::new(&plan, space)?, Digits { words: self.words, points: None, count, windows });
        queue.piece(phase, |stream| write(stream).and_then(|()| sort(stream, &pass, digits, 0..1)))?;
        pass.add(queue, phase, points.into())?;
        let grid = Grid::threads(plan.buckets());
        queue.brief(phase, |stream| kernels::keep_patterns::<G>(stream, grid, pass.runs, pass.slots(), self.totals))
    }

    /// Queues, for each of the lowest `wanted` bits, the sum of the totals whose pattern has it.
    pub fn fold(&self, queue: &mut Queue, phase: Phase, wanted: usize) -> Result<Vec<Pending<G>>> {
        let fold = |stream: &Stream, bit: usize| {
            let grid = Grid::threads(1 << bit).layers(self.bits - bit);
            kernels::fold_patterns::<G>(stream, grid, self.totals, 1u32 << bit)
        };
        queue.piece(phase, |stream| (0..self.bits).rev().try_for_each(|bit| fold(stream, bit)))?;
        (0..wanted).map(|bit| queue.collect(self.totals.after(1 << bit), 1)).collect()
    }
}
