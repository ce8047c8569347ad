//! The arithmetic of a proof, on a card or on the CPU.

pub mod contract;
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod open;
pub mod suite;

pub use self::open::open;
