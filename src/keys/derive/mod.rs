//! Computes a derived key from the parameter file alone, by four or six transforms over the group.
//!
//! With `F` the transform and `F'` its inverse without the division by `n`, and `H` padded with the identity:
//!
//! ```text
//! G  = F'(H / n^2)
//! L' = L + (B^t F'(n * k * F(a0 * G)) + A^t F'(n * k * F(b0 * G)) - C^t F'(k * H)) / n^2
//! ```
//!
//! So only two vectors are multiplied by a full-size scalar. A key for other offsets has the same G, and its L' lacks
//! only the terms for the difference.

mod checkpoint;
mod fold;
mod lists;
mod run;

use std::path::{Path, PathBuf};
use std::time::Duration;

use rayon::prelude::*;

use self::checkpoint::Checkpoints;
use self::lists::Lists;
use self::run::{CHUNK_BYTES, Run, Source};
use crate::backend::arithmetic::Arithmetic;
use crate::backend::cpu;
use crate::error::{Error, Result};
use crate::groth16::check::fit;
use crate::groth16::derived::{Binding, CHUNK_POINTS, DerivedFile, DerivedWriter, List};
use crate::groth16::params::{G1_BYTES, ParamFile};
use crate::r1cs::compiled::Compiled;
use crate::r1cs::offsets::Offsets;
use crate::sys::limit::Limits;
use crate::sys::progress::Report;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);

/// Leaves the derived key in the cache, unless an intact one is there, and returns its path. A run that
/// is interrupted goes on from its last checkpoint.
pub fn derive(
    backend: &dyn Arithmetic,
    parameters: &ParamFile,
    (circuit, offsets): (&Compiled, &Offsets),
    cache_dir: &Path,
    report: Report,
) -> Result<PathBuf> {
    derive_with(CHECKPOINT_INTERVAL, backend, parameters, (circuit, offsets), cache_dir, report)
}

fn derive_with(
    interval: Duration,
    backend: &dyn Arithmetic,
    parameters: &ParamFile,
    (circuit, offsets): (&Compiled, &Offsets),
    cache_dir: &Path,
    report: Report,
) -> Result<PathBuf> {
    fit(parameters, circuit)?;
    let pool = &cpu::Pool::start("rp-derive", 0)?;
    let intact = |binding: Binding| pool.install(|| intact(binding, cache_dir, parameters, circuit));
    let binding = Binding::with_offsets(&parameters.vk_digest, circuit, offsets);
    if intact(binding)?.is_some() {
        Checkpoints::clear(cache_dir, &binding, pool);
        return Ok(binding.path(cache_dir));
    }
    // G, the sums and the vector that is being transformed.
    let held = (2 * circuit.shape.domain() + circuit.shape.variables()) * G1_BYTES;
    Limits::of_process().require("deriving this key", held as u64)?;

    let first_version = Some(Binding::new(&parameters.vk_digest, circuit)).filter(|&first| first != binding);
    if first_version.is_some_and(|first| Checkpoints::exist(cache_dir, &first)) {
        derive_with(interval, backend, parameters, (circuit, &Offsets::boolean(circuit)), cache_dir, report)?;
    }
    let mut checkpoints = Checkpoints::open(cache_dir, &binding, interval, pool)?;
    report("reading the parameters", 0, 0);
    let source = match first_version.map(intact).transpose()?.flatten() {
        Some(key) => Source::Key(key.offsets(circuit)?, key),
        None => Source::Parameters(pool.install(|| Lists::new(parameters))?),
    };
    checkpoints.continue_from(source.origin())?;
    let mut run = Run { backend, source, circuit, offsets, pool, checkpoints, report };
    let [g, l] = run.lists()?;
    let writer = DerivedWriter::create(cache_dir, binding, offsets)?;
    for (list, points) in [(List::G, g), (List::L, l)] {
        let write = |(chunk, points)| writer.write(list, chunk * CHUNK_POINTS, points);
        pool.install(|| points.par_chunks(CHUNK_BYTES).enumerate().try_for_each(write))?;
    }
    let path = writer.commit(true)?;
    run.checkpoints.close();
    Ok(path)
}

/// The key in the cache, if it is there and sound.
fn intact(
    binding: Binding,
    cache_dir: &Path,
    parameters: &ParamFile,
    circuit: &Compiled,
) -> Result<Option<DerivedFile>> {
    let path = binding.path(cache_dir);
    if !path.exists() {
        return Ok(None);
    }
    let open = || {
        let file = DerivedFile::open(&path, parameters, circuit)?;
        file.offsets(circuit).and_then(|_| check(&file)).map(|()| file)
    };
    match open() {
        Ok(file) if file.binding() == binding => return Ok(Some(file)),
        // A key that cannot be read may well be sound.
        Err(error @ Error::Io { .. }) => return Err(error),
        _ => log::warn!("{} is damaged or of another version, so it is derived again", path.display()),
    }
    Ok(None)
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

#[cfg(test)]
mod tests;
