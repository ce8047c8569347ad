//! `ringprover doctor`: the machine, the plan for it, and anything wrong.

use std::process::ExitCode;

use anyhow::Result;
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use ringprover::Config;
use ringprover::internal::CircuitId;
use ringprover::internal::probe::{Survey, cpu_list};

use super::terminal::one_line;
use crate::say;

/// Unless it is `strict`, it fails only for a problem with which an engine would not start.
pub fn run(json: bool, strict: bool) -> Result<ExitCode> {
    let survey = Survey::take(&Config::from_env()?)?;
    if json {
        say!("{}", serde_json::to_string_pretty(&survey)?)?;
    } else {
        show_machine(&survey)?;
        show_plan(&survey)?;
        show_circuits(&survey)?;
        show_problems(&survey)?;
    }
    Ok(ExitCode::from(u8::from(survey.problems.iter().any(|finding| strict || finding.fatal))))
}

fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    say!("{}\n", Table::new().load_preset(presets::NOTHING).set_header(header).add_rows(rows).trim_fmt())
}

fn show_machine(survey: &Survey) -> Result<()> {
    let source = match survey.topology {
        "mask" => "the CPU mask, as one node",
        "synthetic" => "as HWLOC_SYNTHETIC describes it",
        _ => "from hwloc",
    };
    say!("Machine ({source})")?;
    table(
        ["node", "CPUs", "cores", "shared caches", "memory", "ring slots"],
        survey.nodes.iter().map(|node| {
            let [cores, caches, slots] = [node.cores.len(), node.caches.len(), node.ring_slots].map(|n| n.to_string());
            let memory = if node.has_memory { "yes" } else { "no" };
            [node.id.to_string(), cpu_list(node.cpus.clone()), cores, caches, memory.to_owned(), slots]
        }),
    )?;
    if survey.gpus.is_empty() {
        return Ok(());
    }
    table(
        ["GPU", "name", "address", "node", "memory", "cap", "additions"],
        survey.gpus.iter().map(|gpu| {
            let [total, budget] = [gpu.total_bytes, gpu.budget_bytes].map(|bytes| ByteSize(bytes).to_string());
            let choice = gpu.tuned.as_ref().map_or("not timed yet".to_owned(), |tuned| tuned.choice.clone());
            let address = gpu.pci_address.clone().unwrap_or_default();
            [gpu.ordinal.to_string(), gpu.name.clone(), address, gpu.node.to_string(), total, budget, choice]
        }),
    )
}

fn show_plan(survey: &Survey) -> Result<()> {
    say!("Plan ({} backend)", survey.backend)?;
    let groups =
        survey.nodes.iter().flat_map(|node| ["synth", "urgent-synth", "gpu", "urgent-gpu"].map(|role| (node.id, role)));
    table(
        ["node", "role", "threads", "CPUs"],
        groups
            .filter_map(|group| {
                let threads: Vec<_> =
                    survey.threads.iter().filter(|thread| (thread.node, thread.role) == group).collect();
                let cpus = cpu_list(threads.iter().flat_map(|thread| thread.cpus.clone()));
                (!threads.is_empty())
                    .then(|| [group.0.to_string(), group.1.to_owned(), threads.len().to_string(), cpus])
            })
            .chain(survey.pools.iter().map(|pool| {
                ["any".to_owned(), pool.role.to_owned(), pool.threads.to_string(), cpu_list(pool.cpus.clone())]
            })),
    )?;

    say!("Memory")?;
    let size =
        |bytes: Option<u64>, without: &str| bytes.map_or(without.to_owned(), |bytes| ByteSize(bytes).to_string());
    table(
        ["cap", "queue", "free", "free in the cgroup", "huge pages"],
        [[
            ByteSize(survey.memory_budget_bytes).to_string(),
            ByteSize(survey.queue_bytes).to_string(),
            size(survey.system_free_bytes, "unknown"),
            size(survey.cgroup_free_bytes, "no limit"),
            survey.huge_pages.clone().unwrap_or_else(|| "none".to_owned()),
        ]],
    )?;

    say!("Settings")?;
    table(
        ["variable", "origin", "value"],
        survey.settings.iter().map(|setting| [setting.name, setting.origin.into(), &setting.value].map(str::to_owned)),
    )
}

fn show_circuits(survey: &Survey) -> Result<()> {
    if survey.circuits.is_empty() {
        return Ok(());
    }
    say!("Circuits, each alone on {}", survey.planned_for)?;
    table(
        ["circuit", "fits", "video memory", "memory", "uploads a proof", "file", "derived key"],
        survey.circuits.iter().map(|it| {
            let [vram, host, uploads] =
                [it.vram_bytes, it.host_bytes, it.uploaded_bytes_per_proof].map(|bytes| ByteSize(bytes).to_string());
            let [fits, file, key] =
                [it.fits, it.present, it.derived_key].map(|is| if is { "yes" } else { "no" }.to_owned());
            // The JSON has cuzk's name for it.
            let name = it.circuit.parse::<CircuitId>().map_or_else(|_| it.circuit.clone(), |id| id.to_string());
            [name, fits, vram, host, uploads, file, key]
        }),
    )
}

fn show_problems(survey: &Survey) -> Result<()> {
    if survey.problems.is_empty() {
        return say!("Nothing is wrong.");
    }
    say!("Problems")?;
    survey.problems.iter().try_for_each(|finding| {
        let [problem, remedy] = [&finding.problem, &finding.remedy].map(|text| one_line(text));
        say!(" {}: {problem}\n   remedy: {remedy}", if finding.fatal { "error" } else { "warning" })
    })
}
