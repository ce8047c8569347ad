//! What every front end shares: one engine, and the jobs that callers have given it. Nothing here knows a protocol.

pub mod jobs;
pub mod names;
pub mod prover;
