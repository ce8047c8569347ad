//! How a thread with nothing to do sleeps without missing news.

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
        loop {
            let heard = *self.rings.lock();
            if let Some(found) = look() {
                return found;
            }
            let mut rings = self.rings.lock();
            while *rings == heard {
                rings = wait(&self.rung, rings);
            }
        }
    }
}
