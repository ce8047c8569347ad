//! Adds up the points whose scalars are equal, so that an MSM multiplies each sum once. See cuda/merge.cu.

use super::pass::{Placed, Points};
use super::{Msm, Scalars};
use crate::backend::cuda::driver::{Grid, Space, narrow};
use crate::backend::cuda::kernels::curve::{Affine, Curve, Fr};
use crate::backend::cuda::kernels::{self, Repeats, Runs};
use crate::backend::cuda::plan::msm::{Size, vector_bytes};
use crate::backend::cuda::plan::pass::take;
use crate::backend::cuda::plan::shapes::AFFINE_BATCH;
use crate::backend::cuda::queue::Queue;
use crate::backend::fault::Result;
use crate::telemetry::phase::Phase;

/// With fewer scalars for each thread that the card runs, the launches take longer than the additions that they save.
const LEAST_EACH: usize = 24;
/// Merging pays if more than one scalar in so many is a repeat.
const RAREST: usize = 32;

/// An MSM that is still to be done, and its working space.
#[derive(Clone, Copy)]
pub struct Task<G: Curve> {
    pub points: Points<G>,
    pub scalars: Scalars,
    pub space: Space,
}

impl<G: Curve> Msm<G> {
    /// An MSM with the same results and fewer scalars. It is the same one if too few repeat, or there is no room.
    pub(super) fn merged(&self, queue: &mut Queue, phase: Phase, task: Task<G>) -> Result<Task<G>> {
        let Task { points, scalars, space } = task;
        let Size { vectors, count, live } = scalars.size;
        let stride = vector_bytes(count) / size_of::<Fr>();
        let (all, mut end) = (vectors * stride, 0);
        let [indices, sets, links, offsets, totals] =
            [4 * all, 4 * all, 8 * all, 2 * all + 4, 8].map(|bytes| take(&mut end, bytes));
        if all < LEAST_EACH * self.tuning.resident[0] || end + 8 * all > space.bytes {
            return Ok(task);
        }
        let (count_on_card, grid) = (narrow(count), Grid::threads(count).layers(vectors));
        let repeats = Repeats {
            scalars: scalars.values,
            links: space.at(links),
            sets: space.at(sets),
            count: count_on_card,
            stride: narrow(stride),
        };
        let mut found = [0u32; 2];
        queue.piece(phase, |stream| {
            let (table, totals) = (space.at(end), space.at(totals));
            stream.fill(table, u32::MAX, 2 * all)?;
            stream.fill(repeats.sets, 0, all)?;
            stream.fill(totals, 0, 1)?;
            kernels::merge_find(stream, grid, repeats, table)?;
            kernels::merge_number(stream, grid, repeats, totals, space.at(offsets))?;
            stream.download(&mut found, totals.cast())
        })?;

        // The sums take the place of all but the indices, once the pass above them has ended.
        let [members, set_count] = found.map(|count| count as usize);
        let mut lasting = sets;
        let merged = space.at(take(&mut lasting, set_count * size_of::<Affine<G>>()));
        let (plan, start) = (self.tuning.listed(members, set_count), end.max(lasting));
        let needed = (start + plan.bytes()).max(lasting + self.tuning.least_bytes(count));
        if (members - set_count) * RAREST < all || needed > space.bytes {
            return Ok(task);
        }
        let mut pass = Placed::new(&plan, space.rest(start))?;
        pass.runs = Runs { offsets: space.at(offsets), ..pass.runs };
        queue.piece(phase, |stream| {
            stream.fill(pass.total(), narrow(members), 1)?;
            kernels::merge_list(stream, grid, repeats, scalars.indices, pass.runs, space.at(indices))
        })?;
        pass.add(queue, phase, points)?;
        let grid = Grid::threads(set_count.div_ceil(AFFINE_BATCH));
        queue.piece(phase, |stream| kernels::to_affine::<G>(stream, grid, pass.slots(), set_count, merged))?;

        let size = Size { live: live.saturating_sub((members - set_count) / vectors), ..scalars.size };
        let scalars = Scalars { indices: Some(space.at(indices)), size, ..scalars };
        Ok(Task { points: Points { merged: Some(merged), ..points }, scalars, space: space.rest(lasting) })
    }
}
