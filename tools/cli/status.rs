//! `ringprover status`: what a running daemon is doing.

use anyhow::Result;
use bytesize::ByteSize;

use super::service::serve::DEFAULT_ADDRESS;
use super::terminal::one_line;
use crate::curio::remote;
use crate::net::listen::Address;
use crate::say;

/// The jobs that are listed for people.
const JOBS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The daemon's address
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    connect: Address,

    /// Print one JSON object, with every job
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let report = remote::status(&args.connect)?;
    if args.json {
        return say!("{}", serde_json::to_string_pretty(&report)?);
    }
    let health = if report.serving { "serving" } else { "NOT serving" };
    let (completed, failed, cancelled) = (report.completed, report.failed, report.cancelled);
    say!("{health}, up {} s: {completed} proved, {failed} failed, {cancelled} cancelled", report.uptime_seconds)?;
    section(
        "Devices",
        report.devices.iter().map(|device| {
            let state = if device.in_service { "in service" } else { "OUT OF SERVICE" };
            let (used, budget) = (ByteSize(device.used_bytes), ByteSize(device.budget_bytes));
            let place = device.pci_address.as_ref().map(|address| format!(" at {address}")).unwrap_or_default();
            format!("{}{place}: {state}, {used} of {budget}, {} faults", device.name, device.faults)
        }),
    )?;
    section(
        "Circuits",
        report.circuits.iter().map(|circuit| {
            let key = if !circuit.loaded {
                "loading"
            } else if circuit.derived_key {
                "derived key"
            } else {
                "no derived key"
            };
            format!(
                "{:14} {key:15} {} of RAM, {} on cards",
                circuit.circuit,
                ByteSize(circuit.host_bytes),
                ByteSize(circuit.vram_bytes)
            )
        }),
    )?;
    let jobs = report.jobs.iter().take(JOBS);
    let jobs = jobs
        .map(|job| format!("{:8} {:8} {:3}% {:7.1} s  {}", job.kind, job.state, job.percent, job.age_seconds, job.id));
    section("Jobs", jobs.chain((report.jobs.len() > JOBS).then(|| format!("and {} more", report.jobs.len() - JOBS))))?;
    section("To be faster", report.advice.into_iter())
}

fn section(title: &str, lines: impl Iterator<Item = String>) -> Result<()> {
    let lines: Vec<_> = lines.map(|line| one_line(&line)).collect();
    if lines.is_empty() { Ok(()) } else { say!("\n{title}\n  {}", lines.join("\n  ")) }
}
