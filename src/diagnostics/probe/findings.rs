//! What can be wrong with a machine and its settings.

use bytesize::ByteSize;

use super::survey::{Finding, GpuRow, Survey};
use crate::config::{BackendKind, Config};
use crate::numa::bind::allowed_nodes;
use crate::numa::topology::node_of_pci_device;
use crate::sys::limit::Limits;

impl Survey {
    fn warn(&mut self, problem: impl ToString, remedy: &str) {
        self.problems.push(Finding::of(problem, remedy));
    }

    pub(super) fn check_machine(&mut self, config: &Config, limits: Limits) {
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
            let address = gpu.pci_address.as_deref()?;
            let near = node_of_pci_device(address).filter(|&near| near != gpu.node)?;
            Some((format!("{} at {address}", gpu.ordinal), near))
        };
        for (gpu, near) in self.gpus.iter().filter_map(far).collect::<Vec<_>>() {
            self.warn(
                format!("GPU {gpu} is on node {near}, which is not in use, so uploads cross sockets"),
                "add that node to RINGPROVER_NODES and to the CPU mask",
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

    /// `busy_cpus` is how many the mask and a cgroup's quota allow.
    pub(super) fn check_threads(&mut self, config: &Config, busy_cpus: usize) {
        let on_nodes: usize = self.nodes.iter().map(|node| node.cpus.len()).sum();
        let cpus = if self.topology == "synthetic" { on_nodes } else { on_nodes.min(busy_cpus) };
        let provers = config.cpu_threads.filter(|_| config.backend == BackendKind::Cpu);
        for (what, setting, threads) in [("synthesis", "SYNTH", config.synth_threads), ("proving", "CPU", provers)] {
            if let Some(threads) = threads.filter(|&threads| threads > cpus) {
                let remedy = format!("lower RINGPROVER_{setting}_THREADS, or unset it");
                self.warn(format!("{threads} {what} threads share {cpus} CPUs"), &remedy);
            }
        }
    }

    pub(super) fn check_circuits(&mut self) {
        let mut findings = Vec::new();
        for found in self.circuits.iter().filter(|found| found.present) {
            let (name, [vram, host]) = (&found.circuit, [found.vram_bytes, found.host_bytes].map(ByteSize));
            if !found.fits {
                let problem = format!("{name} does not fit: it takes {vram} of the card and up to {host} of memory");
                findings.push((problem, "raise RINGPROVER_VRAM or RINGPROVER_MEMORY; this plan is for the memory that is free now, so if a daemon is running, ask `ringprover status` instead"));
            } else if found.unloaded_bytes > 0 {
                let problem = format!("{name} would read {} from disk for each proof", ByteSize(found.unloaded_bytes));
                findings.push((problem, "add memory, or raise RINGPROVER_MEMORY"));
            }
        }
        findings.into_iter().for_each(|(problem, remedy)| self.warn(problem, remedy));
    }
}
