//! What clients may make the daemon hold.

use std::sync::Arc;

use parking_lot::Mutex;

/// The longest message, which is the longest that Curio sends.
pub const MESSAGE_BYTES: usize = 256 << 20;
/// Open connections. One more replaces the one that has been idle longest.
pub const CONNECTIONS: usize = 256;
/// Open calls on one connection.
pub const STREAMS: u32 = 256;
/// Open calls in all.
pub const CALLS: usize = 2048;
/// Unfinished jobs of each urgency.
pub const JOBS: usize = 1024;
/// Finished jobs that are remembered.
pub const RESULTS: usize = 4096;
/// A call may send this much without credit. A whole WinningPoSt fits, so it never waits for any.
pub const FREE_BYTES: usize = 256 << 10;
/// The largest step in which credit is given as a message arrives. A length prefix alone reserves nothing.
pub const CREDIT_BYTES: usize = 4 << 20;

/// A number of bytes that requests share while they arrive and wait for the engine.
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

    #[cfg(test)]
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
