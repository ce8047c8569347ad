//! What clients may make the daemon hold.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

/// Open calls, in all and on one connection. Curio has one, so a PoSt must get through however many others wait on it.
pub const CALLS: usize = 4096;
/// A call may send this much without credit, which is enough to tell how urgent it is.
pub const FREE_BYTES: usize = 8 << 10;
/// The largest step in which credit is given as a message arrives. A length prefix alone reserves nothing.
pub const CREDIT_BYTES: usize = 4 << 20;
/// How often a request that lacks room asks again.
pub const RETRY: Duration = Duration::from_millis(20);

/// The open connections that a port may have. Each takes two descriptors, and the rest are for files, cards and scrapes.
pub fn connections() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors.saturating_sub(160) / 2).clamp(4, 256) as usize
}

/// A [`Pool`] for each urgency, from the lowest to the highest, so that no request waits for a lesser one's room.
pub struct Pools(pub [Arc<Pool>; 4]);

impl Pools {
    pub fn new(bytes: usize) -> Self {
        Self([2, 10, 3, 1].map(|sixteenths| Pool::new(bytes / 16 * sixteenths)))
    }
}

/// A number of bytes that requests share while they arrive and wait for the engine, or of seats.
///
/// Half-received messages could take it all and wait for each other for ever. So one lease at a time may
/// overdraw, and the true bound is the capacity and one message.
pub struct Pool {
    capacity: usize,
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    used: usize,
    overdrawn: bool,
}

impl Pool {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, state: Mutex::default() })
    }

    pub fn used(&self) -> usize {
        self.state.lock().used
    }

    /// A lease of no bytes yet.
    pub fn lease(self: &Arc<Self>) -> Lease {
        Lease { pool: Arc::clone(self), bytes: 0, overdraws: false }
    }
}

/// Bytes of a [`Pool`], which return to it on drop.
pub struct Lease {
    pool: Arc<Pool>,
    bytes: usize,
    overdraws: bool,
}

impl Lease {
    /// Whether others may be waiting for its end.
    pub fn overdraws(&self) -> bool {
        self.overdraws
    }

    /// Waits until it has `bytes` more.
    pub fn wait_for(mut self, bytes: usize) -> Self {
        while !self.grow(bytes) {
            std::thread::sleep(RETRY);
        }
        self
    }

    /// Takes `bytes` more, if they can be had now.
    pub fn grow(&mut self, bytes: usize) -> bool {
        let mut state = self.pool.state.lock();
        if state.used + bytes > self.pool.capacity && !self.overdraws {
            if state.overdrawn {
                return false;
            }
            (state.overdrawn, self.overdraws) = (true, true);
        }
        state.used += bytes;
        self.bytes += bytes;
        true
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.used -= self.bytes;
        state.overdrawn &= !self.overdraws;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_lease_overdraws_and_the_others_wait_for_it() {
        let pool = Pool::new(10);
        let (mut first, mut second, mut third) = (pool.lease(), pool.lease(), pool.lease());
        assert!(first.grow(5) && second.grow(5));
        assert!(first.grow(5) && first.grow(5), "a full pool still lets one message end");
        assert!(!second.grow(1) && !third.grow(1));
        drop(first);
        assert!(third.grow(5) && second.grow(20) && !third.grow(1));
        drop((second, third));
        let state = pool.state.lock();
        assert_eq!((state.used, state.overdrawn), (0, false));
    }
}
