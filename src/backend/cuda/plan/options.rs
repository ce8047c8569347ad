//! The settings that reach the CUDA backend.

use std::path::PathBuf;

use crate::config::{Config, Like};

/// `None` leaves a choice to the backend. The fields are those of [`Config`], but for the last.
#[derive(Clone, Debug, Default)]
pub struct CudaOptions {
    pub gpus: Option<Vec<u32>>,
    pub vram: Option<u64>,
    pub beside_host: bool,
    pub msm_window: Option<u32>,
    pub msm_chunk: Option<usize>,
    pub batch_affine: Option<bool>,
    pub batch: Option<usize>,
    pub like: Option<Like>,
    /// Where a card's tuning is kept. Without it, none is done.
    pub cache_dir: Option<PathBuf>,
    /// For tests: the vectors on the card and the percentage of resident points, whatever the room.
    pub forced: Option<(usize, usize)>,
}

impl From<&Config> for CudaOptions {
    fn from(config: &Config) -> Self {
        let Config { vram, beside_host, msm_window, msm_chunk, batch_affine, batch, like, .. } = *config;
        let (gpus, cache_dir) = (config.gpus.clone(), Some(config.cache_dir.clone()));
        Self { gpus, like, cache_dir, vram, beside_host, msm_window, msm_chunk, batch_affine, batch, forced: None }
    }
}
