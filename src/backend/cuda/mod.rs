//! The CUDA backend. The kernels are in cuda/, and docs/gpu.md explains them.

mod choice;
mod device;
mod driver;
mod holdings;
mod kernels;
mod key;
mod lists;
#[cfg(any(test, feature = "cli"))]
pub mod measure;
mod msm;
mod ntt;
mod padding;
pub mod plan;
mod postponed;
mod queue;
mod quotient;
mod rows;
mod second;
mod staged;
mod stream;
mod sweep;

use std::sync::Arc;

use self::device::CudaBackend;
use super::fault::{Fault, Result};
use crate::config::Config;
use crate::error::Error;

/// A backend for each card named, or for each that the process can see. One that cannot be used is left out, and
/// `left_out` is told why.
pub fn open(config: &Config, left_out: &mut dyn FnMut(Fault)) -> Result<Vec<Arc<CudaBackend>>> {
    let none = |why: String| {
        Fault::Device(format!("{why}; check nvidia-smi and CUDA_VISIBLE_DEVICES, or set RINGPROVER_BACKEND=cpu"))
    };
    let visible = match driver::count_cards() {
        Ok(0) => return Err(none("no card is visible".to_owned())),
        Err(Fault::Device(why)) => return Err(none(why)),
        counted => counted?,
    };
    driver::check_version()?;
    let ordinals = config.gpus.clone().unwrap_or_else(|| (0..visible).collect());
    if let Some(missing) = ordinals.iter().find(|&&ordinal| ordinal >= visible) {
        let problem = format!("there is no card {missing}; the visible ones are 0 to {}", visible - 1);
        return Err(Error::config("RINGPROVER_GPUS", problem).into());
    }
    let images = kernels::images();
    let stores = Arc::default();
    let open = |ordinal: &u32| {
        let sharers = ordinals.iter().filter(|&other| other == ordinal).count();
        Ok(Arc::new(CudaBackend::open(*ordinal, sharers, config, &images, Arc::clone(&stores))?))
    };
    let (cards, failures): (Vec<Result<_>>, Vec<_>) = ordinals.iter().map(open).partition(Result::is_ok);
    if cards.is_empty() {
        return failures.into_iter().collect();
    }
    failures.into_iter().filter_map(Result::err).for_each(left_out);
    cards.into_iter().collect()
}
