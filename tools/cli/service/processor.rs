//! `ringprover processor`: one stage of Damocles.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::ValueEnum;
use ringprover::{Config, Origin, internal};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::EngineArgs;
use crate::cli::terminal;
use crate::damocles::{Processor, Stage};
use crate::host::log_queue;
use crate::net::listen::Address;

/// Damocles's variables that place its child, and our settings for the same.
const PLACEMENT: [(&str, &str); 2] =
    [("VC_CG_CPUSET", "RINGPROVER_CPUS"), ("VENUS_WORKER_NUMA_PREFERRED", "RINGPROVER_NODES")];

#[derive(clap::Args)]
pub struct Args {
    stage: Stage,

    /// Have the daemon at this address make the proofs
    #[arg(long, value_name = "ADDR", conflicts_with = "engine")]
    connect: Option<Address>,

    /// For a non-interactive PoRep, its partitions' proofs instead of their aggregate
    #[arg(long)]
    unaggregated: bool,

    /// The longest task
    #[arg(long, value_name = "BYTES", default_value = "1GiB")]
    max_message: ByteSize,

    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    let mut config = super::config()?;
    place(&mut config)?;
    // Whatever a library prints goes to stderr from here on.
    let mut out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(io::stderr())?;
    let (route, host) = EngineArgs::route(args.connect)?;
    let _monitor = host.as_ref().map(|host| args.engine.monitor(host)).transpose()?;
    let stage = args.stage.to_possible_value().expect("no stage is hidden");
    out.write_all(format!("{} processor ready\n", stage.get_name()).as_bytes())?;
    if let Some(host) = &host {
        let (route, own, is_workers) =
            (Arc::clone(&route), Arc::clone(host), matches!(args.stage, Stage::C2 | Stage::SnapProve));
        args.engine.start(host, config, move |error| {
            // Only a new process gets a card back. damocles-worker fails our tasks and starts one.
            if is_workers && own.prover.engine().is_some_and(|engine| internal::core(&engine).has_lost_its_cards()) {
                terminal::message(&format!("error: {error:#}"));
                log_queue::flush();
                std::process::exit(1);
            }
            // The manager would not, and its tasks would hang. So they get the error.
            log::error!("{error:#}");
            route.stop(error);
        })?;
    }
    let processor = Processor {
        stage: args.stage,
        route: &route,
        is_unaggregated: args.unaggregated,
        line_bytes: args.max_message.as_u64(),
    };
    let served = processor.serve(io::stdin().lock(), out);
    route.stop("the processor is stopping");
    served
}

/// Applies the entry's `cgroup.cpuset` and `numa_preferred`, unless our own variables say otherwise.
fn place(config: &mut Config) -> Result<()> {
    for (theirs, ours) in PLACEMENT {
        let is_set =
            config.settings().iter().any(|setting| setting.name == ours && setting.origin == Origin::Environment);
        if let Some(value) = std::env::var(theirs).ok().filter(|value| !is_set && !value.is_empty()) {
            config.set(ours, &value).context(theirs)?;
        }
    }
    // The threads that read tasks and sectors inherit this.
    let Some(cpus) = &config.cpus else { return Ok(()) };
    let mut mask = CpuSet::new();
    cpus.iter().map(|&cpu| cpu as usize).filter(|&cpu| cpu < CpuSet::MAX_CPU).for_each(|cpu| mask.set(cpu));
    sched_setaffinity(None, &mask).context("this process may use none of the CPUs in RINGPROVER_CPUS or VC_CG_CPUSET")
}
