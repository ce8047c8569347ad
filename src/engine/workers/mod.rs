//! The engine's threads. Each takes a step of the state, does the long work without its lock, and takes another.

pub mod gpu;
pub mod keeper;
mod loader;
mod pace;
mod sizing;
pub mod synthesis;
