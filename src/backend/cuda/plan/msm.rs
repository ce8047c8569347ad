//! The shape of an MSM: its windows, its passes and their runs.

use std::ops::Range;

use super::pass::{Adding, Beside, Pass, Sorting, Weighing};
use super::shapes::{ADD_BLOCK_BYTES, MOST_COARSE_BITS};
use super::windows::Windows;
use crate::config::Config;

/// The threads that add points come in multiples of this, which fill whole blocks in either group.
pub const ADD_BLOCK: usize = run_block(48);
/// The additions in G1 between two pauses: about 25 ms on an H100.
const PIECE: usize = 100 << 20;
/// The digits that are sorted in the same time.
const SORTED: usize = 6 * PIECE;
/// The sort's first pass takes several windows at once while they have no more digits than this.
const BINNED: usize = 1 << 25;
/// The fewest windows of mixed additions. Those have no prefix sums, and the 54 M buckets of eleven cost more than a twelfth.
const MIXED_WINDOWS: u32 = 12;

/// What the parts of a pass take in G1 on an H100, in picoseconds.
mod cost {
    pub const SORT: usize = 20;
    pub const AFFINE: usize = 205;
    pub const XYZZ: usize = 390;
    /// A batch-affine thread's share of one step's inversion.
    pub const INVERSION: usize = 1000;
    /// Folding a run's piece into its bucket.
    pub const FOLD: usize = 600;
    /// Weighing a bucket in a stretch.
    pub const STRETCH: usize = 900;
    /// Writing a prefix sum, and listing it.
    pub const PREFIX: usize = 60;
    /// The short launches at the end of a pass, which leave the card nearly idle.
    pub const TAIL: usize = 1_000_000_000;
}

/// The bytes from one vector of `count` scalars to the next. The sort reads them in groups of 32.
pub fn vector_bytes(count: usize) -> usize {
    32 * count.next_multiple_of(32)
}

/// The threads of a block in cuda/accumulate.cuh, for coordinates of this many bytes.
pub const fn run_block(field: usize) -> usize {
    ADD_BLOCK_BYTES / field
}

/// How large MSMs add in G1. In G2 they are always affine, where the arithmetic is so slow that any memory keeps up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addition {
    /// In XYZZ coordinates: ten products, and little memory traffic.
    Xyzz,
    /// The same, with the reductions on the tensor cores.
    XyzzTensor,
    /// In affine batches: six products, and about 460 bytes.
    Affine,
    /// Some runs in affine batches and the others in XYZZ coordinates at once, to keep both memory and arithmetic busy.
    Mixed,
}

/// The percentage of affine additions with which a card's memory and its arithmetic take equally long, given the bytes
/// that its memory moves in a multiprocessor's cycle: an H100's 13, an RTX 3090's nearly 7, and an RTX 4090's 3.
fn balance(bytes_per_cycle: f64) -> usize {
    // In XYZZ coordinates, and affine. Scattered reads reach about four fifths of the memory's rate.
    let (cycles, bytes, reached) = ([95.0, 57.0], [128.0, 460.0], 0.8 * bytes_per_cycle);
    let [spare_xyzz, spare_affine] = [0, 1].map(|way| cycles[way] * reached - bytes[way]);
    (100.0 * spare_xyzz / (spare_xyzz - spare_affine)) as usize
}

impl Addition {
    pub const ALL: [Self; 4] = [Self::Xyzz, Self::XyzzTensor, Self::Affine, Self::Mixed];

    /// The best guess for a card whose memory moves so many bytes in a multiprocessor's cycle. Where most additions could be
    /// affine, mixing in others costs about as much as it saves.
    pub fn expected(bytes_per_cycle: Option<f64>) -> Self {
        if bytes_per_cycle.is_some_and(|bytes| balance(bytes) < 50) { Self::Mixed } else { Self::Affine }
    }

    pub fn name(self) -> &'static str {
        ["xyzz", "xyzz-tensor", "affine", "mixed"][self as usize]
    }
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
    pub tensor: bool,
    /// The share of a batch-affine pass's runs that are not left to XYZZ additions.
    pub affine_percent: usize,
}

/// The scalars of an MSM.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// They share the points, and each has its own windows.
    pub vectors: usize,
    /// In each vector.
    pub count: usize,
    /// About how many of those are not zero.
    pub live: usize,
}

impl Size {
    /// One vector without zeros.
    pub fn of(count: usize) -> Self {
        Self { vectors: 1, count, live: count }
    }
}

/// How an MSM is done.
pub struct Cut {
    pub windows: Windows,
    /// The windows of each pass, counted through all vectors.
    pub passes: Vec<(Range<u32>, Pass)>,
    cost: usize,
}

impl Tuning {
    /// Without its resident threads, which depend on `tensor`.
    pub fn new(field: usize, addition: Addition, bytes_per_cycle: Option<f64>, config: &Config) -> Self {
        let is_xyzz = field == 48 && matches!(addition, Addition::Xyzz | Addition::XyzzTensor);
        let is_mixed = field == 48 && addition == Addition::Mixed && config.batch_affine.is_none();
        Self {
            field,
            resident: [0; 2],
            window: config.msm_window,
            affine: config.batch_affine.or(is_xyzz.then_some(false)),
            tensor: field == 48 && addition != Addition::Xyzz,
            affine_percent: if is_mixed { bytes_per_cycle.map_or(100, balance).clamp(20, 80) } else { 100 },
        }
    }

    /// The quickest way within `bytes`. Any MSM has one in [`least_bytes`](Self::least_bytes).
    pub fn cut(&self, size: Size, bytes: usize) -> Cut {
        // A bucket costs less with prefix sums, so that wider windows may pay.
        let narrow = self.narrow_windows(size.live);
        let fewest = if self.window.is_some() { narrow.count() } else { narrow.count() * 5 / 6 };
        let least = if self.affine_percent < 100 { MIXED_WINDOWS } else { *Windows::COUNTS.start() };
        let counts = fewest.max(least).min(narrow.count())..=narrow.count();
        let cuts = counts.filter_map(|count| self.fewest_passes(Windows::new(count), size, bytes));
        let plain = Self { affine: Some(false), ..*self };
        let single = || plain.in_passes(narrow, size, size.vectors as u32 * narrow.count());
        cuts.min_by_key(|cut| cut.cost).unwrap_or_else(single)
    }

    /// The best windows for XYZZ additions, given how many scalars are not zero.
    fn narrow_windows(&self, live: usize) -> Windows {
        let cost = |windows: &Windows| {
            cost::XYZZ * live * windows.count() as usize + 2 * cost::STRETCH * windows.first_bucket(windows.count())
        };
        let cheapest = || Windows::COUNTS.map(Windows::new).min_by_key(cost).expect("there are counts");
        self.window.map_or_else(cheapest, Windows::of_width)
    }

    fn fewest_passes(&self, windows: Windows, size: Size, bytes: usize) -> Option<Cut> {
        let all = size.vectors as u32 * windows.count();
        let fits = |pass: &Pass| pass.most_entries < 1 << 31 && pass.bytes() <= bytes;
        let first_fits = |&passes: &u32| fits(&self.pass(windows, 0..all / passes, size));
        let mut cuts = (1..=all).filter(first_fits).map(|passes| self.in_passes(windows, size, passes));
        cuts.find(|cut| cut.passes.iter().all(|(_, pass)| fits(pass)))
    }

    fn in_passes(&self, windows: Windows, size: Size, passes: u32) -> Cut {
        let all = size.vectors as u32 * windows.count();
        let groups = (0..passes).map(|pass| all * pass / passes..all * (pass + 1) / passes);
        let passes: Vec<_> = groups.map(|group| (group.clone(), self.pass(windows, group, size))).collect();
        let cost = passes.iter().map(|(group, pass)| self.cost(pass, size.live * group.len())).sum();
        Cut { windows, passes, cost }
    }

    /// In the unit of [`cost`], where it has about so many entries.
    fn cost(&self, pass: &Pass, entries: usize) -> usize {
        let (Adding { affine, runs, threads, .. }, affine_runs) = (pass.adding, pass.adding.affine_runs());
        let inversions = if affine { cost::INVERSION * threads } else { 0 };
        let each = (cost::AFFINE * affine_runs + inversions + cost::XYZZ * (runs - affine_runs)) / runs;
        let weighing = match &pass.weighing {
            Weighing::Prefixes(smaller) => cost::PREFIX * pass.buckets() + self.cost(smaller, smaller.most_entries),
            _ => cost::FOLD * runs + cost::STRETCH * pass.buckets() + cost::TAIL,
        };
        (cost::SORT + each) * entries + weighing
    }

    /// The additions in G1 that take as long as one in this group.
    fn weight(&self) -> usize {
        if self.field == 48 { 1 } else { 3 }
    }

    fn adding(&self, entries: usize) -> Adding {
        let piece = PIECE / self.weight();
        // From so many entries in a thread, shared inversions pay.
        let worthwhile = if self.field == 48 { 96 } else { 16 };
        if self.affine.unwrap_or(entries / self.resident[1] >= worthwhile) {
            return self.adding_affine(entries, piece);
        }
        let threads = self.resident[0].min(entries.div_ceil(4).max(1).next_multiple_of(ADD_BLOCK));
        let runs = threads * entries.div_ceil(piece).max(1);
        Adding { affine: false, tensor: self.tensor, runs, threads, steps: 0, length: 0, beside: Beside::default() }
    }

    fn adding_affine(&self, entries: usize, piece: usize) -> Adding {
        let percent = self.affine_percent;
        // With the smaller share, it leaves most of each multiprocessor to the other kernel.
        let (own, room) = (entries * percent / 100, self.resident[1] / if percent < 50 { 2 } else { 1 });
        let threads = room.min(own.div_ceil(16)).max(1).next_multiple_of(ADD_BLOCK);
        // More runs in a thread share each inversion, and each run has to be folded. So their number is about the
        // square root of its entries. Beside XYZZ additions, whose blocks end with their runs, shorter ones are quicker.
        let tenths = if percent == 100 { 6 } else { 15 };
        let runs = threads * (own / threads * tenths / 10).isqrt().max(1);
        let (steps, beside) = if percent == 100 {
            (piece / runs, Beside::default())
        } else {
            // The two kernels of a piece are to end together, so the pieces are equal.
            let launches = entries.div_ceil(piece).max(1);
            let each = (runs * (100 - percent) / percent / launches).max(1).next_multiple_of(ADD_BLOCK);
            (entries.div_ceil((runs + launches * each) * launches), Beside { launches, runs: each })
        };
        let (runs, steps) = (runs + beside.launches * beside.runs, steps.max(1).next_multiple_of(2));
        // Only beside a single batch-affine block is there room for the shared memory of the tensor cores' kernel.
        Adding {
            affine: true,
            tensor: self.tensor && percent < 50,
            runs,
            threads,
            steps,
            length: entries.div_ceil(runs),
            beside,
        }
    }

    /// The pass that adds so many entries, which somebody else lists, into so many buckets.
    pub fn listed(&self, entries: usize, buckets: usize) -> Pass {
        let (field, sorting, adding) = (self.field, Sorting::default(), self.adding(entries));
        Pass {
            field,
            sorting,
            adding,
            weighing: Weighing::None,
            most_entries: entries,
            segments: buckets,
            segment_bits: 0,
        }
    }

    /// The pass that adds up a list of points.
    pub fn sum(&self, points: usize) -> Pass {
        self.weighed(self.listed(points, 1))
    }

    fn weighed(&self, pass: Pass) -> Pass {
        let bits = (pass.buckets() / (2 * self.resident[0])).max(2).ilog2().min(pass.segment_bits);
        Pass { weighing: Weighing::Stretches { bits }, ..pass }
    }

    /// The pass that sorts some windows and leaves their buckets.
    fn sorted(&self, windows: Windows, group: &Range<u32>, size: Size) -> Pass {
        let segments = windows.first_segment(group.end) - windows.first_segment(group.start);
        let fine_bits = (windows.bits / 2).max(windows.bits.saturating_sub(MOST_COARSE_BITS as u32));
        let (bins, together) = (segments << (windows.segment_bits() - fine_bits), BINNED / size.count.max(1));
        let together = together.clamp(1, group.len());
        let sorting = Sorting { fine_bits, bins, together, binned: together * size.count };
        let listed = self.listed(size.live * group.len(), segments);
        Pass { sorting, most_entries: size.count * group.len(), segment_bits: windows.segment_bits(), ..listed }
    }

    /// The pass over some windows.
    fn pass(&self, windows: Windows, group: Range<u32>, size: Size) -> Pass {
        let pass = self.sorted(windows, &group, size);
        if pass.adding.affine_runs() < pass.adding.runs {
            return self.weighed(pass);
        }
        // Each bucket is an entry of the smaller pass, and each run and each window are two.
        let entries = pass.buckets() + 2 * (pass.adding.runs + group.len());
        let (segments, segment_bits) = (2 * group.len(), windows.bits.div_ceil(2));
        let sorting = Sorting { bins: segments << segment_bits, ..Sorting::default() };
        let smaller = self.weighed(Pass { sorting, segment_bits, ..self.listed(entries, segments) });
        Pass { weighing: Weighing::Prefixes(Box::new(smaller)), ..pass }
    }

    /// The pass that adds `count` points into a bucket for each pattern of `bits` bits but 0.
    pub fn patterns(&self, count: usize, bits: usize) -> (Windows, Pass) {
        let window = Windows::single(bits as u32 + 1);
        (window, self.sorted(window, &(0..1), Size::of(count)))
    }

    /// How many of `vectors`, of `count` scalars each, to take next. `bytes` must hold their scalars and one pass
    /// over all their windows, which takes no longer than `additions` in G1. A single one is always taken.
    pub fn together(&self, vectors: usize, count: usize, bytes: usize, additions: usize) -> usize {
        let windows = self.narrow_windows(count);
        let fits = |&taken: &usize| {
            let pass = self.pass(windows, 0..taken as u32 * windows.count(), Size::of(count));
            // The sort is one piece, and so is the weighing.
            pass.most_entries <= SORTED.min(additions / self.weight())
                && cost::STRETCH * pass.buckets() <= cost::AFFINE * PIECE / self.weight()
                && taken * vector_bytes(count) + pass.bytes() <= bytes
        };
        // Equal shares, since a small last one would cost more for each vector.
        (1..vectors).map(|passes| vectors.div_ceil(passes)).find(fits).unwrap_or(1)
    }

    /// The working space with which any MSM or sum of up to `count` points can run: a window at a time.
    pub fn least_bytes(&self, count: usize) -> usize {
        let bytes = |tuning: Self| {
            let pass = tuning.sorted(self.narrow_windows(count), &(0..1), Size::of(count));
            // A smaller pass may have more stretches, but fewer than four for each resident thread.
            pass.bytes() + 12 * self.field * pass.buckets().min(4 * self.resident[0]) + 512
        };
        self.either_way(bytes)
    }

    /// The same for patterns of up to `bits` bits.
    pub fn pattern_bytes(&self, count: usize, bits: usize) -> usize {
        self.either_way(|tuning| tuning.patterns(count, bits).1.bytes())
    }

    /// A smaller pass may add in XYZZ coordinates where a larger one does not.
    fn either_way(&self, bytes: impl Fn(Self) -> usize) -> usize {
        bytes(*self).max(bytes(Self { affine: Some(false), ..*self }))
    }

    /// The working space beyond which an MSM of `count` points gains nothing.
    pub fn best_bytes(&self, count: usize) -> usize {
        let passes = self.cut(Size::of(count), usize::MAX).passes;
        passes.iter().map(|(_, pass)| pass.bytes()).fold(self.least_bytes(count), usize::max)
    }
}
