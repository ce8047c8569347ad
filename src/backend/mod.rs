//! The arithmetic of a proof, on a card or on the CPU.

pub mod arithmetic;
pub mod contract;
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
/// The planner needs no CUDA, and is tested in every build.
#[cfg(all(test, not(feature = "cuda")))]
#[allow(dead_code, reason = "only its tests use it without a card")]
mod cuda {
    pub mod plan;
}
pub mod deferred;
pub mod fault;
mod open;

pub use self::open::{Device, open, open_as};
