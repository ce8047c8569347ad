//! Native twins of the gadgets in Filecoin's circuits.
//!
//! Each computes what its gadget computes, and tells a [`Sink`] the gadget's variables in the order
//! of their allocation. One walk over a vanilla proof therefore both checks it and writes its witness.

pub mod merkle;
pub mod poseidon;
pub mod sha256;
#[cfg(test)]
pub mod tests;

use blstrs::Scalar;

use crate::r1cs::witness::{Sink, Span};

/// Counts.
impl Sink for Span {
    fn input(&mut self, _: Scalar) {
        self.inputs += 1;
    }

    fn bits(&mut self, _: u64, count: u32) {
        self.aux += count as usize;
    }

    fn values(&mut self, values: &[Scalar]) {
        *self = *self + self::values(values.len());
    }
}

/// The sink of a walk that only checks.
pub struct Discard;

impl Sink for Discard {
    const RECORDS: bool = false;

    fn input(&mut self, _: Scalar) {}

    fn bits(&mut self, _: u64, _: u32) {}

    fn values(&mut self, _: &[Scalar]) {}
}

/// The size of that many public inputs.
pub const fn inputs(count: usize) -> Span {
    Span { inputs: count, aux: 0, values: 0 }
}

/// The size of that many bits.
pub const fn bits(count: usize) -> Span {
    Span { inputs: 0, aux: count, values: 0 }
}

/// The size of that many values.
pub const fn values(count: usize) -> Span {
    Span { inputs: 0, aux: count, values: count }
}

/// The size of what [`unpack`] writes.
pub const UNPACKED: Span = bits(255);

/// Writes a field element's 255 bits, and returns its little-endian bytes.
pub fn unpack(sink: &mut impl Sink, value: Scalar) -> [u8; 32] {
    let bytes = value.to_bytes_le();
    for (limb, count) in bytes.as_chunks().0.iter().zip([64, 64, 64, 63]) {
        sink.bits(u64::from_le_bytes(*limb), count);
    }
    bytes
}

/// The field element of a digest's low 254 bits.
pub fn pack(mut bytes: [u8; 32]) -> Scalar {
    bytes[31] &= 0x3f;
    Scalar::from_bytes_le(&bytes).expect("254 bits are below the modulus")
}
