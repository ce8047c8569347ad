//! Test parameters, from a trapdoor that is thrown away. The files are those that bellperson's generator
//! would write, with the standard generators. Whoever ran the setup could have kept the trapdoor.

mod exponents;

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use blstrs::{G1Affine, G2Affine, Scalar};
use ff::Field;
use group::prime::PrimeCurveAffine;
use rayon::prelude::*;

pub use self::exponents::Trapdoor;
use self::exponents::{add_transposed, inverse, with_powers, zeros};
use crate::backend::arithmetic::{Arithmetic, Encoding};
use crate::backend::cpu;
use crate::error::{Error, Result, joined};
use crate::groth16::check::list_lengths;
use crate::groth16::derived::{Binding, DerivedWriter, List};
use crate::groth16::domain::{power, root, size_inverse};
use crate::groth16::params::{G1_BYTES, G2_BYTES, Query};
use crate::groth16::recipe::Recipe;
use crate::r1cs::compiled::{A, B, C, Compiled, count_bits, set_bits, set_bits_from};
use crate::r1cs::linear::Linear;
use crate::r1cs::offsets;
use crate::sys::files::Draft;
use crate::sys::limit::Limits;
use crate::sys::progress::Report;

/// Scalars in one call of the backend.
const CHUNK: usize = 1 << 20;
/// Threads that each multiply a chunk and write it.
const MAX_WRITERS: usize = 16;
const STAGE: &str = "making parameters";

/// Writes a parameter file and beside it its verifying key, neither of which may exist. With `derived_cache`, it also
/// leaves their derived key for that recipe there, if that can be written.
pub fn generate(
    trapdoor: &Trapdoor,
    backend: &dyn Arithmetic,
    circuit: &Compiled,
    params_path: &Path,
    derived_cache: Option<(&Path, &Recipe)>,
    report: Report,
) -> Result<()> {
    let vk_path = &params_path.with_extension("vk");
    if let Some(path) = [params_path, vk_path].into_iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(exists(path));
    }
    let (shape, lengths) = (circuit.shape, list_lengths(circuit));
    // The Lagrange values, and the columns of two matrices.
    let held = (shape.domain() + 2 * shape.variables()) * size_of::<Scalar>();
    Limits::of_process().require("making these parameters", held as u64)?;
    let (params, vk) = (Draft::new(params_path)?, Draft::new(vk_path)?);
    let mut end = 3 * (G1_BYTES + G2_BYTES) + 4 + shape.inputs * G1_BYTES;
    let starts = Query::ALL.map(|query| {
        let start = end + 4;
        end = start + lengths[query as usize] * query.point_bytes();
        start
    });
    params.set_len(end as u64)?;
    for (start, length) in starts.iter().zip(lengths) {
        params.write_at(&(length as u32).to_be_bytes(), *start as u64 - 4)?;
    }

    let in_derived = |recipe: &Recipe| [recipe.in_l(circuit), recipe.in_a(circuit)].map(|bits| count_bits(&bits));
    let derived_points =
        derived_cache.map_or(0, |(_, recipe)| shape.domain() + in_derived(recipe).iter().sum::<usize>());
    let total = (lengths.iter().sum::<usize>() + derived_points) as u64;
    let (pool, done) = (cpu::Pool::start("rp-setup", 0)?, AtomicU64::new(0));
    let setup = Setup { trapdoor, backend, circuit, pool, params: &params, starts, lengths, report, done, total };
    report(STAGE, 0, total);
    let lagrange = setup.pool.install(|| trapdoor.lagrange(shape.domain()));
    let (key, l) = setup.standard(&lagrange)?;
    params.write_at(&key, 0)?;
    vk.write_at(&key, 0)?;
    let derived = derived_cache.map(|(cache, recipe)| {
        let binding = Binding::with_recipe(blake2b_simd::blake2b(&key).as_array(), circuit, recipe);
        let writer = DerivedWriter::create(cache, binding, recipe)?;
        setup.derived(&writer, recipe, lagrange, l).map(|()| writer)
    });
    let derived = derived.map_or(Ok(None), if_writable)?;

    // Both wait for the disk first, so that their names appear together.
    params.sync().and_then(|()| vk.sync())?;
    place(params)?;
    place(vk).inspect_err(|_| drop(std::fs::remove_file(params_path)))?;
    derived.map_or(Ok(()), |writer| if_writable(writer.commit(false)).map(drop))
}

/// A cache that cannot be written costs only the derived key.
fn if_writable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error @ Error::Io { .. }) => {
            log::warn!(
                "there is no derived key ({error}); set RINGPROVER_CACHE to a writable folder, and run `ringprover params derive`"
            );
            Ok(None)
        }
        result => result.map(Some),
    }
}

fn place(draft: Draft) -> Result<()> {
    let taken = exists(draft.path());
    draft.create()?.then_some(()).ok_or(taken)
}

fn exists(path: &Path) -> Error {
    let problem = "it exists, and setup never overwrites; remove it or choose another folder".to_owned();
    Error::Io { path: path.to_owned(), problem }
}

struct Setup<'a> {
    trapdoor: &'a Trapdoor,
    backend: &'a dyn Arithmetic,
    circuit: &'a Compiled,
    pool: cpu::Pool,
    params: &'a Draft,
    /// Each list's first byte and number of points.
    starts: [usize; 5],
    lengths: [usize; 5],
    report: Report<'a>,
    done: AtomicU64,
    total: u64,
}

impl Setup<'_> {
    /// Writes the five lists. Returns the verifying key's bytes, and L's scalar for each variable.
    fn standard(&self, lagrange: &[Scalar]) -> Result<(Vec<u8>, Vec<Scalar>)> {
        let (shape, Trapdoor { alpha, beta, gamma, delta, tau }) = (self.circuit.shape, *self.trapdoor);
        let [mut mixed, mut b] = self.pool.install(|| {
            let column = |matrix: usize| {
                let mut sums = zeros(shape.variables());
                add_transposed(self.circuit, matrix, lagrange, &mut sums);
                sums
            };
            rayon::join(|| column(A), || column(B)).into()
        });
        self.sparse_lists(&[Query::A], A, &mixed)?;
        self.sparse_lists(&[Query::BG1, Query::BG2], B, &b)?;

        let delta_inverse = inverse(delta);
        let ic = self.pool.install(|| {
            mixed.par_iter_mut().zip(&mut b).for_each(|(a, b)| *a = *a * beta + *b * alpha);
            drop(b);
            add_transposed(self.circuit, C, lagrange, &mut mixed);
            if let Some(index) = mixed[shape.inputs..].par_iter().position_first(Scalar::is_zero_vartime) {
                return Err(Error::Input(format!(
                    "private variable {index} is in no row of the circuit; constrain it"
                )));
            }
            let (inputs, aux) = mixed.split_at_mut(shape.inputs);
            aux.par_iter_mut().for_each(|value| *value *= delta_inverse);
            let gamma_inverse = inverse(gamma);
            Ok(inputs.iter_mut().map(|value| std::mem::take(value) * gamma_inverse).collect::<Vec<_>>())
        })?;
        self.list(Query::L, |first, scalars| scalars.copy_from_slice(&mixed[shape.inputs + first..][..scalars.len()]))?;

        let scale = self.trapdoor.vanishing(shape.domain()) * delta_inverse;
        self.list(Query::H, |first, scalars| {
            let mut next = scale * power(tau, first);
            for scalar in scalars {
                *scalar = next;
                next *= tau;
            }
        })?;

        let g1 = |scalar: Scalar| G1Affine::from(G1Affine::generator() * scalar).to_uncompressed();
        let g2 = |scalar: Scalar| G2Affine::from(G2Affine::generator() * scalar).to_uncompressed();
        let (count, mut points) = ((ic.len() as u32).to_be_bytes(), vec![0; ic.len() * G1_BYTES]);
        self.backend.g1_multiples(&ic, Encoding::Standard, &mut points)?;
        let key = [&g1(alpha)[..], &g1(beta), &g2(beta), &g2(gamma), &g1(delta), &g2(delta), &count, &points].concat();
        Ok((key, mixed))
    }

    /// Writes the derived key, whose scalars follow from the trapdoor by the maps that the public route
    /// applies to points. `H'` is the list H, padded with a zero and divided by n.
    fn derived(
        &self,
        writer: &DerivedWriter,
        recipe: &Recipe,
        mut rows: Vec<Scalar>,
        mut l: Vec<Scalar>,
    ) -> Result<()> {
        let write = |list: List, scalars: &[Scalar]| {
            self.in_chunks(scalars.len(), |first, count, _, bytes| {
                bytes.resize(count * G1_BYTES, 0);
                self.backend.g1_multiples(&scalars[first..][..count], Encoding::Native, bytes)?;
                writer.write(list, first, bytes)
            })
        };
        let (size, tau, offsets) = (rows.len(), self.trapdoor.tau, &recipe.offsets);
        let scale = self.trapdoor.vanishing(size) * inverse(self.trapdoor.delta) * size_inverse(size);

        // G = iNTT(H'). All n powers of tau would give the Lagrange values, so the last one's share is taken out.
        let last = power(tau, size - 1) * size_inverse(size);
        self.pool.install(|| with_powers(&mut rows, root(size, false), |g, _, omega| *g = (*g - last * omega) * scale));
        write(List::G, &rows)?;

        // L' gains B's transpose times iNTT(k * NTT(a0 * G)), and A's times the same of b0.
        for (offset, matrix) in [(A, B), (B, A)].into_iter().filter(|&(offset, _)| offsets.count(offset) > 0) {
            let scaled = rows.par_iter().enumerate().map(|(row, g)| g * offsets::scalar(offsets.get(offset, row)));
            let mut part: Vec<_> = self.pool.install(|| scaled.collect());
            self.backend.ntt(&mut part, false)?;
            self.pool
                .install(|| part.par_iter_mut().enumerate().for_each(|(k, value)| *value *= Scalar::from(k as u64)));
            self.backend.ntt(&mut part, true)?;
            self.pool.install(|| add_transposed(self.circuit, matrix, &part, &mut l));
        }

        // And it loses C's transpose times iNTT(k * H').
        self.pool.install(|| with_powers(&mut rows, tau, |h, k, power| *h = -(power * scale * Scalar::from(k as u64))));
        rows[size - 1] = Scalar::ZERO;
        self.backend.ntt(&mut rows, true)?;
        self.pool.install(|| add_transposed(self.circuit, C, &rows, &mut l));
        if !recipe.folds() {
            return write(List::L, &l);
        }
        drop(rows);

        let linear = Linear::of(self.circuit);
        write(List::L, &self.folded(&linear, l, &recipe.in_l(self.circuit)))?;
        let mut a = self.pool.install(|| zeros(self.circuit.shape.variables()));
        self.pool.install(|| add_transposed(self.circuit, A, &self.trapdoor.lagrange(size), &mut a));
        write(List::A, &self.folded(&linear, a, &recipe.in_a(self.circuit)))
    }

    /// Moves each linear variable's scalar to the terms of its sum, and gives those of the `kept` variables.
    fn folded(&self, linear: &Linear, mut scalars: Vec<Scalar>, kept: &[u64]) -> Vec<Scalar> {
        self.pool.install(|| {
            let mut rows = zeros(self.circuit.shape.rows);
            linear.rows().for_each(|(row, variable)| rows[row] = scalars[variable]);
            add_transposed(self.circuit, A, &rows, &mut scalars);
        });
        set_bits(kept).map(|variable| scalars[variable]).collect()
    }

    /// Writes lists that have a point for each variable of a matrix.
    fn sparse_lists(&self, queries: &[Query], matrix: usize, values: &[Scalar]) -> Result<()> {
        let density = self.circuit.density(matrix);
        let chunk_starts: Vec<_> = set_bits(&density).step_by(CHUNK).collect();
        queries.iter().try_for_each(|&query| {
            self.list(query, |first, scalars| {
                let variables = set_bits_from(&density, chunk_starts[first / CHUNK]);
                scalars.iter_mut().zip(variables).for_each(|(scalar, variable)| *scalar = values[variable]);
            })
        })
    }

    /// Writes a list. `fill` gives the scalars of the chunk that begins at an entry.
    fn list(&self, query: Query, fill: impl Fn(usize, &mut [Scalar]) + Sync) -> Result<()> {
        self.in_chunks(self.lengths[query as usize], |first, count, scalars, bytes| {
            scalars.resize(count, Scalar::ZERO);
            bytes.resize(count * query.point_bytes(), 0);
            fill(first, scalars);
            match query {
                Query::BG2 => self.backend.g2_multiples(scalars, bytes)?,
                _ => self.backend.g1_multiples(scalars, Encoding::Standard, bytes)?,
            }
            self.params.write_at(bytes, (self.starts[query as usize] + first * query.point_bytes()) as u64)
        })
    }

    /// Calls `work` with each chunk's first entry and length, and two buffers of the calling thread.
    ///
    /// These are plain threads, since a pool's would take up further chunks while they wait for the backend.
    fn in_chunks(
        &self,
        length: usize,
        work: impl Fn(usize, usize, &mut Vec<Scalar>, &mut Vec<u8>) -> Result<()> + Sync,
    ) -> Result<()> {
        let next = AtomicUsize::new(0);
        let writer = || {
            let (mut scalars, mut bytes) = (Vec::new(), Vec::new());
            loop {
                let first = next.fetch_add(CHUNK, Relaxed);
                let count = length.saturating_sub(first).min(CHUNK);
                if count == 0 {
                    return Ok(());
                }
                work(first, count, &mut scalars, &mut bytes).inspect_err(|_| next.store(length, Relaxed))?;
                (self.report)(STAGE, self.done.fetch_add(count as u64, Relaxed) + count as u64, self.total);
            }
        };
        let threads = self.pool.current_num_threads().min(MAX_WRITERS).min(length.div_ceil(CHUNK));
        std::thread::scope(|scope| {
            let writers: Vec<_> = (0..threads).map(|_| scope.spawn(writer)).collect();
            writers.into_iter().try_for_each(|writer| joined(writer.join()))
        })
    }
}

#[cfg(test)]
mod tests;
