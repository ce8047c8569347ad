//! Deriving keys, and for the program alone, making, importing and checking them.

#[cfg(any(test, feature = "cli"))]
pub mod check;
#[cfg(any(test, feature = "cli"))]
pub mod commands;
pub mod derive;
#[cfg(any(test, feature = "cli"))]
pub mod import;
#[cfg(any(test, feature = "cli"))]
pub mod inventory;
#[cfg(any(test, feature = "cli"))]
pub mod setup;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;

use crate::backend;
use crate::backend::arithmetic::Arithmetic;
use crate::config::Config;
use crate::error::Result;
use crate::groth16::cache::load_or_compile;
use crate::groth16::job::CircuitSource;
use crate::groth16::recipe::Recipe;
use crate::r1cs::compiled::Compiled;
use crate::sys::progress::Report;

/// Compiles a circuit and derives its key from the parameter file, both into the cache, and tells where the key is.
pub fn derive_for(config: &Config, source: &dyn CircuitSource, report: Report) -> Result<PathBuf> {
    let parameters = source.open()?;
    let backend = first_backend(config)?;
    let (circuit, recipe) = compiled(config, source, report)?;
    let terms = derive::Terms { memory: config.memory, ..derive::Terms::USUAL };
    derive::derive(terms, &*backend, &parameters, (&circuit, &recipe), &config.cache_dir, report)
}

/// A circuit, and the recipe for its derived key.
fn compiled(config: &Config, source: &dyn CircuitSource, report: Report) -> Result<(Compiled, Recipe)> {
    let circuit = load_or_compile(&config.cache_dir, source, report)?;
    let steady = source.steady(circuit.shape)?;
    let recipe = backend::cpu::Pool::start("rp-recipe", 0)?.install(|| Recipe::best(&circuit, &steady));
    Ok((circuit, recipe))
}

/// The first card, or the CPU.
pub fn first_backend(config: &Config) -> Result<Arc<dyn Arithmetic>> {
    Ok(backend::open(config)?.swap_remove(0))
}
