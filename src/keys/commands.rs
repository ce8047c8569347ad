//! The work behind the program's `setup` and `params` commands.

use std::path::{Path, PathBuf};

use super::setup::Trapdoor;
use super::{compiled, derive_for, first_backend, import, setup};
use crate::backend;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::filecoin::{self, Kind, SectorSize, parameter_files, published};
use crate::sys::files::{self, Draft};
use crate::sys::progress::Report;

/// The file that marks a folder of test parameters.
const WARNING_FILE: &str = "INSECURE-TEST-PARAMETERS.txt";
const WARNING: &str = "`ringprover setup` made parameter files in this folder from a throw-away trapdoor.\n\
    They are for tests only: the Filecoin network accepts no proof that is made with them.\n\
    `ringprover params check` tells them from published ones.\n";

/// Writes insecure test parameters into `dir`, and tells the files made there. The compiled circuit, and the
/// derived key if `derived` is set, go into the cache.
pub fn make_test_parameters(
    config: &Config,
    (kind, size): (Kind, SectorSize),
    dir: &Path,
    derived: bool,
    report: Report,
) -> Result<Vec<PathBuf>> {
    require_test_folder(dir)?;
    let files = parameter_files(kind, size, dir);
    if let Some(path) = files.iter().find(|path| path.symlink_metadata().is_ok()) {
        let path = path.display();
        return Err(Error::Input(format!("{path} exists, and is never overwritten; remove it or use another folder")));
    }
    let backend = first_backend(config)?;
    let draft = Draft::new(&dir.join(WARNING_FILE))?;
    draft.write_at(WARNING.as_bytes(), 0)?;
    draft.replace()?;

    let (circuit, recipe) = compiled(config, &*filecoin::circuit(kind, size, dir), report)?;
    // First, since a setup that fails can be run again only while the other two are missing.
    let aggregation_key = if kind == Kind::PoRep { filecoin::write_test_aggregation_key(dir)? } else { None };
    let cache = derived.then_some((&*config.cache_dir, &recipe));
    setup::generate(&Trapdoor::secret(), &*backend, &circuit, &files[0], cache, report)?;
    Ok(files.into_iter().chain(aggregation_key).collect())
}

/// Refuses a folder in which a host would take a test key for a real one.
fn require_test_folder(dir: &Path) -> Result<()> {
    let found = if files::resolved(dir) == files::resolved(&Config::default().parameter_dir) {
        "is Filecoin's default folder".to_owned()
    } else if let Some(file) = published::any_in(dir) {
        format!("holds the published {}", file.file_name().unwrap_or_default().display())
    } else {
        return Ok(());
    };
    Err(Error::Input(format!("{} {found}, and test keys never go there; use a folder of their own", dir.display())))
}

/// The keys in the parameter folder that the settings refuse, each as the error that a job would get.
pub fn refused_keys(config: &Config) -> Vec<Error> {
    let (dir, allowed) = (&config.parameter_dir, config.test_parameters);
    let is_strict = crate::config::crates::require_published_keys().unwrap_or(true);
    let sizes = SectorSize::ALL.iter().filter(|size| size.is_real() || is_strict);
    let sources = sizes.flat_map(|&size| Kind::ALL.iter().map(move |&kind| filecoin::circuit(kind, size, dir)));
    let lists = sources.filter_map(|source| source.admit(&source.open().ok()?, allowed).err());
    // `setup porep 2KiB` writes a SnarkPack key too, which only matters beside a real sector's files.
    let seals = |size: &&SectorSize| size.is_real() && parameter_files(Kind::PoRep, **size, dir)[0].exists();
    let size = SectorSize::ALL.iter().find(seals).filter(|_| filecoin::aggregation_key_path(dir).exists());
    lists.chain(size.and_then(|&size| filecoin::Aggregator::open(dir, size, 1, allowed).err())).collect()
}

/// Derives the key of one of Filecoin's circuits into the cache, and tells where it is.
pub fn derive_key(config: &Config, (kind, size): (Kind, SectorSize), report: Report) -> Result<PathBuf> {
    derive_for(config, &*filecoin::circuit(kind, size, &config.parameter_dir), report)
}

/// Checks anyone's derived key against the parameter file, puts it in the cache, and tells where.
pub fn import_key(config: &Config, (kind, size): (Kind, SectorSize), file: &Path, report: Report) -> Result<PathBuf> {
    let source = filecoin::circuit(kind, size, &config.parameter_dir);
    let (parameters, backend) = (source.open()?, first_backend(config)?);
    let (circuit, recipe) = compiled(config, &*source, report)?;
    let import = || import::import(&*backend, &parameters, (&circuit, &recipe), (file, &config.cache_dir), report);
    backend::cpu::Pool::start("rp-import", 0)?.install(import)
}

/// Whether `setup` has made test keys in a folder.
pub fn is_test_folder(dir: &Path) -> bool {
    dir.join(WARNING_FILE).exists()
}

/// The published files that proving a circuit needs, each with its name on IPFS and its digest.
pub fn published_files(kind: Kind, size: SectorSize, dir: &Path) -> Vec<(PathBuf, &'static str, [u8; 16])> {
    let [lists, key] = parameter_files(kind, size, dir);
    let files =
        [key].into_iter().chain((kind == Kind::PoRep).then(|| filecoin::aggregation_key_path(dir))).chain([lists]);
    files.filter_map(|file| Some((file.clone(), published::cid_for(&file)?, published::digest_for(&file)?))).collect()
}
