//! The few points that MSMs leave on the card, and how the host joins them.

use std::marker::PhantomData;
use std::sync::Arc;

use blstrs::{G1Projective, G2Projective};

use crate::backend::contract::Sums;
use crate::backend::cuda::driver::{Buffer, Card, DevicePtr, Stream};
use crate::backend::cuda::kernels::curve::{Curve, Jacobian};
use crate::backend::cuda::plan::windows::Windows;
use crate::backend::fault::Result;

/// A list of points that grows on the card, and moves to the host whenever its buffer is full.
pub struct Results {
    buffer: Buffer,
    used: usize,
    moved: Vec<u64>,
}

impl Results {
    /// Twice the most that one vector of scalars leaves, which is two points of G2 for each segment.
    pub const BYTES: usize = 2 * 2 * 288 * 2 * *Windows::COUNTS.end() as usize;

    pub fn new(card: &Arc<Card>) -> Result<Self> {
        Ok(Self { buffer: card.allocate(Self::BYTES)?, used: 0, moved: Vec::new() })
    }

    pub fn clear(&mut self) {
        self.used = 0;
        self.moved.clear();
    }

    /// An MSM whose points come next. `windows` is `None` for a plain sum.
    pub fn expect<G>(&self, windows: Option<Windows>) -> Pending<G> {
        Pending { at: 8 * self.moved.len() + self.used, windows, group: PhantomData }
    }

    /// The most points that one place can have.
    pub fn most<G: Curve>() -> usize {
        Self::BYTES / (3 * G::FIELD)
    }

    /// The place for the next points, which `stream` will write.
    pub fn place<G: Curve>(&mut self, stream: &Stream, points: usize) -> Result<DevicePtr<Jacobian<G>>> {
        let bytes = points * 3 * G::FIELD;
        if self.used + bytes > Self::BYTES {
            self.download(stream)?;
        }
        self.used += bytes;
        Ok(self.buffer.at(self.used - bytes))
    }

    /// Everything left so far.
    pub fn download(&mut self, stream: &Stream) -> Result<&[u64]> {
        let old = self.moved.len();
        self.moved.resize(old + std::mem::take(&mut self.used) / 8, 0);
        stream.download(&mut self.moved[old..], self.buffer.at(0)).map(|()| &self.moved[..])
    }
}

/// An MSM that has been queued.
pub struct Pending<G> {
    at: usize,
    windows: Option<Windows>,
    group: PhantomData<G>,
}

impl<G: Curve> Pending<G> {
    /// Of an MSM with several vectors of scalars, the part for one of them. `self` is that for the first.
    pub fn of_vector(&self, vector: usize) -> Self {
        let points = self.windows.map_or(1, |windows| 2 * windows.first_segment(windows.count()));
        Self { at: self.at + vector * points * 3 * G::FIELD, ..*self }
    }

    /// The result, given what [`Results::download`] returned.
    pub fn resolve(&self, results: &[u64]) -> G {
        let point = |index: usize| G::from_jacobian(&results[(self.at + index * 3 * G::FIELD) / 8..]);
        let Some(windows) = self.windows else { return point(0) };
        (0..windows.count()).rev().fold(G::identity(), |above, window| {
            // Each segment has left its weighted sum, and its plain sum times its length.
            let (first, end) = (2 * windows.first_segment(window), 2 * windows.first_segment(window + 1));
            let shifted = (0..windows.width(window)).fold(above, |sum, _| sum.double());
            (first + 2..end).map(point).fold(shifted + point(first), |sum, part| sum + part)
        })
    }
}

/// The MSMs that make up each sum of one partition.
#[derive(Default)]
pub struct Queued {
    pub a: Vec<Pending<G1Projective>>,
    pub b: Vec<Pending<G2Projective>>,
    pub c: Vec<Pending<G1Projective>>,
}

impl Queued {
    pub fn resolve(&self, results: &[u64]) -> Sums {
        fn total<G: Curve>(parts: &[Pending<G>], results: &[u64]) -> G {
            parts.iter().map(|part| part.resolve(results)).sum()
        }
        Sums { a: total(&self.a, results), b: total(&self.b, results), c: total(&self.c, results) }
    }
}
