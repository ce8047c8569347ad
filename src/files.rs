//! Files that appear whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{Builder, TempPath};

use crate::error::{Error, Result};

const PREFIX: &str = ".ringprover-";
const SUFFIX: &str = ".partial";
const MODE: u32 = 0o666;
/// An empty file that is younger than this may be one that its writer is about to lock.
const GRACE: Duration = Duration::from_secs(3600);

/// A file that is being written. Dropping it leaves nothing.
///
/// Where the file system allows, it has no name until it is whole, so the kernel frees its space however the
/// process ends. Elsewhere it has a temporary name, and [`sweep`] removes it after a kill.
pub struct Draft {
    path: PathBuf,
    /// Before the file, so that the name goes while the lock is still held.
    name: Option<TempPath>,
    file: File,
}

impl Draft {
    /// An empty draft of `path`, whose folder is made if need be.
    pub fn new(path: &Path) -> Result<Self> {
        let folder = folder_of(path);
        fs::create_dir_all(folder).map_err(|error| Error::io(folder, "create the folder", &error))?;
        sweep(folder);
        match unnamed(folder) {
            Some(file) => Ok(Self::locked(path, None, file)),
            None => Self::named(path),
        }
    }

    fn named(path: &Path) -> Result<Self> {
        let folder = folder_of(path);
        let (file, name) = (temporary().permissions(Permissions::from_mode(MODE)).tempfile_in(folder))
            .map_err(|error| Error::io(folder, "create a file in it", &error))?
            .into_parts();
        Ok(Self::locked(path, Some(name), file))
    }

    fn locked(path: &Path, name: Option<TempPath>, file: File) -> Self {
        // Where the file system has no locks, `sweep` cannot take one either.
        let _ = file.lock();
        Self { path: path.to_owned(), name, file }
    }

    /// The name that it is to have.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Sets its length, without taking space on the disk.
    pub fn set_len(&self, length: u64) -> Result<()> {
        self.file.set_len(length).map_err(|error| self.failed(&error))
    }

    /// Any number of threads may write at once.
    pub fn write_at(&self, bytes: &[u8], at: u64) -> Result<()> {
        self.disk(bytes).and_then(|file| file.write_all_at(bytes, at)).map_err(|error| self.failed(&error))
    }

    /// Waits until the disk has it.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(|error| self.failed(&error))
    }

    /// The error for a write that failed.
    pub fn failed(&self, error: &io::Error) -> Error {
        Error::io(&self.path, "write it", error)
    }

    /// Gives it its name, in place of any file that has that.
    pub fn replace(mut self) -> Result<()> {
        let link = || Ok(temporary().make_in(folder_of(&self.path), |name| link(&self.file, name))?.into_temp_path());
        (self.name.take().map_or_else(link, Ok))
            .and_then(|name| name.persist(&self.path).map_err(|failure| failure.error))
            .map_err(|error| Error::io(&self.path, "put it in place", &error))
    }

    /// Gives it its name unless that is taken, and tells which.
    pub fn create(mut self) -> Result<bool> {
        let placed = match self.name.take() {
            Some(name) => name.persist_noclobber(&self.path).map_err(|failure| failure.error),
            None => link(&self.file, &self.path),
        };
        match placed {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            placed => placed.map(|()| true).map_err(|error| Error::io(&self.path, "put it in place", &error)),
        }
    }

    /// The file, for a write of these bytes.
    fn disk(&self, _bytes: &[u8]) -> io::Result<&File> {
        #[cfg(test)]
        tests::FullDisk::take(&self.path, _bytes.len())?;
        Ok(&self.file)
    }
}

impl Write for &Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.disk(bytes)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Removes the temporary files of processes that were killed, which may be tens of gigabytes. A live one is
/// locked before anything is written to it.
pub fn sweep(folder: &Path) {
    let is_begun = |found: fs::Metadata| {
        let is_old = || found.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > GRACE));
        found.is_file() && (found.len() > 0 || is_old())
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX));
        // NFS gives an exclusive lock only on a file that is open for writing, and a shared one says as much.
        if is_ours
            && entry.metadata().is_ok_and(is_begun)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock_shared().is_ok())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn temporary() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(PREFIX).suffix(SUFFIX);
    builder
}

/// A file without a name, if it can be given one later. That is tried on another first, since a refusal
/// after an hour's writing would be too late.
fn unnamed(folder: &Path) -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let open = || rustix::fs::open(folder, flags, Mode::from_raw_mode(MODE)).ok().map(File::from);
    let trial = open()?;
    temporary().make_in(folder, |name| link(&trial, name)).ok()?;
    open()
}

fn link(file: &File, name: &Path) -> io::Result<()> {
    let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(rustix::fs::linkat(CWD, descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

#[cfg(test)]
pub mod tests;
