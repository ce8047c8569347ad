//! Sorts the digits of an MSM by bucket. cuda/sort.cu explains the two passes.

use std::ops::Range;

use crate::backend::cuda::driver::{DevicePtr, Grid, Space, Stream, narrow};
use crate::backend::cuda::kernels;
use crate::backend::cuda::plan::msm::Pass;
use crate::backend::cuda::plan::shapes::{SORT_TILE, TALLY_BYTES};
use crate::backend::cuda::plan::windows::Windows;
use crate::backend::fault::Result;

/// Biased scalars on the card, and how they are cut.
#[derive(Clone, Copy)]
pub struct Digits {
    pub words: DevicePtr<u32>,
    /// Each one's point, unless they are in the points' order.
    pub points: Option<DevicePtr<u32>>,
    /// In each vector.
    pub count: usize,
    pub windows: Windows,
}

/// Queues the sort of a group of windows.
pub fn sort(stream: &Stream, plan: &Pass, space: Space, digits: Digits, group: Range<u32>) -> Result<()> {
    let Digits { words, points, count, windows } = digits;
    let (fine_bits, group_window, period) = (plan.sorting.fine_bits, group.start, windows.count());
    let digits = kernels::Digits { words, points, count: narrow(count), windows, group_window, fine_bits, period };
    let [cursors, starts, offsets, entries] =
        [plan.cursors, plan.starts, plan.offsets, plan.entries].map(|at| space.at(at));
    let binned = kernels::Binned { entries: space.at(plan.binned[0]), buckets: space.at(plan.binned[1]) };

    // Long spans save atomics and leave in longer runs, and short ones fill the card.
    let (card, tiles) = (stream.card(), count.div_ceil(SORT_TILE));
    let span = |layers: usize, most: usize| SORT_TILE * (tiles * layers / (4 * card.multiprocessors)).clamp(1, most);
    stream.fill(cursors, 0, plan.sorting.bins)?;
    let counted = span(1, 16);
    let grid = Grid::blocks(group.len()).layers(count.div_ceil(counted));
    kernels::sort_count(stream, grid, digits, counted, cursors)?;
    let last_offset = offsets.after(plan.buckets());
    kernels::sort_starts(stream, Grid::blocks(1), cursors, plan.sorting.bins, starts, last_offset)?;

    let bin = |window| (windows.first_bucket(window) - windows.first_bucket(group.start)) >> fine_bits;
    let shared = card.shared_bytes - TALLY_BYTES;
    let bin_entries = count >> (windows.segment_bits() - fine_bits);
    let room = (bin_entries + bin_entries / 8).max(SORT_TILE).min(shared / 4) / 4 * 4;
    for first in group.clone().step_by(plan.sorting.together) {
        let layers = plan.sorting.together.min((group.end - first) as usize);
        let dealt = span(layers, shared.min(6 << 16) / (6 * SORT_TILE));
        let grid = Grid::blocks(count.div_ceil(dealt)).layers(layers).shared(6 * dealt);
        kernels::sort_coarse(stream, grid, digits, first, dealt, starts, cursors, binned)?;
        let grid = Grid::blocks(bin(first + layers as u32) - bin(first)).shared(4 * room);
        kernels::sort_fine(stream, grid, binned, starts, bin(first), fine_bits, room, offsets, entries)?;
    }
    Ok(())
}
