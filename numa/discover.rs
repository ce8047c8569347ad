//! The one user of hwloc.
//!
//! The binding mistakes the depth of NUMA nodes under libhwloc 2, so nodes are found through each CPU's
//! node set instead.

use std::iter::successors;

use hwloc::{ObjectType, Topology, TopologyObject};

use super::topology::Cpu;

/// Every CPU, and the nodes that have memory.
pub fn cpus() -> Option<(Vec<Cpu>, Vec<u32>)> {
    let topology = Topology::new()?;
    let (mut cpus, mut with_memory) = (Vec::new(), Vec::new());
    for unit in topology.objects_at_depth(topology.depth().checked_sub(1)?) {
        let above = || successors(Some(unit), |object| object.parent());
        let first_cpu = |object: &TopologyObject| usize::try_from(object.cpuset()?.first()).ok();
        let id = unit.os_index() as usize;
        let node = unit.nodeset().and_then(|nodes| u32::try_from(nodes.first()).ok());
        // The lowest object that holds any memory has it from this CPU's own node, unless that has none.
        let holder = above().find(|object| object.total_memory() > 0);
        let own = |holder: &TopologyObject| holder.nodeset() == unit.nodeset();
        with_memory.extend(node.filter(|_| holder.is_some_and(own)));
        // The binding's `==` on types asks for their order in the tree, so they are matched instead.
        let core = above().find(|object| matches!(object.object_type(), ObjectType::Core));
        let cache = above().filter(|object| matches!(object.object_type(), ObjectType::L2Cache | ObjectType::L3Cache));
        cpus.push(Cpu {
            id,
            node: node.unwrap_or(0),
            core: core.and_then(first_cpu).unwrap_or(id),
            cache: cache.last().and_then(first_cpu).unwrap_or(0),
        });
    }
    (!cpus.is_empty()).then_some((cpus, with_memory))
}
