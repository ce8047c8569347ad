//! Whether the program was started without a stdout. Rust's runtime puts `/dev/null` in its place before `main`, where
//! a proof would vanish without an error.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static WAS_CLOSED: AtomicBool = AtomicBool::new(false);

extern "C" fn look() {
    // SAFETY: the call takes no pointers, and only reports on a descriptor that may not exist.
    WAS_CLOSED.store(unsafe { libc::fcntl(libc::STDOUT_FILENO, libc::F_GETFD) } == -1, Relaxed);
}

/// The loader calls the functions of this section before the runtime starts.
#[used]
#[unsafe(link_section = ".init_array")]
static LOOK: extern "C" fn() = look;

pub fn stdout() -> bool {
    WAS_CLOSED.load(Relaxed)
}
