//! What this package's own program, benchmarks and tests need. It is no part of the API, and may change
//! in any release.

#[cfg(feature = "cuda")]
pub use crate::admin::check_streaming;
pub use crate::admin::{
    Condition, Finding, check_backends, check_key_pair, check_parameters, derive_key, make_test_parameters,
    parameter_files, self_test,
};
pub use crate::backend::cpu::open as open_cpu;
#[cfg(feature = "cuda")]
pub use crate::backend::cuda::measure::{MsmTime, NttTime, Peer, Rig};
pub use crate::backend::suite::run as backend_suite;
pub use crate::circuit::toy::{Mix, Toy};
pub use crate::filecoin::measure::{WitnessTimes, time_witness};
pub use crate::text::TextEncoding;

/// Applies `config`'s bandwidth, synthesis threads and GPU workers to a running engine, which keeps its
/// parameters. It cannot have more threads or workers than it started with.
pub fn retune(engine: &crate::Engine, config: &crate::Config) -> crate::Result<()> {
    engine.0.retune(config)
}

/// Counts a request that could not be read as a failed job, in the engine's status and metrics.
pub fn count_refusal(engine: &crate::Engine, kind: crate::filecoin::Kind, error: &crate::Error) {
    engine.0.count_refusal(kind.name(), error);
}

/// Looking at and measuring the machine.
pub mod probe {
    pub use crate::probe::*;
}
