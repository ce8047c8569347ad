//! The files that a command line names.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ringprover::filecoin::Input;
use tempfile::NamedTempFile;

use crate::failure::BadUsage;

const MAX_INPUT_BYTES: u64 = Input::MAX_BYTES as u64;

pub fn unreadable(path: &Path, error: &io::Error) -> BadUsage {
    BadUsage(format!("cannot read {}: {error}; check the path and its permissions", path.display()))
}

/// A file, or stdin for `-`.
pub fn open(path: &Path) -> Result<Box<dyn Read>, BadUsage> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).map_err(|error| unreadable(path, &error))?))
}

/// All of a file, or of stdin for `-`.
pub fn read(path: &Path) -> Result<Vec<u8>, BadUsage> {
    let too_long = || {
        let (path, limit) = (path.display(), MAX_INPUT_BYTES >> 30);
        BadUsage(format!("{path} is longer than the limit of {limit} GiB; if it is indented JSON, remove the spaces"))
    };
    let length = fs::metadata(path).map_or(0, |found| found.len());
    if length > MAX_INPUT_BYTES {
        return Err(too_long());
    }
    let mut bytes = Vec::with_capacity(length as usize);
    open(path)?.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
    if bytes.len() as u64 > MAX_INPUT_BYTES { Err(too_long()) } else { Ok(bytes) }
}

/// A file that will be written whole or not at all.
pub struct Output {
    path: PathBuf,
    /// A device or a pipe, such as `/dev/null`, must not be replaced.
    is_special: bool,
}

impl Output {
    /// Fails now, before any long work, if the file cannot be made. Leaves nothing on the disk.
    pub fn create(path: &Path) -> Result<Self> {
        let found = fs::metadata(path).ok();
        if found.as_ref().is_some_and(fs::Metadata::is_dir) {
            bail!(BadUsage(format!("{} is a folder; name a file", path.display())));
        }
        let is_special = found.is_some_and(|found| !found.is_file());
        // Through a link, the file that it points to is the one replaced.
        let target = fs::canonicalize(path).ok().filter(|_| !is_special);
        let output = Self { path: target.unwrap_or_else(|| path.to_owned()), is_special };
        if !is_special && let Err(error) = output.draft() {
            bail!(BadUsage(format!("cannot write {}: {}; check its folder", path.display(), error.kind())));
        }
        Ok(output)
    }

    pub fn write(self, bytes: &[u8]) -> Result<()> {
        self.write_with(|out| out.write_all(bytes))
    }

    pub fn write_with(self, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let fill = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 20, file);
            content(&mut out).and_then(|()| out.flush())
        };
        let written = if self.is_special {
            File::create(&self.path).and_then(|file| fill(&file))
        } else {
            self.draft().and_then(|draft| {
                fill(draft.as_file())?;
                draft.as_file().sync_all()?;
                draft.persist(&self.path).map(drop).map_err(|failure| failure.error)
            })
        };
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        tempfile::Builder::new().prefix(".ringprover").permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
    }
}
