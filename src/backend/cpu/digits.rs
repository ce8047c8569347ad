//! Scalars as signed digits.

use blstrs::Scalar;

/// The bits that the digits must cover: those of a magnitude below r / 2, and one for the last carry.
const BITS: usize = 255;
const SIGN: u64 = 1 << 63;

/// A scalar as the integer nearest to zero: its magnitude, with the sign in the top bit.
#[derive(Clone, Copy)]
pub struct Signed([u64; 4]);

/// The number of digits of `width` bits in a scalar.
pub fn windows(width: usize) -> usize {
    BITS.div_ceil(width)
}

impl Signed {
    /// Leaves the Montgomery form.
    pub fn new(scalar: &Scalar) -> Self {
        let limbs = |scalar: &Scalar| bytemuck::cast::<_, [u64; 4]>(scalar.to_bytes_le());
        let (plus, mut minus) = (limbs(scalar), limbs(&-scalar));
        if plus.iter().rev().le(minus.iter().rev()) {
            return Self(plus);
        }
        minus[3] |= SIGN;
        Self(minus)
    }

    /// The bits of the magnitude.
    pub fn bits(&self) -> usize {
        let top = (0..4).rev().find(|&index| self.limb(index) != 0);
        top.map_or(0, |index| 64 * index + self.limb(index).ilog2() as usize + 1)
    }

    #[inline]
    fn limb(&self, index: usize) -> u64 {
        match index {
            0..3 => self.0[index],
            3 => self.0[3] & !SIGN,
            _ => 0,
        }
    }

    /// Booth's digit, whose magnitude is at most `2^(width - 1)`. It reads the top bit of the window below
    /// in place of a carry, so that windows are independent.
    #[inline]
    pub fn digit(&self, window: usize, width: usize) -> i32 {
        let bits = match (window * width).checked_sub(1) {
            None => self.0[0] << 1,
            Some(at) => {
                ((u128::from(self.limb(at / 64 + 1)) << 64 | u128::from(self.limb(at / 64))) >> (at % 64)) as u64
            }
        };
        let bits = (bits & ((2 << width) - 1)) as i32;
        let digit = ((bits + 1) >> 1) - (bits >> width << width);
        if self.0[3] & SIGN == 0 { digit } else { -digit }
    }
}
