//! Eight field elements at once, as signed limbs of 28 bits in 64-bit lanes.
//!
//! Sums and differences are not reduced. One factor of a product has carried limbs, and the other's are
//! below 2^31 in magnitude, so each column stays under 14 * (2^59 + 2^56) < 2^63.

use std::arch::x86_64::*;

const BITS: usize = 28;
const MASK: i64 = (1 << BITS) - 1;

/// Repeats a statement with a constant index, so that limbs stay in registers at any optimisation level.
macro_rules! each {
    ($index:ident in $first:literal..$end:expr => $body:expr) => {
        each!($index, $first, $end, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13)
    };
    ($index:ident, $first:literal, $end:expr, $body:expr, $($at:literal)*) => {{
        $({
            let $index: usize = $first + $at;
            if $index < $end {
                $body;
            }
        })*
    }};
}

/// A prime of `N` limbs.
pub struct Modulus<const N: usize> {
    limbs: [i64; N],
    /// `-1 / p` modulo 2^28.
    inverse: i64,
    /// The 64-bit words of an element in memory.
    words: usize,
}

impl<const N: usize> Modulus<N> {
    /// From its little-endian words.
    pub const fn new(words: &[u64]) -> Self {
        let (mut limbs, mut bit) = ([0; N], 0);
        while bit < 64 * words.len() {
            limbs[bit / BITS] |= ((words[bit / 64] >> (bit % 64) & 1) as i64) << (bit % BITS);
            bit += 1;
        }
        // Each of Newton's steps doubles the correct bits.
        let (mut inverse, mut correct) = (1i64, 1);
        while correct < BITS {
            inverse = inverse.wrapping_mul(2i64.wrapping_sub(limbs[0].wrapping_mul(inverse)));
            correct *= 2;
        }
        Self { limbs, inverse: inverse.wrapping_neg() & MASK, words: words.len() }
    }
}

/// Eight integers. The last limb carries the sign.
#[derive(Clone, Copy)]
pub struct Lanes<const N: usize>([__m512i; N]);

/// The signed product of each lane's low half. The intrinsic becomes three multiplications whenever the
/// compiler has dropped its sign extensions as redundant.
#[inline]
#[target_feature(enable = "avx512f")]
fn product(left: __m512i, right: __m512i) -> __m512i {
    let result;
    // SAFETY: one AVX-512F instruction on registers.
    unsafe {
        std::arch::asm!("vpmuldq {}, {}, {}", lateout(zmm_reg) result, in(zmm_reg) left, in(zmm_reg) right,
            options(pure, nomem, nostack, preserves_flags));
    }
    result
}

#[inline]
#[target_feature(enable = "avx512f")]
fn splat(value: i64) -> __m512i {
    _mm512_set1_epi64(value)
}

/// Shifts right, or left by a negative count. Anything past 63 bits either way gives zero.
#[inline]
#[target_feature(enable = "avx512f")]
fn shifted(value: __m512i, right: i64) -> __m512i {
    if right >= 0 { _mm512_srlv_epi64(value, splat(right)) } else { _mm512_sllv_epi64(value, splat(-right)) }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn transpose(rows: [__m512i; 8]) -> [__m512i; 8] {
    let (mut pairs, mut quads, mut columns) = (rows, rows, rows);
    each!(i in 0..4 => {
        pairs[i] = _mm512_unpacklo_epi64(rows[2 * i], rows[2 * i + 1]);
        pairs[i + 4] = _mm512_unpackhi_epi64(rows[2 * i], rows[2 * i + 1]);
    });
    each!(i in 0..4 => {
        quads[i] = _mm512_shuffle_i64x2::<0x88>(pairs[2 * i], pairs[2 * i + 1]);
        quads[i + 4] = _mm512_shuffle_i64x2::<0xdd>(pairs[2 * i], pairs[2 * i + 1]);
    });
    each!(i in 0..4 => {
        columns[i] = _mm512_shuffle_i64x2::<0x88>(quads[2 * i], quads[2 * i + 1]);
        columns[i + 4] = _mm512_shuffle_i64x2::<0xdd>(quads[2 * i], quads[2 * i + 1]);
    });
    columns
}

impl<const N: usize> Lanes<N> {
    /// The integer 1 in each lane.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn one() -> Self {
        let mut limbs = [splat(0); N];
        limbs[0] = splat(1);
        Self(limbs)
    }

    /// Reads eight elements' words as integers, times `2^SHIFT`.
    ///
    /// # Safety
    /// Each pointer can be read for the modulus's number of words.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub unsafe fn load<const SHIFT: usize>(modulus: &Modulus<N>, sources: &[*mut i64; 8]) -> Self {
        let mut rows = [splat(0); 8];
        // SAFETY: the mask covers the words that the caller vouches for.
        unsafe { each!(i in 0..8 => rows[i] = _mm512_maskz_loadu_epi64((1 << modulus.words) - 1, sources[i])) };
        let (words, mut limbs) = (transpose(rows), [splat(0); N]);
        each!(i in 0..N => {
            let word = (BITS * i).saturating_sub(SHIFT) / 64;
            let right = (BITS * i) as i64 - (SHIFT + 64 * word) as i64;
            let bits = _mm512_or_si512(shifted(words[word], right), shifted(words[word + 1], right.max(0) - 64));
            limbs[i] = _mm512_and_si512(bits, splat(MASK));
        });
        Self(limbs)
    }

    /// Writes eight integers between `-2p` and `3p` as their least residues. Limbs must be below 2^30 in magnitude.
    ///
    /// # Safety
    /// Each pointer can be written for the modulus's number of words.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub unsafe fn store(&self, modulus: &Modulus<N>, targets: &[*mut i64; 8]) {
        let (Self(limbs), mut words) = (self.residue(modulus), [splat(0); 8]);
        each!(i in 0..N => {
            let (word, left) = (BITS * i / 64, (BITS * i % 64) as i64);
            words[word] = _mm512_or_si512(words[word], shifted(limbs[i], -left));
            if left + BITS as i64 > 64 {
                words[word + 1] = shifted(limbs[i], 64 - left);
            }
        });
        let rows = transpose(words);
        // SAFETY: the mask covers the words that the caller vouches for.
        unsafe { each!(i in 0..8 => _mm512_mask_storeu_epi64(targets[i], (1 << modulus.words) - 1, rows[i])) };
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    fn residue(mut self, modulus: &Modulus<N>) -> Self {
        // The top two limbs give the quotient. The lower ones and p's own tail move them by less than the
        // margin, so it is never too small, and one too large only for a residue very near p.
        const MARGIN: i64 = 8;
        let top = _mm512_add_epi64(_mm512_slli_epi64::<28>(self.0[N - 1]), self.0[N - 2]);
        let (unit, mut quotient) = ((modulus.limbs[N - 1] << BITS) + modulus.limbs[N - 2], splat(-2));
        each!(i in 0..4 => {
            let reached = _mm512_cmpge_epi64_mask(top, splat((i as i64 - 1) * unit - MARGIN));
            quotient = _mm512_mask_add_epi64(quotient, reached, quotient, splat(1));
        });
        each!(i in 0..N => self.0[i] = _mm512_sub_epi64(self.0[i], product(quotient, splat(modulus.limbs[i]))));
        self = self.carried();
        let negative = _mm512_cmplt_epi64_mask(self.0[N - 1], splat(0));
        if negative != 0 {
            each!(i in 0..N => self.0[i] = _mm512_mask_add_epi64(self.0[i], negative, self.0[i], splat(modulus.limbs[i])));
            self = self.carried();
        }
        self
    }

    /// The same integers, with all limbs but the last in `0..2^28`.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn carried(mut self) -> Self {
        each!(i in 1..N => {
            self.0[i] = _mm512_add_epi64(self.0[i], _mm512_srai_epi64::<28>(self.0[i - 1]));
            self.0[i - 1] = _mm512_and_si512(self.0[i - 1], splat(MASK));
        });
        self
    }

    /// Brings integers under `2^8 p` in magnitude to between `-p` and `2p`, with carried limbs.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn nearly_reduced(&self, modulus: &Modulus<N>) -> Self {
        // The top limb alone gives the quotient to within 1/7 for the scalars, and the reciprocal errs by less.
        let reciprocal = (1 << (BITS + 24)) / ((modulus.limbs[N - 1] << BITS) + modulus.limbs[N - 2]);
        let mut value = self.carried();
        let quotient = _mm512_srai_epi64::<24>(product(value.0[N - 1], splat(reciprocal)));
        each!(i in 0..N => value.0[i] = _mm512_sub_epi64(value.0[i], product(quotient, splat(modulus.limbs[i]))));
        value.carried()
    }

    /// The sum.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn plus(mut self, other: &Self) -> Self {
        each!(i in 0..N => self.0[i] = _mm512_add_epi64(self.0[i], other.0[i]));
        self
    }

    /// The difference.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn minus(mut self, other: &Self) -> Self {
        each!(i in 0..N => self.0[i] = _mm512_sub_epi64(self.0[i], other.0[i]));
        self
    }

    /// Sixteen times as much, with carried limbs.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn times_16(mut self) -> Self {
        each!(i in 0..N => self.0[i] = _mm512_slli_epi64::<4>(self.0[i]));
        self.carried()
    }

    /// Montgomery's product for `R = 2^(28 N)`, with carried limbs. It lies within `p` above `self * other / R`.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn times(&self, other: &Self, modulus: &Modulus<N>) -> Self {
        let mut sum = [splat(0); N];
        for &limb in &other.0 {
            let low = _mm512_add_epi64(sum[0], product(self.0[0], limb));
            let multiple = _mm512_and_si512(product(low, splat(modulus.inverse)), splat(MASK));
            let carry = _mm512_srai_epi64::<28>(_mm512_add_epi64(low, product(multiple, splat(modulus.limbs[0]))));
            each!(i in 1..N => {
                let partial = _mm512_add_epi64(sum[i], product(self.0[i], limb));
                sum[i - 1] = _mm512_add_epi64(partial, product(multiple, splat(modulus.limbs[i])));
            });
            sum[0] = _mm512_add_epi64(sum[0], carry);
        }
        Self(sum).carried()
    }
}
