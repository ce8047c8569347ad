//! Files that appear whole or not at all.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::{Error, Result};

const PREFIX: &str = ".ringprover-";
const SUFFIX: &str = ".partial";

/// An empty file in `path`'s folder, which is made if need be. It is removed unless it is persisted.
pub fn temporary_beside(path: &Path) -> Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder).map_err(|error| Error::io(folder, "create the folder", &error))?;
    sweep(folder);
    let file = (tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX))
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .map_err(|error| Error::io(folder, "create a file in it", &error))?;
    // Where the file system has no locks, `sweep` cannot take one either.
    let _ = file.as_file().lock();
    Ok(file)
}

/// Removes the temporary files of processes that were killed, which may be tens of gigabytes. A live
/// one is locked before anything is written to it.
fn sweep(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX));
        if is_ours
            && entry.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

/// Gives a finished temporary file its name, in place of any file that has it.
pub fn replace(file: NamedTempFile, path: &Path) -> Result<()> {
    file.persist(path).map(drop).map_err(|failure| Error::io(path, "put it in place", &failure.error))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_abandoned_temporary_files_are_swept() {
        let folder = tempfile::tempdir().unwrap();
        let [target, abandoned, other] =
            ["target", ".ringprover-x.partial", "x.partial"].map(|n| folder.path().join(n));
        let mut live = temporary_beside(&target).unwrap();
        live.write_all(b"live").unwrap();
        std::fs::write(&abandoned, "abandoned").unwrap();
        std::fs::write(&other, "other").unwrap();
        drop(temporary_beside(&target).unwrap());
        assert_eq!([live.path().exists(), abandoned.exists(), other.exists()], [true, false, true]);
    }
}
