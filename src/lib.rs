//! A Groth16 prover for Filecoin.

mod backend;
mod circuit;
mod derive;
mod error;
pub mod filecoin;
mod files;
mod groth16;
#[doc(hidden)]
pub mod internal;
mod memory;
mod phase;
mod progress;
mod setup;

pub use error::{Error, Result};
pub use phase::Phase;
pub use progress::Report;
