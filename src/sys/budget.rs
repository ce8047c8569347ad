//! Byte reservations that return themselves.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

/// A number of bytes that are lent out, first come, first served.
pub struct Budget {
    limit: u64,
    books: Mutex<Books>,
    changed: Condvar,
}

#[derive(Default)]
struct Books {
    used: u64,
    /// Each caller draws a ticket and waits until it is served.
    tickets: u64,
    serving: u64,
}

impl Budget {
    /// A budget with nothing lent.
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, books: Mutex::default(), changed: Condvar::new() })
    }

    /// Waits until `bytes` fit, and tells whether it had to. More than the limit is lent when nothing else is.
    pub fn reserve(self: &Arc<Self>, bytes: u64) -> (Reservation, bool) {
        let mut books = self.books.lock();
        let ticket = books.tickets;
        books.tickets += 1;
        let mut waited = false;
        while books.serving != ticket || (books.used > 0 && books.used + bytes > self.limit) {
            waited = true;
            self.changed.wait(&mut books);
        }
        books.serving += 1;
        books.used += bytes;
        self.changed.notify_all();
        (Reservation { budget: self.clone(), bytes }, waited)
    }

    /// The bytes that are lent out.
    pub fn used(&self) -> u64 {
        self.books.lock().used
    }

    /// The callers that are waiting.
    #[cfg(test)]
    pub fn waiting(&self) -> u64 {
        let books = self.books.lock();
        books.tickets - books.serving
    }
}

/// Bytes of a [`Budget`], until it is dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Reservation {
    /// How many it holds.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.books.lock().used -= self.bytes;
        self.budget.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_small_request_does_not_pass_a_large_one() {
        let budget = Budget::new(100);
        let (held, waited) = budget.reserve(60);
        assert!(!waited);
        let order = Mutex::new(Vec::new());
        thread::scope(|scope| {
            for (place, bytes) in [(1, 500), (2, 10)] {
                let (budget, order) = (&budget, &order);
                scope.spawn(move || {
                    let (_reservation, waited) = budget.reserve(bytes);
                    order.lock().push((budget.used(), waited));
                });
                while budget.waiting() < place {
                    thread::yield_now();
                }
            }
            drop(held);
        });
        assert_eq!((order.into_inner(), budget.used()), (vec![(500, true), (10, true)], 0));
    }
}
