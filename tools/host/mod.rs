//! What every front end shares: one engine, and the jobs that callers have given it. Nothing here knows a protocol.

pub mod derive;
pub mod job;
pub mod jobs;
pub mod log_queue;
pub mod prover;
pub mod report;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::jobs::Jobs;
use self::prover::Prover;

/// It takes jobs from the start, and they wait until [`Prover::start`] has been called.
pub struct Host {
    pub prover: Arc<Prover>,
    pub jobs: Arc<Jobs>,
    pub started: Instant,
}

impl Host {
    /// A finished job can be found for `keep`.
    pub fn new(keep: Duration) -> std::io::Result<Arc<Self>> {
        let prover = Arc::new(Prover::default());
        Ok(Arc::new(Self { jobs: Jobs::start(Arc::clone(&prover), keep)?, prover, started: Instant::now() }))
    }

    /// Whether it takes every kind of job, and would prove a WinningPoSt without delay.
    pub fn is_serving(&self) -> bool {
        self.prover.is_ready() && !self.jobs.is_draining()
    }

    /// Cancels the unfinished jobs, and ends the engine.
    pub fn stop(&self) {
        self.jobs.close();
        self.prover.stop();
    }
}
