//! Takes a derived key from anyone, once it has been checked against the parameter file. docs/mathematics.md derives the check.

use std::path::{Path, PathBuf};

use blstrs::{Fp, G1Projective, Scalar};
use ff::Field;
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha20Rng;
use rayon::prelude::*;

use crate::backend::arithmetic::Arithmetic;
use crate::backend::cpu::pages;
use crate::backend::cpu::point::{Base, Point};
use crate::error::{Error, Result};
use crate::groth16::check::fit;
use crate::groth16::derived::{Binding, CHUNK_POINTS, DerivedFile, DerivedWriter, List};
use crate::groth16::domain::size_inverse;
use crate::groth16::params::{G1_BYTES, ParamFile, Query};
use crate::groth16::recipe::Recipe;
use crate::r1cs::compiled::{A, B, C, Compiled, set_bits};
use crate::r1cs::linear::Linear;
use crate::r1cs::offsets::{Offsets, scalar};
use crate::sys::limit::Limits;
use crate::sys::progress::Report;

/// The points that are read at once.
const STRETCH: usize = 64 * CHUNK_POINTS;

/// Checks `file` and writes it to the cache, in the current pool. The bytes that are written are those that were checked.
pub fn import(
    backend: &dyn Arithmetic,
    parameters: &ParamFile,
    (circuit, recipe): (&Compiled, &Recipe),
    (file, cache_dir): (&Path, &Path),
    report: Report,
) -> Result<PathBuf> {
    fit(parameters, circuit)?;
    let wrong = |why: &str| Error::parameters(file, format!("{why}; nothing was imported"));
    let key = DerivedFile::open_foreign(file, parameters, circuit)?;
    let (theirs, shape) = (key.recipe(circuit)?, circuit.shape);
    if theirs != *recipe && theirs != Recipe::first(circuit) {
        return Err(wrong("it is for other offsets or folded variables than this release's"));
    }
    Limits::of_process().require("checking this key", (32 * shape.variables() + 72 * shape.domain()) as u64)?;

    let writer =
        DerivedWriter::create(cache_dir, Binding::with_recipe(&parameters.vk_digest, circuit, &theirs), &theirs)?;
    let (rho, mut sigma) = (random(shape.domain()), random(shape.variables()));
    if theirs.folds() {
        // Folded lists are right for the vectors that meet the linear variables' rows, as every witness does.
        let sums = product(circuit, A, &sigma);
        Linear::of(circuit).rows().for_each(|(row, variable)| sigma[variable] = sums[row]);
    }
    let (mut done, total) = (0, List::ALL.iter().map(|&list| key.count(list) as u64).sum());
    let mut take = |list: List, weights: &[Scalar]| {
        in_stretches(weights, |first, bytes, weights| {
            report("checking the key's points", done, total);
            done += weights.len() as u64;
            read_on_curve(&key, list, first, bytes)?;
            let write = || writer.write(list, first, bytes);
            let weigh = || backend.g1_in_subgroup(bytes)?.then(|| backend.g1_sum(bytes, weights)).transpose();
            let (written, sum) = rayon::join(write, weigh);
            written
                .and(sum.map_err(Error::from))?
                .ok_or_else(|| wrong("it has a point outside the curve's prime-order subgroup"))
        })
    };
    let sum = |query, weights: &[Scalar]| {
        in_stretches(weights, |first, bytes, weights| {
            read_natively(parameters, query, first, bytes)?;
            Ok(backend.g1_sum(bytes, weights)?)
        })
    };
    let differs = || wrong("its points are not those that this parameter file gives");
    let mut of_key = take(List::G, &rho)?;
    if theirs.folds() {
        let weights = |variables: Vec<u64>| set_bits(&variables).map(|variable| sigma[variable]).collect::<Vec<_>>();
        of_key += take(List::L, &weights(theirs.in_l(circuit)))?;
        let of_folded = take(List::A, &weights(theirs.in_a(circuit)))?;
        if of_folded != sum(Query::A, &weights(circuit.density(A)))? {
            return Err(differs());
        }
    } else {
        of_key += take(List::L, &sigma)?;
    }

    report("weighing the circuit's rows", 0, 0);
    let of_h = weights_of_h(backend, (circuit, &theirs.offsets), rho, &sigma)?;
    report("comparing it with the parameters", 0, 0);
    if of_key != sum(Query::L, &sigma[shape.inputs..])? + sum(Query::H, &of_h[..of_h.len() - 1])? {
        return Err(differs());
    }
    writer.commit(true)
}

/// Scalars of 128 random bits.
fn random(count: usize) -> Vec<Scalar> {
    let draw = |generator: &mut ChaCha20Rng, _| {
        Scalar::from_u64s_le(&[generator.next_u64(), generator.next_u64(), 0, 0]).unwrap()
    };
    pages::collect((0..count).into_par_iter().with_min_len(CHUNK_POINTS).map_init(ChaCha20Rng::from_entropy, draw))
}

/// In its one native encoding. Points with `x = 0` have order three, and the kernels take them for the identity.
fn is_on_curve(bytes: &[u8]) -> bool {
    let (point, modulus) = (Point::from_native(bytes), Fp::char());
    let is_reduced = bytes.chunks_exact(G1_BYTES / 2).all(|value| value.iter().rev().lt(modulus.iter().rev()));
    is_reduced && point.is_valid() && point.x.is_zero_vartime() == point.is_identity()
}

/// `iNTT(rho + a0 * T(B sigma) + b0 * T(A sigma) - T(C sigma)) / n`.
fn weights_of_h(
    backend: &dyn Arithmetic,
    (circuit, offsets): (&Compiled, &Offsets),
    rho: Vec<Scalar>,
    sigma: &[Scalar],
) -> Result<Vec<Scalar>> {
    let mut total = rho;
    let factors = [-1, 0, 1, 2].map(scalar);
    for (matrix, other) in [(B, Some(A)), (A, Some(B)), (C, None)] {
        if other.is_some_and(|other| offsets.count(other) == 0) {
            continue;
        }
        let mut rows = product(circuit, matrix, sigma);
        backend.ntt(&mut rows, true)?;
        rows.par_iter_mut().enumerate().for_each(|(k, value)| *value *= Scalar::from(k as u64));
        backend.ntt(&mut rows, false)?;
        let factor = |row| factors[(other.map_or(-1, |other| offsets.get(other, row)) + 1) as usize];
        total.par_iter_mut().zip(rows).enumerate().for_each(|(row, (total, value))| *total += factor(row) * value);
    }
    backend.ntt(&mut total, true)?;
    let inverse = size_inverse(total.len());
    total.par_iter_mut().for_each(|value| *value *= inverse);
    Ok(total)
}

/// A matrix times a vector, padded to the domain.
fn product(circuit: &Compiled, matrix: usize, vector: &[Scalar]) -> Vec<Scalar> {
    let mut rows = pages::collect(rayon::iter::repeat_n(Scalar::ZERO, circuit.shape.domain()));
    for instance in &circuit.instances {
        let block = &circuit.blocks[instance.block as usize];
        let term = |(column, code): (u32, u32)| {
            let value = vector[instance.variable(block, column) as usize];
            if code == 0 { value } else { value * circuit.coefficients[code as usize] }
        };
        let own = &mut rows[instance.first_row as usize..][..block.rows()];
        own.par_iter_mut()
            .with_min_len(256)
            .enumerate()
            .for_each(|(row, value)| *value = block.matrices[matrix].row(row).map(term).sum());
    }
    rows
}

/// The total of `weigh`, which is given each stretch's first position, room for its points, and their weights.
fn in_stretches(
    weights: &[Scalar],
    mut weigh: impl FnMut(usize, &mut [u8], &[Scalar]) -> Result<G1Projective>,
) -> Result<G1Projective> {
    let mut bytes = Vec::new();
    let stretch = |(first, weights): (usize, &[Scalar])| {
        bytes.resize(weights.len() * G1_BYTES, 0);
        weigh(first, &mut bytes, weights)
    };
    (0..).step_by(STRETCH).zip(weights.chunks(STRETCH)).map(stretch).sum()
}

/// Cuts a stretch into chunks, each with its first point's position.
fn chunks(first: usize, bytes: &mut [u8]) -> impl ParallelIterator<Item = (usize, &mut [u8])> {
    let chunks = bytes.par_chunks_mut(CHUNK_POINTS * G1_BYTES).enumerate();
    chunks.map(move |(chunk, bytes)| (first + chunk * CHUNK_POINTS, bytes))
}

fn read_on_curve(key: &DerivedFile, list: List, first: usize, bytes: &mut [u8]) -> Result<()> {
    chunks(first, bytes).try_for_each(|(first, bytes)| {
        key.read(list, first, bytes)?;
        let bad = bytes.chunks_exact(G1_BYTES).position(|point| !is_on_curve(point));
        bad.map_or(Ok(()), |index| Err(key.bad_point(list, first + index)))
    })
}

fn read_natively(parameters: &ParamFile, query: Query, first: usize, bytes: &mut [u8]) -> Result<()> {
    chunks(first, bytes).try_for_each(|(first, bytes)| {
        parameters.read(query, first, bytes)?;
        bytes.chunks_exact_mut(G1_BYTES).zip(first..).try_for_each(|(bytes, index)| {
            Fp::decode(bytes).map(|point| point.to_native(bytes)).ok_or_else(|| parameters.bad_point(query, index))
        })
    })
}
