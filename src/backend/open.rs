//! The one switch between the backends.

use std::sync::Arc;

use super::arithmetic::Arithmetic;
use super::contract::Backend;
use super::cpu;
use crate::config::{BackendKind, Config};
use crate::error::Result;

/// All that a device can do.
pub trait Device: Backend + Arithmetic {}

impl<T: Backend + Arithmetic> Device for T {}

/// The backends that the settings ask for: the CPU, or one for each card. There is at least one.
pub fn open(config: &Config) -> Result<Vec<Arc<dyn Backend>>> {
    open_as(config, |device| device as _)
}

/// The same devices, each as `view` gives it.
pub fn open_as<T>(config: &Config, view: impl Fn(Arc<dyn Device>) -> T) -> Result<Vec<T>> {
    match config.backend {
        BackendKind::Cpu => Ok(vec![view(cpu::open(config.cpu_threads.unwrap_or(0))?)]),
        #[cfg(feature = "cuda")]
        BackendKind::Cuda => Ok(super::cuda::open(&config.into())?.into_iter().map(|card| view(card)).collect()),
        #[cfg(not(feature = "cuda"))]
        BackendKind::Cuda => Err(crate::error::Error::Config {
            variable: "RINGPROVER_BACKEND".to_owned(),
            problem: "this build has no GPU support; build with `--features cuda`, or set it to cpu".to_owned(),
        }),
    }
}
