//! The arithmetic of a proof, on a card or on the CPU.

pub mod contract;
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod faulty;
mod open;
#[cfg(any(test, feature = "cuda"))]
#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only its tests use it without a card"))]
mod plan;
pub mod suite;

pub use self::open::open;
