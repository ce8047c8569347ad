//! Arithmetic for eight hashes at once, on five limbs of 52 bits.
//!
//! Elements are canonical and in blst's Montgomery form, times 2^256, so they go into a witness as they
//! are. A reduction divides by 2^260; coefficients and products are multiplied by 16 to make up for it.

use std::marker::PhantomData;

use blst::blst_fr;
use blstrs::Scalar;

use super::plan::Arithmetic;
use super::scalar::{MINUS_INVERSE, MODULUS};

const MASK: u64 = (1 << 52) - 1;
const P: [u64; 5] = split(MODULUS);
/// 2^260 - p. The lowest limb of p is not 0.
const MINUS_P: [u64; 5] = [MASK - P[0] + 1, MASK - P[1], MASK - P[2], MASK - P[3], MASK - P[4]];

const fn split([a, b, c, d]: [u64; 4]) -> [u64; 5] {
    [a & MASK, (a >> 52 | b << 12) & MASK, (b >> 40 | c << 24) & MASK, (c >> 28 | d << 36) & MASK, d >> 16]
}

/// Eight 64-bit words, each with wrapping arithmetic of its own.
pub trait Lanes: Copy {
    /// From words.
    fn new(words: [u64; 8]) -> Self;
    /// To words.
    fn words(self) -> [u64; 8];
    /// The same word in every lane.
    fn splat(word: u64) -> Self;
    /// The sum.
    fn add(self, other: Self) -> Self;
    /// The difference.
    fn sub(self, other: Self) -> Self;
    /// Bitwise.
    fn and(self, other: Self) -> Self;
    /// Bitwise.
    fn xor(self, other: Self) -> Self;
    /// A shift to the left.
    fn shl<const BY: u32>(self) -> Self;
    /// A logical shift to the right.
    fn shr<const BY: u32>(self) -> Self;
    /// Adds the low 52 bits of the product of the low 52 bits of `a` and `b`.
    fn add_low_product(self, a: Self, b: Self) -> Self;
    /// Adds the high 52 bits of that product.
    fn add_high_product(self, a: Self, b: Self) -> Self;
}

/// The arithmetic over some [`Lanes`].
pub struct EightAtOnce<L>(PhantomData<L>);

/// Adds `a * b` to two columns. A product of two elements adds less than 10 * 2^52 to a column, so
/// the longest dot product and its reduction stay below 2^60.
#[inline(always)]
fn accumulate<L: Lanes>(columns: &mut [L; 10], at: usize, a: L, b: L) {
    columns[at] = columns[at].add_low_product(a, b);
    columns[at + 1] = columns[at + 1].add_high_product(a, b);
}

/// Divides by 2^260 modulo p. The input must be below 2^260 p, which is more than 35 p^2.
#[inline(always)]
fn reduce<L: Lanes>(mut columns: [L; 10]) -> [L; 5] {
    for i in 0..5 {
        let multiple = L::splat(0).add_low_product(columns[i], L::splat(MINUS_INVERSE & MASK));
        for (j, limb) in P.into_iter().enumerate() {
            accumulate(&mut columns, i + j, multiple, L::splat(limb));
        }
        columns[i + 1] = columns[i + 1].add(columns[i].shr::<52>());
    }
    canonical([columns[5], columns[6], columns[7], columns[8], columns[9]])
}

/// Propagates the carries of a number below 2 p, and subtracts p if it can.
#[inline(always)]
fn canonical<L: Lanes>(mut limbs: [L; 5]) -> [L; 5] {
    let mut reduced = limbs;
    let (mut carry, mut reduced_carry) = (L::splat(0), L::splat(0));
    for i in 0..5 {
        let (sum, difference) = (limbs[i].add(carry), limbs[i].add(L::splat(MINUS_P[i])).add(reduced_carry));
        (limbs[i], carry) = (sum.and(L::splat(MASK)), sum.shr::<52>());
        (reduced[i], reduced_carry) = (difference.and(L::splat(MASK)), difference.shr::<52>());
    }
    // Adding 2^260 - p carries out exactly when the number is at least p.
    let choice = L::splat(0).sub(reduced_carry);
    for (limb, reduced) in limbs.iter_mut().zip(reduced) {
        *limb = limb.xor(limb.xor(reduced).and(choice));
    }
    limbs
}

impl<L: Lanes> Arithmetic for EightAtOnce<L> {
    const LANES: usize = 8;
    type Element = [L; 5];
    type Constant = [u64; 5];

    fn key(value: Scalar) -> [u64; 5] {
        split(blst_fr::from(value).l)
    }

    fn coefficient(value: Scalar) -> [u64; 5] {
        Self::key(value * Scalar::from(16))
    }

    #[inline(always)]
    fn splat(&[a, b, c, d, e]: &[u64; 5]) -> [L; 5] {
        [L::splat(a), L::splat(b), L::splat(c), L::splat(d), L::splat(e)]
    }

    #[inline(always)]
    fn load(from: &[Scalar], stride: usize, lanes: usize) -> [L; 5] {
        let mut limbs = [[0; 8]; 5];
        for lane in 0..lanes {
            for (words, limb) in limbs.iter_mut().zip(Self::key(from[lane * stride])) {
                words[lane] = limb;
            }
        }
        let [a, b, c, d, e] = limbs;
        [L::new(a), L::new(b), L::new(c), L::new(d), L::new(e)]
    }

    #[inline(always)]
    fn store(&[a, b, c, d, e]: &[L; 5], to: &mut [Scalar], stride: usize, lanes: usize) {
        let first = a.xor(b.shl::<52>()).words();
        let second = b.shr::<12>().xor(c.shl::<40>()).words();
        let third = c.shr::<24>().xor(d.shl::<28>()).words();
        let fourth = d.shr::<36>().xor(e.shl::<16>()).words();
        for lane in 0..lanes.min(8) {
            to[lane * stride] = blst_fr { l: [first[lane], second[lane], third[lane], fourth[lane]] }.into();
        }
    }

    #[inline(always)]
    fn add(a: &[L; 5], b: &[L; 5]) -> [L; 5] {
        canonical([a[0].add(b[0]), a[1].add(b[1]), a[2].add(b[2]), a[3].add(b[3]), a[4].add(b[4])])
    }

    #[inline(always)]
    fn mul(a: &[L; 5], b: &[L; 5]) -> [L; 5] {
        let mut columns = [L::splat(0); 10];
        for (i, &a) in a.iter().enumerate() {
            for (j, &b) in b.iter().enumerate() {
                accumulate(&mut columns, i + j, a, b);
            }
        }
        for column in &mut columns {
            *column = column.shl::<4>();
        }
        reduce(columns)
    }

    #[inline(always)]
    fn square(a: &[L; 5]) -> [L; 5] {
        let mut columns = [L::splat(0); 10];
        for i in 0..5 {
            for j in 0..5 {
                if i < j {
                    accumulate(&mut columns, i + j, a[i], a[j]);
                }
            }
        }
        for column in &mut columns {
            *column = column.shl::<1>();
        }
        for (i, &a) in a.iter().enumerate() {
            accumulate(&mut columns, 2 * i, a, a);
        }
        for column in &mut columns {
            *column = column.shl::<4>();
        }
        reduce(columns)
    }

    #[inline(always)]
    fn dot(terms: &[[L; 5]], coefficients: &[[u64; 5]]) -> [L; 5] {
        let mut columns = [L::splat(0); 10];
        for (term, coefficient) in terms.iter().zip(coefficients) {
            for (j, &b) in coefficient.iter().enumerate() {
                for (i, &a) in term.iter().enumerate() {
                    accumulate(&mut columns, i + j, a, L::splat(b));
                }
            }
        }
        reduce(columns)
    }
}

/// The instructions in plain Rust, so that any CPU can test the arithmetic above.
#[cfg(test)]
#[derive(Clone, Copy)]
pub struct Portable([u64; 8]);

#[cfg(test)]
mod tests {
    use ff::Field;

    use super::*;
    use crate::filecoin::gadgets::poseidon::plan::MAX_TERMS;
    use crate::filecoin::gadgets::poseidon::scalar::OneAtATime;

    impl Portable {
        fn with(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
            Self(std::array::from_fn(|lane| operation(self.0[lane], other.0[lane])))
        }
    }

    impl Lanes for Portable {
        fn new(words: [u64; 8]) -> Self {
            Self(words)
        }
        fn words(self) -> [u64; 8] {
            self.0
        }
        fn splat(word: u64) -> Self {
            Self([word; 8])
        }
        fn add(self, other: Self) -> Self {
            self.with(other, u64::wrapping_add)
        }
        fn sub(self, other: Self) -> Self {
            self.with(other, u64::wrapping_sub)
        }
        fn and(self, other: Self) -> Self {
            self.with(other, |a, b| a & b)
        }
        fn xor(self, other: Self) -> Self {
            self.with(other, |a, b| a ^ b)
        }
        fn shl<const BY: u32>(self) -> Self {
            Self(self.0.map(|word| word << BY))
        }
        fn shr<const BY: u32>(self) -> Self {
            Self(self.0.map(|word| word >> BY))
        }
        fn add_low_product(self, a: Self, b: Self) -> Self {
            self.add(a.with(b, |a, b| a.wrapping_mul(b) & MASK))
        }
        fn add_high_product(self, a: Self, b: Self) -> Self {
            self.add(a.with(b, |a, b| ((u128::from(a & MASK) * u128::from(b & MASK)) >> 52) as u64))
        }
    }

    /// The extremes are those of the limbs in memory, not of the values that they stand for.
    fn extremes_hold<A: Arithmetic>() {
        let [a, b, c, d] = MODULUS;
        let limbs = [[0; 4], [1, 0, 0, 0], [a - 1, b, c, d], [u64::MAX, u64::MAX, u64::MAX, d - 1]];
        let extremes = limbs.map(|l| Scalar::from(blst_fr { l }));
        let read = |element: A::Element| {
            let mut value = [Scalar::ZERO];
            A::store(&element, &mut value, 1, 1);
            value[0]
        };
        for (x, y) in extremes.iter().flat_map(|x| extremes.map(|y| (*x, y))) {
            let (a, b) = (A::load(&[x], 1, 1), A::splat(&A::key(y)));
            assert_eq!([A::add(&a, &b), A::mul(&a, &b), A::square(&a)].map(read), [x + y, x * y, x.square()]);
            // Prepared as a key, `y` stands for some other coefficient, whose limbs are extreme.
            let product = read(A::dot(&[a], &[A::key(y)]));
            let longest = A::dot(&[a; MAX_TERMS], &[A::key(y); MAX_TERMS]);
            assert_eq!(read(longest), product * Scalar::from(MAX_TERMS as u64));
            assert_eq!(read(A::dot(&[a, a], &[A::coefficient(y), A::coefficient(-y)])), Scalar::ZERO);
            assert_eq!(read(A::dot(&[a], &[A::coefficient(y)])), x * y);
        }
    }

    #[test]
    fn arithmetic_holds_at_the_extremes() {
        extremes_hold::<OneAtATime>();
        extremes_hold::<EightAtOnce<Portable>>();
    }
}
