//! Files that appear whole or not at all.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{Builder, TempPath};

use crate::error::{Error, Result};

const PREFIX: &str = ".ringprover-";
const SUFFIX: &str = ".partial";
/// A forged key or circuit can leak a witness, so only its owner may write one, whatever the umask.
const STORED_MODE: u32 = 0o644;
const OTHERS_WRITE: u32 = 0o022;
/// The drafts that have a name, and the scratch folders. Whoever makes a name that is to go at once holds the lock meanwhile.
pub(super) static NAMED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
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
    /// An empty draft of a key or a cache entry, whose folder is made if need be.
    pub fn new(path: &Path) -> Result<Self> {
        let folder = folder_of(path);
        make_folder(folder).map_err(|error| Error::io(folder, "create the folder", &error))?;
        Self::with_mode(path, STORED_MODE)
    }

    /// An empty draft of a user's file. It gets the owner and the mode of any file that it is to replace.
    pub fn of_output(path: &Path) -> Result<Self> {
        let Ok(old) = fs::metadata(path) else { return Self::with_mode(path, 0o666) };
        let draft = Self::with_mode(path, 0o600)?;
        let chown = |owner| fchown(&draft.file, owner, Some(old.gid()));
        // What the old group might do is not for another.
        let kept = if chown(Some(old.uid())).or_else(|_| chown(None)).is_ok() { 0o777 } else { 0o707 };
        // A file system that refuses this has one mode for all its files.
        let _ = draft.file.set_permissions(Permissions::from_mode(old.mode() & kept));
        Ok(draft)
    }

    fn with_mode(path: &Path, mode: u32) -> Result<Self> {
        sweep(folder_of(path));
        match unnamed(folder_of(path), mode) {
            Some(file) => Ok(Self::locked(path, None, file)),
            None => Self::named(path, mode),
        }
    }

    fn named(path: &Path, mode: u32) -> Result<Self> {
        let mut named = NAMED.lock();
        let (file, name) = (temporary().permissions(Permissions::from_mode(mode)).tempfile_in(folder_of(path)))
            .map_err(|error| Error::io(folder_of(path), "create a file in it", &error))?
            .into_parts();
        named.retain(|earlier| earlier.exists());
        named.insert(name.to_path_buf());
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
        let _named = NAMED.lock();
        let link = || Ok(temporary().make_in(folder_of(&self.path), |name| link(&self.file, name))?.into_temp_path());
        (self.name.take().map_or_else(link, Ok))
            .and_then(|name| name.persist(&self.path).map_err(|failure| failure.error))
            .map_err(|error| Error::io(&self.path, "put it in place", &error))
    }

    /// The same, and gives a handle that keeps its lock.
    pub fn replace_locked(self) -> Result<File> {
        let file = self.file.try_clone().map_err(|error| self.failed(&error))?;
        self.replace().map(|()| file)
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

/// Removes the drafts that have a name and the scratch folders, and holds up all others for ever. For a process that is about to die.
pub fn discard_drafts() {
    let named = NAMED.lock();
    named.iter().for_each(|name| _ = fs::remove_file(name).or_else(|_| fs::remove_dir_all(name)));
    std::mem::forget(named);
}

/// The size of a file, or of all that is in a folder.
pub fn bytes_under(path: &Path) -> u64 {
    let Ok(found) = path.symlink_metadata() else { return 0 };
    let inside = || fs::read_dir(path).into_iter().flatten().flatten();
    if found.is_dir() { inside().map(|entry| bytes_under(&entry.path())).sum() } else { found.len() }
}

/// Makes a folder for keys or cache entries, and those above it.
pub fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder)
}

/// Opens a file or a folder of the cache, and takes any right to write it from its group and from others. Fails if
/// somebody else could have forged it: if those rights stay, or if a stranger has put it in a folder that is open to all.
pub fn open_trusted(path: &Path) -> io::Result<File> {
    let refusal = |why: &str| Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
    let file = File::open(path)?;
    let (found, folder) = (file.metadata()?, fs::metadata(folder_of(path))?);
    if folder.mode() & OTHERS_WRITE != 0
        && ![0, folder.uid(), rustix::process::geteuid().as_raw()].contains(&found.uid())
    {
        return refusal("another user has put it in a folder that others may write; use a cache of your own");
    }
    if found.mode() & OTHERS_WRITE != 0
        && let Err(error) = file.set_permissions(Permissions::from_mode(found.mode() & !OTHERS_WRITE))
        && error.kind() != io::ErrorKind::ReadOnlyFilesystem
    {
        return refusal("others may write it; have its owner run `chmod go-w` on it");
    }
    Ok(file)
}

/// Tells one state of a file from the next: it changes when the file is written, or another takes its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    inode: (u64, u64),
    length: u64,
    modified: (i64, i64),
}

impl Stamp {
    /// That of the file which has this name now.
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::from)
    }
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        Self { inode: (file.dev(), file.ino()), length: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

/// Where a path leads, also if its end, or what a link in it points to, does not exist yet.
pub fn resolved(path: &Path) -> PathBuf {
    /// As many as Linux follows.
    const MOST_LINKS: usize = 40;
    fn follow(mut at: PathBuf, path: &Path, links: &mut usize) -> PathBuf {
        for part in path.components() {
            match part {
                Component::ParentDir => _ = at.pop(),
                Component::CurDir => {}
                _ => match fs::read_link(at.join(part)) {
                    Ok(target) if *links < MOST_LINKS => {
                        *links += 1;
                        at = follow(at, &target, links);
                    }
                    _ => at.push(part),
                },
            }
        }
        at
    }
    follow(std::env::current_dir().unwrap_or_default(), path, &mut 0)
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
fn unnamed(folder: &Path, mode: u32) -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let open = || rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)).ok().map(File::from);
    let trial = open()?;
    let _named = NAMED.lock();
    temporary().make_in(folder, |name| link(&trial, name)).ok()?;
    open()
}

fn link(file: &File, name: &Path) -> io::Result<()> {
    let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(rustix::fs::linkat(CWD, descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

#[cfg(test)]
pub mod tests;
