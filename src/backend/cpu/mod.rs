//! The CPU backend, on blst's field arithmetic. Like every Groth16 prover, it is not constant-time.

#[cfg(target_arch = "x86_64")]
mod avx512;
pub mod digits;
mod fixed;
mod key;
mod lists;
pub mod msm;
mod ntt;
pub mod pages;
pub mod point;
mod pool;
mod quotient;
mod subgroup;
pub mod vector;

use std::sync::Arc;

use blstrs::{Fp, Fp2, G1Projective, Scalar};
use rayon::prelude::*;

use self::fixed::Generator;
use self::key::CpuKey;
use self::ntt::Transform;
use self::point::Base;
pub use self::pool::Pool;
use self::vector::Vector;
use super::arithmetic::{Arithmetic, Encoding, Points};
use super::contract::{Backend, DeviceInfo, Footprint, Key, KeySizes, KeySource};
use super::fault::Result;
use crate::groth16::domain::{reorder, size_inverse};
use crate::groth16::params::G1_BYTES;
use crate::sys::progress::Report;
use crate::sys::region::Region;

/// Starts the backend's threads, which inherit the caller's CPU mask. 0 means one for each core in it.
pub fn open(threads: usize) -> crate::error::Result<Arc<Cpu>> {
    Ok(Arc::new(Cpu {
        pool: Arc::new(Pool::start("rp-cpu", threads)?),
        g1: Generator::default(),
        g2: Generator::default(),
    }))
}

/// The CPU, as a backend.
pub struct Cpu {
    pool: Arc<Pool>,
    g1: Generator<Fp>,
    g2: Generator<Fp2>,
}

impl Backend for Cpu {
    fn info(&self) -> DeviceInfo {
        DeviceInfo { name: format!("CPU ({} threads)", self.pool.current_num_threads()), ..DeviceInfo::default() }
    }

    fn plan(&self, sizes: &KeySizes, _room: u64) -> Footprint {
        key::footprint(sizes, self.pool.current_num_threads())
    }

    fn load(&self, source: &KeySource, report: Report) -> Result<Box<dyn Key>> {
        Ok(Box::new(self.pool.install(|| CpuKey::load(self.pool.clone(), source, report))?))
    }

    fn register(&self, _region: &Arc<Region>) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }
}

impl Arithmetic for Cpu {
    fn ntt(&self, values: &mut [Scalar], inverse: bool) -> Result<()> {
        assert!(values.len().is_power_of_two());
        self.pool.install(|| {
            Transform::new(values.len(), inverse).down(values);
            reorder(values);
            if inverse {
                let scale = size_inverse(values.len());
                values.par_iter_mut().for_each(|value| *value *= scale);
            }
        });
        Ok(())
    }

    fn g1_multiples(&self, scalars: &[Scalar], encoding: Encoding, out: &mut [u8]) -> Result<()> {
        match encoding {
            Encoding::Standard => self.g1.multiples(&self.pool, scalars, out, Fp::encode),
            Encoding::Native => self.g1.multiples(&self.pool, scalars, out, |point, out| point.to_native(out)),
        }
        Ok(())
    }

    fn g2_multiples(&self, scalars: &[Scalar], out: &mut [u8]) -> Result<()> {
        self.g2.multiples(&self.pool, scalars, out, Fp2::encode);
        Ok(())
    }

    fn g1_sum(&self, native: &[u8], scalars: &[Scalar]) -> Result<G1Projective> {
        let points: Vec<_> = native.chunks_exact(G1_BYTES).map(point::Point::from_native).collect();
        Ok(self.pool.install(|| msm::msm(&points, scalars)))
    }

    fn g1_in_subgroup(&self, native: &[u8]) -> Result<bool> {
        let points: Vec<_> = native.chunks_exact(G1_BYTES).map(point::Point::from_native).collect();
        Ok(self.pool.install(|| subgroup::contains_all(&points)))
    }

    fn upload_points(&self, native: &[u8]) -> Result<Box<dyn Points + '_>> {
        Ok(Box::new(Vector::new(&self.pool, native)))
    }
}

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
