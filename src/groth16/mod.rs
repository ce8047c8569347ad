//! The proof system's data: witnesses, parameter files and proofs.

pub mod params;
pub mod witness;
