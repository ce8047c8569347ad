//! Computes a derived key from the parameter file alone, by two to six transforms over the group.
//!
//! With `F` the transform and `F'` its inverse without the division by `n`, and `H` padded with the identity:
//!
//! ```text
//! G  = F'(H / n^2)
//! L' = L + (B^t F'(n * k * F(a0 * G)) + A^t F'(n * k * F(b0 * G)) - C^t F'(k * H)) / n^2
//! ```
//!
//! So only two vectors are multiplied by a full-size scalar. A key for other offsets has the same G, and its L' lacks
//! only the terms for the difference. Last, the linear variables are folded, if the recipe says so.

mod checkpoint;
mod fold;
mod linear;
mod lists;
mod run;

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use rayon::prelude::*;

use self::checkpoint::Checkpoints;
use self::lists::Lists;
use self::run::{Run, Source};
use crate::backend::arithmetic::Arithmetic;
use crate::backend::cpu;
use crate::error::{Error, Result};
use crate::groth16::cache::REJECTED;
use crate::groth16::check::fit;
use crate::groth16::derived::{Binding, CHUNK_POINTS, DerivedFile, DerivedWriter, List};
use crate::groth16::params::{G1_BYTES, ParamFile, Query};
use crate::groth16::recipe::Recipe;
use crate::r1cs::compiled::{A, Compiled, bits_between, set_bits, set_bits_from};
use crate::sys::files;
use crate::sys::limit::Limits;
use crate::sys::progress::Report;

/// What a derivation keeps to.
#[derive(Clone, Copy)]
pub struct Terms {
    /// The least time between checkpoints.
    pub interval: Duration,
    /// The cap on host memory.
    pub memory: Option<u64>,
}

impl Terms {
    pub const USUAL: Self = Self { interval: Duration::from_secs(60), memory: None };
}

/// Leaves the derived key in the cache, unless an intact one is there, and returns its path. A run that
/// is interrupted goes on from its last checkpoint.
pub fn derive(
    terms: Terms,
    backend: &dyn Arithmetic,
    parameters: &ParamFile,
    (circuit, recipe): (&Compiled, &Recipe),
    cache_dir: &Path,
    report: Report,
) -> Result<PathBuf> {
    fit(parameters, circuit)?;
    let pool = &cpu::Pool::start("rp-derive", 0)?;
    let intact = |binding: Binding| pool.install(|| intact(binding, cache_dir, parameters, circuit));
    let binding = Binding::with_recipe(&parameters.vk_digest, circuit, recipe);
    if intact(binding)?.is_some() {
        Checkpoints::clear(cache_dir, &binding, pool);
        return Ok(binding.path(cache_dir));
    }
    // The sums, the vector that is being transformed, perhaps the backend's copy of that, and G or the vector that is being
    // folded. Before the sums are touched, H in both its orders takes their place.
    let (domain, what) = (circuit.shape.domain(), "deriving this key");
    let vectors = 2 + usize::from(backend.copies_on_host(domain));
    let needed = ((vectors * domain + circuit.shape.variables()).max(3 * domain) * G1_BYTES) as u64;
    if let Some(available) = terms.memory.filter(|&cap| cap < needed) {
        let remedy = "raise RINGPROVER_MEMORY, or derive it on another machine and use `params import`";
        return Err(Error::memory(what, needed, available, remedy));
    }
    Limits::of_process().require(what, needed)?;

    // The last checkpoints, G and the sums, stay until the key is in place.
    let checkpoints = ((domain + circuit.shape.variables()) * G1_BYTES) as u64;
    make_room(&binding, checkpoints.saturating_sub(Checkpoints::bytes(cache_dir, &binding)), cache_dir)?;

    // A key that has given wrong proofs may have had its wrong points from version 1.
    let was_rejected = binding.path(cache_dir).with_extension(REJECTED).exists();
    let first_version = Some(Binding::new(&parameters.vk_digest, circuit)).filter(|&it| it != binding && !was_rejected);
    if first_version.is_some_and(|first| Checkpoints::exist(cache_dir, &first)) {
        derive(terms, backend, parameters, (circuit, &Recipe::first(circuit)), cache_dir, report)?;
    }
    let checkpoints = Checkpoints::open(cache_dir, &binding, terms.interval, pool)?;
    report("reading the parameters", 0, 0);
    let shortcut = |first| {
        let unread = |error: &Error| log::warn!("{error}, so the key is derived from the parameter file");
        intact(first).inspect_err(unread).ok().flatten()
    };
    let source = match first_version.and_then(shortcut) {
        Some(key) => Source::Key(key.recipe(circuit)?.offsets, key),
        None => Source::Parameters(pool.install(|| Lists::new(parameters, &[Query::H, Query::L]))?),
    };
    checkpoints.continue_from(source.origin())?;
    let run = Run { backend, source, circuit, offsets: &recipe.offsets, pool, checkpoints, report };
    let [g, l] = run.lists()?;
    let writer = DerivedWriter::create(cache_dir, binding, recipe)?;
    pool.install(|| write(&writer, List::G, g, &bits_between(0, domain)))?;
    let fold_and_write = |list, stage, mut points: Vec<u8>, kept: Vec<u64>| {
        if recipe.folds() {
            linear::fold(backend, pool, circuit, &mut points, |done, all| report(stage, done as u64, all as u64))?;
        }
        pool.install(|| write(&writer, list, points, &kept))
    };
    fold_and_write(List::L, "deriving 5/5: linear variables of L", l, recipe.in_l(circuit))?;
    if recipe.folds() {
        let variables = circuit.shape.variables();
        let a =
            pool.install(|| Lists::new(parameters, &[Query::A])?.spread(Query::A, &circuit.density(A), variables))?;
        fold_and_write(List::A, "deriving 5/5: linear variables of A", a, recipe.in_a(circuit))?;
    }
    let path = writer.commit(true)?;
    run.checkpoints.close();
    Ok(path)
}

/// Writes a list: those of some points whose bits are set.
fn write(writer: &DerivedWriter, list: List, points: Vec<u8>, kept: &[u64]) -> Result<()> {
    let (points, starts) = (points.as_chunks::<G1_BYTES>().0, set_bits(kept).step_by(CHUNK_POINTS).collect::<Vec<_>>());
    starts.into_par_iter().enumerate().try_for_each(|(chunk, start)| {
        let points: Vec<_> = set_bits_from(kept, start).take(CHUNK_POINTS).map(|index| points[index]).collect();
        writer.write(list, chunk * CHUNK_POINTS, points.as_flattened())
    })
}

/// Fails now if the disk cannot take the key and `more`. A file that it would replace goes early, if that makes room.
fn make_room(binding: &Binding, more: u64, cache_dir: &Path) -> Result<()> {
    let (path, needed) = (binding.path(cache_dir), binding.length() + more);
    let disk = cache_dir.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
    let Some(free) = disk.map(|disk| disk.f_bavail * disk.f_frsize).filter(|&free| free < needed) else {
        return Ok(());
    };
    if free + files::bytes_under(&path) >= needed && std::fs::remove_file(&path).is_ok() {
        return Ok(());
    }
    let (needed, free) = (ByteSize(needed), ByteSize(free));
    let problem =
        format!("deriving it takes {needed} more, and its disk has {free}; make room there, or set RINGPROVER_CACHE");
    Err(Error::Io { path, problem })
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
        file.recipe(circuit).and_then(|_| check(&file)).map(|()| file)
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
    List::ALL.into_iter().try_for_each(|list| {
        (0..file.count(list)).into_par_iter().step_by(CHUNK_POINTS).try_for_each_init(Vec::new, |buffer, first| {
            buffer.resize((file.count(list) - first).min(CHUNK_POINTS) * G1_BYTES, 0);
            file.read(list, first, buffer)
        })
    })
}

#[cfg(test)]
mod tests;
