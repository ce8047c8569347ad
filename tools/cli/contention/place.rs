//! Where the neighbours run, and which memory they use.

use std::sync::Arc;

use anyhow::{Result, ensure};
use ringprover::Config;
use ringprover::internal::probe::{Crowd, Neighbour, Node, Region, Survey, Topology, table};

/// A node with fewer cores shares them all.
const ENOUGH_CORES: usize = 4;
/// For each node. It is above any cache.
const TABLE_BYTES: u64 = 1 << 30;

/// Neighbours on one node's CPUs, over one node's memory.
pub struct Group {
    /// Of the CPUs, and of the memory.
    pub nodes: [u32; 2],
    pub cpus: Vec<usize>,
    table: Arc<Region>,
}

pub struct Place {
    /// For each node, with its own memory.
    pub local: Vec<Group>,
    /// Each pair of nodes, if there are several.
    pub pairs: Vec<Group>,
    pub engine_cpus: Vec<usize>,
    pub shares_cores: bool,
}

impl Place {
    /// Leaves the engine its `RINGPROVER_CPUS`, or else half of each node that has cores enough.
    pub fn divide(config: &mut Config) -> Result<Self> {
        let nodes = Topology::of_process(false).within_quota();
        let half = |node: &Node| {
            let cores = if node.cores.len() >= ENOUGH_CORES { node.cores.len() / 2 } else { node.cores.len() };
            node.cores[..cores].iter().flat_map(|core| &core.cpus).map(|&cpu| cpu as u32).collect::<Vec<_>>()
        };
        let engine = config.cpus.get_or_insert_with(|| nodes.iter().flat_map(half).collect());
        let engine_cpus: Vec<_> = engine.iter().map(|&cpu| cpu as usize).collect();
        let spare = |node: &Node| Vec::from_iter(node.cpus().into_iter().filter(|cpu| !engine_cpus.contains(cpu)));
        let shares_cores = nodes.iter().all(|node| spare(node).is_empty());

        let bytes = TABLE_BYTES.min(Survey::of_machine(config)?.memory_budget_bytes / 4 / nodes.len() as u64);
        let memories =
            nodes.iter().filter(|node| node.has_memory).map(|node| Ok((node.id, table(bytes as usize / 8, node)?)));
        let memories = memories.collect::<Result<Vec<_>>>()?;
        ensure!(!memories.is_empty(), "none of the process's nodes has memory");
        let group = |node: &Node, (memory, table): &(u32, Arc<Region>)| {
            let cpus = if shares_cores { node.cpus() } else { spare(node) };
            (!cpus.is_empty()).then(|| Group { nodes: [node.id, *memory], cpus, table: table.clone() })
        };
        let own = |node: &Node| memories.iter().find(|memory| memory.0 == node.id).unwrap_or(&memories[0]);
        let local = nodes.iter().filter_map(|node| group(node, own(node))).collect();
        let pairs = nodes.iter().flat_map(|node| memories.iter().filter_map(|memory| group(node, memory)));
        let pairs = if nodes.len() > 1 { pairs.collect() } else { Vec::new() };
        Ok(Self { local, pairs, engine_cpus, shares_cores })
    }
}

/// Running neighbours, and their number.
pub struct Crowds(Vec<Crowd>, usize);

pub fn start(kind: Neighbour, groups: &[Group]) -> Crowds {
    let crowds = groups.iter().map(|group| Crowd::of(kind, &group.table, &group.cpus));
    Crowds(crowds.collect(), groups.iter().map(|group| group.cpus.len()).sum())
}

impl Crowds {
    /// The work of one thread in a second.
    pub fn rate(&self) -> f64 {
        self.0.iter().map(Crowd::rate).sum::<f64>().max(1.0) / self.1 as f64
    }
}
