//! The governor against a set budget, and what writers and a neighbour cost uploads.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use ringprover::Bandwidth;
use ringprover::internal::probe::{Bus, Crowd, Neighbour, Region, Sweep, Throttle, rounds};

use crate::Machine;
use crate::sheet::Sheet;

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
        anyhow::Ok(())
    })?;
    Ok(sheet)
}

pub fn matrix(machine: &Machine, time: Duration) -> Result<Sheet> {
    let mut sheet = Sheet::new("Uploads of 256 MiB beside plain writers", &["upload GB/s", "writers GB/s"]);
    let bus = Bus::new(machine.backend.clone(), &machine.nodes)?;
    let (all, half) = (bus.cpus.len(), bus.cpus.len() / 2);
    let mut cases = Vec::new();
    let alone = [0, all / 4, half, all].map(|writers| (writers, (Neighbour::Compute, 0)));
    let beside =
        [0, half].map(|writers| [Neighbour::Compute, Neighbour::Stream].map(|kind| (writers, (kind, all - half))));
    for (writers, neighbour) in alone.into_iter().chain(beside.into_iter().flatten()) {
        cases.extend(MODES.iter().take(if writers == 0 { 1 } else { 2 }).map(|&mode| (writers, neighbour, mode)));
    }
    let step = (time / cases.len() as u32).min(Duration::from_secs(1));
    rounds(time, || {
        for &(writers, neighbour, (governor, mode)) in &cases {
            let figures = bus.run(writers, neighbour, mode, step)?;
            let rates = [figures.upload.unwrap_or(0.0), figures.writers].map(|rate| rate / 1e9);
            let (kind, threads) = neighbour;
            sheet.add(&format!("{writers} writers, {threads} neighbours ({kind:?}), governor {governor}"), &rates);
        }
        anyhow::Ok(())
    })?;
    Ok(sheet)
}
