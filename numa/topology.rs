//! The nodes and cores that the process may use.

use std::collections::BTreeMap;
use std::fs;

use super::{bind, pin};

/// One CPU, with the numbers of what it shares with others.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    /// Its number, as the kernel counts.
    pub id: usize,
    /// Its NUMA node.
    pub node: u32,
    /// Equal for SMT siblings.
    pub core: usize,
    /// Equal for CPUs that share their outermost cache.
    pub cache: usize,
}

/// One physical core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Core {
    /// Its SMT siblings.
    pub cpus: Vec<usize>,
    /// Equal for cores that share their outermost cache.
    pub cache: usize,
}

/// One NUMA node that has CPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its number, as the kernel counts.
    pub id: u32,
    /// At least one.
    pub cores: Vec<Core>,
    /// Whether it has memory that the process may use.
    pub has_memory: bool,
}

impl Node {
    /// Its CPUs, ascending.
    pub fn cpus(&self) -> Vec<usize> {
        let mut cpus: Vec<_> = self.cores.iter().flat_map(|core| core.cpus.clone()).collect();
        cpus.sort_unstable();
        cpus
    }
}

/// Where a [`Topology`] comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    /// The process's CPU mask, taken as one node.
    Mask,
    /// hwloc's view of this machine, within the process's CPU and memory sets.
    Hwloc,
    /// A machine that `HWLOC_SYNTHETIC` describes.
    Synthetic,
}

/// A machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    /// At least one, ascending.
    pub nodes: Vec<Node>,
    /// Where this comes from.
    pub source: Source,
    /// The most threads that a cgroup's CPU quota keeps busy.
    pub quota: usize,
}

impl Topology {
    /// The part of this machine within `mask` that the process may use. `synthetic` says that hwloc has been told to
    /// describe another machine, which is of no use for placing real threads.
    pub fn of_cpus(mask: &[usize], synthetic: bool) -> Self {
        let memory = bind::allowed_nodes();
        let found = if synthetic { None } else { Self::discover(Source::Hwloc) };
        let machine = found.and_then(|machine| machine.within(mask, memory.as_deref())).unwrap_or_else(|| {
            let cpus: Vec<_> = mask.iter().map(|&id| Cpu { id, node: 0, core: id, cache: 0 }).collect();
            Self::from_cpus(&cpus, |_| true, Source::Mask)
        });
        Self { quota: pin::allowance().1, ..machine }
    }

    /// The same within the mask of the process's first thread.
    pub fn of_process(synthetic: bool) -> Self {
        Self::of_cpus(&pin::process_cpus(), synthetic)
    }

    /// The whole of what hwloc describes, if this build has hwloc.
    pub fn discover(source: Source) -> Option<Self> {
        #[cfg(feature = "hwloc")]
        let found = super::discover::cpus();
        #[cfg(not(feature = "hwloc"))]
        let found: Option<(Vec<Cpu>, Vec<u32>)> = None;
        found.map(|(cpus, with_memory)| Self::from_cpus(&cpus, |node| with_memory.contains(&node), source))
    }

    /// Groups CPUs into cores and nodes.
    pub fn from_cpus(cpus: &[Cpu], has_memory: impl Fn(u32) -> bool, source: Source) -> Self {
        let mut nodes = BTreeMap::<u32, BTreeMap<usize, Core>>::new();
        for cpu in cpus {
            let cores = nodes.entry(cpu.node).or_default();
            cores.entry(cpu.core).or_insert(Core { cpus: Vec::new(), cache: cpu.cache }).cpus.push(cpu.id);
        }
        let node = |(id, cores): (u32, BTreeMap<_, _>)| Node {
            id,
            cores: cores.into_values().collect(),
            has_memory: has_memory(id),
        };
        Self { nodes: nodes.into_iter().map(node).collect(), source, quota: usize::MAX }
    }

    /// Its nodes, each cut down to its share of the CPUs that the quota keeps busy.
    pub fn within_quota(mut self) -> Vec<Node> {
        let all: usize = self.nodes.iter().map(|node| node.cpus().len()).sum();
        for node in &mut self.nodes {
            node.cores.truncate((node.cores.len() * self.quota.min(all) / all).max(1));
        }
        self.nodes
    }

    /// What is left inside a CPU mask and a set of memory nodes, if anything.
    pub fn within(mut self, mask: &[usize], memory: Option<&[u32]>) -> Option<Self> {
        for node in &mut self.nodes {
            node.cores.iter_mut().for_each(|core| core.cpus.retain(|cpu| mask.contains(cpu)));
            node.cores.retain(|core| !core.cpus.is_empty());
            node.has_memory &= memory.is_none_or(|allowed| allowed.contains(&node.id));
        }
        self.nodes.retain(|node| !node.cores.is_empty());
        (!self.nodes.is_empty()).then_some(self)
    }
}

/// The node nearest to a PCI device, such as `0000:3b:00.0`, if the firmware says.
pub fn node_of_pci_device(address: &str) -> Option<u32> {
    fs::read_to_string(format!("/sys/bus/pci/devices/{address}/numa_node")).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_leaves_each_node_its_share_of_whole_cores() {
        let cpus: Vec<_> = (0..32).map(|id| Cpu { id, node: id as u32 / 16, core: id / 2, cache: 0 }).collect();
        let left = |quota| {
            let nodes = Topology { quota, ..Topology::from_cpus(&cpus, |_| true, Source::Hwloc) }.within_quota();
            nodes.iter().map(|node| node.cpus().len()).collect::<Vec<_>>()
        };
        assert_eq!([usize::MAX, 8, 1].map(left), [[16, 16], [4, 4], [2, 2]]);
    }
}
