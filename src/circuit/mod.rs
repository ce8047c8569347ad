//! Circuits: their compiled form, and the jobs that the engine proves with them.

pub mod compile;
pub mod compiled;
pub mod job;
mod piece;
mod record;
pub mod satisfy;
pub mod synth;
pub mod toy;
