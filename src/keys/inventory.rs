//! What the cache holds, and which of that the parameter files still use.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::check::circuit_of;
use crate::config::Config;
use crate::filecoin::{self, published};
use crate::groth16::cache::{REJECTED, kind_of_entry};
use crate::groth16::derived::name_prefix;
use crate::groth16::params::ParamFile;
use crate::sys::files;

/// One file or folder of the cache.
#[derive(Debug, Serialize)]
pub struct Item {
    /// Where it is.
    #[serde(serialize_with = "lossily")]
    pub path: PathBuf,
    /// With all that is in it.
    pub bytes: u64,
    /// `circuit`, `derived`, `deriving`, `rejected`, or `other` for what belongs to no key.
    pub kind: &'static str,
    /// Filecoin's circuit that it is for, if it is in use.
    pub circuit: Option<String>,
    /// Whether a parameter file that is there uses it. Anything `other` counts as in use.
    pub in_use: bool,
}

fn lossily<S: serde::Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&path.display())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Whether a folder has the parameters of any circuit that this release proves.
pub fn has_parameters(dir: &Path) -> bool {
    parameter_files_in(dir).iter().any(|file| circuit_of(dir, file).is_some())
}

fn parameter_files_in(dir: &Path) -> Vec<PathBuf> {
    entries(dir).into_iter().filter(|path| path.extension().is_some_and(|ending| ending == "params")).collect()
}

/// How the names of a parameter file's entries begin, and its circuit.
fn claims(dir: &Path, file: &Path) -> (Vec<String>, Option<String>) {
    let source = circuit_of(dir, file).map(|(kind, size)| filecoin::circuit(kind, size, dir));
    // A file that cannot be read now may well be the published one.
    let digest = ParamFile::digest_of_key(file).ok().map(Vec::from);
    let digest = digest.or_else(|| published::digest_for(&file.with_extension("vk")).map(Vec::from));
    let of_key = digest.map(|digest| name_prefix(&digest).trim_end_matches('-').to_owned());
    (
        of_key.into_iter().chain(source.as_ref().and_then(|source| source.cache_name())).collect(),
        source.map(|source| source.name()),
    )
}

/// Every entry of the cache.
pub fn inventory(config: &Config) -> Vec<Item> {
    let folders = [config.parameter_dir.clone(), config.cache_dir.join("demo-parameters")];
    let claims: Vec<_> =
        folders.iter().flat_map(|dir| parameter_files_in(dir).into_iter().map(|file| claims(dir, &file))).collect();
    let item = |path: PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let kind = kind_of_entry(&path).unwrap_or("other");
        let is_outdated = kind == "derived" && path.with_file_name(name.replace(".derived", "-v2.derived")).exists();
        let user = claims.iter().find(|(starts, _)| starts.iter().any(|start| name.starts_with(start)));
        let user = user.filter(|_| kind != REJECTED && !is_outdated);
        let (circuit, in_use) = (user.and_then(|user| user.1.clone()), kind == "other" || user.is_some());
        Item { bytes: files::bytes_under(&path), path, kind, circuit, in_use }
    };
    entries(&config.cache_dir).into_iter().map(item).collect()
}
