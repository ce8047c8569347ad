//! Circuits: their compiled form, and the jobs that the engine proves with them.

pub mod compiled;
pub mod job;
