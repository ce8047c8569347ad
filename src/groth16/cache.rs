//! Compiled circuits on disk. An entry that cannot be read or written costs only the time to compile.

use std::fs;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::job::CircuitSource;
use crate::error::Result;
use crate::r1cs::compiled::Compiled;
use crate::r1cs::encoding::{decode, digest, encode};
use crate::sys::files::{self, Draft};
use crate::sys::progress::Report;

/// The format's name and version. Any change to the encoding or to how the compiler cuts needs a new one.
const MAGIC: &[u8; 16] = b"ringcircuit v001";
/// The magic, a hash of the entry's name, and the circuit's digest.
const HEADER_BYTES: usize = 48;
/// The ending of a derived key that was set aside for giving wrong proofs.
pub const REJECTED: &str = "rejected";
const ENDINGS: [&str; 4] = ["circuit", "derived", "deriving", REJECTED];

/// Reads a circuit that has a name of its own from the cache, or compiles it and leaves it there. Processes may
/// share a cache.
pub fn load_or_compile(cache_dir: &Path, source: &dyn CircuitSource, report: Report) -> Result<Compiled> {
    let Some(entry) = Entry::named(cache_dir, source) else { return source.compile(report) };
    entry.read().map_or_else(|| source.compile(report).inspect(|circuit| entry.keep(circuit)), Ok)
}

/// The place of one circuit in a cache.
pub struct Entry(PathBuf);

impl Entry {
    fn named(cache_dir: &Path, source: &dyn CircuitSource) -> Option<Self> {
        Some(Self(cache_dir.join(format!("{}.circuit", source.cache_name()?))))
    }

    /// That of a caller's circuit, which is only known by its verifying key. Rows belong there once a proof with them
    /// has verified, and not before: other rows of the same sizes would fit the key as well.
    pub fn of_key(cache_dir: &Path, vk_digest: &[u8; 64]) -> Self {
        Self(cache_dir.join(format!("key-{}.circuit", hex::encode(&vk_digest[..16]))))
    }

    /// The circuit, if it is there and sound.
    pub fn read(&self) -> Option<Compiled> {
        self.0.parent().into_iter().for_each(tidy);
        let complain = |error: &io::Error| {
            if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) {
                log::warn!("{} is unusable ({error}), so the circuit is compiled again", self.0.display());
            }
        };
        read(&self.0).inspect_err(complain).ok()
    }

    /// Stores the circuit, if it can.
    pub fn keep(&self, circuit: &Compiled) {
        if let Err(error) = write(&self.0, circuit) {
            log::warn!("the compiled circuit is not cached ({error}); set RINGPROVER_CACHE to a writable folder");
        }
    }
}

/// The ending of a name that we would give to an entry. Those have a key's digest, which a user's own file lacks.
pub fn kind_of_entry(path: &Path) -> Option<&'static str> {
    let is_digest = |part: &str| part.len() == 32 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let has_digest = path.file_stem()?.to_str()?.split('-').skip(1).any(is_digest);
    ENDINGS.into_iter().find(|&ending| has_digest && path.extension() == Some(ending.as_ref()))
}

/// Removes what killed writers have left, and closes to others what was written under a lax umask. The folder itself
/// is closed only if it holds nothing else, since it may be such as `/tmp`.
fn tidy(cache_dir: &Path) {
    fn close(path: &Path) {
        let Ok(found) = path.symlink_metadata() else { return };
        if found.is_file() || found.is_dir() {
            // What cannot be closed is refused when it is needed.
            let _ = files::open_trusted(path);
        }
        if found.is_dir() {
            fs::read_dir(path).into_iter().flatten().flatten().for_each(|entry| close(&entry.path()));
        }
    }
    files::sweep(cache_dir);
    let is_ours = |path: &PathBuf| {
        let ending = path.extension().unwrap_or_default();
        ENDINGS.iter().any(|ours| ending == *ours)
            || ["demo-parameters", "lotus-calls"].iter().any(|folder| path.ends_with(folder))
            || (ending == "json" && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"card-")))
    };
    let entries = fs::read_dir(cache_dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let (ours, others): (Vec<_>, Vec<_>) = entries.partition(is_ours);
    ours.iter().for_each(|path| close(path));
    if others.is_empty() && cache_dir.metadata().is_ok_and(|folder| folder.mode() & libc::S_ISVTX == 0) {
        let _ = files::open_trusted(cache_dir);
    }
}

/// Ties the content to the entry's name, so that a file copied over another is noticed.
fn name_hash(path: &Path) -> [u8; 16] {
    xxhash_rust::xxh3::xxh3_128(path.file_name().unwrap_or_default().as_encoded_bytes()).to_le_bytes()
}

fn read(path: &Path) -> io::Result<Compiled> {
    let invalid = |problem| Err(io::Error::new(io::ErrorKind::InvalidData, problem));
    let file = files::open_trusted(path)?;
    let length = file.metadata()?.len().saturating_sub(HEADER_BYTES as u64);
    let (mut reader, mut header) = (BufReader::new(file), [0; HEADER_BYTES]);
    reader.read_exact(&mut header)?;
    if header[..32] != [*MAGIC, name_hash(path)].concat() {
        return invalid("it is of another version or circuit");
    }
    let circuit = decode(&mut reader, length)?;
    if header[32..] != digest(&circuit) {
        return invalid("its checksum is wrong");
    }
    Ok(circuit)
}

fn write(path: &Path, circuit: &Compiled) -> Result<()> {
    let draft = Draft::new(path)?;
    let mut writer = BufWriter::new(&draft);
    let mut result = writer.write_all(&[*MAGIC, name_hash(path), digest(circuit)].concat());
    encode(circuit, &mut |bytes| {
        if result.is_ok() {
            result = writer.write_all(bytes);
        }
    });
    result.and_then(|()| writer.flush()).map_err(|error| draft.failed(&error))?;
    drop(writer);
    draft.replace()
}

#[cfg(test)]
mod tests;
