//! The arithmetic of a proof, on a card or on the CPU.

pub mod arithmetic;
pub mod contract;
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
/// The planner needs no CUDA, so that `doctor` can plan for a card in any build.
#[cfg(all(any(test, feature = "cli"), not(feature = "cuda")))]
#[allow(dead_code, reason = "only the kernels need the whole of a plan")]
pub mod cuda {
    pub mod plan;
}
#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only cards defer witnesses"))]
pub mod deferred;
pub mod fault;
mod lanes;
mod open;

pub use self::open::{Device, open, open_usable};
