//! What a backend offers for making keys. Proving needs none of it.

use blstrs::{G1Projective, Scalar};

use super::fault::Result;

/// How points are written to a file. The identity is never written in [`Self::Standard`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// As in a parameter file.
    Standard,
    /// x and y as they lie in memory: little-endian, in Montgomery form, and all zero for the identity.
    Native,
}

/// The bulk arithmetic of making test parameters and derived keys.
pub trait Arithmetic: Send + Sync {
    /// Transforms a power-of-two number of values over bellperson's domain, from and to natural order.
    /// The inverse includes the division by their number.
    fn ntt(&self, values: &mut [Scalar], inverse: bool) -> Result<()>;

    /// Writes each scalar times G1's standard generator, 96 bytes each. Several threads may call it at once.
    fn g1_multiples(&self, scalars: &[Scalar], encoding: Encoding, out: &mut [u8]) -> Result<()>;

    /// The same in G2, 192 bytes each, in the standard encoding.
    fn g2_multiples(&self, scalars: &[Scalar], out: &mut [u8]) -> Result<()>;

    /// The sum of each point of G1, in the native encoding, times its scalar.
    fn g1_sum(&self, native: &[u8], scalars: &[Scalar]) -> Result<G1Projective>;

    /// Whether points of the curve, in the native encoding, all have the order r or 1. A yes may be wrong once in 2^128.
    fn g1_in_subgroup(&self, native: &[u8]) -> Result<bool>;

    /// Takes a copy of any number of points of G1, in the native encoding. Some may be the identity.
    fn upload_points(&self, native: &[u8]) -> Result<Box<dyn Points + '_>>;

    /// Whether that copy of so many points lies in the host's memory.
    fn copies_on_host(&self, _points: usize) -> bool {
        true
    }
}

/// A vector of points of G1 on a backend. Each call returns when its work is done.
pub trait Points {
    /// One radix-2 stage, in place, on a power-of-two number of points.
    ///
    /// In each block of `2 * half` points, those at `j` and `j + half` are a pair `(p, q)`. Its twiddle `w`
    /// is bellperson's root of unity of order `2 * half` to the power `j`, or `-j` if `inverse`.
    fn butterflies(&mut self, half: usize, decimation: Decimation, inverse: bool) -> Result<()>;

    /// The stages of `half` and of twice that, in their order, if that is quicker than one by one. Tells whether it ran.
    fn two_stages(&mut self, _half: usize, _: Decimation, _inverse: bool) -> Result<bool> {
        Ok(false)
    }

    /// Multiplies every point.
    fn multiply(&mut self, factor: Factor) -> Result<()>;

    /// Writes all points in the native encoding.
    fn download(&self, out: &mut [u8]) -> Result<()>;
}

/// The two butterflies of [`Points::butterflies`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimation {
    /// `(p + q, w * (p - q))`. With `half` falling to 1, natural order becomes bit-reversed.
    Frequency,
    /// `(p + w * q, p - w * q)`. With `half` rising from 1, bit-reversed order becomes natural.
    Time,
}

/// What [`Points::multiply`] multiplies a point by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    /// Its index with the bits reversed, among a power-of-two number of points.
    ReversedIndex,
    /// One scalar for all. It may be short, and then should cost less.
    Scalar(Scalar),
}
