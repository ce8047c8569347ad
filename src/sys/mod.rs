//! What the operating system provides: memory, its limits, and files.

pub mod budget;
pub mod files;
pub mod heap;
pub mod limit;
pub mod progress;
pub mod region;
#[cfg(any(test, feature = "cli"))]
pub mod scratch;
pub mod traffic;
