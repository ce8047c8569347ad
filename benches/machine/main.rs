//! Microbenchmarks of the machine under the engine. Each prints a table, and leaves JSON and an SVG plot.
//!
//! `cargo bench --bench machine -- --help` lists them. The built program needs no cargo to run.

mod contention;
mod hand_over;
mod memory;
mod sheet;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use ringprover::internal::probe::{Backend, Node, Topology, cpu_list, open_backends};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Bench {
    /// Read, write and copy bandwidth, by threads and by pair of nodes
    Bandwidth,
    /// The cost of first touch and of pinning, on small and huge pages
    Pinning,
    /// Uploads from pageable and registered memory, on small and huge pages (needs a card)
    Upload,
    /// The time to hand a slot or the interlock to a sleeping thread
    HandOver,
    /// Written bytes against a set budget
    Governor,
    /// Writers and a neighbour against the upload rate, with the governor on and off (needs a card)
    Contention,
}

#[derive(Parser)]
struct Args {
    /// Which to run [default: all that can]
    benches: Vec<Bench>,

    /// About how long each one measures
    #[arg(long, default_value_t = 3.0, value_parser = positive)]
    seconds: f64,

    /// Where the JSON and the plots go
    #[arg(long, default_value = "target/machine")]
    out: PathBuf,

    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|seconds| (0.01..86_400.0).contains(seconds)).ok_or("give a positive number of seconds")
}

/// What the benchmarks run on.
struct Machine {
    nodes: Vec<Node>,
    /// The first card, or the CPU.
    backend: Arc<dyn Backend>,
    has_card: bool,
}

impl Machine {
    fn describe(&self) -> String {
        let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = info
            .lines()
            .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
            .map_or("CPU", |line| line.1);
        let cpus = cpu_list(self.nodes.iter().flat_map(Node::cpus));
        format!("{model}, CPUs {cpus}, {} node(s); {}", self.nodes.len(), self.backend.info().name)
    }
}

fn main() -> Result<()> {
    let (args, config) = (Args::parse(), ringprover::internal::measuring_config()?);
    let backend = open_backends(&config)?.swap_remove(0);
    let machine =
        Machine { nodes: Topology::of_process(false).nodes, has_card: backend.info().ordinal.is_some(), backend };
    let (hardware, time) = (machine.describe(), Duration::from_secs_f64(args.seconds));
    println!("{hardware}\n");

    for &bench in if args.benches.is_empty() { Bench::value_variants() } else { &args.benches } {
        let name = bench.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        let sheet = match bench {
            Bench::Bandwidth => memory::bandwidth(&machine, time)?,
            Bench::Pinning => memory::pinning(&machine, time)?,
            Bench::Upload if machine.has_card => memory::upload(&machine, time)?,
            Bench::HandOver => hand_over::run(&machine, time),
            Bench::Governor => contention::governor(&machine, time)?,
            Bench::Contention if machine.has_card => contention::matrix(&machine, time)?,
            _ => {
                ensure!(args.benches.is_empty(), "{name} needs a card; `ringprover contention` works without one");
                println!("{name}: skipped, as it needs a card\n");
                continue;
            }
        };
        sheet.publish(&name, &hardware, &config, &args.out)?;
    }
    Ok(())
}
