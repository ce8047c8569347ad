//! The few points that MSMs leave on the card, and how the host joins them.

use std::marker::PhantomData;
use std::sync::Arc;

use blstrs::{G1Projective, G2Projective};

use crate::backend::contract::Sums;
use crate::backend::cuda::driver::{Buffer, Card, DevicePtr, Grid, Stream};
use crate::backend::cuda::kernels;
use crate::backend::cuda::kernels::curve::{Curve, Jacobian, Point};
use crate::backend::cuda::plan::tables::RESULT_BYTES;
use crate::backend::fault::Result;

/// A list of points that grows on the card, and moves to the host whenever its buffer is full.
pub struct Results {
    buffer: Buffer,
    used: usize,
    moved: Vec<u64>,
}

impl Results {
    pub fn new(card: &Arc<Card>) -> Result<Self> {
        Ok(Self { buffer: card.allocate(RESULT_BYTES)?, used: 0, moved: Vec::new() })
    }

    pub fn clear(&mut self) {
        self.used = 0;
        self.moved.clear();
    }

    pub fn collect<G: Curve>(
        &mut self,
        stream: &Stream,
        from: DevicePtr<Point<G>>,
        count: usize,
    ) -> Result<Pending<G>> {
        let first = Pending { at: 8 * self.moved.len() + self.used, shift: 0, group: PhantomData };
        let most = RESULT_BYTES / size_of::<Jacobian<G>>();
        for done in (0..count).step_by(most) {
            let count = most.min(count - done);
            if self.used + count * size_of::<Jacobian<G>>() > RESULT_BYTES {
                self.download(stream)?;
            }
            let to = self.buffer.at::<Jacobian<G>>(self.used);
            kernels::to_jacobian(stream, Grid::threads(count), from.after(done), count, to)?;
            self.used += count * size_of::<Jacobian<G>>();
        }
        Ok(first)
    }

    /// Everything left so far.
    pub fn download(&mut self, stream: &Stream) -> Result<&[u64]> {
        let old = self.moved.len();
        self.moved.resize(old + std::mem::take(&mut self.used) / 8, 0);
        stream.download(&mut self.moved[old..], self.buffer.at(0)).map(|()| &self.moved[..])
    }
}

/// A point that has been queued, and counts 2^shift times.
#[derive(Clone, Copy)]
pub struct Pending<G> {
    at: usize,
    shift: u32,
    group: PhantomData<G>,
}

impl<G: Curve> Pending<G> {
    /// The one that was collected `index` places later.
    pub fn later(self, index: usize, shift: u32) -> Self {
        Self { at: self.at + index * size_of::<Jacobian<G>>(), shift, ..self }
    }
}

/// Adds up some terms by Horner's rule, given what [`Results::download`] returned.
pub fn total<G: Curve>(terms: &[Pending<G>], results: &[u64]) -> G {
    let mut by_shift = [G::identity(); 256];
    terms.iter().for_each(|term| by_shift[term.shift as usize] += G::from_jacobian(&results[term.at / 8..]));
    by_shift.iter().rfold(G::identity(), |sum, part| sum.double() + part)
}

/// The terms of each sum of one partition.
#[derive(Default)]
pub struct Queued {
    pub a: Vec<Pending<G1Projective>>,
    pub b: Vec<Pending<G2Projective>>,
    pub c: Vec<Pending<G1Projective>>,
}

impl Queued {
    pub fn resolve(&self, results: &[u64]) -> Sums {
        Sums { a: total(&self.a, results), b: total(&self.b, results), c: total(&self.c, results) }
    }
}
