//! The steps of a derivation, each of which is taken from its checkpoint if it has one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use blstrs::{Fp, Scalar};
use ff::Field;
use rayon::ThreadPool;
use rayon::prelude::*;

use super::checkpoint::Checkpoints;
use super::fold;
use super::lists::Lists;
use crate::backend::arithmetic::{Arithmetic, Decimation, Factor, Points};
use crate::backend::cpu::point::Point;
use crate::error::{Result, joined};
use crate::groth16::derived::{CHUNK_POINTS, DerivedFile, List};
use crate::groth16::domain::{reversed, size_inverse};
use crate::groth16::params::{G1_BYTES, Query};
use crate::r1cs::compiled::{A, B, C, Compiled};
use crate::r1cs::offsets::Offsets;
use crate::sys::progress::Report;

const CHUNK_BYTES: usize = CHUNK_POINTS * G1_BYTES;

/// One call of the backend.
#[derive(Clone, Copy)]
enum Step {
    Butterflies(usize, Decimation, bool),
    Multiply(Factor),
}

/// Takes the first of some steps, or two at once, and tells how many.
fn advance(points: &mut dyn Points, steps: &[Step]) -> Result<usize> {
    if let [Step::Butterflies(half, decimation, inverse), Step::Butterflies(next, ..), ..] = *steps
        && points.two_stages(half.min(next), decimation, inverse)?
    {
        return Ok(2);
    }
    match steps[0] {
        Step::Butterflies(half, decimation, inverse) => points.butterflies(half, decimation, inverse)?,
        Step::Multiply(factor) => points.multiply(factor)?,
    }
    Ok(1)
}

/// A run of steps on one vector: its checkpoint's name, and its name in reports.
type Part = (&'static str, &'static str);

const C_ROWS: Part = ("c-rows", "deriving 1/5: transform for matrix C");
pub const C_SUMS: Part = ("c-sums", "deriving 1/5: folding matrix C");
pub const G: Part = ("g", "deriving 2/5: transform of H");
const A_ROWS: Part = ("a-rows", "deriving 3/5: two transforms for matrix A");
pub const A_SUMS: Part = ("a-sums", "deriving 3/5: folding matrix A");
pub const B_ROWS: Part = ("b-rows", "deriving 4/5: two transforms for matrix B");
const ALL_SUMS: Part = ("sums", "deriving 4/5: folding matrix B");
const SCALED: Part = ("scaled", "deriving 5/5: scaling");

/// Adding a matrix's part to the sums, or subtracting C's.
struct Fold<'a> {
    part: Part,
    matrix: usize,
    /// A transform's result.
    rows: Vec<u8>,
    sums: &'a mut [u8],
    /// The checkpoints that it makes needless.
    past: &'a [Part],
}

/// What a derivation starts from.
pub enum Source<'a> {
    Parameters(Lists<'a>),
    /// A key of version 1, and its offsets.
    Key(Offsets, DerivedFile),
}

impl Source<'_> {
    /// A number that changes with any of its points.
    pub fn origin(&self) -> u64 {
        match self {
            Self::Parameters(lists) => lists.origin(),
            Self::Key(_, key) => key.fingerprint(),
        }
    }
}

pub struct Run<'a> {
    pub backend: &'a dyn Arithmetic,
    pub source: Source<'a>,
    pub circuit: &'a Compiled,
    pub offsets: &'a Offsets,
    pub pool: &'a ThreadPool,
    pub checkpoints: Checkpoints<'a>,
    pub report: Report<'a>,
}

impl Run<'_> {
    /// G, and L' with a point for each variable.
    ///
    /// The CPU folds one transform's result while the backend runs the next. Three vectors are on the host at any time,
    /// so the last transform takes G's place, and G is read again.
    pub fn lists(&self) -> Result<[Vec<u8>; 2]> {
        let shape = self.circuit.shape;
        let (size, sums_bytes) = (shape.domain(), shape.variables() * G1_BYTES);
        let halves = || (0..size.ilog2()).map(|level| 1 << level);
        let forward: Vec<_> =
            halves().rev().map(|half| Step::Butterflies(half, Decimation::Frequency, false)).collect();
        let inverse: Vec<_> = halves().map(|half| Step::Butterflies(half, Decimation::Time, true)).collect();
        let times = |scalar| [Step::Multiply(Factor::Scalar(scalar))];
        let (times_k, over_n2) = ([Step::Multiply(Factor::ReversedIndex)], size_inverse(size).square());
        let for_c = [&times_k[..], &inverse].concat();
        let for_g = [&times(over_n2)[..], &inverse].concat();
        let for_offsets = [&forward[..], &times_k, &times(Scalar::from(size as u64)), &inverse].concat();

        // The sums gain the parts of C, A and B in that order.
        let saved = |(done, part): (usize, Part)| Some((done + 1, self.checkpoints.load(part.0, sums_bytes)?.1));
        let saved = [C_SUMS, A_SUMS, ALL_SUMS].into_iter().enumerate().rev().find_map(saved);
        let (folded, mut sums) = saved.unwrap_or_else(|| (0, vec![0; sums_bytes]));
        let mut unfolded = None;
        if folded == 0 && matches!(self.source, Source::Parameters(_)) {
            let rows = self.transform(C_ROWS, size, &for_c, || self.first_list(), None)?;
            unfolded = Some(Fold { part: C_SUMS, matrix: C, rows, sums: &mut sums, past: &[C_ROWS] });
        }
        let mut g = self.g(&for_g, unfolded)?;

        let mut unfolded = None;
        if folded < 2 && self.lacks_offsets(B) {
            // That is only there if A's sums are damaged, and would be a fourth vector.
            self.checkpoints.remove(B_ROWS.0);
            let rows = self.transform(A_ROWS, size, &for_offsets, || Ok(self.times_offsets(B, g.clone())), None)?;
            unfolded = Some(Fold { part: A_SUMS, matrix: A, rows, sums: &mut sums, past: &[A_ROWS, C_SUMS] });
        }
        if folded < 3 && self.lacks_offsets(A) {
            let rows = self.transform(B_ROWS, size, &for_offsets, || Ok(self.times_offsets(A, g)), unfolded)?;
            let past = &[B_ROWS, A_SUMS, C_SUMS];
            self.fold(Fold { part: ALL_SUMS, matrix: B, rows, sums: &mut sums, past }, self.report)?;
            g = self.g(&for_g, None)?;
        } else if let Some(fold) = unfolded {
            self.fold(fold, self.report)?;
        }
        let mut l = self.transform(SCALED, shape.variables(), &times(over_n2), || Ok(sums), None)?;
        self.add_l(&mut l)?;
        Ok([g, l])
    }

    /// G, from the earlier key, from its checkpoint, or by its steps.
    fn g(&self, steps: &[Step], beside: Option<Fold>) -> Result<Vec<u8>> {
        let size = self.circuit.shape.domain();
        let known = match self.source {
            Source::Key(..) => Some((steps.len(), self.first_list()?)),
            Source::Parameters(_) => self.checkpoints.load(G.0, size * G1_BYTES),
        };
        if let Some((_, g)) = known.filter(|&(done, _)| done == steps.len()) {
            return beside.map_or(Ok(()), |fold| self.fold(fold, self.report)).map(|()| g);
        }
        self.transform(G, size, steps, || self.first_list(), beside)
    }

    /// Takes `count` points through the steps that their checkpoint has not been through, with a fold `beside` them.
    fn transform(
        &self,
        (name, stage): Part,
        count: usize,
        steps: &[Step],
        input: impl FnOnce() -> Result<Vec<u8>>,
        beside: Option<Fold>,
    ) -> Result<Vec<u8>> {
        let saved = self.checkpoints.load(name, count * G1_BYTES);
        (self.report)(stage, saved.as_ref().map_or(0, |&(done, _)| done as u64), steps.len() as u64);
        let (mut done, mut bytes) = saved.map_or_else(|| input().map(|bytes| (0, bytes)), Ok)?;
        let mut points = self.backend.upload_points(&bytes)?;
        // A caller may pause the work by blocking in its report, so the fold makes them too: the transform's, while that lasts.
        let shown = AtomicU64::new(done as u64);
        let report = |own: &str, rows, all| match shown.load(Relaxed) {
            done if done < steps.len() as u64 => (self.report)(stage, done, steps.len() as u64),
            _ => (self.report)(own, rows, all),
        };
        thread::scope(|scope| {
            let mut folding = beside.map(|fold| scope.spawn(|| self.fold(fold, &report)));
            let mut is_unsaved = false;
            while done < steps.len() {
                // The disk takes about as long as a step, and so works beside the next.
                let mut saved = Ok(());
                let taken = self.pool.in_place_scope(|scope| {
                    if is_unsaved {
                        scope.spawn(|_| saved = self.checkpoints.save(name, done, &bytes));
                    }
                    advance(&mut *points, &steps[done..])
                });
                done += saved.and(taken)?;
                folding.take_if(|folding| folding.is_finished()).map_or(Ok(()), |folding| joined(folding.join()))?;
                // The fold's checkpoint comes first, and frees the disk for these.
                is_unsaved = done < steps.len() && folding.is_none() && self.checkpoints.is_due();
                if is_unsaved {
                    points.download(&mut bytes)?;
                }
                shown.store(done as u64, Relaxed);
                (self.report)(stage, done as u64, steps.len() as u64);
            }
            points.download(&mut bytes)?;
            // A fold that outlasts the steps has kept them all from being saved. G is read again later.
            if folding.map(|folding| joined(folding.join())).transpose()?.is_some() || name == G.0 {
                self.checkpoints.save(name, done, &bytes)?;
            }
            Ok(bytes)
        })
    }

    /// Saves the new sums in place of the checkpoints that led to them.
    fn fold(&self, Fold { part: (name, stage), matrix, rows, sums, past }: Fold, report: Report) -> Result<()> {
        let (circuit, done) = (self.circuit, AtomicU64::new(0));
        let on_rows =
            |rows| report(stage, done.fetch_add(rows as u64, Relaxed) + rows as u64, circuit.shape.rows as u64);
        self.pool.install(|| fold::add_transposed(circuit, matrix, &rows, matrix == C, sums, on_rows));
        drop(rows);
        self.checkpoints.save(name, 0, sums)?;
        past.iter().for_each(|(name, _)| self.checkpoints.remove(name));
        Ok(())
    }

    /// H and the identity, in bit-reversed order. Of a key, G.
    fn first_list(&self) -> Result<Vec<u8>> {
        let (size, source) = (self.circuit.shape.domain(), &self.source);
        let mut natural = vec![0; size * G1_BYTES];
        self.pool.install(|| {
            let lists = match source {
                Source::Parameters(lists) => lists,
                Source::Key(_, key) => {
                    let read = |(chunk, bytes)| key.read(List::G, chunk * CHUNK_POINTS, bytes);
                    return natural.par_chunks_mut(CHUNK_BYTES).enumerate().try_for_each(read).map(|()| natural);
                }
            };
            natural[..(size - 1) * G1_BYTES].par_chunks_mut(CHUNK_BYTES).enumerate().try_for_each(
                |(chunk, bytes)| {
                    let points = lists.chunk(Query::H, chunk, bytes)?;
                    points.iter().zip(bytes.chunks_exact_mut(G1_BYTES)).for_each(|(point, out)| point.to_native(out));
                    Result::<()>::Ok(())
                },
            )?;
            let mut out = vec![0; size * G1_BYTES];
            (out.par_chunks_exact_mut(G1_BYTES).enumerate())
                .for_each(|(index, out)| out.copy_from_slice(&natural[reversed(index, size) * G1_BYTES..][..G1_BYTES]));
            Ok(out)
        })
    }

    /// Whether a matrix's offsets differ from the source's.
    fn lacks_offsets(&self, matrix: usize) -> bool {
        match &self.source {
            Source::Parameters(_) => self.offsets.count(matrix) > 0,
            Source::Key(known, _) => self.offsets.codes(matrix) != known.codes(matrix),
        }
    }

    /// G times what the source lacks of a matrix's offsets.
    fn times_offsets(&self, matrix: usize, mut g: Vec<u8>) -> Vec<u8> {
        let known = |row| if let Source::Key(known, _) = &self.source { known.get(matrix, row) } else { 0 };
        let multiply = |(chunk, bytes): (usize, &mut [u8])| {
            let points: Vec<_> = bytes.chunks_exact(G1_BYTES).map(Point::from_native).collect();
            let rows = (chunk * CHUNK_POINTS..).take(points.len());
            let factors: Vec<_> = rows.map(|row| self.offsets.get(matrix, row) - known(row)).collect();
            bytes.fill(0);
            for added in 0..factors.iter().map(|factor| factor.abs()).max().unwrap_or(0) {
                let places: Vec<_> = (0..factors.len()).filter(|&place| factors[place].abs() > added).collect();
                let terms = places.iter().map(|&place| points[place].signed(factors[place] < 0));
                fold::add_at(bytes, &places, terms.collect());
            }
        };
        self.pool.install(|| g.par_chunks_mut(CHUNK_BYTES).enumerate().for_each(multiply));
        g
    }

    /// Adds the list L, which has no points for the inputs, or a key's L'.
    fn add_l(&self, sums: &mut [u8]) -> Result<()> {
        let source = &self.source;
        let first = if let Source::Key(..) = source { 0 } else { self.circuit.shape.inputs };
        let add = |(chunk, sums): (usize, &mut [u8])| {
            let mut bytes = vec![0; sums.len()];
            let points = match source {
                Source::Parameters(lists) => lists.chunk(Query::L, chunk, &mut bytes)?,
                Source::Key(_, key) => {
                    key.read(List::L, chunk * CHUNK_POINTS, &mut bytes)?;
                    bytes.chunks_exact(G1_BYTES).map(Point::<Fp>::from_native).collect()
                }
            };
            fold::add_at(sums, &(0..points.len()).collect::<Vec<_>>(), points);
            Ok(())
        };
        self.pool.install(|| sums[first * G1_BYTES..].par_chunks_mut(CHUNK_BYTES).enumerate().try_for_each(add))
    }
}
