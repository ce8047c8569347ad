//! A folder in which the program runs.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use ringprover::filecoin::{Kind, SectorSize};
use ringprover::internal::parameter_files;
use serde_json::Value;
use tempfile::TempDir;

/// A limit on file sizes holds for root too, which permissions do not.
pub const FULL_DISK: &str = "on a full disk: ";

/// A folder to run in, with `parameters/`, `cache/` and the samples `a` and `b`.
pub struct Place(pub TempDir);

/// What each [`Place`] starts with.
pub static FILES: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| {
    let place = Place::empty();
    place.ok("setup window 2kib --dir parameters");
    place.ok("sample window 2KiB -o a");
    place.ok("sample WINDOW 2KiB --seed 1 -o b");
    let files =
        ["parameters", "cache"].into_iter().flat_map(|folder| place.list(folder)).chain(["a".into(), "b".into()]);
    files.map(|file| (file.clone(), fs::read(place.path(file)).unwrap())).collect()
});

impl Place {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn new() -> Self {
        let place = Self::empty();
        ["parameters", "cache"].iter().for_each(|folder| fs::create_dir(place.path(folder)).unwrap());
        FILES.iter().for_each(|(file, content)| fs::write(place.path(file), content).unwrap());
        place
    }

    pub fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn list(&self, folder: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut files: Vec<_> = entries.map(|entry| Path::new(folder).join(entry.unwrap().file_name())).collect();
        files.sort();
        files
    }

    /// The line is split at spaces, and may start with variables. After [`FULL_DISK`], no file can grow.
    pub fn run(&self, line: &str, stdin: &[u8]) -> Output {
        let program = std::env::var_os("PROGRAM_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_ringprover").into());
        let (mut command, line) = match line.strip_prefix(FULL_DISK) {
            None => (Command::new(program), line),
            Some(line) => {
                let mut shell = Command::new("sh");
                shell.args(["-c", r#"trap '' XFSZ; ulimit -f 0; exec "$0" "$@""#]).arg(program);
                (shell, line)
            }
        };
        command.current_dir(self.0.path()).env("RINGPROVER_BACKEND", "cpu").env("RUST_LOG", "error");
        command.env("FIL_PROOFS_PARAMETER_CACHE", self.path("parameters")).env("RINGPROVER_CACHE", self.path("cache"));
        for word in line.split(' ') {
            match word.split_once('=') {
                Some((name, value)) => command.env(name, value),
                None => command.arg(word),
            };
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(stdin).unwrap();
        child.wait_with_output().unwrap()
    }

    /// Runs a shell script in which `$0` is the program, and tells whether it succeeded.
    pub fn shell(&self, script: &str) -> bool {
        self.script(script).status.success()
    }

    pub fn script(&self, script: &str) -> Output {
        let mut shell = Command::new("sh");
        shell.args(["-c", script, env!("CARGO_BIN_EXE_ringprover")]).current_dir(self.0.path());
        shell.env("RINGPROVER_BACKEND", "cpu").env("FIL_PROOFS_PARAMETER_CACHE", self.path("parameters"));
        shell.env("RINGPROVER_CACHE", self.path("cache")).env("RUST_LOG", "error").output().unwrap()
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let output = self.run(line, b"");
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The command must end with this code and a one-line error that has this text, and leave no file behind.
    #[track_caller]
    pub fn fails(&self, line: &str, code: i32, text: &str) -> String {
        let (before, output) = (self.list(""), self.run(line, b""));
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), error.lines().count()), (Some(code), 1), "{line}: {error}");
        assert!(error.starts_with("error: ") && error.contains(text), "{line}: {error}");
        assert_eq!(self.list(""), before);
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(line)).unwrap()
    }

    pub fn parameter_files(&self) -> [PathBuf; 2] {
        parameter_files(Kind::Window, SectorSize::KiB2, &self.path("parameters"))
    }
}
