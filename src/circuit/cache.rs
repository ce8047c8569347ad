//! Compiled circuits on disk. An entry that cannot be read or written costs only the time to compile.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compiled::Compiled;
use super::encoding::{decode, digest, encode};
use super::job::CircuitSource;
use crate::error::Result;
use crate::files::{self, Draft};
use crate::groth16::check::fit;
use crate::groth16::params::ParamFile;
use crate::progress::Report;

/// The format's name and version. Any change to the encoding or to how the compiler cuts needs a new one.
const MAGIC: &[u8; 16] = b"ringcircuit v001";
/// The magic, a hash of the entry's name, and the circuit's digest.
const HEADER_BYTES: usize = 48;

/// Reads the circuit from the cache, or compiles it and leaves it there. Processes may share a cache.
pub fn load_or_compile(
    cache_dir: &Path,
    source: &dyn CircuitSource,
    vk_digest: Option<&[u8; 64]>,
    report: Report,
) -> Result<Arc<Compiled>> {
    files::sweep(cache_dir);
    let Some(path) = entry(cache_dir, source, vk_digest) else {
        return source.compile(report).map(Arc::new);
    };
    match read(&path) {
        Ok(circuit) => return Ok(Arc::new(circuit)),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {}
        Err(error) => log::warn!("{} is unusable ({error}), so the circuit is compiled again", path.display()),
    }
    let circuit = source.compile(report)?;
    // Under a key's name, a circuit that is not that key's would later be served in place of the right one.
    let is_named = source.cache_name().is_some();
    if (is_named || ParamFile::open(&source.parameters()).is_ok_and(|file| fit(&file, &circuit).is_ok()))
        && let Err(error) = write(&path, &circuit)
    {
        log::warn!("the compiled circuit is not cached ({error}); set RINGPROVER_CACHE to a writable folder");
    }
    Ok(Arc::new(circuit))
}

/// Drops a circuit that is cached under its key's digest, after a proof with it did not verify: it may
/// have that key's sizes and other rows.
pub fn forget(cache_dir: &Path, source: &dyn CircuitSource, vk_digest: &[u8; 64]) {
    if let Some(path) = entry(cache_dir, source, Some(vk_digest)).filter(|_| source.cache_name().is_none()) {
        // An entry that is not there, or cannot be removed, leaves nothing to do.
        let _ = std::fs::remove_file(path);
    }
}

fn entry(cache_dir: &Path, source: &dyn CircuitSource, vk_digest: Option<&[u8; 64]>) -> Option<PathBuf> {
    let name = source.cache_name().or_else(|| Some(format!("key-{}", hex::encode(&vk_digest?[..16]))))?;
    Some(cache_dir.join(format!("{name}.circuit")))
}

/// Ties the content to the entry's name, so that a file copied over another is noticed.
fn name_hash(path: &Path) -> [u8; 16] {
    xxhash_rust::xxh3::xxh3_128(path.file_name().unwrap_or_default().as_encoded_bytes()).to_le_bytes()
}

fn read(path: &Path) -> io::Result<Compiled> {
    let invalid = |problem| Err(io::Error::new(io::ErrorKind::InvalidData, problem));
    let file = File::open(path)?;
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
