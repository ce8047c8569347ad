//! The engine's decisions, as pure functions: no threads, locks or clocks.

pub mod batch;
pub mod blame;
pub mod order;
pub mod plan;
pub mod priority;
pub mod residency;
