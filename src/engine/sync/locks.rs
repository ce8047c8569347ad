//! The locks of the ring, the bell and the interlock. `tests/loom.rs` compiles those against loom's instead.

pub use std::sync::Arc;
use std::time::Instant;

pub use parking_lot::{Condvar, Mutex, MutexGuard};

/// Waits for a notification, or for the time of the alarm.
pub fn wait<'a, T>(condvar: &Condvar, mut guard: MutexGuard<'a, T>, alarm: Option<Instant>) -> MutexGuard<'a, T> {
    match alarm {
        Some(alarm) => _ = condvar.wait_until(&mut guard, alarm),
        None => condvar.wait(&mut guard),
    }
    guard
}
