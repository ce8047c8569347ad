//! What a circuit asks of a card and of the host, worked out before anything is allocated.

use super::driver::transfer::{CHANNEL_BYTES, Channels};
use super::kernels::subset::Subset;
use super::kernels::witness::Room;
use super::msm::results::Results;
use super::ntt::Ntt;
use super::plan::lists::Counts;
use super::plan::memory::{Demand, MemoryPlan};
use super::plan::msm::Tuning;
use super::plan::options::CudaOptions;
use super::quotient::Quotient;
use super::rows::Rows;
use super::stream::store::Courier;
use crate::backend::contract::{Footprint, KeySource};
use crate::groth16::params::Query;

/// For the small buffers that come and go while a key is loaded.
const SCRAPS: usize = 4096;

/// The points of each list: enough for a derived key too, since it may turn out unusable.
pub fn points(source: &KeySource) -> Counts {
    let (shape, count) = (source.circuit.shape, |query| source.parameters.count(query));
    Counts([shape.domain(), count(Query::BG2), shape.variables(), count(Query::A)])
}

pub fn plan(source: &KeySource, tunings: [Tuning; 2], options: &CudaOptions) -> MemoryPlan {
    let (domain, variables) = (source.circuit.shape.domain(), source.circuit.shape.variables());
    let demand = Demand {
        domain,
        variables,
        max_values: source.layout.max_values,
        points: points(source),
        tables: Rows::bytes(source.circuit) + Quotient::bytes(domain) + 3 * Subset::bytes(variables) + SCRAPS,
        twiddles: [false, true].map(|short| Ntt::bytes(domain, short)),
        lane: Room::bytes(source.layout) + Results::BYTES,
        lanes: source.lanes.max(1),
        channels: (CHANNEL_BYTES, Channels::count_for(points(source).bytes())),
        tunings,
        chunk: options.msm_chunk,
        batch: options.batch,
    };
    match options.forced {
        Some((vectors, resident_percent)) => demand.forced(vectors, resident_percent),
        None => demand.plan(source.room as usize),
    }
}

pub fn footprint(source: &KeySource, plan: &MemoryPlan) -> Footprint {
    let (variables, points, choice) = (source.circuit.shape.variables(), points(source).bytes(), plan.choice);
    // Each lane's ranks, the lists' subsets, and in a sweep, the masks and two generations of valued subsets.
    let subsets = if choice.batch.is_some() { 10 } else { 3 };
    let tables = 4 * variables.div_ceil(64) * choice.lanes + subsets * Subset::bytes(variables);
    // The loader's pinned buffers are gone before the courier has its own.
    let courier = if plan.streamed > 0 { Courier::bytes(points) } else { 0 };
    let pinned = (Channels::count_for(points) * CHANNEL_BYTES).max(courier);
    let vector = if choice.vectors == 1 { plan.vector } else { 0 };
    Footprint {
        host_bytes: (tables + pinned + vector) as u64,
        device_bytes: plan.total as u64,
        streamed_bytes: plan.streamed as u64,
        lanes: choice.lanes,
        batch: choice.batch.unwrap_or(1),
    }
}
