//! The arithmetic of a proof, on a card or on the CPU.

pub mod contract;
pub mod cpu;
pub mod suite;
