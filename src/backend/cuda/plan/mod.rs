//! How work is laid out on a card. It is pure logic, and needs no CUDA.

pub mod budget;
pub mod demand;
pub mod lists;
pub mod memory;
pub mod msm;
pub mod pass;
pub mod sweep;
pub mod tables;
#[cfg(test)]
mod tests;
pub mod windows;

/// The constants of cuda/shapes.cuh.
#[allow(dead_code, reason = "only kernels share some")]
pub mod shapes {
    include!(concat!(env!("OUT_DIR"), "/shapes.rs"));
}
