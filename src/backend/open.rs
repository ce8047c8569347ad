//! The one switch between the backends.

use std::sync::Arc;

use super::arithmetic::Arithmetic;
use super::contract::Backend;
use super::cpu;
use super::fault::Fault;
use crate::config::{BackendKind, Config};
use crate::error::Result;

/// All that a device can do.
pub trait Device: Backend + Arithmetic {}

impl<T: Backend + Arithmetic> Device for T {}

/// The devices that the settings ask for: the CPU, or one for each card. There is at least one.
pub fn open(config: &Config) -> Result<Vec<Arc<dyn Device>>> {
    let (devices, left_out) = open_usable(config)?;
    left_out.iter().for_each(|failure| log::warn!("a card is left out: {failure}"));
    Ok(devices)
}

/// The devices that can be used, and what is wrong with each other one.
pub type Opened = (Vec<Arc<dyn Device>>, Vec<Fault>);

pub fn open_usable(config: &Config) -> Result<Opened> {
    match config.backend {
        BackendKind::Cpu => Ok((vec![cpu::open(config.cpu_threads.unwrap_or(0))?], Vec::new())),
        #[cfg(feature = "cuda")]
        BackendKind::Cuda => {
            let mut left_out = Vec::new();
            let cards = super::cuda::open(config, &mut |failure| left_out.push(failure))?;
            Ok((cards.into_iter().map(|card| card as _).collect(), left_out))
        }
        #[cfg(not(feature = "cuda"))]
        BackendKind::Cuda => Err(crate::error::Error::config(
            "RINGPROVER_BACKEND",
            "this build has no GPU support; build with `--features cuda`, or set it to cpu",
        )),
    }
}
