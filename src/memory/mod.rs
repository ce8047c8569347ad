//! Host memory.

pub mod region;
