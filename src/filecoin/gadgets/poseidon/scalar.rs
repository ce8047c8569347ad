//! Arithmetic for one hash at a time: blst's, and a dot product that reduces once.

use blst::blst_fr;
use blstrs::Scalar;
use ff::Field;

use super::plan::Arithmetic;

/// The scalar field's modulus p, which is about 0.453 * 2^256.
pub const MODULUS: [u64; 4] =
    [0xffff_ffff_0000_0001, 0x53bd_a402_fffe_5bfe, 0x3339_d808_09a1_d805, 0x73ed_a753_299d_7d48];
/// -1 / p modulo 2^64.
pub const MINUS_INVERSE: u64 = 0xffff_fffe_ffff_ffff;

/// Works on any CPU.
pub struct OneAtATime;

impl Arithmetic for OneAtATime {
    const LANES: usize = 1;
    type Element = Scalar;
    type Constant = Scalar;

    fn key(value: Scalar) -> Scalar {
        value
    }

    /// Times 2^64, because [`dot`](Self::dot) reduces by five words.
    fn coefficient(value: Scalar) -> Scalar {
        value * Scalar::from(1 << 32).square()
    }

    #[inline]
    fn splat(key: &Scalar) -> Scalar {
        *key
    }

    #[inline]
    fn load(from: &[Scalar], _: usize, _: usize) -> Scalar {
        from[0]
    }

    #[inline]
    fn store(element: &Scalar, to: &mut [Scalar], _: usize, _: usize) {
        to[0] = *element;
    }

    #[inline]
    fn add(a: &Scalar, b: &Scalar) -> Scalar {
        a + b
    }

    #[inline]
    fn mul(a: &Scalar, b: &Scalar) -> Scalar {
        a * b
    }

    #[inline]
    fn square(a: &Scalar) -> Scalar {
        a.square()
    }

    /// Montgomery's product, column by column. The sum of n products is below n p^2, so the result is
    /// below p + n p^2 / 2^320, and one subtraction makes it canonical.
    #[inline(never)]
    fn dot(terms: &[Scalar], coefficients: &[Scalar]) -> Scalar {
        let mut sum = Sum { terms, coefficients, multiples: [0; 5], low: 0, high: 0 };
        sum.column::<0>();
        sum.column::<1>();
        sum.column::<2>();
        sum.column::<3>();
        sum.column::<4>();
        let result = [sum.column::<5>(), sum.column::<6>(), sum.column::<7>(), sum.column::<8>()];
        let (mut reduced, mut borrow) = (result, false);
        for (limb, modulus) in reduced.iter_mut().zip(MODULUS) {
            (*limb, borrow) = limb.borrowing_sub(modulus, borrow);
        }
        blst_fr { l: if borrow { result } else { reduced } }.into()
    }
}

/// A dot product under way.
struct Sum<'a> {
    terms: &'a [Scalar],
    coefficients: &'a [Scalar],
    /// The multiples of p that clear the five low columns.
    multiples: [u64; 5],
    /// The sums of the low and of the high words of the current column's products. One sum of three words
    /// would be shorter, but LLVM vectorises the counting of its carries, at a loss.
    low: u128,
    high: u128,
}

impl Sum<'_> {
    #[inline(always)]
    fn add(&mut self, a: u64, b: u64) {
        let product = u128::from(a) * u128::from(b);
        self.low += u128::from(product as u64);
        self.high += product >> 64;
    }

    /// Adds up the words of weight 2^(64 K), and returns that word of the sum.
    #[inline(always)]
    fn column<const K: usize>(&mut self) -> u64 {
        let first = K.saturating_sub(3);
        if K < 7 {
            for (term, coefficient) in self.terms.iter().zip(self.coefficients) {
                let (term, coefficient) = (blst_fr::from(*term).l, blst_fr::from(*coefficient).l);
                for i in first..(K + 1).min(4) {
                    self.add(term[i], coefficient[K - i]);
                }
            }
        }
        for i in first..K.min(5) {
            self.add(self.multiples[i], MODULUS[K - i]);
        }
        if let Some(multiple) = self.multiples.get_mut(K) {
            *multiple = (self.low as u64).wrapping_mul(MINUS_INVERSE);
            let multiple = *multiple;
            self.add(multiple, MODULUS[0]);
        }
        let word = self.low as u64;
        (self.low, self.high) = ((self.low >> 64) + self.high, 0);
        word
    }
}
