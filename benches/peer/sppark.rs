//! The library that sppark.cu becomes.
#![allow(unsafe_code)]

use std::path::Path;
use std::time::Duration;

use libloading::Library;
use ringprover::internal::Peer;

pub struct Sppark {
    msm: unsafe extern "C" fn(u64, u64, usize, *mut [u64; 18]) -> f64,
    ntt: unsafe extern "C" fn(u64, u32, usize, *mut [u64; 4]) -> f64,
}

impl Sppark {
    /// The library stays loaded, since its CUDA runtime cannot be unloaded in mid-process.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        // SAFETY: the user names a build of sppark.cu, whose functions have these types. It is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path.canonicalize()?)?));
            Ok(Self { msm: *library.get(b"peer_msm")?, ntt: *library.get(b"peer_ntt")? })
        }
    }
}

impl Peer for Sppark {
    fn msm(&self, points: u64, scalars: u64, count: usize) -> Option<([u64; 18], Duration)> {
        let mut sum = [0; 18];
        // SAFETY: it writes one point to `sum`, and reaches no other host memory of ours.
        let seconds = unsafe { (self.msm)(points, scalars, count, &mut sum) };
        Some((sum, Duration::try_from_secs_f64(seconds).ok()?))
    }

    fn ntt(&self, values: u64, log_size: u32, place: usize) -> Option<([u64; 4], Duration)> {
        let mut value = [0; 4];
        // SAFETY: it writes one scalar to `value`, and reaches no other host memory of ours.
        let seconds = unsafe { (self.ntt)(values, log_size, place, &mut value) };
        Some((value, Duration::try_from_secs_f64(seconds).ok()?))
    }
}
