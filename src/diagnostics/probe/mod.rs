//! Looks at and measures the machine, for `doctor`, `tune` and the benchmarks.

mod contention;
mod crowd;
mod survey;
mod trial;

pub use self::contention::{Bus, BusFigures};
pub use self::crowd::{Crowd, field_products};
pub use self::survey::{Finding, Survey, cpu_list};
pub use self::trial::{Trial, TrialFigures};
pub use crate::backend::contract::Backend;
pub use crate::backend::open as open_backends;
pub use crate::engine::sync::bell::Bell;
pub use crate::engine::sync::interlock::{Claim, Interlock};
pub use crate::engine::sync::ring::Ring;
pub use crate::engine::sync::throttle::Throttle;
pub use crate::numa::bind::{bind, bound_nodes, node_of};
pub use crate::numa::pin::{pin, process_cpus};
pub use crate::numa::topology::{Node, Topology};
pub use crate::sys::region::Region;
pub use crate::sys::traffic::Sweep;
pub use crate::telemetry::record::{During, Record, Telemetry};

/// The middle one of some figures, or 0 if there are none.
pub fn median(figures: &mut [f64]) -> f64 {
    figures.sort_by(f64::total_cmp);
    match figures.len() {
        0 => 0.0,
        count => (figures[(count - 1) / 2] + figures[count / 2]) / 2.0,
    }
}
