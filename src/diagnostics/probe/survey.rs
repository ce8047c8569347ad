//! What the machine has, what an engine would do with it, and what is wrong.

use std::fs;
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;

use super::forecast::{Forecast, forecasts};
use crate::backend::contract::{DeviceInfo, Tuned};
use crate::backend::cuda::plan::demand::imagine;
use crate::backend::{Device, open_usable};
use crate::config::{BackendKind, Config, Setting};
use crate::engine::policy::order::Duty;
use crate::engine::policy::plan::{Seat, ThreadPlan};
use crate::engine::wide;
use crate::error::Result;
use crate::numa::pin::allowance;
use crate::numa::topology::{Source, Topology};
use crate::sys::limit::Limits;

/// The report of `ringprover doctor`. Its fields are the keys of the JSON.
#[derive(Debug, Serialize)]
pub struct Survey {
    /// The version of this format.
    pub version: u32,
    /// `mask`, `hwloc` or `synthetic`.
    pub topology: &'static str,
    /// `cuda` or `cpu`.
    pub backend: &'static str,
    /// The nodes in use.
    pub nodes: Vec<NodeRow>,
    /// The engine's lasting threads.
    pub threads: Vec<ThreadRow>,
    /// Its other threads.
    pub pools: Vec<PoolRow>,
    /// What Filecoin's circuits would take.
    pub circuits: Vec<Forecast>,
    /// The device that those are planned for: the one with the least memory. What does not fit there is planned for a larger one.
    pub planned_for: String,
    /// The cards.
    pub gpus: Vec<GpuRow>,
    /// The cap on host memory.
    pub memory_budget_bytes: u64,
    /// The bytes of ordinary input at which `submit` blocks.
    pub queue_bytes: u64,
    /// What the system has free.
    pub system_free_bytes: Option<u64>,
    /// What is left under the cgroup's limit, if it has one.
    pub cgroup_free_bytes: Option<u64>,
    /// The system's mode for transparent huge pages.
    pub huge_pages: Option<String>,
    /// Every setting.
    pub settings: Vec<Setting>,
    /// What is wrong.
    pub problems: Vec<Finding>,
}

/// A node.
#[derive(Debug, Serialize)]
pub struct NodeRow {
    pub id: u32,
    pub cpus: Vec<usize>,
    /// Each core's SMT siblings.
    pub cores: Vec<Vec<usize>>,
    /// The CPUs that share each outermost cache.
    pub caches: Vec<Vec<usize>>,
    pub has_memory: bool,
    /// For a circuit with small witnesses, such as PoRep.
    pub ring_slots: usize,
}

/// A thread.
#[derive(Debug, Serialize)]
pub struct ThreadRow {
    pub name: String,
    /// `synth` or `gpu`, or for those kept for urgent work, `urgent-synth` or `urgent-gpu`.
    pub role: &'static str,
    pub node: u32,
    pub cpus: Vec<usize>,
}

/// Threads that have no seat of their own, and run on any of the engine's CPUs.
#[derive(Debug, Serialize)]
pub struct PoolRow {
    pub role: &'static str,
    pub threads: usize,
    pub cpus: Vec<usize>,
}

/// A card.
#[derive(Debug, Serialize)]
pub struct GpuRow {
    pub ordinal: u32,
    pub name: String,
    pub pci_address: Option<String>,
    /// The node of its workers.
    pub node: u32,
    pub total_bytes: u64,
    pub budget_bytes: u64,
    /// How it adds points, once that has been timed.
    pub tuned: Option<Tuned>,
}

/// Something wrong.
#[derive(Debug, Serialize, thiserror::Error)]
#[error("{problem}; {remedy}")]
pub struct Finding {
    /// Whether an engine would not start.
    pub fatal: bool,
    /// What was found.
    pub problem: String,
    /// What to do.
    pub remedy: String,
    /// Whether some proof would fail.
    #[serde(skip)]
    pub stops_proofs: bool,
}

impl Finding {
    pub(super) fn of(problem: impl ToString, remedy: &str) -> Self {
        Self { fatal: false, problem: problem.to_string(), remedy: remedy.to_owned(), stops_proofs: false }
    }

    pub(super) fn stopping(problem: impl ToString, remedy: &str) -> Self {
        Self { stops_proofs: true, ..Self::of(problem, remedy) }
    }
}

impl Survey {
    /// Looks at the machine and the files. It opens the backend, but starts no engine.
    pub fn take(config: &Config) -> Result<Self> {
        let mut survey = Self::of_machine(config)?;
        survey.problems.extend(super::files::of_files(config));
        Ok(survey)
    }

    /// The same without the files.
    pub fn of_machine(config: &Config) -> Result<Self> {
        let (mut problems, mask) = (Vec::new(), config.cpu_mask()?);
        let imagined = config.like.map(|like| imagine(like, config.clone()));
        let (backends, left_out) = wide(&mask, || open_usable(config))?.unwrap_or_else(|error| {
            let remedy = "put that right, or set RINGPROVER_BACKEND=cpu to prove without a card";
            problems.push(Finding { fatal: imagined.is_none(), ..Finding::stopping(error, remedy) });
            Default::default()
        });
        let remedy = "put that right, or name the other cards in RINGPROVER_GPUS";
        problems.extend(left_out.iter().map(|failure| Finding::of(format!("a card is left out: {failure}"), remedy)));
        let mut devices: Vec<_> = backends.iter().map(|backend| backend.info()).collect();
        devices.resize(devices.len().max(1), DeviceInfo::default());
        let synthetic = config.synthetic.then(|| Topology::discover(Source::Synthetic)).flatten();
        let topology = synthetic.unwrap_or_else(|| Topology::of_cpus(&mask, false));
        let busy_cpus = mask.len().min(allowance().1);
        let limits = Limits::of_process();
        let plan = crate::engine::plan(topology, &devices, config, limits)?;
        let by_size = backends.iter().sorted_by_key(|backend| backend.info().budget_bytes).collect_vec();
        let on = |backend: &Arc<dyn Device>| {
            forecasts(config, &plan, (&backend.info(), backends.len()), &|sizes, room| backend.plan(sizes, room))
        };
        let is_model = |card: DeviceInfo| {
            imagined.as_ref().is_none_or(|(model, _)| card.ordinal.is_some() && card.budget_bytes >= model.budget_bytes)
        };
        let (planned_for, circuits) = match (&by_size[..], &imagined) {
            ([smallest, larger @ ..], _) if is_model(smallest.info()) => {
                // What a card is too small for, the others prove.
                let or_on_larger = |own: Vec<Forecast>, larger: &&Arc<dyn Device>| {
                    own.into_iter().zip(on(larger)).map(|(own, other)| if own.fits { own } else { other }).collect()
                };
                (smallest.info().to_string(), larger.iter().fold(on(smallest), or_on_larger))
            }
            (_, Some((info, planner))) => (info.to_string(), forecasts(config, &plan, (info, 1), planner)),
            _ => Default::default(),
        };
        let modes = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();

        let gpu = |(backend, &home): (&Arc<dyn Device>, &usize)| {
            let DeviceInfo { ordinal, name, pci_address, total_bytes, budget_bytes, .. } = backend.info();
            let (node, tuned) = (plan.nodes[home].id, backend.tuned());
            Some(GpuRow { ordinal: ordinal?, name, pci_address, node, total_bytes, budget_bytes, tuned })
        };
        let mut survey = Self {
            version: 1,
            topology: plan.source.into(),
            backend: if config.backend == BackendKind::Cuda { "cuda" } else { "cpu" },
            nodes: nodes(&plan),
            threads: threads(&plan, (!config.pin).then_some(&mask)),
            pools: pools(config, &mask, busy_cpus),
            circuits,
            planned_for,
            gpus: backends.iter().zip(&plan.homes).filter_map(gpu).collect(),
            memory_budget_bytes: plan.memory_bytes,
            queue_bytes: plan.queue_bytes,
            system_free_bytes: limits.system_free,
            cgroup_free_bytes: limits.cgroup_free,
            huge_pages: modes.split(['[', ']']).nth(1).map(str::to_owned),
            settings: config.settings(),
            problems,
        };
        survey.check_machine(config, limits);
        survey.check_threads(config, busy_cpus);
        survey.check_circuits();
        Ok(survey)
    }
}

fn pools(config: &Config, mask: &[usize], busy_cpus: usize) -> Vec<PoolRow> {
    let prover = (config.backend == BackendKind::Cpu).then(|| ("cpu-backend", config.cpu_threads.unwrap_or(busy_cpus)));
    let pools = prover.into_iter().chain([("loading", busy_cpus.max(2)), ("keeper", 1)]);
    pools.map(|(role, threads)| PoolRow { role, threads, cpus: mask.to_vec() }).collect()
}

fn nodes(plan: &ThreadPlan) -> Vec<NodeRow> {
    let rings = plan.rings(0, true, u64::MAX);
    (plan.nodes.iter().enumerate())
        .map(|(at, node)| {
            let mut caches = std::collections::BTreeMap::<_, Vec<usize>>::new();
            node.cores.iter().for_each(|core| caches.entry(core.cache).or_default().extend(&core.cpus));
            NodeRow {
                id: node.id,
                cpus: node.cpus(),
                cores: node.cores.iter().map(|core| core.cpus.clone()).collect(),
                caches: caches.into_values().collect(),
                has_memory: node.has_memory,
                ring_slots: rings.iter().filter(|ring| ring.node == at).map(|ring| ring.ordinary + ring.kept).sum(),
            }
        })
        .collect()
}

fn threads(plan: &ThreadPlan, unpinned: Option<&Vec<usize>>) -> Vec<ThreadRow> {
    let row = |seat: &Seat, [ordinary, spare]: [&'static str; 2]| ThreadRow {
        name: seat.name.clone(),
        role: if matches!(seat.duty, Duty::Ordinary(_)) { ordinary } else { spare },
        node: plan.nodes[seat.node].id,
        cpus: unpinned.unwrap_or(&seat.cpus).clone(),
    };
    let synth = plan.synth.iter().map(|seat| row(seat, ["synth", "urgent-synth"]));
    synth.chain(plan.workers.iter().map(|seat| row(seat, ["gpu", "urgent-gpu"]))).collect()
}
