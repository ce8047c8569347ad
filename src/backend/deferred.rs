//! Witnesses that a key keeps between a partition's own run and the sweep that it shares with others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

/// A claim on a witness that a key keeps. Dropping it frees the witness's lane.
pub struct Deferred {
    number: u64,
    release: Box<dyn Fn(u64) + Send>,
}

impl Drop for Deferred {
    fn drop(&mut self) {
        (self.release)(self.number);
    }
}

/// A key's side of its claims.
#[derive(smart_default::SmartDefault)]
pub struct Shelf<T>(Arc<Mutex<BTreeMap<u64, T>>>);

impl<T: Send + 'static> Shelf<T> {
    pub fn put(&self, witness: T) -> Deferred {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let number = NUMBERS.fetch_add(1, Relaxed);
        self.0.lock().insert(number, witness);
        let shelf = self.0.clone();
        Deferred { number, release: Box::new(move |number| drop(shelf.lock().remove(&number))) }
    }

    /// `None` if the claim is on another shelf.
    pub fn take(&self, claim: Deferred) -> Option<T> {
        self.0.lock().remove(&claim.number)
    }
}
