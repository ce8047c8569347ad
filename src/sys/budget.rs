//! Byte reservations that return themselves.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use crate::error::{Error, Result};

/// A number of bytes that are lent out: by priority, and then in the order of asking.
pub struct Budget {
    limit: u64,
    books: Mutex<Books>,
    changed: Condvar,
}

#[derive(Default)]
struct Books {
    used: u64,
    /// Each caller draws a ticket, and waits until it is the first in line.
    tickets: u64,
    line: BTreeSet<(Reverse<u8>, u64)>,
    is_closed: bool,
}

impl Budget {
    /// A budget with nothing lent.
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, books: Mutex::default(), changed: Condvar::new() })
    }

    /// Waits until `bytes` fit, and tells whether it had to. More than the limit is lent when nothing else is.
    pub fn reserve(
        self: &Arc<Self>,
        bytes: u64,
        priority: u8,
        deadline: Option<Instant>,
    ) -> Result<(Reservation, bool)> {
        let mut books = self.books.lock();
        let (ticket, mut waited) = ((Reverse(priority), books.tickets), false);
        books.tickets += 1;
        books.line.insert(ticket);
        let result = loop {
            if books.is_closed {
                break Err(Error::Cancelled);
            } else if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                break Err(Error::Expired);
            } else if books.line.first() == Some(&ticket) && self.fits(&books, bytes) {
                books.used += bytes;
                break Ok((Reservation { budget: self.clone(), bytes }, waited));
            }
            waited = true;
            match deadline {
                Some(deadline) => _ = self.changed.wait_until(&mut books, deadline),
                None => self.changed.wait(&mut books),
            }
        };
        books.line.remove(&ticket);
        self.changed.notify_all();
        result
    }

    /// Whether `bytes` would be lent at once.
    pub fn has_room(&self, bytes: u64) -> bool {
        let books = self.books.lock();
        books.line.is_empty() && self.fits(&books, bytes)
    }

    fn fits(&self, books: &Books, bytes: u64) -> bool {
        books.used == 0 || books.used.saturating_add(bytes) <= self.limit
    }

    /// Refuses those who wait, and all who come later.
    pub fn close(&self) {
        self.books.lock().is_closed = true;
        self.changed.notify_all();
    }

    /// The bytes that are lent out.
    pub fn used(&self) -> u64 {
        self.books.lock().used
    }

    /// The callers that are waiting.
    #[cfg(test)]
    pub fn waiting(&self) -> u64 {
        self.books.lock().line.len() as u64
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
    fn a_small_request_does_not_pass_a_large_one_unless_it_has_priority() {
        let budget = Budget::new(100);
        let (held, waited) = budget.reserve(60, 0, None).unwrap();
        assert!(!waited);
        let order = Mutex::new(Vec::new());
        thread::scope(|scope| {
            for (place, bytes, priority) in [(1, 500, 0), (2, 10, 0), (3, 100, 1)] {
                let (budget, order) = (&budget, &order);
                scope.spawn(move || {
                    let (_reservation, waited) = budget.reserve(bytes, priority, None).unwrap();
                    order.lock().push((budget.used(), waited));
                });
                while budget.waiting() < place {
                    thread::yield_now();
                }
            }
            drop(held);
        });
        assert_eq!((order.into_inner(), budget.used()), (vec![(100, true), (500, true), (10, true)], 0));
    }
}
