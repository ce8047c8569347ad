//! How a scalar is cut into signed digits. cuda/windows.cuh makes the same cut.

const SCALAR_BITS: u32 = 255;

/// 255 bits in windows of `bits` each, of which the lowest `wide` have one more. Equal widths would leave
/// a thin top window with overloaded buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Windows {
    pub bits: u32,
    wide: u32,
}

impl Windows {
    /// The sort takes digits of up to 24 bits, and the bias needs 4 or more.
    pub const COUNTS: std::ops::RangeInclusive<u32> = 11..=63;

    pub fn new(count: u32) -> Self {
        Self { bits: SCALAR_BITS / count, wide: SCALAR_BITS % count }
    }

    /// For a number that is only the lowest window.
    pub fn single(bits: u32) -> Self {
        Self { bits, wide: 0 }
    }

    /// The fewest windows of at most `width` bits, as far as [`Self::COUNTS`] allows.
    pub fn of_width(width: u32) -> Self {
        Self::new(SCALAR_BITS.div_ceil(width.max(1)).clamp(*Self::COUNTS.start(), *Self::COUNTS.end()))
    }

    pub fn count(self) -> u32 {
        (SCALAR_BITS - self.wide) / self.bits
    }

    pub fn width(self, window: u32) -> u32 {
        self.bits + u32::from(window < self.wide)
    }

    /// The lowest bit of a window.
    pub fn position(self, window: u32) -> u32 {
        window * self.bits + window.min(self.wide)
    }

    /// Buckets are counted in segments, of which a wide window has two and the others one.
    pub fn segment_bits(self) -> u32 {
        self.bits - 1
    }

    /// Past the last window come those of the next vector of scalars.
    pub fn first_segment(self, window: u32) -> usize {
        (window + window / self.count() * self.wide + (window % self.count()).min(self.wide)) as usize
    }

    pub fn first_bucket(self, window: u32) -> usize {
        self.first_segment(window) << self.segment_bits()
    }

    /// The integer that has each window's top bit set.
    pub fn halves(self) -> [u64; 4] {
        let (mut halves, mut end) = ([0; 4], 0);
        for window in 0..self.count() {
            end += self.width(window) as usize;
            halves[(end - 1) / 64] |= 1 << ((end - 1) % 64);
        }
        halves
    }
}
