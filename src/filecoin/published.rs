//! Whether a key is the one that Filecoin has published.
//!
//! A proof verifies against the key that made it, so verifying cannot tell a test key from a real one. Only the
//! network would, after the deadline. So a real sector gets no other key unless its operator has asked for that.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use parking_lot::Mutex;
use storage_proofs_core::parameter_cache::{PARAMETERS, SRS_PARAMETERS};

use super::kind::SectorSize;
use crate::config::crates;
use crate::error::{Error, Result};
use crate::groth16::params::ParamFile;
use crate::sys::files::Stamp;

/// The first 16 bytes of a file's BLAKE2b-512 digest, which is what Filecoin publishes.
pub type Digest = [u8; 16];

/// The digest that a file of this name should have.
pub fn digest_for(path: &Path) -> Option<Digest> {
    let name = path.file_name()?.to_str()?;
    hex::FromHex::from_hex(&PARAMETERS.get(name).or_else(|| SRS_PARAMETERS.get(name))?.digest).ok()
}

/// Whether `digest` is the published one for a file of this name.
pub fn matches(path: &Path, digest: &[u8]) -> bool {
    digest_for(path).is_some_and(|published| digest.starts_with(&published))
}

/// The digest of an open file. The SnarkPack key takes a second to hash, so each file's last is remembered.
pub fn digest_of(path: &Path, mut file: &File) -> Result<Digest> {
    static KNOWN: Mutex<BTreeMap<PathBuf, (Stamp, Digest)>> = Mutex::new(BTreeMap::new());
    let mut hash = || {
        let stamp = Stamp::from(&file.metadata()?);
        if let Some(&(_, digest)) = KNOWN.lock().get(path).filter(|(known, _)| *known == stamp) {
            return Ok(digest);
        }
        let mut state = blake2b_simd::State::new();
        file.rewind().and_then(|()| io::copy(&mut file, &mut state))?;
        let digest = *state.finalize().as_array().first_chunk().expect("a digest has 64 bytes");
        KNOWN.lock().insert(path.to_owned(), (stamp, digest));
        Ok(digest)
    };
    hash().map_err(|error| Error::io(path, "read it", &error))
}

/// Decides on a key that is not the published one. Where it may be used, it gets one warning.
pub fn admit_test_key(path: &Path, size: SectorSize, is_allowed: bool) -> Result<()> {
    static WARNED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let is_forbidden = crates::require_published_keys()?;
    if is_forbidden || (size.is_real() && !is_allowed) {
        let test = if is_forbidden {
            "unset FIL_PROOFS_VERIFY_PRODUCTION_PARAMS"
        } else {
            "set RINGPROVER_TEST_PARAMETERS=allow"
        };
        let problem = format!(
            "it is not the key that Filecoin has published, so the network would reject its proofs; remove it and run \
             {}, or for a test, {test}",
            fetch_command(size)
        );
        return Err(Error::parameters(path, problem));
    }
    if WARNED.lock().insert(path.to_owned()) {
        let path = path.display();
        log::warn!(
            "{path} is not Filecoin's published key: its proofs are for testing, and the network will reject them"
        );
    }
    Ok(())
}

fn fetch_command(size: SectorSize) -> String {
    format!("`ringprover params fetch KIND {size}` or `lotus fetch-params {size}`")
}

/// The name under which a file of this name is published on IPFS.
pub fn cid_for(path: &Path) -> Option<&'static str> {
    let name = path.file_name()?.to_str()?;
    Some(&PARAMETERS.get(name).or_else(|| SRS_PARAMETERS.get(name))?.cid)
}

/// Opens one of Filecoin's key files. If it is missing, the error says where to get it.
pub fn open(path: &Path, size: SectorSize) -> Result<File> {
    File::open(path).map_err(|error| {
        let fetch = format!("download it with {}", fetch_command(size));
        let problem = match error.kind() {
            io::ErrorKind::NotFound if size.is_real() => {
                format!("not found; {fetch}, or point FIL_PROOFS_PARAMETER_CACHE at its folder")
            }
            io::ErrorKind::NotFound => format!(
                "not found; {fetch}, point FIL_PROOFS_PARAMETER_CACHE at its folder, or make a test one with \
                 `ringprover setup`"
            ),
            _ => format!("cannot be opened ({error}); check its permissions"),
        };
        Error::parameters(path, problem)
    })
}

/// Reads a `.vk` file, unless it is a test key that is not allowed.
pub fn verifying_key(path: &Path, size: SectorSize, is_allowed: bool) -> Result<VerifyingKey<Bls12>> {
    let mut bytes = Vec::new();
    open(path, size)?.read_to_end(&mut bytes).map_err(|error| Error::io(path, "read it", &error))?;
    if (size.is_real() || crates::require_published_keys()?) && !matches(path, blake2b_simd::blake2b(&bytes).as_bytes())
    {
        admit_test_key(path, size, is_allowed)?;
    }
    VerifyingKey::read(&bytes[..]).map_err(|error| Error::damaged(path, format!("it is no verifying key ({error})")))
}

/// A file in the folder that Filecoin has published. A `.params` file counts by its first bytes, since it may be
/// half downloaded.
pub fn any_in(dir: &Path) -> Option<PathBuf> {
    any_known(dir, &digest_for)
}

fn any_known(dir: &Path, digest_for: &dyn Fn(&Path) -> Option<Digest>) -> Option<PathBuf> {
    let is_published = |path: &Path| {
        if path.extension()? == "params" {
            let published = digest_for(&path.with_extension("vk"))?;
            return Some(ParamFile::digest_of_key(path).ok()?.starts_with(&published));
        }
        Some(digest_for(path)? == digest_of(path, &File::open(path).ok()?).ok()?)
    };
    let mut files = fs::read_dir(dir).ok()?.flatten().map(|entry| entry.path());
    files.find(|path| is_published(path) == Some(true))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostics::toy::make_toy_parameters;
    use crate::diagnostics::toy::{Mix, Toy};

    #[test]
    fn a_published_file_is_found_even_if_it_is_half_downloaded() {
        let folder = tempfile::tempdir().unwrap();
        let [lists, key] = make_toy_parameters(Toy::new(Mix::Bits, 9, 1), &folder.path().join("toy")).unwrap();
        let digest = digest_of(&key, &File::open(&key).unwrap()).unwrap();
        let found = |digest| any_known(folder.path(), &|path| (path == key).then_some(digest));
        assert_eq!((found([0; 16]), any_in(folder.path())), (None, None));

        let whole = fs::read(&lists).unwrap();
        fs::remove_file(&lists).unwrap();
        assert_eq!(found(digest), Some(key.clone()));
        fs::remove_file(&key).unwrap();
        fs::write(&lists, &whole[..whole.len() / 2]).unwrap();
        assert_eq!(found(digest), Some(lists));
    }
}
