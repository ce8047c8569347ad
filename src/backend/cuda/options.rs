//! The settings that reach the CUDA backend.

/// `None` leaves a choice to the backend. The fields are those of [`Config`](crate::Config).
#[derive(Clone, Debug, Default)]
pub struct CudaOptions {
    pub gpus: Option<Vec<u32>>,
    pub vram: Option<u64>,
    pub msm_window: Option<u32>,
    pub msm_chunk: Option<usize>,
    pub batch_affine: Option<bool>,
}
