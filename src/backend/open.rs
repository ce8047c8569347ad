//! The one switch between the backends.

use std::sync::Arc;

use super::contract::Backend;
use super::cpu;
use crate::config::{BackendKind, Config};
use crate::error::Result;

/// The backends that the settings ask for: the CPU, or one for each card. There is at least one.
pub fn open(config: &Config) -> Result<Vec<Arc<dyn Backend>>> {
    match config.backend {
        BackendKind::Cpu => Ok(vec![cpu::open(config.cpu_threads.unwrap_or(0))?]),
        #[cfg(feature = "cuda")]
        BackendKind::Cuda => super::cuda::open(&config.into()),
        #[cfg(not(feature = "cuda"))]
        BackendKind::Cuda => Err(crate::error::Error::Config {
            variable: "RINGPROVER_BACKEND".to_owned(),
            problem: "this build has no GPU support; build with `--features cuda`, or set it to cpu".to_owned(),
        }),
    }
}
