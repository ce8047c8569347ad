//! The machine's nodes and cores, and the placing of threads and pages on them.

pub mod bind;
#[cfg(feature = "hwloc")]
mod discover;
pub mod pin;
pub mod topology;
