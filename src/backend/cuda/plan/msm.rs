//! The shape of an MSM, and where its working data lies.

use std::ops::Range;

use super::shapes::ADD_BLOCK_BYTES;
use super::windows::Windows;

/// The threads that add points come in multiples of this, which fill whole blocks in either group.
pub const ADD_BLOCK: usize = run_block(48);
/// The additions in G1 between two pauses: about 30 ms on an H100.
const PIECE: usize = 100 << 20;
/// The digits that are sorted in the same time.
const SORTED: usize = 6 * PIECE;
/// In field products: adding and sorting a digit, even a bucket's first, and weighing a bucket.
const DIGIT_COST: usize = 7;
const BUCKET_COST: usize = 30;
/// The sort's first pass takes several windows at once while they have no more digits than this.
const BINNED: usize = 1 << 25;

/// Sets `bytes` aside at `end`, and tells where.
pub fn take(end: &mut usize, bytes: usize) -> usize {
    std::mem::replace(end, (*end + bytes).next_multiple_of(256))
}

/// The bytes from one vector of `count` scalars to the next. The sort reads them in groups of 32.
pub fn vector_bytes(count: usize) -> usize {
    32 * count.next_multiple_of(32)
}

/// The threads of a block in cuda/accumulate.cuh, for coordinates of this many bytes.
pub const fn run_block(field: usize) -> usize {
    ADD_BLOCK_BYTES / field
}

/// What shapes the MSMs of one group on one card.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The bytes of a coordinate.
    pub field: usize,
    /// The threads that the card runs at once, of the plain and of the batch-affine kernel.
    pub resident: [usize; 2],
    /// The settings, where they override the choice by cost.
    pub window: Option<u32>,
    pub affine: Option<bool>,
}

/// How a list of entries is added up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Adding {
    pub affine: bool,
    pub runs: usize,
    /// The threads of a launch.
    pub threads: usize,
    /// For the batch-affine kernel, the steps of a launch.
    pub steps: usize,
}

impl Tuning {
    /// The cut with the least work for about this many scalars that are not zero. Vectors that share a pass
    /// each have their own buckets, so their number does not matter.
    pub fn windows(&self, scalars: usize) -> Windows {
        let cost = |windows: &Windows| {
            DIGIT_COST * scalars * windows.count() as usize + BUCKET_COST * windows.first_bucket(windows.count())
        };
        let cheapest = || Windows::COUNTS.map(Windows::new).min_by_key(cost).expect("there are counts");
        self.window.map_or_else(cheapest, Windows::of_width)
    }

    /// The additions in G1 that take as long as one in this group.
    fn weight(&self) -> usize {
        if self.field == 48 { 1 } else { 3 }
    }

    pub fn adding(&self, entries: usize) -> Adding {
        let piece = PIECE / self.weight();
        // A thread's inversion at each step costs about as much as folding one more run. So the batch is
        // the square root of its entries, and it pays from about 16 on.
        let each = entries / self.resident[1];
        if self.affine.unwrap_or(each >= 256) {
            let threads = self.resident[1].min(entries.div_ceil(16).max(1).next_multiple_of(ADD_BLOCK));
            let runs = threads * (entries / threads).isqrt().clamp(1, 128);
            Adding { affine: true, runs, threads, steps: (piece / runs).next_multiple_of(8).clamp(8, 32) }
        } else {
            let threads = self.resident[0].min(entries.div_ceil(4).max(1).next_multiple_of(ADD_BLOCK));
            Adding { affine: false, runs: threads * entries.div_ceil(piece).max(1), threads, steps: 0 }
        }
    }

    /// The pass that adds up a list of points.
    pub fn sum(&self, points: usize) -> Pass {
        Pass::new(self, Sorting::default(), points, points, 1, 0)
    }

    /// The pass over some windows of `count` scalars, of which about `live` are not zero.
    pub fn pass(&self, windows: Windows, group: Range<u32>, count: usize, live: usize) -> Pass {
        let segments = windows.first_segment(group.end) - windows.first_segment(group.start);
        let (fine_bits, together) = (windows.bits / 2, (BINNED / count.max(1)).clamp(1, group.len()));
        let bins = segments << (windows.segment_bits() - fine_bits);
        let sorting = Sorting { fine_bits, bins, together, binned: together * count };
        Pass::new(self, sorting, count * group.len(), live * group.len(), segments, windows.segment_bits())
    }

    /// The pass that adds `count` points into a bucket for each pattern of `bits` bits but 0.
    pub fn patterns(&self, count: usize, bits: usize) -> (Windows, Pass) {
        let window = Windows::single(bits as u32 + 1);
        (window, self.pass(window, 0..1, count, count))
    }

    /// How many of `vectors`, of `count` scalars each, to take next. `bytes` must hold their scalars and one pass
    /// over all their windows, which takes no longer than `additions` in G1. A single one is always taken.
    pub fn together(&self, vectors: usize, count: usize, bytes: usize, additions: usize) -> usize {
        let windows = self.windows(count);
        let fits = |&taken: &usize| {
            let pass = self.pass(windows, 0..taken as u32 * windows.count(), count, count);
            // The sort is one piece, and so is the weighing.
            pass.most_entries <= SORTED.min(additions / self.weight())
                && BUCKET_COST * pass.buckets() <= DIGIT_COST * PIECE / self.weight()
                && taken * vector_bytes(count) + pass.bytes <= bytes
        };
        // Equal shares, since a small last one would cost more for each vector.
        (1..vectors).map(|passes| vectors.div_ceil(passes)).find(fits).unwrap_or(1)
    }

    /// The fewest groups of the windows of `vectors` whose passes each fit in `bytes`, or else single windows.
    pub fn groups(&self, windows: Windows, vectors: usize, count: usize, live: usize, bytes: usize) -> Vec<Range<u32>> {
        let all = vectors as u32 * windows.count();
        let cut = |parts: u32| (0..parts).map(|part| all * part / parts..all * (part + 1) / parts).collect::<Vec<_>>();
        let fits = |group: &Range<u32>| {
            count * group.len() < 1 << 31 && self.pass(windows, group.clone(), count, live).bytes <= bytes
        };
        (1..all).map(cut).find(|groups| groups.iter().all(fits)).unwrap_or_else(|| cut(all))
    }

    /// The working space with which any MSM or sum of up to `count` points can run: a window at a time.
    pub fn least_bytes(&self, count: usize) -> usize {
        self.window_bytes(self.windows(count), count)
    }

    /// The same for patterns of up to `bits` bits.
    pub fn pattern_bytes(&self, count: usize, bits: usize) -> usize {
        self.window_bytes(self.patterns(count, bits).0, count)
    }

    fn window_bytes(&self, windows: Windows, count: usize) -> usize {
        let bytes = |affine| Self { affine, ..*self }.pass(windows, 0..1, count, count).bound_bytes;
        bytes(self.affine.or(Some(false))).max(bytes(self.affine))
    }

    /// The working space beyond which an MSM of `count` points gains nothing.
    pub fn best_bytes(&self, count: usize) -> usize {
        let windows = self.windows(count);
        self.pass(windows, 0..windows.count(), count, count).bytes.max(self.least_bytes(count))
    }
}

/// The shape of a sort.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sorting {
    /// A bin is 2^fine_bits buckets.
    pub fine_bits: u32,
    pub bins: usize,
    /// The windows that are dealt into bins at once, and the most digits that they have.
    pub together: usize,
    pub binned: usize,
}

/// One sort and one round of additions. The last fields are offsets in the working space.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub sorting: Sorting,
    pub adding: Adding,
    /// There are no more entries than this.
    pub most_entries: usize,
    pub segments: usize,
    pub segment_bits: u32,
    /// One thread weighs 2^stretch_bits buckets.
    pub stretch_bits: u32,
    pub bytes: usize,
    /// A little more than `bytes`, so that it also bounds every smaller pass.
    bound_bytes: usize,

    pub entries: usize,
    pub offsets: usize,
    pub cursors: usize,
    pub starts: usize,
    /// The entries in their bins, and their buckets.
    pub binned: [usize; 2],
    pub first_buckets: usize,
    pub slots: usize,
    pub run_buckets: usize,
    pub schedule: usize,
    pub kept: usize,
    pub stretches: [usize; 2],
}

impl Pass {
    fn new(
        tuning: &Tuning,
        sorting: Sorting,
        most_entries: usize,
        expected: usize,
        segments: usize,
        segment_bits: u32,
    ) -> Self {
        let (adding, buckets, point) = (tuning.adding(expected), segments << segment_bits, 4 * tuning.field);
        let stretch_bits = (buckets / (2 * tuning.resident[0])).max(2).ilog2().min(segment_bits);
        let affine_runs = if adding.affine { adding.runs } else { 0 };

        let mut lasting = 0;
        let (entries, offsets) = (take(&mut lasting, 4 * most_entries), take(&mut lasting, 4 * (buckets + 1)));
        let mut sort = lasting;
        let (cursors, starts) = (take(&mut sort, 4 * sorting.bins), take(&mut sort, 4 * (sorting.bins + 1)));
        let binned = [4, 2].map(|bytes| take(&mut sort, bytes * sorting.binned));
        let mut sums = lasting;
        let (first_buckets, slots) =
            (take(&mut sums, 4 * (adding.runs + 1)), take(&mut sums, point * (buckets + adding.runs)));
        let mut add = sums;
        let (run_buckets, schedule) = (take(&mut add, 4 * affine_runs), take(&mut add, 8 * adding.steps * affine_runs));
        let kept = take(&mut add, 2 * tuning.field * affine_runs);
        let mut weigh = sums;
        let stretches = [0, 1].map(|level| take(&mut weigh, 2 * point * (buckets >> stretch_bits >> level)));

        // A smaller pass may have more stretches, but fewer than four for each resident thread.
        let most_stretches = 3 * point * buckets.min(4 * tuning.resident[0]) + 512;
        let most_schedule = 8 * (32 - adding.steps) * affine_runs.min(PIECE / 16);
        Self {
            sorting,
            adding,
            most_entries,
            segments,
            segment_bits,
            stretch_bits,
            bytes: sort.max(add).max(weigh),
            bound_bytes: sort.max(add + most_schedule).max(sums + most_stretches),
            entries,
            offsets,
            cursors,
            starts,
            binned,
            first_buckets,
            slots,
            run_buckets,
            schedule,
            kept,
            stretches,
        }
    }

    pub fn buckets(&self) -> usize {
        self.segments << self.segment_bits
    }
}
