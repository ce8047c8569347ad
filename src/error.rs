//! The one error type.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message is one line that names the cause and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request is malformed, or what it claims is not true.
    #[error("bad input: {0}")]
    Input(String),

    /// Some sectors of a PoSt have vanilla proofs that do not hold.
    #[error("bad input: the vanilla proofs of sectors {sectors:?} do not hold ({reason}); {remedy}")]
    #[non_exhaustive]
    BadSectors {
        /// Every bad sector's number, ascending.
        sectors: Vec<u64>,
        /// What is wrong with the first of them.
        reason: String,
        /// What to do.
        remedy: &'static str,
    },

    /// A setting has a value that cannot be used.
    #[error("{variable}: {problem}")]
    #[non_exhaustive]
    Config {
        /// The setting's environment variable.
        variable: String,
        /// What is wrong, and what would be accepted.
        problem: String,
    },

    /// A parameter file is missing, damaged or made for another circuit.
    #[error("parameter file {}: {problem}", path.display())]
    #[non_exhaustive]
    Parameters {
        /// The file.
        path: PathBuf,
        /// What is wrong, and what to do.
        problem: String,
    },

    /// The work can never fit in the memory that the engine may use.
    #[error("not enough memory: {what} needs {needed} bytes and {available} are allowed; {remedy}")]
    #[non_exhaustive]
    Memory {
        /// What was to be held.
        what: String,
        /// The bytes that it needs.
        needed: u64,
        /// The bytes that there are for it.
        available: u64,
        /// The setting to change.
        remedy: String,
    },

    /// A card or its driver failed, or is missing.
    #[error("GPU: {0}")]
    Device(String),

    /// The operating system refused an operation on a file.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What was tried, and the system's answer.
        problem: String,
    },

    /// A proof did not verify. A prover never returns such a proof.
    #[error("the proof does not verify: {0}")]
    Unverified(String),

    /// The job was cancelled, or its engine was shut down or dropped.
    #[error("the job was cancelled")]
    Cancelled,

    /// The request's deadline passed before its proof was made.
    #[error("the deadline passed before the proof was made")]
    Expired,

    /// A fault of this crate, such as a worker's panic.
    #[error("internal error, please report it: {0}")]
    Internal(String),
}

impl Error {
    /// Whether the caller's request or settings are at fault, so that the same call would fail again.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Input(_) | Self::BadSectors { .. } | Self::Config { .. })
    }

    /// `action` completes "cannot ...".
    pub(crate) fn io(path: &Path, action: &str, error: &io::Error) -> Self {
        let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        let remedy = if is_full { "; make room on that disk, and try again" } else { "" };
        Self::Io { path: path.to_owned(), problem: format!("cannot {action}: {error}{remedy}") }
    }

    pub(crate) fn config(variable: impl ToString, problem: impl ToString) -> Self {
        Self::Config { variable: variable.to_string(), problem: problem.to_string() }
    }

    pub(crate) fn parameters(path: &Path, problem: impl ToString) -> Self {
        Self::Parameters { path: path.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn memory(what: &str, needed: u64, available: u64, remedy: &str) -> Self {
        Self::Memory { what: what.to_owned(), needed, available, remedy: remedy.to_owned() }
    }

    /// A parameter file whose content is wrong.
    pub(crate) fn damaged(path: &Path, found: impl std::fmt::Display) -> Self {
        Self::parameters(path, format!("{found}; download it again, or make it again if it is your own"))
    }

    /// Joins the failures of two pieces of one job: bad sectors add up and come before all else, and otherwise the first stands.
    pub(crate) fn merge(self, other: Self) -> Self {
        match (self, other) {
            (
                Self::BadSectors { mut sectors, reason, remedy },
                Self::BadSectors { sectors: more, reason: other, .. },
            ) => {
                let reason = if more.first() < sectors.first() { other } else { reason };
                sectors.extend(more);
                sectors.sort_unstable();
                sectors.dedup();
                Self::BadSectors { sectors, reason, remedy }
            }
            (Self::Input(_), bad @ Self::BadSectors { .. }) => bad,
            (first, _) => first,
        }
    }
}

/// What a thread's `join` gave. Its panic goes on in the caller.
pub fn joined<T>(result: std::thread::Result<T>) -> T {
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Runs `work`, and gives its panic's text as one line.
pub fn unwinding<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        text.unwrap_or("no message").replace('\n', " ")
    })
}
