//! Looks at and measures the machine, for `doctor`, `tune` and the benchmarks.

mod bus;
mod crowd;
mod effect;
mod files;
mod findings;
mod forecast;
mod survey;
mod trial;

pub use self::bus::{Bus, BusFigures};
pub use self::crowd::{Crowd, Neighbour, table};
pub use self::effect::{Effect, median, rounds, spread};
pub use self::files::{missing_key, of_files};
pub use self::survey::{Finding, Survey};
pub use self::trial::{Trial, TrialFigures, Workload};
pub use crate::backend::contract::{Backend, Tuned};
pub use crate::backend::open as open_backends;
pub use crate::engine::sync::bell::Bell;
pub use crate::engine::sync::interlock::{Claim, Interlock};
pub use crate::engine::sync::ring::Ring;
pub use crate::engine::sync::throttle::Throttle;
pub use crate::numa::bind::{bind, bound_nodes, node_of};
pub use crate::numa::pin::{cpu_list, pin, process_cpus};
pub use crate::numa::topology::{Node, Topology};
pub use crate::sys::region::Region;
pub use crate::sys::traffic::Sweep;
pub use crate::telemetry::record::{During, Record, Telemetry};
