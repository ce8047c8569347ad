//! How the program ends when it fails: one line, and an exit code.

use std::io;
use std::process::ExitCode;

use crate::host::job::Failure;

/// A fault in the command line, or in a file that it names.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadUsage(pub String);

/// Whether the fault is in what the user gave.
pub fn is_users(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(ringprover::Error::is_bad_input)
        || error.downcast_ref().is_some_and(|failure: &Failure| failure.is_bad_input)
        || error.is::<BadUsage>()
}

/// Prints the error. The code is 2 for bad usage or bad input, and otherwise 1.
pub fn report(error: &anyhow::Error) -> ExitCode {
    // A reader such as `head` that has seen enough needs no message.
    let is_cut_off = error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
    if !is_cut_off || !error.to_string().starts_with("cannot write") {
        crate::cli::terminal::message(&format!("error: {error:#}"));
    }
    ExitCode::from(if is_users(error) { 2 } else { 1 })
}
