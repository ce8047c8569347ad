//! Sorts the digits of an MSM by bucket. cuda/sort.cu explains the two passes.

use std::ops::Range;

use bytemuck::NoUninit;

use crate::backend::cuda::driver::{Address, Grid, Stream, launch};
use crate::backend::cuda::plan::msm::Pass;
use crate::backend::cuda::plan::windows::Windows;
use crate::backend::fault::Result;

/// As in cuda/sort.cu: a block's threads, the scalars that it reads at a time, and its own shared memory.
const BLOCK: usize = 1024;
const TILE: usize = 8 * BLOCK;
const TALLY_BYTES: usize = 8448;

/// Biased scalars on the card, and how they are cut.
#[derive(Clone, Copy)]
pub struct Digits {
    pub words: Address,
    /// Each one's point, or null if they are in the points' order.
    pub points: Address,
    /// In each vector.
    pub count: usize,
    pub windows: Windows,
}

/// `Digits` of cuda/sort.cu.
#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct OnCard {
    words: Address,
    points: Address,
    count: u32,
    windows: Windows,
    group_window: u32,
    fine_bits: u32,
    period: u32,
}

const _: () = assert!(size_of::<OnCard>() == 40);

/// Queues the sort of a group of windows, for a pass whose working space begins at `start`.
pub fn sort(stream: &Stream, (plan, start): (&Pass, Address), digits: Digits, group: Range<u32>) -> Result<()> {
    let (Digits { words, points, count, windows }, fine_bits) = (digits, plan.sorting.fine_bits);
    let (group_window, period) = (group.start, windows.count());
    let digits = OnCard { words, points, count: count as u32, windows, group_window, fine_bits, period };
    let at = |offset: usize| start + offset as u64;
    let ([cursors, starts, offsets, entries], binned) =
        ([plan.cursors, plan.starts, plan.offsets, plan.entries].map(at), plan.binned.map(at));

    // Long spans save atomics and leave in longer runs, and short ones fill the card.
    let (card, tiles) = (stream.card(), count.div_ceil(TILE));
    let span = |layers: usize, most: usize| TILE * (tiles * layers / (4 * card.multiprocessors)).clamp(1, most);
    stream.fill(cursors, 0, plan.sorting.bins)?;
    let counted = span(1, 16);
    let grid = Grid::blocks(group.len(), BLOCK).layers(count.div_ceil(counted));
    launch!(stream, "sort_count", grid, digits, counted, cursors)?;
    let last_offset = offsets + 4 * plan.buckets() as u64;
    launch!(stream, "sort_starts", Grid::blocks(1, BLOCK), cursors, plan.sorting.bins, starts, last_offset)?;

    let bin = |window| (windows.first_bucket(window) - windows.first_bucket(group.start)) >> fine_bits;
    let shared = card.shared_bytes - TALLY_BYTES;
    let bin_entries = count >> (windows.segment_bits() - fine_bits);
    let room = (bin_entries + bin_entries / 8).max(TILE).min(shared / 4) / 4 * 4;
    for first in group.clone().step_by(plan.sorting.together) {
        let layers = plan.sorting.together.min((group.end - first) as usize);
        let dealt = span(layers, shared.min(6 << 16) / (6 * TILE));
        let grid = Grid::blocks(count.div_ceil(dealt), BLOCK).layers(layers).shared(6 * dealt);
        launch!(stream, "sort_coarse", grid, digits, first, dealt, starts, cursors, binned)?;
        let grid = Grid::blocks(bin(first + layers as u32) - bin(first), BLOCK).shared(4 * room);
        launch!(stream, "sort_fine", grid, binned, starts, bin(first), fine_bits, room, offsets, entries)?;
    }
    Ok(())
}
