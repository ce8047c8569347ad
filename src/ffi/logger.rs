//! The library's log lines, for a host that is not written in Rust.

use std::ffi::c_char;

use log::{LevelFilter, Log, Metadata, Record};

use super::boundary::{RingproverStatus, c_string, guard};
use crate::Error;

/// Takes a line and its level, from 1 (error) to 5 (trace). Any thread may call it, and the line lives
/// until it returns. It must not call the library.
pub type RingproverLog = Option<unsafe extern "C" fn(level: i32, line: *const c_char)>;

struct Logger(unsafe extern "C" fn(i32, *const c_char));

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // Filecoin's crates narrate each call at the info level.
        metadata.level() <= LevelFilter::Warn || metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let line = c_string(&record.args().to_string());
            // SAFETY: the host gave a function that any thread may call, and the line outlives the call.
            unsafe { (self.0)(record.level() as i32, line.as_ptr()) }
        }
    }

    fn flush(&self) {}
}

/// Sends log lines up to `level` to a function; 2 gives errors and warnings. Without this call they are
/// dropped. It works once in a process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_log_to(
    sink: RingproverLog,
    level: i32,
    message: *mut *mut c_char,
) -> RingproverStatus {
    let install = || {
        let sink = sink.ok_or_else(|| Error::Input("`sink` is NULL".to_owned()))?;
        let level = (LevelFilter::iter().find(|&filter| filter as i32 == level))
            .ok_or_else(|| Error::Input(format!("{level} is no log level; use 0 to 5")))?;
        log::set_logger(Box::leak(Box::new(Logger(sink))))
            .map_err(|_| Error::Input("the process already has a logger".to_owned()))?;
        log::set_max_level(level);
        Ok(())
    };
    // SAFETY: the header's rules for pointers.
    unsafe { guard(message, install) }
}
