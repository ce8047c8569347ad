//! How a thread with nothing to do sleeps without missing news.

use std::time::Instant;

use super::locks::{Condvar, Mutex, wait};

/// Rung after any change that may give a sleeping thread something to do.
///
/// Its lock is never held while another is taken, so it may be rung from anywhere, a destructor included.
#[derive(Default)]
pub struct Bell {
    rings: Mutex<u64>,
    rung: Condvar,
}

impl Bell {
    /// Wakes every thread in [`until`](Self::until).
    pub fn ring(&self) {
        *self.rings.lock() += 1;
        self.rung.notify_all();
    }

    /// Calls `look` now and after each ring, until it finds something.
    pub fn until<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        self.until_or(|| look().ok_or(None))
    }

    /// The same, where a look that finds nothing may name a time at which to look again anyway.
    pub fn until_or<T>(&self, mut look: impl FnMut() -> Result<T, Option<Instant>>) -> T {
        loop {
            let heard = *self.rings.lock();
            let alarm = match look() {
                Ok(found) => return found,
                Err(alarm) => alarm,
            };
            let mut rings = self.rings.lock();
            while *rings == heard && alarm.is_none_or(|alarm| Instant::now() < alarm) {
                rings = wait(&self.rung, rings, alarm);
            }
        }
    }
}
