//! The CUDA backend. The kernels are in cuda/, and docs/gpu.md explains them.

mod clock;
mod curve;
mod demand;
mod device;
mod driver;
mod files;
mod group_fft;
mod kernels;
mod key;
mod lists;
mod load;
pub mod measure;
mod msm;
mod multiples;
mod ntt;
mod options;
mod quotient;
mod results;
mod rows;
mod sort;
mod staged;
mod store;
mod subset;
mod supply;
mod sweep;
mod transfer;
mod witness;

use std::sync::Arc;

use self::device::CudaBackend;
pub use self::options::CudaOptions;
use super::contract::Backend;
use super::suite::{self, Suite};
use crate::error::{Error, Result};

/// A backend for each card named, or for each that the process can see.
pub fn open(options: &CudaOptions) -> Result<Vec<Arc<dyn Backend>>> {
    let none = |why: String| {
        Error::Device(format!("{why}; check nvidia-smi and CUDA_VISIBLE_DEVICES, or set RINGPROVER_BACKEND=cpu"))
    };
    let visible = match driver::count_cards() {
        Ok(0) => return Err(none("no card is visible".to_owned())),
        Err(Error::Device(why)) => return Err(none(why)),
        counted => counted?,
    };
    let ordinals = options.gpus.clone().unwrap_or_else(|| (0..visible).collect());
    if let Some(missing) = ordinals.iter().find(|&&ordinal| ordinal >= visible) {
        let problem = format!("there is no card {missing}; the visible ones are 0 to {}", visible - 1);
        return Err(Error::Config { variable: "RINGPROVER_GPUS".to_owned(), problem });
    }
    let images = kernels::images();
    let open = |ordinal: &u32| {
        let sharers = ordinals.iter().filter(|&other| other == ordinal).count();
        Ok(Arc::new(CudaBackend::open(*ordinal, sharers, options, &images)?) as Arc<dyn Backend>)
    };
    ordinals.iter().map(open).collect()
}

/// Checks every way of streaming and batching on the first card, with a circuit that would need none.
pub fn check_streaming(options: &CudaOptions, suite: &Suite) -> Result<()> {
    // The vectors on the card, the percentages of the points there and of the others in host memory, the
    // most partitions in a sweep, and the chunk.
    const CASES: [(&str, usize, usize, u64, usize, usize); 4] = [
        ("from the card", 3, 100, 0, 3, 4096),
        ("from the host", 2, 10, 100, 1, 1024),
        ("from files", 1, 0, 0, 2, 512),
        ("from all three", 2, 60, 50, 17, 1024),
    ];
    for (source, vectors, resident, in_host, batch, chunk) in CASES {
        let (forced, batch, msm_chunk) = (Some((vectors, resident)), Some(batch), Some(chunk));
        let card = || Ok::<_, Error>(open(&CudaOptions { forced, batch, msm_chunk, ..options.clone() })?.remove(0));
        suite.check(&format!("sweeps with points {source}"), |folder| suite::streamed(&*card()?, folder, in_host))?;
        suite.check(&format!("batches with points {source}"), |folder| suite::batches(&*card()?, folder, in_host))?;
    }
    suite.check("deriving in tiles", |folder| {
        suite::derived_key(&*open(&CudaOptions { vram: Some(0), ..options.clone() })?[0], folder)
    })
}
