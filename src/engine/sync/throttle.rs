//! A node's governor on the real clock, for several threads.

use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::governor::Governor;
use crate::config::Bandwidth;

/// How often a parked thread looks whether it should go on early.
const PARK_STEP: Duration = Duration::from_millis(2);

/// Parks threads as a [`Governor`] says.
pub struct Throttle {
    governor: Mutex<Governor>,
    epoch: Instant,
}

impl Throttle {
    /// A throttle with a clear line.
    pub fn new(mode: Bandwidth) -> Self {
        Self { governor: Mutex::new(Governor::new(mode)), epoch: Instant::now() }
    }

    /// The governor, to read or to set.
    pub fn governor(&self) -> MutexGuard<'_, Governor> {
        self.governor.lock()
    }

    /// Books written bytes, and parks while the governor says so and the caller `may_park`. Tells how long.
    /// `hungry` is asked whether a GPU is about to run dry.
    pub fn write(&self, bytes: u64, may_park: impl Fn() -> bool, hungry: impl Fn() -> bool) -> Duration {
        let start = self.epoch.elapsed();
        let Some(until) = self.governor().write(start, bytes) else { return Duration::ZERO };
        let mut now = start;
        while now < until && may_park() && self.governor().holds(now, hungry()) {
            std::thread::sleep(PARK_STEP.min(until - now));
            now = self.epoch.elapsed();
        }
        now - start
    }

    /// Books points that a card has streamed.
    pub fn streamed(&self, bytes: u64) {
        if bytes > 0 {
            self.governor().streamed(self.epoch.elapsed(), bytes);
        }
    }

    /// Books an upload, runs it at once, and lets the governor learn from its time, which it also tells.
    pub fn upload<T, E>(&self, bytes: u64, upload: impl FnOnce() -> Result<T, E>) -> Result<(T, Duration), E> {
        let start = self.epoch.elapsed();
        self.governor().upload(start, bytes);
        let result = upload().inspect_err(|_| self.governor().uploaded(0, Duration::ZERO))?;
        let took = self.epoch.elapsed() - start;
        self.governor().uploaded(bytes, took);
        Ok((result, took))
    }
}
