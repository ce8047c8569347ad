//! Vectors of points that outlive an interruption. docs/formats.md has the layout.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rayon::ThreadPool;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result};
use crate::groth16::derived::Binding;
use crate::sys::files::{self, Draft};

/// The format's name and version. Any change to the order of the work needs a new one.
const MAGIC: &[u8; 16] = b"ringresume  v001";
const HASHED_BYTES: usize = 1 << 24;

/// The folder of one key's checkpoints, which one process at a time may use.
pub struct Checkpoints<'a> {
    folder: PathBuf,
    header: Vec<u8>,
    pool: &'a ThreadPool,
    interval: Duration,
    due: Mutex<Instant>,
    _lock: File,
}

impl<'a> Checkpoints<'a> {
    /// Opens or makes the folder.
    pub fn open(cache_dir: &Path, binding: &Binding, interval: Duration, pool: &'a ThreadPool) -> Result<Self> {
        let folder = folder(cache_dir, binding);
        let lock = (files::make_folder(&folder)
            .and_then(|()| File::options().append(true).create(true).mode(0o644).open(folder.join("lock"))))
        .map_err(|error| Error::io(&folder, "keep checkpoints in it", &error))?;
        // A process that has just ended its run has removed the file, whose lock then keeps nobody out.
        let is_held = matches!(lock.try_lock(), Err(std::fs::TryLockError::WouldBlock));
        if is_held || lock.metadata().is_ok_and(|file| file.nlink() == 0) {
            let problem = "another process is deriving this key; wait for it".to_owned();
            return Err(Error::Io { path: folder, problem });
        }
        files::sweep(&folder);
        let header = [&MAGIC[..], &binding.header()].concat();
        Ok(Self { folder, header, pool, interval, due: Mutex::new(Instant::now() + interval), _lock: lock })
    }

    /// Whether a run has begun and not ended.
    pub fn exist(cache_dir: &Path, binding: &Binding) -> bool {
        folder(cache_dir, binding).exists()
    }

    /// What those of an unfinished run take.
    pub fn bytes(cache_dir: &Path, binding: &Binding) -> u64 {
        files::bytes_under(&folder(cache_dir, binding))
    }

    /// Removes the folder of a run that was killed after it had put its key in place.
    pub fn clear(cache_dir: &Path, binding: &Binding, pool: &'a ThreadPool) {
        if Self::exist(cache_dir, binding)
            && let Ok(left) = Self::open(cache_dir, binding, Duration::ZERO, pool)
        {
            left.close();
        }
    }

    /// Notes what the work starts from, and drops checkpoints that started from something else.
    pub fn continue_from(&self, origin: u64) -> Result<()> {
        const NAME: &str = "origin";
        let (origin, noted) = (origin.to_le_bytes(), self.load(NAME, size_of::<u64>()));
        if noted.as_ref().is_some_and(|(_, noted)| *noted == origin) {
            return Ok(());
        }
        if noted.is_some() {
            log::warn!(
                "the parameter file or the earlier key has changed since {} was written, so its work is redone",
                self.folder.display()
            );
            let failed = |error| Error::io(&self.folder, "remove its checkpoints", &error);
            for entry in std::fs::read_dir(&self.folder).map_err(failed)?.flatten() {
                if entry.file_name() != "lock" && entry.file_name() != NAME {
                    std::fs::remove_file(entry.path()).map_err(failed)?;
                }
            }
        }
        self.save(NAME, 0, &origin)
    }

    /// Whether enough work has been done since the last save.
    pub fn is_due(&self) -> bool {
        Instant::now() >= *self.due.lock()
    }

    /// Stores points, with the number of steps that they have been through.
    pub fn save(&self, name: &str, steps: usize, points: &[u8]) -> Result<()> {
        let (start, path) = (Instant::now(), self.folder.join(name));
        let front = [steps as u64, self.checksum(name, steps as u64, points)];
        let draft = Draft::new(&path)?;
        ([&self.header, bytemuck::cast_slice(&front), points]
            .into_iter()
            .try_for_each(|part| (&draft).write_all(part)))
        .map_err(|error| Error::io(&path, "write the checkpoint", &error))?;
        draft.replace()?;
        // On a slow disk, saves move apart so that they take about a tenth of the time.
        *self.due.lock() = Instant::now() + self.interval * (start.elapsed().as_secs() as u32 / 6).max(1);
        Ok(())
    }

    /// The steps and the `bytes` of points that were stored under a name, if they are intact.
    pub fn load(&self, name: &str, bytes: usize) -> Option<(usize, Vec<u8>)> {
        let path = self.folder.join(name);
        let read = || -> io::Result<_> {
            let mut file = files::open_trusted(&path)?;
            let (mut header, mut front, mut points) = (vec![0; self.header.len()], [0u64; 2], vec![0; bytes]);
            for part in [&mut header, bytemuck::cast_slice_mut(&mut front), &mut points] {
                file.read_exact(part)?;
            }
            if header != self.header || front[1] != self.checksum(name, front[0], &points) {
                return Err(io::Error::other("its version or its checksum is wrong"));
            }
            Ok((front[0] as usize, points))
        };
        let complain =
            |error: &io::Error| log::warn!("{} is unusable ({error}), so its work is redone", path.display());
        path.exists().then(read)?.inspect_err(complain).ok()
    }

    /// Frees the space of a checkpoint that has been superseded, if it exists.
    pub fn remove(&self, name: &str) {
        let _ = std::fs::remove_file(self.folder.join(name));
    }

    /// Removes the folder.
    pub fn close(self) {
        if let Err(error) = std::fs::remove_dir_all(&self.folder) {
            log::warn!("{} is no longer needed, but cannot be removed: {error}", self.folder.display());
        }
    }

    fn checksum(&self, name: &str, steps: u64, points: &[u8]) -> u64 {
        let mut hashes: Vec<_> = self.pool.install(|| points.par_chunks(HASHED_BYTES).map(xxh3_64).collect());
        hashes.extend([xxh3_64(name.as_bytes()), steps]);
        xxh3_64(bytemuck::cast_slice(&hashes))
    }
}

fn folder(cache_dir: &Path, binding: &Binding) -> PathBuf {
    binding.path(cache_dir).with_extension("deriving")
}
