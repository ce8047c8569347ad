//! Tests of drafts, and a disk that fills on cue.

use std::collections::BTreeMap;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::*;
use crate::diagnostics::testing::{alone, names_in};

static ROOM: Mutex<BTreeMap<PathBuf, usize>> = Mutex::new(BTreeMap::new());

/// Until it is dropped, only so many more bytes can be written below a folder.
pub struct FullDisk(PathBuf);

impl FullDisk {
    pub fn after(bytes: usize, folder: &Path) -> Self {
        ROOM.lock().insert(folder.to_owned(), bytes);
        Self(folder.to_owned())
    }

    pub(super) fn take(path: &Path, bytes: usize) -> io::Result<()> {
        if let Some((_, room)) = ROOM.lock().iter_mut().find(|(folder, _)| path.starts_with(folder)) {
            *room = room.checked_sub(bytes).ok_or(rustix::io::Errno::NOSPC)?;
        }
        Ok(())
    }
}

impl Drop for FullDisk {
    fn drop(&mut self) {
        ROOM.lock().remove(&self.0);
    }
}

#[test]
fn a_draft_with_or_without_a_name_appears_whole_or_not_at_all() {
    for start in [Draft::new, Draft::of_output, |path: &Path| Draft::named(path, STORED_MODE)] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("target");
        let draft =
            |content: &str| start(&path).inspect(|draft| draft.write_at(content.as_bytes(), 0).unwrap()).unwrap();
        drop(draft("dropped"));
        assert_eq!(names_in(folder.path()), [""; 0]);
        assert_eq!([draft("first").create(), draft("second").create()], [Ok(true), Ok(false)]);
        let third = draft("third");
        assert_eq!(fs::read(&path).unwrap(), b"first");
        third.replace().unwrap();
        assert_eq!((fs::read(&path).unwrap(), names_in(folder.path())), (b"third".into(), vec!["target".into()]));
    }
}

#[test]
fn only_abandoned_temporary_files_are_swept() {
    let folder = tempfile::tempdir().unwrap();
    let live = Draft::named(&folder.path().join("target"), STORED_MODE).unwrap();
    live.write_at(b"live", 0).unwrap();
    let names = [".ringprover-full.partial", ".ringprover-old.partial", ".ringprover-new.partial", "x.partial"];
    let paths = names.map(|name| folder.path().join(name));
    paths.iter().zip(["abandoned", "", "", "other"]).for_each(|(path, content)| fs::write(path, content).unwrap());
    File::open(&paths[1]).unwrap().set_modified(SystemTime::now() - 2 * GRACE).unwrap();
    sweep(folder.path());
    assert_eq!(paths.map(|path| path.exists()), [false, false, true, true]);
    assert_eq!(live.create(), Ok(true));
}

#[test]
fn a_dying_process_takes_its_named_drafts_along() {
    alone(|| {
        let folder = tempfile::tempdir().unwrap();
        let _draft = Draft::named(&folder.path().join("target"), STORED_MODE).unwrap();
        assert_eq!(names_in(folder.path()).len(), 1);
        discard_drafts();
        assert_eq!(names_in(folder.path()), [""; 0]);
    });
}

#[test]
fn a_path_is_resolved_through_links_to_what_does_not_exist() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().canonicalize().unwrap();
    std::os::unix::fs::symlink("deep/../missing", folder.join("link")).unwrap();
    std::os::unix::fs::symlink("loop", folder.join("loop")).unwrap();
    assert_eq!(resolved(&folder.join("./none/../link/file")), folder.join("missing/file"));
    assert_eq!(resolved(&folder.join("loop")), folder.join("loop"));
}
