//! Files that appear whole or not at all.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::{Error, Result};

/// An empty file in `path`'s folder, which is made if need be. It is removed unless it is persisted.
pub fn temporary_beside(path: &Path) -> Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder).map_err(|error| Error::io(folder, "create the folder", &error))?;
    (tempfile::Builder::new().prefix(".ringprover-").suffix(".partial"))
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .map_err(|error| Error::io(folder, "create a file in it", &error))
}

/// Gives a finished temporary file its name, in place of any file that has it.
pub fn replace(file: NamedTempFile, path: &Path) -> Result<()> {
    file.persist(path).map(drop).map_err(|failure| Error::io(path, "put it in place", &failure.error))
}
