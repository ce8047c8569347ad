//! What the tests of several modules need.

use std::path::Path;
use std::process::{Command, Stdio};

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

const ROLE: &str = "TEST_CHILD_ARGUMENT";

/// The names in a folder, in order. None if it is not there.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// The command that runs the calling test again in a process of its own, where [`child_argument`] is `argument`.
pub fn child(argument: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--include-ignored"]);
    command.env(ROLE, argument).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// What [`child`] was given, if that started this process.
pub fn child_argument() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// Runs a [`child`], whose test must pass.
pub fn passes(child: &mut Command) {
    let output = child.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
}

/// Runs the calling test's body in a process of its own, for what a process has only one of.
pub fn alone(body: impl FnOnce()) {
    if child_argument().is_some() { body() } else { passes(&mut child("")) }
}

/// The process's warnings.
pub struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    /// Starts to keep them. Only in a [`child`].
    pub fn keep() -> &'static Self {
        static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
        log::set_logger(&WARNINGS).unwrap();
        log::set_max_level(LevelFilter::Warn);
        &WARNINGS
    }

    /// Those since the last call.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Log for Warnings {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, record: &Record) {
        self.0.lock().push(record.args().to_string());
    }

    fn flush(&self) {}
}
