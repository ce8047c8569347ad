//! From a machine and the settings to threads, rings and budgets.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::order::Duty;
use super::priority::Priority;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::numa::topology::{Core, Node, Source, Topology};

/// Witnesses above this size get shorter rings, and no extra lane on the card.
const SMALL_WITNESS_BYTES: u64 = 256 << 20;
/// The most slots that a ring gets by default so that threads can each write a witness of their own.
const MAX_UNSHARED_SLOTS: usize = 8;
const MAX_DEFAULT_QUEUE_BYTES: u64 = 2 << 30;
/// Below that, the default queue is this part of the cap.
const DEFAULT_QUEUE_PART: u64 = 16;

/// Where a device hangs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attachment {
    /// It is the CPU backend, which has threads of its own.
    Host,
    /// It is a card, nearest to this node if that is known.
    Card(Option<u32>),
}

/// One of the engine's threads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    /// Its name in the timeline.
    pub name: String,
    /// Its position in [`ThreadPlan::synth`] or [`ThreadPlan::workers`].
    pub number: usize,
    /// Its node's position in [`ThreadPlan::nodes`].
    pub node: usize,
    /// A worker's device. It is 0 for a synthesis thread.
    pub device: usize,
    /// Where it may run.
    pub cpus: Vec<usize>,
    /// What it takes.
    pub duty: Duty,
}

/// One node's ring for one circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingPlan {
    /// Its node's position in [`ThreadPlan::nodes`].
    pub node: usize,
    /// Slots for any work.
    pub ordinary: usize,
    /// Further slots, for urgent work.
    pub kept: usize,
}

/// What an engine runs with.
#[derive(Clone, Debug)]
pub struct ThreadPlan {
    /// Where the topology came from.
    pub source: Source,
    /// The nodes in use.
    pub nodes: Vec<Node>,
    /// For each device, its node's position in `nodes`.
    pub homes: Vec<usize>,
    /// The synthesis threads, the ordinary ones first.
    pub synth: Vec<Seat>,
    /// The workers of all devices, the ordinary ones first.
    pub workers: Vec<Seat>,
    /// The ordinary synthesis threads.
    pub synth_threads: usize,
    /// The ordinary workers of each device.
    pub gpu_workers: usize,
    /// The cap on host memory.
    pub memory_bytes: u64,
    /// The bytes of ordinary input at which `submit` blocks.
    pub queue_bytes: u64,
    is_queue_set: bool,
    ring_slots: Option<usize>,
}

impl ThreadPlan {
    /// `default_memory` is the cap if the settings give none.
    pub fn new(topology: Topology, devices: &[Attachment], config: &Config, default_memory: u64) -> Result<Self> {
        let nodes = chosen_nodes(topology.nodes, config.nodes.as_deref())?;
        let homes: Vec<_> = (devices.iter().enumerate())
            .map(|(device, &at)| {
                nodes.iter().position(|node| at == Attachment::Card(Some(node.id))).unwrap_or(device % nodes.len())
            })
            .collect();
        // The CPU backend's workers only get cores of their own where there are many.
        let cards = |node: usize| {
            let counts = |at| at != Attachment::Host || nodes[node].cores.len() >= 4;
            homes.iter().zip(devices).filter(|&(&home, &at)| home == node && counts(at)).count()
        };
        let shares: Vec<_> = nodes.iter().enumerate().map(|(at, node)| Share::of(node, cards(at))).collect();

        // Threads are dealt to the nodes in turn, so that the first few are a good choice too.
        let mut by_need: Vec<_> = (0..nodes.len()).collect();
        by_need.sort_by_key(|&node| (!nodes[node].has_memory, Reverse(cards(node))));
        let places = deal(by_need.iter().map(|&node| shares[node].synth.iter().map(|&cpu| (node, cpu)).collect()));
        let synth_threads = config.synth_threads.unwrap_or(places.len().min(topology.quota));
        let mut synth: Vec<Seat> = Vec::new();
        for (number, &(node, cpu)) in places.iter().cycle().take(synth_threads).enumerate() {
            let name = format!("synth{}.{}", nodes[node].id, synth.iter().filter(|seat| seat.node == node).count());
            synth.push(Seat { name, number, node, device: 0, cpus: vec![cpu], duty: Duty::Ordinary(number) });
        }
        for &node in by_need.iter().take(synth_threads) {
            for floor in Priority::URGENT {
                let (name, mut cpus) =
                    (format!("synth{}.{}", nodes[node].id, <&str>::from(floor)), shares[node].synth.clone());
                cpus.sort_unstable();
                synth.push(Seat { name, number: synth.len(), node, device: 0, cpus, duty: Duty::Spare(floor) });
            }
        }

        let ordinary =
            (0..devices.len()).flat_map(|device| (0..config.gpu_workers).map(move |n| (device, Duty::Ordinary(n))));
        let spare = (0..devices.len()).flat_map(|device| Priority::URGENT.map(|floor| (device, Duty::Spare(floor))));
        let workers = (ordinary.chain(spare).enumerate())
            .map(|(number, (device, duty))| {
                let node = homes[device];
                Seat { name: format!("gpu{number}"), number, node, device, cpus: shares[node].workers.clone(), duty }
            })
            .collect();

        let memory_bytes = config.memory.unwrap_or(default_memory);
        let queue_bytes = config.queue.unwrap_or(MAX_DEFAULT_QUEUE_BYTES.min(memory_bytes / DEFAULT_QUEUE_PART));
        if config.queue.is_some() && queue_bytes > memory_bytes / 2 {
            let problem = format!(
                "it is more than half of the {memory_bytes} bytes of memory; lower it, or raise RINGPROVER_MEMORY"
            );
            return Err(Error::config("RINGPROVER_QUEUE", problem));
        }
        let (source, gpu_workers, ring_slots) = (topology.source, config.gpu_workers, config.ring_slots);
        Ok(Self {
            source,
            nodes,
            homes,
            synth,
            workers,
            synth_threads,
            gpu_workers,
            memory_bytes,
            queue_bytes,
            is_queue_set: config.queue.is_some(),
            ring_slots,
        })
    }

    /// The bytes of queued input for ordinary jobs, and for each urgent priority beside them.
    pub fn queue_limits(&self) -> [u64; 3] {
        queue_limits(self.queue_bytes)
    }

    /// The host memory that the queue leaves for circuits, parameters and rings.
    pub fn set_bytes(&self) -> u64 {
        self.memory_bytes - self.queue_limits().iter().sum::<u64>()
    }

    /// The cap at which [`set_bytes`](Self::set_bytes) would be this much.
    pub fn memory_for(&self, set_bytes: u64) -> u64 {
        // With the urgent shares, the queues take one and a half parts of the cap, and the sets have the rest.
        let default = (2 * set_bytes).div_ceil(2 * DEFAULT_QUEUE_PART - 3).min(MAX_DEFAULT_QUEUE_BYTES);
        set_bytes + queue_limits(if self.is_queue_set { self.queue_bytes } else { default }).iter().sum::<u64>()
    }

    /// The witnesses of one circuit that a card may hold at once. The extra one is for urgent work.
    pub fn lanes(&self, slot_bytes: u64) -> usize {
        self.gpu_workers + usize::from(slot_bytes <= SMALL_WITNESS_BYTES)
    }

    /// One circuit's rings, cut down as far as one slot if they would take more than `room`.
    ///
    /// Each node with memory and synthesis threads has one. The threads of other nodes write in theirs.
    /// `shared` says that several threads can write one witness. If not, each needs a slot to be of use.
    pub fn rings(&self, slot_bytes: u64, shared: bool, room: u64) -> Vec<RingPlan> {
        let mut rings: Vec<RingPlan> = Vec::new();
        for &Seat { node, .. } in &self.synth {
            if rings.iter().all(|ring| ring.node != node) && (self.nodes[node].has_memory || rings.is_empty()) {
                let devices = self.homes.iter().filter(|&&home| home == node).count().max(1);
                let default = if slot_bytes <= SMALL_WITNESS_BYTES { 2 + devices } else { devices };
                let threads = self.synth[..self.synth_threads].iter().filter(|seat| seat.node == node).count();
                let default = if shared { default } else { default.max(threads.min(MAX_UNSHARED_SLOTS)) };
                rings.push(RingPlan { node, ordinary: self.ring_slots.unwrap_or(default), kept: 1 });
            }
        }
        let room = if self.ring_slots.is_some() { room } else { room.min(self.memory_bytes / 4) };
        while rings.iter().map(|ring| (ring.ordinary + ring.kept) as u64).sum::<u64>() * slot_bytes > room {
            if let Some(longest) = rings.iter_mut().filter(|ring| ring.ordinary > 1).max_by_key(|ring| ring.ordinary) {
                longest.ordinary -= 1;
            } else if rings.len() > 1 {
                rings.pop();
            } else {
                rings[0].kept = 0;
                break;
            }
        }
        rings
    }
}

fn queue_limits(ordinary: u64) -> [u64; 3] {
    [ordinary, ordinary / 4, ordinary / 4]
}

fn chosen_nodes(mut nodes: Vec<Node>, wanted: Option<&[u32]>) -> Result<Vec<Node>> {
    let Some(wanted) = wanted else { return Ok(nodes) };
    let usable: Vec<_> = nodes.iter().map(|node| node.id).collect();
    if let Some(missing) = wanted.iter().find(|id| !usable.contains(id)) {
        let problem = format!("the process has no CPU on node {missing}; choose among {usable:?}");
        return Err(Error::config("RINGPROVER_NODES", problem));
    }
    nodes.retain(|node| wanted.contains(&node.id));
    Ok(nodes)
}

/// How one node's CPUs are parted.
struct Share {
    /// In the order in which threads take them: across caches, then across cores, then SMT siblings.
    synth: Vec<usize>,
    workers: Vec<usize>,
}

impl Share {
    fn of(node: &Node, cards: usize) -> Self {
        let mut cores = node.cores.clone();
        let mut workers = if cards == 0 || node.cpus().len() == 1 {
            node.cpus()
        } else if cores.len() >= 4 {
            let kept = (2 * cards).min(cores.len() / 4);
            cores.split_off(cores.len() - kept).into_iter().flat_map(|core| core.cpus).collect()
        } else {
            // A whole core would be too much of so few.
            cores.last_mut().and_then(|core| core.cpus.pop()).into_iter().collect()
        };
        workers.sort_unstable();
        let mut caches = BTreeMap::<usize, Vec<Core>>::new();
        cores.into_iter().for_each(|core| caches.entry(core.cache).or_default().push(core));
        Self { synth: deal(deal(caches.into_values()).into_iter().map(|core| core.cpus)), workers }
    }
}

/// The first of each pile, then the second of each, and so on.
fn deal<T>(piles: impl Iterator<Item = Vec<T>>) -> Vec<T> {
    let mut items: Vec<_> = piles.flat_map(|pile| pile.into_iter().enumerate()).collect();
    items.sort_by_key(|&(round, _)| round);
    items.into_iter().map(|(_, item)| item).collect()
}

#[cfg(test)]
mod tests {
    use super::Attachment::{Card, Host};
    use super::*;
    use crate::numa::topology::Cpu;

    const GIB: u64 = 1 << 30;

    /// Eight cores a node, in two caches. As under Linux, the siblings are numbered after all the cores.
    fn machine(nodes: usize, has_memory: fn(u32) -> bool) -> Topology {
        let cpu = |id| {
            let core = id % (8 * nodes);
            Cpu { id, node: (core / 8) as u32, core, cache: core / 4 }
        };
        Topology::from_cpus(&(0..16 * nodes).map(cpu).collect::<Vec<_>>(), has_memory, Source::Synthetic)
    }

    fn plan(topology: Topology, devices: &[Attachment], settings: &[(&str, &str)]) -> ThreadPlan {
        let mut config = Config::default();
        settings.iter().for_each(|(name, value)| config.set(&format!("RINGPROVER_{name}"), value).unwrap());
        ThreadPlan::new(topology, devices, &config, 128 * GIB).unwrap()
    }

    fn synth_cpus(plan: &ThreadPlan) -> Vec<usize> {
        plan.synth[..plan.synth_threads].iter().flat_map(|seat| seat.cpus.clone()).collect()
    }

    #[test]
    fn a_quota_of_cpu_time_limits_the_synthesis_threads() {
        let mut topology = machine(1, |_| true);
        topology.quota = 2;
        assert_eq!(plan(topology, &[Card(Some(0))], &[]).synth_threads, 2);
    }

    #[test]
    fn workers_sit_by_their_card_on_cores_that_synthesis_leaves() {
        for (nodes, cards) in [(1, vec![0]), (2, vec![1]), (2, vec![0, 1, 1]), (8, vec![6, 2])] {
            let devices: Vec<_> = cards.iter().map(|&node| Card(Some(node))).collect();
            let plan = plan(machine(nodes, |_| true), &devices, &[]);
            for seat in plan.synth.iter().chain(&plan.workers) {
                assert!(
                    !seat.cpus.is_empty() && seat.cpus.iter().all(|cpu| plan.nodes[seat.node].cpus().contains(cpu))
                );
            }
            let core = |cpu: &usize| cpu % (8 * nodes);
            let synth_cores: Vec<_> = plan.synth.iter().flat_map(|seat| &seat.cpus).map(core).collect();
            for worker in &plan.workers {
                assert_eq!(plan.nodes[worker.node].id, cards[worker.device]);
                assert!(worker.cpus.iter().all(|cpu| !synth_cores.contains(&core(cpu))));
            }
            assert_eq!((plan.workers.len(), plan.rings(87 << 20, true, u64::MAX).len()), (4 * cards.len(), nodes));
        }
    }

    #[test]
    fn few_threads_begin_by_the_card_and_spread_over_nodes_and_caches() {
        let with = |threads| plan(machine(2, |_| true), &[Card(Some(1))], &[("SYNTH_THREADS", threads)]);
        assert_eq!(synth_cpus(&with("4")), [8, 0, 12, 4]);
        assert_eq!(with("1").rings(1, true, u64::MAX), [RingPlan { node: 1, ordinary: 3, kept: 1 }]);
        assert_eq!(synth_cpus(&with("100")).len(), 100);
    }

    #[test]
    fn a_node_without_memory_has_threads_but_no_ring() {
        let plan = plan(machine(2, |node| node == 1), &[Card(Some(0))], &[]);
        assert!(plan.synth.iter().any(|seat| seat.node == 0));
        assert_eq!(plan.rings(1, true, u64::MAX).iter().map(|ring| ring.node).collect::<Vec<_>>(), [1]);
    }

    #[test]
    fn a_restricted_mask_is_never_left() {
        let within = |mask: &[usize], device| {
            let plan = plan(machine(2, |_| true).within(mask, Some(&[0])).unwrap(), &[device], &[]);
            (synth_cpus(&plan), plan.workers[0].cpus.clone())
        };
        assert_eq!(within(&[0, 1, 2, 3], Card(Some(1))), (vec![0, 1, 2], vec![3]));
        assert_eq!(within(&[0, 1, 16, 17], Card(None)), (vec![0, 1, 16], vec![17]));
        assert_eq!(within(&[9], Card(Some(0))), (vec![9], vec![9]));
        assert_eq!(within(&[4, 5], Host), (vec![4, 5], vec![4, 5]));
    }

    #[test]
    fn only_the_chosen_nodes_are_used() {
        assert_eq!(plan(machine(8, |_| true), &[Card(Some(0))], &[("NODES", "2-3")]).nodes.len(), 2);
        let config = Config { nodes: Some(vec![2]), ..Config::default() };
        let error = ThreadPlan::new(machine(2, |_| true), &[Host], &config, GIB).unwrap_err();
        assert!(error.to_string().starts_with("RINGPROVER_NODES"));
    }

    #[test]
    fn witnesses_of_one_span_get_a_slot_for_each_thread_that_memory_allows() {
        let plan = plan(machine(1, |_| true), &[Card(None)], &[("SYNTH_THREADS", "6")]);
        assert_eq!([1, GIB, 8 * GIB].map(|bytes| plan.rings(bytes, false, u64::MAX)[0].ordinary), [6, 6, 3]);
    }

    #[test]
    fn the_cap_for_some_sets_leaves_just_that_much_beside_the_queue() {
        for queue in ["auto", "1MiB"] {
            let under =
                |cap: u64| plan(machine(1, |_| true), &[Host], &[("QUEUE", queue), ("MEMORY", &format!("{cap}B"))]);
            for wanted in [5 << 20, 3 * GIB, 29 * GIB - 20, 400 * GIB].into_iter().flat_map(|from| from..from + 40) {
                let left = under(under(GIB).memory_for(wanted)).set_bytes();
                assert!((wanted..wanted + 8).contains(&left), "{left} bytes for {wanted}");
            }
        }
    }

    #[test]
    fn rings_shrink_to_fit_and_give_up_the_kept_slot_last() {
        let plan = plan(machine(8, |_| true), &[Card(Some(5))], &[]);
        assert_eq!(plan.rings(4 * GIB, true, u64::MAX).len(), 4);
        assert_eq!(plan.rings(4 * GIB, true, 9 * GIB), [RingPlan { node: 5, ordinary: 1, kept: 1 }]);
        assert_eq!(plan.rings(4 * GIB, true, 0), [RingPlan { node: 5, ordinary: 1, kept: 0 }]);
    }
}
