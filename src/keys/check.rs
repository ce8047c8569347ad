//! Whether the files in a parameter folder are whole, and whether they are the published ones.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::filecoin::kind::CircuitId;
use crate::filecoin::published::digest_for;
use crate::filecoin::sizes::sizes;
use crate::filecoin::{Kind, SectorSize, parameter_files};
use crate::groth16::check::{fit_sizes, key_beside, on_curve};
use crate::groth16::params::{G1_BYTES, G2_BYTES, KEY_HEAD_BYTES, ParamFile, Query};
use crate::sys::progress::Report;

const CHUNK_POINTS: usize = 1 << 14;
/// The points of each list that a quick check reads, beside its last. They find the holes of an unfinished download.
const SAMPLED_POINTS: usize = 64;

/// What a file was found to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Every byte is the published file's.
    Published,
    /// It is whole and starts with the published verifying key. Its lists were only sampled.
    PublishedKey,
    /// It is whole, and comes from another setup than Filecoin's.
    Unpublished,
    /// What is wrong, and what to do.
    Damaged(String),
    /// This user may not read it.
    Unreadable,
}

/// One file of a parameter folder.
#[derive(Clone, Debug)]
pub struct Finding {
    /// The file.
    pub path: PathBuf,
    /// Its circuit, if it is one that this crate proves.
    pub circuit: Option<(Kind, SectorSize)>,
    /// Its length.
    pub bytes: u64,
    /// What it is.
    pub condition: Condition,
}

/// Examines each `.params`, `.vk` and `.srs` file in `dir`. With `thorough` it reads every byte: a published
/// file must have its digest, and any other must consist of points of the curve.
pub fn check_parameters(dir: &Path, thorough: bool, report: Report) -> Result<Vec<Finding>> {
    check_against(&digest_for, dir, thorough, report)
}

/// Checks that a circuit's two files are from one setup, if both are there.
pub fn check_key_pair(kind: Kind, size: SectorSize, dir: &Path) -> Result<()> {
    let [lists, key] = parameter_files(kind, size, dir);
    ParamFile::open(&lists).map_or(Ok(()), |file| key_beside(&file, digest_for(&key)))
}

/// The first 16 bytes of the BLAKE2b-512 digest that a file of this name should have.
pub(super) type Digests<'a> = &'a (dyn Fn(&Path) -> Option<[u8; 16]> + Sync);

pub(super) fn check_against(digests: Digests, dir: &Path, thorough: bool, report: Report) -> Result<Vec<Finding>> {
    let entries = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries
        .map_err(|error| Error::io(dir, "list the folder that FIL_PROOFS_PARAMETER_CACHE should name", &error))?;
    paths.retain(|path| ["params", "vk", "srs"].contains(&extension(path)));

    let length = |path: &PathBuf| fs::metadata(path).map_or(0, |found| found.len());
    let (done, total) = (AtomicU64::new(0), paths.iter().map(length).sum());
    let advance = |bytes: usize| report("reading parameters", done.fetch_add(bytes as u64, Relaxed), total);
    let examine = |path: &PathBuf| {
        let circuit = circuit_of(dir, path);
        let condition = match extension(path) {
            _ if File::open(path).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) => {
                Ok(Condition::Unreadable)
            }
            "params" => check_lists(digests, (path, circuit), thorough, &advance),
            "vk" => check_key(digests, path, &advance),
            _ => check_aggregation_key(digests, path, &advance),
        };
        let condition = condition.unwrap_or_else(|error| match error {
            Error::Parameters { problem, .. } | Error::Io { problem, .. } => Condition::Damaged(problem),
            other => Condition::Damaged(other.to_string()),
        });
        Finding { path: path.clone(), circuit, bytes: length(path), condition }
    };
    let mut findings: Vec<_> = paths.par_iter().map(examine).collect();
    findings.sort_by_key(|finding| (finding.circuit.is_none(), finding.circuit, finding.path.clone()));
    Ok(findings)
}

/// Told the bytes just read.
type Advance<'a> = &'a (dyn Fn(usize) + Sync);

fn extension(path: &Path) -> &str {
    path.extension().and_then(|extension| extension.to_str()).unwrap_or_default()
}

pub(super) fn circuit_of(dir: &Path, path: &Path) -> Option<(Kind, SectorSize)> {
    let mut circuits = CircuitId::all().map(|CircuitId(kind, size)| (kind, size));
    circuits.find(|&(kind, size)| parameter_files(kind, size, dir).iter().any(|file| file == path))
}

fn is_published(digests: Digests, path: &Path, digest: &[u8; 64]) -> bool {
    digests(path).is_some_and(|published| digest.starts_with(&published))
}

/// Fails if `path` is the one at fault in a pair from different setups.
fn check_pair(digests: Digests, path: &Path, lists: &ParamFile) -> Result<()> {
    match key_beside(lists, digests(&path.with_extension("vk"))) {
        Err(Error::Parameters { path: culprit, .. }) if culprit != path => Ok(()),
        found => found,
    }
}

fn digest(path: &Path, advance: Advance) -> Result<[u8; 64]> {
    let hash = || {
        let (mut file, mut state, mut chunk) = (File::open(path)?, blake2b_simd::State::new(), vec![0; 4 << 20]);
        while let count @ 1.. = file.read(&mut chunk)? {
            state.update(&chunk[..count]);
            advance(count);
        }
        Ok(*state.finalize().as_array())
    };
    hash().map_err(|error: io::Error| Error::io(path, "read it", &error))
}

fn check_lists(
    digests: Digests,
    (path, circuit): (&Path, Option<(Kind, SectorSize)>),
    thorough: bool,
    advance: Advance,
) -> Result<Condition> {
    let file = ParamFile::open(path)?;
    circuit.map_or_else(|| check_counts(&file), |(kind, size)| fit_sizes(&file, &sizes(kind, size).0))?;
    check_pair(digests, path, &file)?;
    let has_published_key = is_published(digests, &path.with_extension("vk"), &file.vk_digest);
    if has_published_key && thorough {
        if !is_published(digests, path, &digest(path, advance)?) {
            return Err(Error::damaged(path, "it has the published verifying key, but not the published digest"));
        }
        return Ok(Condition::Published);
    }
    for query in Query::ALL {
        let count = file.count(query);
        let (step, run) = if thorough { (CHUNK_POINTS, CHUNK_POINTS) } else { (count / SAMPLED_POINTS + 1, 1) };
        let starts = (0..count).into_par_iter().step_by(step).chain(count.checked_sub(1));
        starts.try_for_each(|first| {
            let points = first..count.min(first + run);
            advance(points.len() * query.point_bytes());
            on_curve(&file, query, points)
        })?;
    }
    Ok(if has_published_key { Condition::PublishedKey } else { Condition::Unpublished })
}

/// What holds for every circuit. A file that was allotted its length and then only partly filled has counts of zero.
fn check_counts(file: &ParamFile) -> Result<()> {
    let [h, l, a, b_g1, b_g2] = Query::ALL.map(|query| file.count(query));
    let inputs = file.vk.ic.len();
    if (h + 1).is_power_of_two() && (inputs..=inputs + l).contains(&a) && b_g1 == b_g2 && b_g1 <= inputs + l {
        return Ok(());
    }
    Err(Error::damaged(file.path(), format!("no circuit has its lists of {h}, {l}, {a}, {b_g1} and {b_g2} points")))
}

/// Checks that the file ends with lists whose points have these sizes, each after its count, from byte `at` on.
fn check_length(path: &Path, mut at: u64, point_bytes: &[usize]) -> Result<()> {
    let file = File::open(path).map_err(|error| Error::io(path, "open it", &error))?;
    let length = file.metadata().map_err(|error| Error::io(path, "read its length", &error))?.len();
    for &bytes in point_bytes {
        let mut count = [0; 4];
        file.read_exact_at(&mut count, at)
            .map_err(|_| Error::damaged(path, format!("it ends before byte {}", at + 4)))?;
        at += 4 + u64::from(u32::from_be_bytes(count)) * bytes as u64;
    }
    if at == length { Ok(()) } else { Err(Error::damaged(path, format!("it has {length} bytes instead of {at}"))) }
}

fn check_key(digests: Digests, path: &Path, advance: Advance) -> Result<Condition> {
    check_length(path, KEY_HEAD_BYTES, &[G1_BYTES])?;
    let is_published = is_published(digests, path, &digest(path, advance)?);
    if !is_published {
        (File::open(path).and_then(|file| VerifyingKey::<Bls12>::read(io::BufReader::new(file))))
            .map_err(|error| Error::damaged(path, format!("it is no verifying key ({error})")))?;
    }
    if let Ok(lists) = ParamFile::open(&path.with_extension("params")) {
        check_pair(digests, path, &lists)?;
    }
    Ok(if is_published { Condition::Published } else { Condition::Unpublished })
}

fn check_aggregation_key(digests: Digests, path: &Path, advance: Advance) -> Result<Condition> {
    check_length(path, 0, &[G1_BYTES, G1_BYTES, G2_BYTES, G2_BYTES].map(|uncompressed| uncompressed / 2))?;
    Ok(if is_published(digests, path, &digest(path, advance)?) { Condition::Published } else { Condition::Unpublished })
}
