//! What the machine has, what an engine would do with it, and what is wrong.

use std::fs;
use std::path::Path;

use bytesize::ByteSize;
use serde::Serialize;

use crate::backend::contract::DeviceInfo;
use crate::config::{BackendKind, Config, Origin};
use crate::engine::policy::order::Duty;
use crate::engine::policy::plan::{Seat, ThreadPlan};
use crate::error::Result;
use crate::numa::bind::allowed_nodes;
use crate::numa::topology::{Source, Topology, node_of_pci_device};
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
    pub settings: Vec<SettingRow>,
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
}

/// A setting.
#[derive(Debug, Serialize)]
pub struct SettingRow {
    pub name: &'static str,
    pub value: String,
    pub origin: &'static str,
}

/// Something wrong.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// Whether an engine would not start.
    pub fatal: bool,
    /// What was found.
    pub problem: String,
    /// What to do.
    pub remedy: String,
}

impl Survey {
    /// Looks at the machine. It opens the backend, but starts no engine and changes nothing.
    pub fn take(config: &Config) -> Result<Self> {
        let mut problems = Vec::new();
        let devices: Vec<_> = match crate::backend::open(config) {
            Ok(backends) => backends.iter().map(|backend| backend.info()).collect(),
            Err(error) => {
                let remedy = "put that right, or set RINGPROVER_BACKEND=cpu to prove without a card".to_owned();
                problems.push(Finding { fatal: true, problem: error.to_string(), remedy });
                vec![DeviceInfo::default()]
            }
        };
        let synthetic = config.synthetic.then(|| Topology::discover(Source::Synthetic)).flatten();
        let plan = crate::engine::plan(
            synthetic.unwrap_or_else(|| Topology::of_process(false)),
            &devices,
            config,
            Limits::of_process(),
        )?;
        let limits = Limits::read(Path::new("/"));
        let modes = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();

        let gpu = |(device, &home): (&DeviceInfo, &usize)| {
            let DeviceInfo { ordinal, name, pci_address, total_bytes, budget_bytes, .. } = device.clone();
            Some(GpuRow { ordinal: ordinal?, name, pci_address, node: plan.nodes[home].id, total_bytes, budget_bytes })
        };
        let setting = |setting: crate::config::Setting| {
            let origin = match setting.origin {
                Origin::Default => "default",
                Origin::Environment => "environment",
                Origin::Code => "code",
            };
            SettingRow { name: setting.name, value: setting.value, origin }
        };
        let mut survey = Self {
            version: 1,
            topology: match plan.source {
                Source::Mask => "mask",
                Source::Hwloc => "hwloc",
                Source::Synthetic => "synthetic",
            },
            backend: if config.backend == BackendKind::Cuda { "cuda" } else { "cpu" },
            nodes: nodes(&plan),
            threads: threads(&plan, config.pin),
            gpus: devices.iter().zip(&plan.homes).filter_map(gpu).collect(),
            memory_budget_bytes: plan.memory_bytes,
            queue_bytes: plan.queue_bytes,
            system_free_bytes: limits.system_free,
            cgroup_free_bytes: limits.cgroup_free,
            huge_pages: modes.split(['[', ']']).nth(1).map(str::to_owned),
            settings: config.settings().into_iter().map(setting).collect(),
            problems,
        };
        survey.check_files(config);
        survey.check_machine(config, limits);
        Ok(survey)
    }

    fn warn(&mut self, problem: impl Into<String>, remedy: &str) {
        self.problems.push(Finding { fatal: false, problem: problem.into(), remedy: remedy.to_owned() });
    }

    fn check_files(&mut self, config: &Config) {
        for complaint in &config.unknown {
            self.warn(complaint, "correct its name, or unset it");
        }
        let mut files = fs::read_dir(&config.parameter_dir).into_iter().flatten().flatten();
        if !files.any(|file| file.path().extension().is_some_and(|ending| ending == "params")) {
            self.warn(
                format!("there is no parameter file in {}", config.parameter_dir.display()),
                "point FIL_PROOFS_PARAMETER_CACHE at their folder, or run `lotus fetch-params`",
            );
        }
        for refusal in crate::keys::refused_keys(config) {
            self.warn(refusal.to_string(), "replace it with the published file");
        }
        let existing = config.cache_dir.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
        if let Err(error) = tempfile::tempfile_in(existing) {
            self.warn(
                format!(
                    "the cache {} cannot be written ({error}), so each start compiles its circuits again",
                    config.cache_dir.display()
                ),
                "set RINGPROVER_CACHE to a writable folder",
            );
        }
    }

    fn check_machine(&mut self, config: &Config, limits: Limits) {
        let is_mask = self.topology == "mask";
        if is_mask && config.synthetic {
            self.warn("HWLOC_SYNTHETIC is ignored, as this build has no hwloc", "build with `--features hwloc`");
        }
        if is_mask && allowed_nodes().is_some_and(|nodes| nodes.len() > 1) {
            self.warn(
                "the machine has several NUMA nodes, which this build takes as one",
                "build with `--features hwloc`",
            );
        }
        if self.topology == "hwloc" && self.nodes.len() > 1 && allowed_nodes().is_none() {
            self.warn("memory cannot be bound to nodes", "in a container, allow it with `--cap-add SYS_NICE`");
        }
        let bare: Vec<_> = self.nodes.iter().filter(|node| !node.has_memory).map(|node| node.id).collect();
        if !bare.is_empty() {
            self.warn(
                format!("nodes {bare:?} have no memory for a ring, so their threads write to other nodes"),
                "leave them out of RINGPROVER_NODES if that is slow",
            );
        }
        let far = |gpu: &GpuRow| {
            Some((gpu.ordinal, node_of_pci_device(gpu.pci_address.as_deref()?).filter(|&near| near != gpu.node)?))
        };
        for (gpu, near) in self.gpus.iter().filter_map(far).collect::<Vec<_>>() {
            self.warn(
                format!("GPU {gpu} is on node {near}, which is not in use, so uploads cross sockets"),
                "add that node to RINGPROVER_NODES and to the CPU mask",
            );
        }
        let cpus: usize = self.nodes.iter().map(|node| node.cpus.len()).sum();
        if let Some(threads) = config.synth_threads.filter(|&threads| threads > cpus) {
            self.warn(
                format!("{threads} synthesis threads share {cpus} CPUs"),
                "lower RINGPROVER_SYNTH_THREADS, or unset it",
            );
        }
        if let Some(free) = limits.free().filter(|&free| free < self.memory_budget_bytes) {
            let problem = format!(
                "the memory cap is {} but only {} are free",
                ByteSize(self.memory_budget_bytes),
                ByteSize(free)
            );
            self.warn(problem, "lower RINGPROVER_MEMORY, or unset it");
        }
        if self.huge_pages.as_deref() == Some("never") {
            self.warn(
                "huge pages are off, so rings are slower to set up",
                "write `madvise` to /sys/kernel/mm/transparent_hugepage/enabled",
            );
        }
    }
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

fn threads(plan: &ThreadPlan, pinned: bool) -> Vec<ThreadRow> {
    let row = |seat: &Seat, [ordinary, spare]: [&'static str; 2]| ThreadRow {
        name: seat.name.clone(),
        role: if matches!(seat.duty, Duty::Ordinary(_)) { ordinary } else { spare },
        node: plan.nodes[seat.node].id,
        cpus: if pinned { seat.cpus.clone() } else { crate::numa::pin::process_cpus() },
    };
    let synth = plan.synth.iter().map(|seat| row(seat, ["synth", "urgent-synth"]));
    synth.chain(plan.workers.iter().map(|seat| row(seat, ["gpu", "urgent-gpu"]))).collect()
}

/// CPUs as the kernel lists them, such as `0-3,8`.
pub fn cpu_list(cpus: impl IntoIterator<Item = usize>) -> String {
    let cpus: Vec<_> = cpus.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect();
    let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
