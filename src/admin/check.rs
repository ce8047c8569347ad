//! Whether the files in a parameter folder are whole, and whether they are the published ones.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bellperson::groth16::VerifyingKey;
use blstrs::{Bls12, G1Affine, G2Affine};
use group::prime::PrimeCurveAffine;
use rayon::prelude::*;
use storage_proofs_core::parameter_cache::{PARAMETERS, SRS_PARAMETERS};

use super::parameter_files;
use crate::error::{Error, Result};
use crate::filecoin::{Kind, SectorSize};
use crate::groth16::params::{G1_BYTES, G2_BYTES, ParamFile, Query};
use crate::progress::Report;

const CHUNK_POINTS: usize = 1 << 14;
/// Where a verifying key's count of inputs is.
const KEY_HEAD_BYTES: u64 = 3 * (G1_BYTES + G2_BYTES) as u64;

/// What a file was found to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Every byte is the published file's.
    Published,
    /// It is whole and starts with the published verifying key. Its lists were not read.
    PublishedKey,
    /// It is whole, and comes from another setup than Filecoin's.
    Unpublished,
    /// What is wrong, and what to do.
    Damaged(String),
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
    let entries = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries
        .map_err(|error| Error::io(dir, "list the folder that FIL_PROOFS_PARAMETER_CACHE should name", &error))?;
    paths.retain(|path| ["params", "vk", "srs"].contains(&extension(path)));

    let length = |path: &PathBuf| fs::metadata(path).map_or(0, |found| found.len());
    let (done, total) = (AtomicU64::new(0), paths.iter().map(length).sum());
    let advance = |bytes: usize| report("reading parameters", done.fetch_add(bytes as u64, Relaxed), total);
    let examine = |path: &PathBuf| {
        let condition = match extension(path) {
            "params" => check_lists(path, thorough, &advance),
            "vk" => check_key(path, &advance),
            _ => check_aggregation_key(path, &advance),
        };
        let condition = condition.unwrap_or_else(|error| match error {
            Error::Parameters { problem, .. } | Error::Io { problem, .. } => Condition::Damaged(problem),
            other => Condition::Damaged(other.to_string()),
        });
        Finding { path: path.clone(), circuit: circuit_of(dir, path), bytes: length(path), condition }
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

fn circuit_of(dir: &Path, path: &Path) -> Option<(Kind, SectorSize)> {
    let mut circuits = Kind::ALL.iter().flat_map(|&kind| SectorSize::ALL.iter().map(move |&size| (kind, size)));
    circuits.find(|&(kind, size)| parameter_files(kind, size, dir).iter().any(|file| file == path))
}

/// Whether Filecoin publishes this BLAKE2b-512, cut to 16 bytes, under the file's name.
fn is_published(path: &Path, digest: &[u8; 64]) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    (PARAMETERS.get(name).or_else(|| SRS_PARAMETERS.get(name)))
        .is_some_and(|file| file.digest == hex::encode(&digest[..16]))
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

fn check_lists(path: &Path, thorough: bool, advance: Advance) -> Result<Condition> {
    let file = ParamFile::open(path)?;
    match (is_published(&path.with_extension("vk"), &file.vk_digest), thorough) {
        (true, false) => Ok(Condition::PublishedKey),
        (true, true) if is_published(path, &digest(path, advance)?) => Ok(Condition::Published),
        (true, true) => Err(Error::damaged(path, "it has the published verifying key, but not the published digest")),
        (false, false) => Ok(Condition::Unpublished),
        (false, true) => {
            Query::ALL.into_iter().try_for_each(|query| check_points(&file, query, advance))?;
            Ok(Condition::Unpublished)
        }
    }
}

fn check_points(file: &ParamFile, query: Query, advance: Advance) -> Result<()> {
    let is_point = |bytes: &[u8]| match (bytes.try_into(), bytes.try_into()) {
        (Ok(bytes), _) => {
            G1Affine::from_uncompressed_unchecked(bytes).into_option().is_some_and(|point| is_finite(&point))
        }
        (_, Ok(bytes)) => {
            G2Affine::from_uncompressed_unchecked(bytes).into_option().is_some_and(|point| is_finite(&point))
        }
        _ => false,
    };
    (0..file.count(query)).into_par_iter().step_by(CHUNK_POINTS).try_for_each(|first| {
        let mut chunk = vec![0; CHUNK_POINTS.min(file.count(query) - first) * query.point_bytes()];
        file.read(query, first, &mut chunk)?;
        advance(chunk.len());
        // The top bit would have the decoder take the point as compressed, and ignore half of it.
        let bad = chunk.chunks_exact(query.point_bytes()).position(|bytes| bytes[0] >= 0x80 || !is_point(bytes));
        bad.map_or(Ok(()), |index| Err(file.bad_point(query, first + index)))
    })
}

fn is_finite(point: &impl PrimeCurveAffine) -> bool {
    !bool::from(point.is_identity())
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

fn check_key(path: &Path, advance: Advance) -> Result<Condition> {
    check_length(path, KEY_HEAD_BYTES, &[G1_BYTES])?;
    let digest = digest(path, advance)?;
    let is_published = is_published(path, &digest);
    if !is_published {
        (File::open(path).and_then(|file| VerifyingKey::<Bls12>::read(io::BufReader::new(file))))
            .map_err(|error| Error::damaged(path, format!("it is no verifying key ({error})")))?;
    }
    if ParamFile::open(&path.with_extension("params")).is_ok_and(|lists| lists.vk_digest != digest) {
        let problem = "it is from another setup than the .params beside it; download both again".to_owned();
        return Err(Error::Parameters { path: path.to_owned(), problem });
    }
    Ok(if is_published { Condition::Published } else { Condition::Unpublished })
}

fn check_aggregation_key(path: &Path, advance: Advance) -> Result<Condition> {
    check_length(path, 0, &[G1_BYTES, G1_BYTES, G2_BYTES, G2_BYTES].map(|uncompressed| uncompressed / 2))?;
    Ok(if is_published(path, &digest(path, advance)?) { Condition::Published } else { Condition::Unpublished })
}
