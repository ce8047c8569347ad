//! bellperson's evaluation domains.

use blstrs::Scalar;
use ff::{Field, PrimeField};

/// The root of unity whose powers are the domain of `size` rows, a power of two; or its inverse.
pub fn root(size: usize, inverse: bool) -> Scalar {
    let largest = if inverse { Scalar::ROOT_OF_UNITY_INV } else { Scalar::ROOT_OF_UNITY };
    power(largest, 1 << (Scalar::S - size.ilog2()))
}

/// One over a power of two.
pub fn size_inverse(size: usize) -> Scalar {
    power(Scalar::TWO_INV, size.ilog2() as usize)
}

/// `base` to the `exponent`.
pub fn power(base: Scalar, exponent: usize) -> Scalar {
    base.pow_vartime([exponent as u64])
}

/// The powers of `base`, from exponent `first` on.
pub fn powers(base: Scalar, first: usize) -> impl Iterator<Item = Scalar> {
    std::iter::successors(Some(power(base, first)), move |power| Some(power * base))
}

/// An index with its bits reversed, among `size` indices, a power of two.
#[inline]
pub fn reversed(index: usize, size: usize) -> usize {
    index.reverse_bits().checked_shr(usize::BITS - size.ilog2()).unwrap_or(0)
}

/// Changes a power-of-two number of items between natural and bit-reversed order.
pub fn reorder<T>(items: &mut [T]) {
    for index in 0..items.len() {
        let other = reversed(index, items.len());
        if index < other {
            items.swap(index, other);
        }
    }
}
