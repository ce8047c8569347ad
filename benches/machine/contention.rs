//! The governor against a set budget, and what writers and a neighbour cost uploads and the GPU.

use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use ringprover::filecoin::Input;
use ringprover::internal::probe::{Bus, Crowd, Region, Sweep, Throttle, Trial};
use ringprover::{Bandwidth, Config};

use crate::Machine;
use crate::sheet::{Sheet, rounds};

const MODES: [(&str, Bandwidth); 2] = [("off", Bandwidth::Off), ("on", Bandwidth::Auto)];

pub fn governor(machine: &Machine, time: Duration) -> Result<Sheet> {
    let mut sheet =
        Sheet::new("Writers on all of a node's CPUs under a set budget", &["written GB/s", "% of the budget"]);
    let (cpus, region) = (machine.nodes[0].cpus(), Arc::new(Region::new(64 << 20)?));
    Sweep::Touch.across(region.words(), &vec![cpus.clone(); cpus.len()]);
    let step = (time / 4).min(Duration::from_millis(500));
    let written = |mode| {
        let writers = Crowd::sweeping(Sweep::Write, &region, &cpus, Some(Arc::new(Throttle::new(mode))));
        sleep(step);
        writers.rate()
    };
    let free = written(Bandwidth::Off);
    rounds(time, || {
        for percent in [5, 20, 50] {
            let budget = free as u64 / 100 * percent;
            let rate = written(Bandwidth::Fixed(budget));
            sheet.add(
                &format!("{:.2} GB/s, {percent}% of what they can", budget as f64 / 1e9),
                &[rate / 1e9, 100.0 * rate / budget as f64],
            );
        }
        Ok(())
    })?;
    Ok(sheet)
}

pub fn matrix(machine: &Machine, time: Duration) -> Result<Sheet> {
    let mut sheet =
        Sheet::new("Uploads of 256 MiB beside plain writers", &["upload GB/s", "writers GB/s", "neighbour GB/s"]);
    let bus = Bus::new(machine.backend.clone(), &machine.nodes)?;
    let (all, half) = (bus.cpus.len(), bus.cpus.len() / 2);
    let mut cases = Vec::new();
    for (writers, neighbour) in [(0, 0), (all / 4, 0), (half, 0), (all, 0), (0, all - half), (half, all - half)] {
        cases.extend(MODES.iter().take(if writers == 0 { 1 } else { 2 }).map(|&mode| (writers, neighbour, mode)));
    }
    let step = (time / cases.len() as u32).min(Duration::from_secs(1));
    rounds(time, || {
        for &(writers, neighbour, (governor, mode)) in &cases {
            let figures = bus.run(writers, neighbour, mode, step)?;
            let rates = [figures.upload.unwrap_or(0.0), figures.writers, figures.neighbour].map(|rate| rate / 1e9);
            sheet.add(&format!("{writers} writers, {neighbour} neighbours, governor {governor}"), &rates);
        }
        Ok(())
    })?;
    Ok(sheet)
}

pub fn engine(machine: &Machine, config: &Config, input: &Path, partitions: usize, time: Duration) -> Result<Sheet> {
    let measures = ["ms a partition", "GPU idle %", "upload ms", "parked ms a partition"];
    let mut sheet = Sheet::new("Verified partitions on one engine with its queue full", &measures);
    let bytes = std::fs::read(input).with_context(|| format!("cannot read {}", input.display()))?;
    let bus = Bus::new(machine.backend.clone(), &machine.nodes)?;
    let mut config = config.clone();
    config.gpu_workers = 2;
    let mut trial = Trial::start(config.clone(), Input::parse(&bytes, None, None)?)?;
    rounds(time, || {
        for neighbours in [0, (bus.cpus.len() * 3).div_ceil(4)] {
            let _neighbour = bus.neighbour(neighbours);
            for ((governor, mode), workers) in [(MODES[1], 2), (MODES[0], 2), (MODES[1], 1)] {
                (config.bandwidth, config.gpu_workers) = (mode, workers);
                let figures = trial.measure(&config, partitions)?;
                sheet.add(
                    &format!("{neighbours} neighbours, governor {governor}, {workers} workers"),
                    &[
                        1e3 * figures.seconds_per_partition,
                        100.0 * figures.gpu_idle,
                        1e3 * figures.upload_seconds,
                        1e3 * figures.parked_seconds,
                    ],
                );
            }
        }
        Ok(())
    })?;
    Ok(sheet)
}
