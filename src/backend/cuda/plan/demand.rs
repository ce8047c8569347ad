//! What a circuit asks of a card and of the host, worked out before anything is allocated.

use super::budget::Budget;
use super::lists::{Counts, List};
use super::memory::{Demand, MemoryPlan};
use super::msm::{Addition, Tuning, run_block};
use super::tables::{self, CHANNEL_BYTES, PADDING_BYTES, RESULT_BYTES, Twiddles};
use crate::backend::contract::{DeviceInfo, Footprint, KeySizes};
use crate::config::{Config, Like};

/// For the small buffers that come and go while a key is loaded.
const SCRAPS: usize = 4096;

/// The points of each list: enough with a derived key and without, since one may turn out unusable.
pub fn points(sizes: &KeySizes) -> Counts {
    let circuit = sizes.circuit;
    Counts([circuit.shape.domain(), circuit.in_b, circuit.shape.variables(), circuit.in_a])
}

pub fn plan(sizes: &KeySizes, room: u64, tunings: [Tuning; 2], config: &Config) -> MemoryPlan {
    let (domain, variables) = (sizes.circuit.shape.domain(), sizes.circuit.shape.variables());
    // The quotient has two tables of powers, or a derived key's offsets.
    let quotient = 2 * tables::powers_bytes(domain) + domain / 2 + 8;
    let demand = Demand {
        domain,
        variables,
        max_values: sizes.layout.max_values,
        points: points(sizes),
        tables: sizes.circuit.matrix_bytes + quotient + 3 * tables::subset_bytes(variables) + SCRAPS,
        twiddles: [false, true].map(|short| Twiddles::new(domain, short).bytes()),
        lane: tables::witness_offsets(sizes.layout)[2] + RESULT_BYTES,
        lanes: sizes.lanes.max(1),
        channels: (CHANNEL_BYTES, tables::channels(points(sizes).bytes())),
        tunings,
        chunk: config.msm_chunk,
        batch: config.batch,
    };
    match config.forced {
        Some((vectors, resident_percent)) => demand.forced(vectors, resident_percent),
        None => demand.plan(room as usize),
    }
}

pub fn footprint(sizes: &KeySizes, plan: &MemoryPlan) -> Footprint {
    let (variables, points, choice) = (sizes.circuit.shape.variables(), points(sizes), plan.choice);
    // Each lane's ranks, the lists' subsets, and in a sweep, the masks and two generations of valued subsets.
    let subsets = if choice.batch.is_some() { 10 } else { 3 };
    let tables = 4 * variables.div_ceil(64) * choice.lanes + subsets * tables::subset_bytes(variables);
    // The loader's pinned buffers are gone before the courier has its own.
    let (readers, buffer) = if plan.streamed > 0 { tables::readers(points.bytes()) } else { (0, 0) };
    let pinned = (tables::channels(points.bytes()) * CHANNEL_BYTES).max(readers * buffer);
    let vector = if choice.vectors == 1 { plan.vector } else { 0 };
    // Only a witness of few bits has long copies.
    let padding = if 2 * sizes.layout.max_values > variables { PADDING_BYTES.min(4 * points.bytes()) } else { 0 };
    Footprint {
        host_bytes: (tables + pinned + vector + padding) as u64,
        device_bytes: plan.total as u64,
        point_bytes: points.bytes() as u64,
        streamed_bytes: plan.streamed as u64,
        streamed_each_time: ((points[List::H] - choice.resident[List::H]) * List::H.point_bytes()) as u64,
        vector_bytes: vector as u64,
        lanes: choice.lanes,
        batch: choice.batch.unwrap_or(1),
    }
}

/// A model of card that is not there: what it would offer, and what a key would take of that.
pub fn imagine(like: Like, config: Config) -> (DeviceInfo, impl Fn(&KeySizes, u64) -> Footprint) {
    let budget = Budget::new(like.free_mib << 20, 1, config.vram, config.beside_host);
    let info = DeviceInfo {
        name: format!("{} (planned, not present)", like.name),
        total_bytes: like.total_mib << 20,
        budget_bytes: budget.bytes,
        is_borrowed: budget.is_borrowed,
        ..DeviceInfo::default()
    };
    // The blocks of each kernel that its registers and its shared memory allow in a multiprocessor.
    let tunings = [(48, [3, 2]), (96, [4, 2])].map(|(field, blocks): (usize, [usize; 2])| {
        let resident = blocks.map(|blocks| blocks * run_block(field) * like.multiprocessors);
        let bytes_per_cycle = Some(like.bytes_per_cycle());
        Tuning { resident, ..Tuning::new(field, Addition::expected(bytes_per_cycle), bytes_per_cycle, &config) }
    });
    (info, move |sizes: &KeySizes, room| footprint(sizes, &plan(sizes, room, tunings, &config)))
}
