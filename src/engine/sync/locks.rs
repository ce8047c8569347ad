//! The locks of the ring, the bell and the interlock. `tests/loom.rs` compiles those against loom's instead.

pub use std::sync::Arc;

pub use parking_lot::{Condvar, Mutex, MutexGuard};

/// Waits for a notification.
pub fn wait<'a, T>(condvar: &Condvar, mut guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condvar.wait(&mut guard);
    guard
}
