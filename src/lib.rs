//! A Groth16 prover for Filecoin.

mod backend;
mod circuit;
mod error;
pub mod filecoin;
mod files;
mod groth16;
mod memory;
mod phase;
mod progress;

pub use error::{Error, Result};
pub use phase::Phase;
pub use progress::Report;
