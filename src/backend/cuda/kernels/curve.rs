//! The two groups and the scalars, as the kernels hold them.

use blst::{blst_fp, blst_fp2, blst_fr, blst_p1, blst_p2};
use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};

pub type G1 = G1Projective;
pub type G2 = G2Projective;

/// A number of 256 bits.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Fr(pub [u64; 4]);

/// The points of cuda/curve.cuh, and the two of cuda/reduce.cuh. They lie on the card, so only their size matters.
#[repr(C)]
pub struct Affine<G: Curve>([G::Coordinate; 2]);
#[repr(C)]
pub struct Jacobian<G: Curve>([G::Coordinate; 3]);
#[repr(C)]
pub struct Point<G: Curve>([G::Coordinate; 4]);
#[repr(C)]
pub struct Stretch<G: Curve>([Point<G>; 2]);

/// A scalar in Montgomery form.
pub fn words(scalar: Scalar) -> Fr {
    Fr(blst_fr::from(scalar).l)
}

/// A scalar as a plain integer.
pub fn plain(scalar: Scalar) -> Fr {
    Fr(bytemuck::cast(scalar.to_bytes_le()))
}

/// G1 or G2.
pub trait Curve: group::Group<Scalar = Scalar> {
    /// 0 for G1, and 1 for G2.
    const INDEX: usize;
    /// The bytes of a coordinate.
    const FIELD: usize = size_of::<Self::Coordinate>();
    type Coordinate;

    /// The name of this group's version of a kernel.
    fn kernel(name: &str) -> String {
        format!("g{}_{name}", Self::INDEX + 1)
    }

    fn from_jacobian(words: &[u64]) -> Self;

    /// The affine point, in the native encoding.
    fn native(&self) -> Vec<u64>;
}

fn fp(words: &[u64], index: usize) -> blst_fp {
    blst_fp { l: std::array::from_fn(|limb| words[6 * index + limb]) }
}

impl Curve for G1Projective {
    const INDEX: usize = 0;
    type Coordinate = blst_fp;

    fn from_jacobian(words: &[u64]) -> Self {
        let mut point = <Self as group::Group>::identity();
        *point.as_mut() = blst_p1 { x: fp(words, 0), y: fp(words, 1), z: fp(words, 2) };
        point
    }

    fn native(&self) -> Vec<u64> {
        let point = *G1Affine::from(self).as_ref();
        [point.x.l, point.y.l].concat()
    }
}

impl Curve for G2Projective {
    const INDEX: usize = 1;
    type Coordinate = blst_fp2;

    fn from_jacobian(words: &[u64]) -> Self {
        let [x, y, z] = [0, 2, 4].map(|index| blst_fp2 { fp: [fp(words, index), fp(words, index + 1)] });
        let mut point = <Self as group::Group>::identity();
        *point.as_mut() = blst_p2 { x, y, z };
        point
    }

    fn native(&self) -> Vec<u64> {
        let point = *G2Affine::from(self).as_ref();
        [point.x.fp[0].l, point.x.fp[1].l, point.y.fp[0].l, point.y.fp[1].l].concat()
    }
}
