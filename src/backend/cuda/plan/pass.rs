//! Where the working data of one pass of an MSM lies.

use super::shapes::{G1_KEPT_BYTES, G2_KEPT_BYTES};

/// Sets `bytes` aside at `end`, and tells where.
pub fn take(end: &mut usize, bytes: usize) -> usize {
    std::mem::replace(end, (*end + bytes).next_multiple_of(256))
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

/// How a list of entries is added up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Adding {
    pub affine: bool,
    /// Whether XYZZ additions reduce on the tensor cores, which only those in G1 can.
    pub tensor: bool,
    pub runs: usize,
    /// The threads of a launch.
    pub threads: usize,
    /// For the batch-affine kernel, the steps of a launch. The number is even.
    pub steps: usize,
    /// The steps that it is expected to take in all.
    pub length: usize,
    pub beside: Beside,
}

/// The last runs of a batch-affine pass, if those are added in XYZZ coordinates meanwhile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Beside {
    /// So many of the first launches take `runs` each.
    pub launches: usize,
    pub runs: usize,
}

impl Adding {
    pub fn affine_runs(&self) -> usize {
        if self.affine { self.runs - self.beside.launches * self.beside.runs } else { 0 }
    }
}

/// What becomes of a pass's sums.
#[derive(Clone, Debug)]
pub enum Weighing {
    /// Its user takes each bucket's sum from its slot.
    None,
    /// Each segment is weighed by Pippenger's running sums, a stretch of 2^bits buckets in each thread.
    Stretches { bits: u32 },
    /// The slots hold prefix sums, over which this smaller pass runs. See cuda/runs.cu.
    Prefixes(Box<Pass>),
}

/// One sort and one round of additions.
#[derive(Clone, Debug)]
pub struct Pass {
    /// The bytes of a coordinate.
    pub field: usize,
    pub sorting: Sorting,
    pub adding: Adding,
    pub weighing: Weighing,
    /// There are no more entries than this.
    pub most_entries: usize,
    /// The buckets are so many segments of 2^segment_bits.
    pub segments: usize,
    pub segment_bits: u32,
}

/// Offsets in the working space. The sort, the additions and the weighing take turns in its upper part.
#[derive(Clone, Copy, Debug, Default)]
pub struct Places {
    pub entries: usize,
    pub offsets: usize,
    pub first_buckets: usize,
    pub bin_cursors: usize,
    pub bin_starts: usize,
    /// The entries in their bins, and their buckets.
    pub binned: [usize; 2],
    pub slots: usize,
    pub run_cursors: usize,
    pub kept: usize,
    pub products: usize,
    /// Two levels of stretches, or in the first, the smaller pass.
    pub weighing: [usize; 2],
    pub end: usize,
}

impl Pass {
    pub fn buckets(&self) -> usize {
        self.segments << self.segment_bits
    }

    pub fn bytes(&self) -> usize {
        self.places().end
    }

    pub fn places(&self) -> Places {
        let (Adding { affine, runs, threads, .. }, buckets) = (self.adding, self.buckets());
        let (mut at, mut lasting) = (Places::default(), 0);
        at.entries = take(&mut lasting, 4 * (self.most_entries + runs));
        at.offsets = take(&mut lasting, 4 * (buckets + 1));
        at.first_buckets = take(&mut lasting, 4 * (runs + 1));

        let mut sort = lasting;
        at.bin_cursors = take(&mut sort, 4 * self.sorting.bins);
        at.bin_starts = take(&mut sort, 4 * (self.sorting.bins + 1));
        at.binned = [4, 2].map(|bytes| take(&mut sort, bytes * self.sorting.binned));

        let coordinates = if matches!(self.weighing, Weighing::Prefixes(_)) { 2 } else { 4 };
        at.slots = take(&mut lasting, coordinates * self.field * (buckets + runs));
        let mut add = lasting;
        if affine {
            at.run_cursors = take(&mut add, 8 * runs);
            at.kept = take(&mut add, if self.field == 48 { G1_KEPT_BYTES } else { G2_KEPT_BYTES } * runs);
            at.products = take(&mut add, 48 * threads);
        }

        let mut weigh = lasting;
        let bytes = match &self.weighing {
            Weighing::None => [0, 0],
            Weighing::Stretches { bits } => [0, 1].map(|level| 8 * self.field * (buckets >> bits >> level)),
            Weighing::Prefixes(smaller) => [smaller.bytes(), 0],
        };
        at.weighing = bytes.map(|bytes| take(&mut weigh, bytes));
        Places { end: sort.max(add).max(weigh), ..at }
    }
}
