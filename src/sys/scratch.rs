//! Temporary folders that a signal does not leave behind.

use std::fs;
use std::path::{Path, PathBuf};

use super::files::NAMED;
use crate::error::{Error, Result};

/// A temporary folder. It goes when it is dropped, or with the drafts.
pub struct Scratch(PathBuf);

impl Scratch {
    /// Makes one under `TMPDIR`.
    pub fn new() -> Result<Self> {
        let mut named = NAMED.lock();
        let failed = |error| Error::io(&std::env::temp_dir(), "use it as TMPDIR", &error);
        let path = tempfile::tempdir().map_err(failed)?.keep();
        named.insert(path.clone());
        Ok(Self(path))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
        NAMED.lock().remove(&self.0);
    }
}
