//! What an engine tells of itself: events, metrics, its status, and each job's timings.

pub mod metrics;
pub mod outcome;
pub mod phase;
pub mod record;
pub mod status;
pub mod timeline;
