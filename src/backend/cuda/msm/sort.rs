//! Sorts the digits of an MSM by bucket. cuda/sort.cu explains the two passes.

use std::ops::Range;

use super::pass::Placed;
use crate::backend::cuda::driver::{DevicePtr, Grid, Stream, narrow};
use crate::backend::cuda::kernels::{self, Binned, WindowGroup};
use crate::backend::cuda::plan::shapes::{COARSE_BYTES, FINE_BYTES, SORT_TILE};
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

/// Queues the sort of a group of windows into a pass's runs.
pub fn sort(stream: &Stream, pass: &Placed, digits: Digits, group: Range<u32>) -> Result<()> {
    let (Digits { words, points, count, windows }, sorting) = (digits, pass.plan.sorting);
    let (fine_bits, on_card) =
        (sorting.fine_bits, WindowGroup { windows, first: group.start, period: windows.count() });
    let digits = kernels::Digits { words, points, count: narrow(count), group: on_card, fine_bits };
    let [cursors, starts] = [pass.places.bin_cursors, pass.places.bin_starts].map(|at| pass.space.at(at));
    let binned =
        Binned { entries: pass.space.at(pass.places.binned[0]), buckets: pass.space.at(pass.places.binned[1]) };

    // Long spans save atomics and leave in longer runs, and short ones fill the card.
    let (card, tiles) = (stream.card(), count.div_ceil(SORT_TILE));
    let span = |layers: usize, most: usize| SORT_TILE * (tiles * layers / (4 * card.multiprocessors)).clamp(1, most);
    stream.fill(cursors, 0, sorting.bins)?;
    let counted = span(group.len(), 16);
    kernels::sort_count(stream, Grid::blocks(group.len()).layers(count.div_ceil(counted)), digits, counted, cursors)?;
    kernels::sort_starts(stream, Grid::blocks(1), cursors, sorting.bins, starts, pass.total())?;

    let bin = |window| (windows.first_bucket(window) - windows.first_bucket(group.start)) >> fine_bits;

    let bin_entries = count >> (windows.segment_bits() - fine_bits);
    let room =
        (bin_entries + bin_entries / 8).max(SORT_TILE).min((card.shared_bytes - FINE_BYTES) / 4 / 33 * 32) / 128 * 128;
    for first in group.clone().step_by(sorting.together) {
        let layers = sorting.together.min((group.end - first) as usize);
        let dealt = span(layers, (card.shared_bytes - COARSE_BYTES).min(6 << 16) / (6 * SORT_TILE));
        let grid = Grid::blocks(count.div_ceil(dealt)).layers(layers).shared(6 * dealt);
        kernels::sort_coarse(stream, grid, digits, first, dealt, starts, cursors, binned)?;
        let grid = Grid::blocks(bin(first + layers as u32) - bin(first)).shared(4 * (room + room / 32));
        kernels::sort_fine(stream, grid, binned, starts, bin(first), fine_bits, room, pass.runs)?;
    }
    Ok(())
}
