//! Circuits: their compiled form, and the jobs that the engine proves with them.

pub mod cache;
pub mod compile;
pub mod compiled;
pub mod custom;
pub mod encoding;
pub mod job;
pub mod piece;
mod record;
pub mod satisfy;
pub mod synth;
pub mod toy;
