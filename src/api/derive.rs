//! A derived key for a circuit of one's own.

use std::path::PathBuf;

use bellperson::Circuit;
use blstrs::Scalar;

use crate::config::Config;
use crate::engine::wide;
use crate::error::Result;
use crate::groth16::custom;
use crate::keys;
use crate::sys::progress::Report;

/// Derives a key that makes a circuit's proofs faster, as `ringprover params derive` does for Filecoin's, and tells
/// where in the cache it is. The circuit's values are not asked for.
///
/// An engine uses the key from its next load of the circuit on. The work takes the first card's free memory, so do
/// it before that card is filled.
///
/// # Errors
/// If the circuit cannot be recorded, the file was made for another, or the memory or the cache's disk is too small.
pub fn derive_key<C>(config: &Config, circuit: C, parameters: impl Into<PathBuf>, report: Report) -> Result<PathBuf>
where
    C: Circuit<Scalar> + Clone + Send + 'static,
{
    config.validate()?;
    let source = custom::source(circuit, parameters.into());
    wide(&config.cpu_mask()?, || keys::derive_for(config, &*source, report))?
}
