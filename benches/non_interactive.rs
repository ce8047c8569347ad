//! Proves non-interactive PoReps, and times their partitions and their aggregation apart: `non_interactive 32GiB`.
//! The parameters come from `ringprover setup porep`.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::Parser;
use itertools::Itertools;
use procfs::process::Process;
use ringprover::filecoin::{Kind, SectorSize};
use ringprover::internal::{measuring_config, non_interactive_stand_in};
use ringprover::{Engine, Interval};

#[derive(Parser)]
struct Options {
    /// The sector's size.
    #[arg(default_value = "32GiB")]
    size: SectorSize,
    /// How many sectors to prove, two at a time. Each is timed from the last partition of the one before it.
    #[arg(short = 'n', long, default_value_t = 1)]
    sectors: u8,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let Options { size, sectors, .. } = Options::parse();
    let engine = Engine::start(measuring_config()?)?;
    engine.preload(Kind::PoRep, size, &|_, _, _| ())?;
    let sector = |_| non_interactive_stand_in(size, rand::random(), &|_, _, _| ());
    let inputs: Vec<_> = (0..sectors).map(sector).collect();
    let mut start = Instant::now();
    let mut jobs = inputs.into_iter().map(|input| engine.submit(input)).peekable();
    while let Some(job) = jobs.next().transpose()? {
        let _queued = jobs.peek();
        // The engine verifies each partition, and the aggregate.
        let (proof, end) = (job.wait()?, Instant::now());
        let timings = proof.timings();
        let proved = timings.phases.iter().map(|phase| phase.start + phase.duration).max().context("no phase ran")?;
        println!(
            "{} partitions: {:.2?}, of which kernels {:.2?}; their aggregate of {} bytes: {:.2?}",
            timings.partitions,
            proved - start,
            timings.kernels(),
            proof.bytes().len(),
            end - proved
        );
        let each = |it: &Interval| (it.phase, timings.phase(it.phase) / timings.partitions as u32);
        let phases: BTreeMap<_, _> = timings.phases.iter().unique_by(|it| it.phase).map(each).collect();
        println!("  a partition: {phases:.1?}");
        start = proved;
    }
    let status = Process::myself()?.status()?;
    println!("peak RSS: {}", ByteSize::kib(status.vmhwm.or(status.vmrss).unwrap_or(0)));
    Ok(())
}
