//! What this package's own program, benchmarks and tests need. It is no part of the API, and may change
//! in any release.

pub use crate::backend::cpu::open as open_cpu;
pub use crate::backend::suite::run as backend_suite;
pub use crate::circuit::toy::{Mix, Toy};
