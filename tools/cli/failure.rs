//! How the program ends when it fails: one line, and an exit code.

use std::io;
use std::process::ExitCode;

/// A fault in the command line, or in a file that it names.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadUsage(pub String);

/// Prints the error. The code is 2 for bad usage or bad input, and otherwise 1.
pub fn report(error: &anyhow::Error) -> ExitCode {
    let is_bad_input = error.downcast_ref::<ringprover::Error>().is_some_and(ringprover::Error::is_bad_input);
    // A reader such as `head` that has seen enough needs no message.
    if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        crate::cli::terminal::message(&format!("error: {error:#}"));
    }
    ExitCode::from(if is_bad_input || error.is::<BadUsage>() { 2 } else { 1 })
}
