//! The proof system's data: witnesses, parameter files and proofs.

pub mod assemble;
pub mod check;
pub mod derived;
pub mod domain;
pub mod params;
pub mod verify;
pub mod witness;
