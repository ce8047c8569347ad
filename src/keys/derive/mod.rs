//! Computes a derived key from the parameter file alone, by four transforms over the group.
//!
//! With `F` the transform and `F'` its inverse without the division by `n`, and `H` padded with the identity:
//!
//! ```text
//! G  = F'(H / n^2)
//! L' = L + (B^t F'(n * k * F(a0 * G)) - C^t F'(k * H)) / n^2
//! ```
//!
//! So only two vectors are multiplied by a full-size scalar.

mod checkpoint;
mod fold;
mod lists;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use blstrs::Scalar;
use ff::Field;
use rayon::ThreadPool;
use rayon::prelude::*;

use self::checkpoint::Checkpoints;
use self::lists::Lists;
use crate::backend::arithmetic::{Arithmetic, Decimation, Factor, Points};
use crate::backend::cpu;
use crate::error::{Error, Result};
use crate::groth16::check::fit;
use crate::groth16::derived::{Binding, CHUNK_POINTS, DerivedFile, DerivedWriter, List};
use crate::groth16::domain::{reversed, size_inverse};
use crate::groth16::params::{G1_BYTES, ParamFile, Query};
use crate::r1cs::compiled::{B, C, Compiled};
use crate::sys::limit::Limits;
use crate::sys::progress::Report;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
const CHUNK_BYTES: usize = CHUNK_POINTS * G1_BYTES;

/// Leaves the derived key in the cache, unless an intact one is there, and returns its path. A run that
/// is interrupted goes on from its last checkpoint.
pub fn derive(
    backend: &dyn Arithmetic,
    parameters: &ParamFile,
    circuit: &Compiled,
    cache_dir: &Path,
    report: Report,
) -> Result<PathBuf> {
    derive_with(CHECKPOINT_INTERVAL, backend, parameters, circuit, cache_dir, report)
}

fn derive_with(
    interval: Duration,
    backend: &dyn Arithmetic,
    parameters: &ParamFile,
    circuit: &Compiled,
    cache_dir: &Path,
    report: Report,
) -> Result<PathBuf> {
    fit(parameters, circuit)?;
    let (pool, binding) = (&cpu::Pool::start("rp-derive", 0)?, Binding::new(&parameters.vk_digest, circuit));
    let path = binding.path(cache_dir);
    if path.exists() {
        match pool.install(|| check(&DerivedFile::open(&path, parameters, circuit)?)) {
            Ok(()) => {
                Checkpoints::clear(cache_dir, &binding, pool);
                return Ok(path);
            }
            // A key that cannot be read may well be sound.
            Err(error @ Error::Io { .. }) => return Err(error),
            Err(_) => log::warn!("{} is damaged or of another version, so it is derived again", path.display()),
        }
    }
    // G, the sums and the vector that is being transformed.
    let held = (2 * circuit.shape.domain() + circuit.shape.variables()) * G1_BYTES;
    Limits::of_process().require("deriving this key", held as u64)?;
    let mut checkpoints = Checkpoints::open(cache_dir, &binding, interval, pool)?;
    report("reading the parameters", 0, 0);
    let source = pool.install(|| Lists::new(parameters))?;
    checkpoints.continue_from(source.origin())?;
    let mut run = Run { backend, source, circuit, pool, checkpoints, report };
    let [g, l] = run.lists()?;
    let writer = DerivedWriter::create(cache_dir, binding)?;
    for (list, points) in [(List::G, g), (List::L, l)] {
        let write = |(chunk, points)| writer.write(list, chunk * CHUNK_POINTS, points);
        pool.install(|| points.par_chunks(CHUNK_BYTES).enumerate().try_for_each(write))?;
    }
    let path = writer.commit(true)?;
    run.checkpoints.close();
    Ok(path)
}

/// Reads every chunk against its checksum.
fn check(file: &DerivedFile) -> Result<()> {
    [List::G, List::L].into_iter().try_for_each(|list| {
        (0..file.count(list)).into_par_iter().step_by(CHUNK_POINTS).try_for_each_init(Vec::new, |buffer, first| {
            buffer.resize((file.count(list) - first).min(CHUNK_POINTS) * G1_BYTES, 0);
            file.read(list, first, buffer)
        })
    })
}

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

const C_ROWS: Part = ("c-rows", "deriving 1/6: transform for matrix C");
const C_SUMS: Part = ("c-sums", "deriving 2/6: folding matrix C");
const G: Part = ("g", "deriving 3/6: transform of H");
const B_ROWS: Part = ("b-rows", "deriving 4/6: two transforms for matrix B");
const ALL_SUMS: Part = ("sums", "deriving 5/6: folding matrix B");
const SCALED: Part = ("scaled", "deriving 6/6: scaling");

struct Run<'a> {
    backend: &'a dyn Arithmetic,
    source: Lists<'a>,
    circuit: &'a Compiled,
    pool: &'a ThreadPool,
    checkpoints: Checkpoints<'a>,
    report: Report<'a>,
}

impl Run<'_> {
    /// G and L'. Each intermediate result is taken from its checkpoint if it has one.
    fn lists(&mut self) -> Result<[Vec<u8>; 2]> {
        let shape = self.circuit.shape;
        let (size, sums_bytes) = (shape.domain(), shape.variables() * G1_BYTES);
        let halves = || (0..size.ilog2()).map(|level| 1 << level);
        let forward: Vec<_> =
            halves().rev().map(|half| Step::Butterflies(half, Decimation::Frequency, false)).collect();
        let inverse: Vec<_> = halves().map(|half| Step::Butterflies(half, Decimation::Time, true)).collect();
        let times = |scalar| [Step::Multiply(Factor::Scalar(scalar))];
        let (times_k, over_n2) = ([Step::Multiply(Factor::ReversedIndex)], size_inverse(size).square());

        let all_sums = self.checkpoints.load(ALL_SUMS.0, sums_bytes);
        let is_folded = all_sums.is_some();
        let mut sums = match all_sums.or_else(|| self.checkpoints.load(C_SUMS.0, sums_bytes)) {
            Some((_, sums)) => sums,
            None => {
                let rows = self.transform(C_ROWS, size, &[&times_k[..], &inverse].concat(), Self::reversed_h)?;
                let mut sums = vec![0; sums_bytes];
                self.fold(C_SUMS, C, &rows, &mut sums, &[C_ROWS])?;
                sums
            }
        };

        let steps = [&times(over_n2)[..], &inverse].concat();
        let g = match self.checkpoints.load(G.0, size * G1_BYTES) {
            Some((done, g)) if done == steps.len() => g,
            saved => {
                drop(saved);
                let g = self.transform(G, size, &steps, Self::reversed_h)?;
                self.checkpoints.save(G.0, steps.len(), &g)?;
                g
            }
        };

        if !is_folded {
            let steps = [&forward[..], &times_k, &times(Scalar::from(size as u64)), &inverse].concat();
            let rows = self.transform(B_ROWS, size, &steps, |run| Ok(run.on_boolean_rows(&g)))?;
            self.fold(ALL_SUMS, B, &rows, &mut sums, &[B_ROWS, C_SUMS])?;
        }
        let mut l = self.transform(SCALED, shape.variables(), &times(over_n2), |_| Ok(sums))?;
        self.add_l(&mut l[shape.inputs * G1_BYTES..])?;
        Ok([g, l])
    }

    /// Takes `count` points through the steps that their checkpoint has not been through.
    fn transform(
        &mut self,
        (name, stage): Part,
        count: usize,
        steps: &[Step],
        input: impl FnOnce(&Self) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let saved = self.checkpoints.load(name, count * G1_BYTES);
        (self.report)(stage, saved.as_ref().map_or(0, |&(done, _)| done as u64), steps.len() as u64);
        let (mut done, mut bytes) = match saved {
            Some(saved) => saved,
            None => (0, input(self)?),
        };
        let mut points = self.backend.upload_points(&bytes)?;
        let mut is_unsaved = false;
        while done < steps.len() {
            // The disk takes about as long as a step, and so works beside the next.
            let (checkpoints, saved) = (&mut self.checkpoints, &mut Ok(()));
            let taken = self.pool.in_place_scope(|scope| {
                if is_unsaved {
                    scope.spawn(|_| *saved = checkpoints.save(name, done, &bytes));
                }
                advance(&mut *points, &steps[done..])
            });
            done += saved.clone().and(taken)?;
            is_unsaved = done < steps.len() && self.checkpoints.is_due();
            if is_unsaved {
                points.download(&mut bytes)?;
            }
            (self.report)(stage, done as u64, steps.len() as u64);
        }
        points.download(&mut bytes)?;
        Ok(bytes)
    }

    /// Adds B's part to the sums or subtracts C's, and saves them in place of the checkpoints that led to them.
    fn fold(&mut self, (name, stage): Part, matrix: usize, rows: &[u8], sums: &mut [u8], past: &[Part]) -> Result<()> {
        let (circuit, report, done) = (self.circuit, self.report, AtomicU64::new(0));
        let on_rows =
            |rows| report(stage, done.fetch_add(rows as u64, Relaxed) + rows as u64, circuit.shape.rows as u64);
        self.pool.install(|| fold::add_transposed(circuit, matrix, rows, matrix == C, sums, on_rows));
        self.checkpoints.save(name, 0, sums)?;
        past.iter().for_each(|(name, _)| self.checkpoints.remove(name));
        Ok(())
    }

    /// H and the identity, in bit-reversed order.
    fn reversed_h(&self) -> Result<Vec<u8>> {
        let (size, source) = (self.circuit.shape.domain(), &self.source);
        let (mut natural, mut out) = (vec![0; size * G1_BYTES], vec![0; size * G1_BYTES]);
        self.pool.install(|| {
            natural[..(size - 1) * G1_BYTES].par_chunks_mut(CHUNK_BYTES).enumerate().try_for_each(
                |(chunk, bytes)| {
                    let points = source.chunk(Query::H, chunk, bytes)?;
                    points.iter().zip(bytes.chunks_exact_mut(G1_BYTES)).for_each(|(point, out)| point.to_native(out));
                    Result::<()>::Ok(())
                },
            )?;
            (out.par_chunks_exact_mut(G1_BYTES).enumerate())
                .for_each(|(index, out)| out.copy_from_slice(&natural[reversed(index, size) * G1_BYTES..][..G1_BYTES]));
            Ok(out)
        })
    }

    /// `a0 * G`.
    fn on_boolean_rows(&self, g: &[u8]) -> Vec<u8> {
        let (a0, mut out) = (self.circuit.boolean_rows(), vec![0; g.len()]);
        self.pool.install(|| {
            (out.par_chunks_exact_mut(G1_BYTES).zip(g.par_chunks_exact(G1_BYTES)).enumerate())
                .filter(|(row, _)| a0[row / 64] >> (row % 64) & 1 == 1)
                .for_each(|(_, (out, point))| out.copy_from_slice(point));
        });
        out
    }

    /// Adds the list L to a point for each private variable.
    fn add_l(&self, sums: &mut [u8]) -> Result<()> {
        let source = &self.source;
        self.pool.install(|| {
            sums.par_chunks_mut(CHUNK_BYTES).enumerate().try_for_each(|(chunk, sums)| {
                let points = source.chunk(Query::L, chunk, &mut vec![0; sums.len()])?;
                fold::add_at(sums, &(0..points.len()).collect::<Vec<_>>(), points);
                Ok(())
            })
        })
    }
}

#[cfg(test)]
mod tests;
