//! Affine points of G1 and G2, and their addition in batches that share one inversion.

use blst::{blst_fp, blst_fp2};
use blstrs::{Fp, Fp2, G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use ff::Field;
use group::Group;

use crate::groth16::params::{G1_BYTES, G2_BYTES};

/// A point of the curve over `F`. As in blst, the identity is `(0, 0)`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Point<F> {
    pub x: F,
    pub y: F,
}

/// The field of a group's coordinates.
pub trait Base: Field {
    /// The group, in projective form.
    type Group: Group<Scalar = Scalar>;
    /// The bytes of an encoded point.
    const BYTES: usize;

    /// Equality. blstrs compares in constant time, which would cost as much as a product.
    fn is(&self, other: &Self) -> bool;
    /// Adds a [`Batch`]'s pairs of distinct points with vector instructions, if it can.
    fn add_chords(points: &mut [Point<Self>], pairs: &[[u32; 2]]) -> bool;
    /// Adds an affine point to a projective one.
    fn accumulate(sum: &mut Self::Group, point: &Point<Self>);
    /// Converts one point, at the cost of an inversion.
    fn affine(point: &Self::Group) -> Point<Self>;
    /// Reads a parameter file's point, which must be on the curve and not the identity.
    fn decode(bytes: &[u8]) -> Option<Point<Self>>;
    /// Writes a parameter file's point.
    fn encode(point: &Point<Self>, out: &mut [u8]);
}

macro_rules! base {
    ($field:ty, $affine:ty, $group:ty, $bytes:expr, $is:expr, $add_chords:expr) => {
        impl Base for $field {
            type Group = $group;
            const BYTES: usize = $bytes;

            #[inline]
            fn is(&self, other: &Self) -> bool {
                $is((*self).into(), (*other).into())
            }

            fn add_chords(points: &mut [Point<Self>], pairs: &[[u32; 2]]) -> bool {
                $add_chords(points, pairs)
            }

            #[inline]
            fn accumulate(sum: &mut $group, point: &Point<Self>) {
                *sum += &<$affine>::from_raw_unchecked(point.x, point.y, false);
            }

            fn affine(point: &$group) -> Point<Self> {
                let point = <$affine>::from(point);
                Point { x: point.x(), y: point.y() }
            }

            fn decode(bytes: &[u8]) -> Option<Point<Self>> {
                // The three flags stand for compression and the identity. blst checks the curve's equation.
                let bytes = bytes.try_into().ok().filter(|_| bytes[0] >> 5 == 0)?;
                let point = <$affine>::from_uncompressed_unchecked(bytes).into_option()?;
                Some(Point { x: point.x(), y: point.y() }).filter(|point| !point.is_identity())
            }

            fn encode(point: &Point<Self>, out: &mut [u8]) {
                out.copy_from_slice(&<$affine>::from_raw_unchecked(point.x, point.y, false).to_uncompressed());
            }
        }
    };
}

#[inline]
fn same_words(left: blst_fp, right: blst_fp) -> bool {
    left.l[0] == right.l[0] && left.l == right.l
}

#[inline]
fn same_pairs(left: blst_fp2, right: blst_fp2) -> bool {
    same_words(left.fp[0], right.fp[0]) && same_words(left.fp[1], right.fp[1])
}

#[cfg(target_arch = "x86_64")]
base!(Fp, G1Affine, G1Projective, G1_BYTES, same_words, super::avx512::add_pairs);
#[cfg(not(target_arch = "x86_64"))]
base!(Fp, G1Affine, G1Projective, G1_BYTES, same_words, |_, _| false);
base!(Fp2, G2Affine, G2Projective, G2_BYTES, same_pairs, |_, _| false);

impl<F: Base> Point<F> {
    /// Neither curve has a point of order two, so `y` alone tells.
    #[inline]
    pub fn is_identity(&self) -> bool {
        self.y.is(&F::ZERO)
    }

    /// The point, or its opposite.
    #[inline]
    pub fn signed(&self, negative: bool) -> Self {
        if negative { Self { x: self.x, y: -self.y } } else { *self }
    }

    /// The point in projective form.
    pub fn projective(&self) -> F::Group {
        let mut point = F::Group::identity();
        F::accumulate(&mut point, self);
        point
    }
}

impl Point<Fp> {
    /// Takes 96 bytes in the native encoding as they are.
    pub fn from_native(bytes: &[u8]) -> Self {
        let [x, y] = bytemuck::pod_read_unaligned::<[[u64; 6]; 2]>(bytes).map(|l| Fp::from(blst_fp { l }));
        Self { x, y }
    }

    /// Writes 96 bytes in the native encoding.
    pub fn to_native(self, out: &mut [u8]) {
        out.copy_from_slice(bytemuck::bytes_of(&[self.x, self.y].map(|value| blst_fp::from(value).l)));
    }

    /// Whether it is on the curve, or is the identity.
    pub fn is_valid(&self) -> bool {
        G1Affine::from_raw_unchecked(self.x, self.y, false).is_on_curve().into()
    }

    /// Converts points with one inversion for all.
    pub fn normalize(points: &[G1Projective]) -> Vec<Self> {
        let mut inverses: Vec<_> = points.iter().map(G1Projective::z).collect();
        ff::BatchInvert::batch_invert(&mut inverses);
        // Jacobian coordinates. The identity's z is zero, and stays so.
        let affine = |(point, z): (&G1Projective, Fp)| Self { x: point.x() * z.square(), y: point.y() * z.cube() };
        points.iter().zip(inverses).map(affine).collect()
    }
}

/// Adds many independent pairs of points, at six products for each instead of eleven.
#[derive(Default)]
pub struct Batch {
    /// The positions of each target and of the point to add to it, where the two differ.
    chords: Vec<[u32; 2]>,
    /// The same where they are equal.
    tangents: Vec<[u32; 2]>,
}

impl Batch {
    /// Asks for `points[target] += points[other]`. Until [`finish`](Self::finish), a target must be in no
    /// further pair.
    #[inline]
    pub fn add<F: Base>(&mut self, points: &mut [Point<F>], target: usize, other: usize) {
        let (p, q, pair) = (&points[target], &points[other], [target as u32, other as u32]);
        if q.is_identity() {
            return;
        }
        if p.is_identity() {
            points[target] = *q;
        } else if !p.x.is(&q.x) {
            self.chords.push(pair);
        } else if p.y.is(&q.y) {
            self.tangents.push(pair);
        } else {
            points[target] = Point::default();
        }
    }

    /// Does the additions that were asked for.
    pub fn finish<F: Base>(&mut self, points: &mut [Point<F>]) {
        if !F::add_chords(points, &self.chords) {
            add_along(points, &self.chords, |p, q| (q.y - p.y, q.x - p.x));
        }
        add_along(points, &self.tangents, |p, _| (p.x.square() * (F::ONE.double() + F::ONE), p.y.double()));
        self.chords.clear();
        self.tangents.clear();
    }
}

/// Adds pairs, given the numerator and the denominator of the slope of the line through each.
fn add_along<F: Base>(points: &mut [Point<F>], pairs: &[[u32; 2]], slope: impl Fn(&Point<F>, &Point<F>) -> (F, F)) {
    if pairs.is_empty() {
        return;
    }
    let mut product = F::ONE;
    let scaled = |&[target, other]: &[u32; 2]| {
        let (mut numerator, denominator) = slope(&points[target as usize], &points[other as usize]);
        numerator *= &product;
        product *= &denominator;
        (numerator, denominator)
    };
    let mut slopes: Vec<_> = pairs.iter().map(scaled).collect();
    let mut inverse = product.invert().unwrap_or(F::ZERO);
    for (&[target, other], (slope, denominator)) in pairs.iter().zip(&mut slopes).rev() {
        *slope *= &inverse;
        inverse *= &*denominator;
        let mut x = slope.square();
        x -= &points[other as usize].x;
        let p = &mut points[target as usize];
        x -= &p.x;
        p.x -= &x;
        p.x *= &*slope;
        p.x -= &p.y;
        *p = Point { x, y: p.x };
    }
}

/// Sums runs of points as they arrive, by adding neighbours level by level. The work does not depend
/// on how the points are spread over the runs.
pub struct Summer<F> {
    points: Vec<Point<F>>,
    /// Each held run's number and first position. The last is still open.
    runs: Vec<(usize, usize)>,
    batch: Batch,
    sums: Vec<Point<F>>,
}

impl<F: Base> Summer<F> {
    /// Points held at once: enough to make the inversions cheap, and few enough for the core's own cache.
    const HELD: usize = (384 << 10) / F::BYTES;

    /// Starts `runs` empty runs.
    pub fn new(runs: usize) -> Self {
        Self { points: Vec::new(), runs: Vec::new(), batch: Batch::default(), sums: vec![Point::default(); runs] }
    }

    /// Adds a point to a run. A run's points must arrive together.
    #[inline]
    pub fn push(&mut self, run: usize, point: Point<F>) {
        if self.points.len() == Self::HELD {
            self.reduce();
        }
        if self.runs.last().is_none_or(|&(open, _)| open != run) {
            self.runs.push((run, self.points.len()));
        }
        self.points.push(point);
    }

    /// The sum of each run.
    pub fn finish(mut self) -> Vec<Point<F>> {
        self.reduce();
        self.sums
    }

    fn reduce(&mut self) {
        let Some(&(open, _)) = self.runs.last() else { return };
        let ends = self.runs[1..].iter().map(|&(_, start)| start).chain([self.points.len()]);
        let mut long: Vec<_> = self.runs.iter().zip(ends).map(|(&(_, start), end)| (start, end)).collect();
        let mut gap = 1;
        while !long.is_empty() {
            for &(start, end) in &long {
                let mut target = start;
                while target + gap < end {
                    self.batch.add(&mut self.points, target, target + gap);
                    target += 2 * gap;
                }
            }
            self.batch.finish(&mut self.points);
            gap *= 2;
            long.retain(|(start, end)| end - start > gap);
        }
        for (run, start) in self.runs.drain(..) {
            self.sums[run] = self.points[start];
        }
        self.points.clear();
        self.points.push(self.sums[open]);
        self.runs.push((open, 0));
    }
}
