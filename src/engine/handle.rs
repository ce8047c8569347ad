//! The caller's side of a job.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::jobs::work::Ticket;
use super::shared::Shared;
use crate::error::{Error, Result};
use crate::telemetry::outcome::{Progress, Proof};

/// A submitted request. Any number of threads may wait for it. Dropping it cancels it.
#[derive(derive_more::Debug)]
#[debug("Job({:?})", self.id())]
#[must_use = "dropping a job cancels it"]
pub struct Job {
    pub(crate) ticket: Arc<Ticket>,
    pub(super) shared: Weak<Shared>,
}

impl Job {
    /// Its name in the timeline: its label or kind, `#`, and a number that is unique in its engine.
    pub fn id(&self) -> &str {
        &self.ticket.id
    }

    /// Blocks until the result is there. It may be asked for again.
    ///
    /// # Errors
    /// If the input is false, the parameters or the cards fail, or the job is cancelled or expires.
    pub fn wait(&self) -> Result<Proof> {
        self.wait_timeout(Duration::MAX).expect("a wait without a limit ends with the result")
    }

    /// As [`wait`](Self::wait), but `None` if the result does not come in time. The job goes on.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<Proof>> {
        self.ticket.wait(timeout).cloned()
    }

    /// Ends the job with [`Error::Cancelled`], and tells whether it was still unfinished. What it holds is freed within
    /// one partition's time.
    pub fn cancel(&self) -> bool {
        let cancel = |shared: Arc<Shared>| shared.step(|state| state.end(self.ticket.rank, Err(Error::Cancelled)));
        self.ticket.still_wanted().is_ok() && self.shared.upgrade().is_some_and(cancel)
    }

    /// How far it has come.
    pub fn progress(&self) -> Progress {
        let running = self.shared.upgrade().and_then(|shared| shared.step(|state| state.progress(self.ticket.rank)));
        running.unwrap_or_else(|| {
            // The job has left the queue, so its result is at most moments away.
            let partitions = self.ticket.partitions;
            let (proved, percent) = if self.wait().is_ok() { (partitions, 100) } else { (0, self.ticket.percent()) };
            Progress { partitions, proved, percent, started: true, finished: true, loading: None }
        })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.cancel();
    }
}
