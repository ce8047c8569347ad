//! The settings that reach the CUDA backend.

use crate::config::Config;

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
    /// For tests: the vectors on the card and the percentage of resident points, whatever the room.
    pub forced: Option<(usize, usize)>,
}

impl From<&Config> for CudaOptions {
    fn from(config: &Config) -> Self {
        let Config { vram, beside_host, msm_window, msm_chunk, batch_affine, batch, .. } = *config;
        Self { gpus: config.gpus.clone(), vram, beside_host, msm_window, msm_chunk, batch_affine, batch, forced: None }
    }
}
