//! One pass of an MSM in its working space: from listed entries to the sums of its buckets.

use crate::backend::cuda::driver::{DevicePtr, Grid, Space, Stream, narrow};
use crate::backend::cuda::kernels::curve::{Affine, Curve, G1, Point, Stretch};
use crate::backend::cuda::kernels::{self, Progress, Runs, WindowGroup};
use crate::backend::cuda::plan::msm::run_block;
use crate::backend::cuda::plan::pass::{Adding, Pass, Places, Weighing};
use crate::backend::cuda::plan::shapes::{AFFINE_WARP_BYTES, LAST_PIECES};
use crate::backend::cuda::queue::Queue;
use crate::backend::cuda::queue::results::Pending;
use crate::backend::fault::{Fault, Result};
use crate::telemetry::phase::Phase;

/// The dynamic shared memory of the batch-affine kernel.
pub fn affine_shared<G: Curve>() -> usize {
    AFFINE_WARP_BYTES * run_block(G::FIELD) / 32
}

/// The points that entries name.
#[derive(Clone, Copy)]
pub struct Points<G: Curve> {
    pub own: DevicePtr<Affine<G>>,
    /// Sums of those whose scalars are equal.
    pub merged: Option<DevicePtr<Affine<G>>>,
}

impl<G: Curve> From<DevicePtr<Affine<G>>> for Points<G> {
    fn from(own: DevicePtr<Affine<G>>) -> Self {
        Self { own, merged: None }
    }
}

pub struct Placed<'a> {
    pub plan: &'a Pass,
    pub places: Places,
    pub space: Space,
    pub runs: Runs,
}

impl<'a> Placed<'a> {
    pub fn new(plan: &'a Pass, space: Space) -> Result<Self> {
        let places = plan.places();
        if places.end > space.bytes {
            let problem = format!("an MSM needs {} bytes, and {} were planned", places.end, space.bytes);
            return Err(Fault::internal(problem));
        }
        let [entries, offsets, first_buckets] =
            [places.entries, places.offsets, places.first_buckets].map(|at| space.at(at));
        let (buckets, count, interleaved) =
            (narrow(plan.buckets()), narrow(plan.adding.runs), plan.adding.affine.into());
        Ok(Self { plan, places, space, runs: Runs { entries, offsets, first_buckets, buckets, count, interleaved } })
    }

    /// Where the number of entries is.
    pub fn total(&self) -> DevicePtr<u32> {
        self.runs.offsets.after(self.plan.buckets())
    }

    pub fn slots<G: Curve>(&self) -> DevicePtr<Point<G>> {
        self.space.at(self.places.slots)
    }

    /// Leaves each bucket's sum in its slot, or the prefix sums if the pass is weighed by those.
    pub fn add<G: Curve>(&self, queue: &mut Queue, phase: Phase, points: Points<G>) -> Result<()> {
        let Adding { affine, tensor, runs: count, threads, steps, length, beside } = self.plan.adding;
        let affine_runs = self.plan.adding.affine_runs();
        let Self { runs, places, space, .. } = *self;
        let progress = Progress {
            cursors: space.at(places.run_cursors),
            kept: space.at(places.kept),
            products: space.at(places.products),
        };
        let prefixes = matches!(self.plan.weighing, Weighing::Prefixes(_)).then(|| space.at(places.slots));
        let slots = prefixes.is_none().then(|| self.slots());
        let Points { own, merged } = points;
        let add_affine = |stream: &Stream, first: usize| {
            let (grid, batch) = (Grid::threads(threads).shared(affine_shared::<G>()), affine_runs / threads);
            kernels::add_affine::<G>(stream, grid, runs, batch, first, steps, own, merged, progress, slots, prefixes)
        };
        let add_xyzz = |stream: &Stream, first: usize, count: usize| {
            if !tensor {
                return kernels::add_runs::<G>(stream, Grid::threads(count), runs, first, own, merged, self.slots());
            }
            let (own, merged) = (own.cast(), merged.map(DevicePtr::cast));
            kernels::g1_add_runs_tensor(stream, Grid::threads(count), runs, first, own, merged, self.slots::<G1>())
        };
        queue.brief(phase, |stream| {
            stream.fill(runs.first_buckets.after(count), 0, 1)?;
            kernels::runs_begin(stream, Grid::threads(count), runs, progress.cursors)
        })?;
        let longest = self.plan.most_entries.div_ceil(count);
        let launches = if affine { longest.div_ceil(steps).max(beside.launches) } else { count / threads };
        for launch in 0..launches {
            if !affine {
                queue.piece(phase, |stream| add_xyzz(stream, launch * threads, threads))?;
            } else if launch < beside.launches {
                // The batch-affine blocks go first, since they must all be resident. The others fill what is left.
                let (first, others) = (launch * steps, affine_runs + launch * beside.runs);
                queue.piece(phase, |stream| {
                    stream.fork(|side| add_affine(stream, first).and_then(|()| add_xyzz(side, others, beside.runs)))
                })?;
            } else if launch * steps < length {
                queue.piece(phase, |stream| add_affine(stream, launch * steps))?;
            } else {
                // Only the card knows how many digits are not zero. Launches past the end of the runs do nothing.
                queue.brief(phase, |stream| add_affine(stream, launch * steps))?;
            }
        }
        let Some(slots) = slots else { return Ok(()) };
        let fold = |stream: &Stream, level| {
            kernels::fold_pieces::<G>(stream, Grid::threads(count), runs, 4u32.pow(level), slots)
        };
        queue.brief(phase, |stream| {
            (LAST_PIECES.ilog(4)..=count.ilog(4)).rev().try_for_each(|level| fold(stream, level))?;
            kernels::fold_last_pieces::<G>(stream, Grid::threads(self.plan.buckets()), runs, slots)
        })
    }

    /// Weighs the buckets by stretches. Each segment leaves its weighted sum, and its plain sum times its length.
    pub fn weigh<G: Curve>(&self, queue: &mut Queue, phase: Phase) -> Result<Pending<G>> {
        let Weighing::Stretches { bits } = self.plan.weighing else {
            return Err(Fault::internal("a pass has no stretches"));
        };
        let [mut from, mut to] = self.places.weighing.map(|at| self.space.at::<Stretch<G>>(at));
        let mut count = self.plan.buckets() >> bits;
        queue.piece(phase, |stream| {
            kernels::weigh_buckets::<G>(stream, Grid::threads(count), self.runs, self.slots(), bits, from)?;
            while count > self.plan.segments {
                count /= 2;
                kernels::join_stretches::<G>(stream, Grid::threads(count).layers(2), from, count, to)?;
                std::mem::swap(&mut from, &mut to);
            }
            Ok(())
        })?;
        queue.collect(from.cast(), 2 * count)
    }

    /// Queues the listing of a `smaller` pass over this one's prefix sums.
    pub fn list_prefixes(&self, stream: &Stream, group: WindowGroup, smaller: &Placed) -> Result<()> {
        let (bits, buckets, windows) = (smaller.plan.segment_bits, smaller.plan.buckets(), smaller.plan.segments / 2);
        let cursors = smaller.space.at(smaller.places.bin_cursors);
        let grid = Grid::threads(smaller.plan.most_entries.div_ceil(4 * windows)).layers(windows);
        stream.fill(cursors, 0, buckets)?;
        kernels::weights_count(stream, grid, self.runs, group, bits, cursors)?;
        kernels::sort_starts(stream, Grid::blocks(1), cursors, buckets, smaller.runs.offsets, smaller.total())?;
        kernels::weights_list(stream, grid, self.runs, group, bits, cursors, smaller.runs)
    }
}
