//! Host memory.

pub mod budget;
pub mod heap;
pub mod limit;
pub mod region;
pub mod traffic;
