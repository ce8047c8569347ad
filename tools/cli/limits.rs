//! A host's limits end the program with one line and exit code 1, where Rust and Linux would abort it.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;

use anyhow::{Context, Result};
use signal_hook::consts::SIGXFSZ;

use super::terminal;

#[global_allocator]
static ALLOCATOR: OrExit = OrExit;

/// The system's allocator, which never fails.
struct OrExit;

fn or_exit(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        let line = b"error: out of memory; raise this process's limit (ulimit -v), or give it a smaller input\n";
        let _ = rustix::io::write(rustix::stdio::stderr(), line);
        signal_hook::low_level::exit(1);
    }
    memory
}

// SAFETY: each method passes its arguments on to `System`, and returns what that returned.
unsafe impl GlobalAlloc for OrExit {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        or_exit(unsafe { System.realloc(memory, layout, bytes) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Must come before any other work.
pub fn prepare() -> Result<()> {
    // The default hook would write several lines, and wait for a full pipe.
    std::panic::set_hook(Box::new(|panic| {
        let text = panic.payload_as_str().unwrap_or("a panic");
        match panic.location() {
            _ if text.contains("WouldBlock") => terminal::message(&format!("error: {NO_THREADS}")),
            place => {
                terminal::message(&format!("error: {text} (at {})", place.map(ToString::to_string).unwrap_or_default()))
            }
        }
    }));
    // With a handler, a write past the limit on file size fails like any other.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    #[cfg(needs_adx)]
    anyhow::ensure!(
        is_x86_feature_detected!("adx") && is_x86_feature_detected!("bmi2"),
        "this CPU lacks the ADX and BMI2 instructions that this build needs; build it here, or with `--features portable`"
    );
    Ok(())
}

pub const NO_THREADS: &str = "cannot start a thread; raise the limit on processes (ulimit -u)";

/// Starts the threads that Filecoin's crates use, which would panic if they could not.
pub fn start_shared_threads() -> Result<()> {
    rayon::ThreadPoolBuilder::new().build_global().ok().context(NO_THREADS)
}
