//! Bandwidth, first touch, pinning and uploads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ringprover::internal::probe::{Node, Region, Sweep, bind, bound_nodes, node_of, rounds};

use crate::Machine;
use crate::sheet::Sheet;

const GIB_WORDS: usize = 128 << 20;
/// A quarter of a GiB.
const SMALL_WORDS: usize = GIB_WORDS / 4;
const PAGES: [(&str, bool); 2] = [("small", false), ("huge", true)];

/// One thread on each of a node's first CPUs.
fn threads(node: &Node, count: usize) -> Vec<Vec<usize>> {
    node.cpus().into_iter().take(count).map(|cpu| vec![cpu]).collect()
}

/// 1, 2, 4 and so on, and `most`.
fn doublings(most: usize) -> Vec<usize> {
    (0..).map(|power| 1 << power).take_while(|&count| count < most).chain([most]).collect()
}

fn gigabytes_a_second(words: usize, took: Duration) -> f64 {
    8e-9 * words as f64 / took.as_secs_f64()
}

pub fn bandwidth(machine: &Machine, time: Duration) -> Result<Sheet> {
    let mut sheet = Sheet::new(
        "Memory bandwidth over 1 GiB, a word at a time",
        &["read GB/s", "write GB/s", "copy GB/s (both ways)"],
    );
    let with_memory: Vec<_> = machine.nodes.iter().filter(|node| node.has_memory).collect();
    for memory in &with_memory {
        let region = Region::new(GIB_WORDS)?;
        let words = region.words();
        let _ = bind(words, memory.id);
        Sweep::Touch.across(words, &threads(memory, usize::MAX));
        if bound_nodes(&words[0]).is_ok_and(|nodes| !nodes.is_empty()) {
            ensure!(node_of(&words[GIB_WORDS - 1])? == memory.id, "node {} is too full to measure", memory.id);
        }
        rounds(time / with_memory.len() as u32, || {
            for node in &machine.nodes {
                let all = node.cpus().len();
                for count in if node == *memory { doublings(all) } else { vec![all] } {
                    let rate = |sweep: Sweep| gigabytes_a_second(GIB_WORDS, sweep.across(words, &threads(node, count)));
                    let case = format!("{count} threads of node {}, memory of node {}", node.id, memory.id);
                    sheet.add(&case, &[Sweep::Read, Sweep::Write, Sweep::Copy].map(rate));
                }
            }
            anyhow::Ok(())
        })?;
    }
    Ok(sheet)
}

pub fn pinning(machine: &Machine, time: Duration) -> Result<Sheet> {
    let measures = ["first touch ms/GiB", "register ms/GiB", "unregister ms/GiB"];
    let mut sheet = Sheet::new("Setting up a ring", &measures[..if machine.has_card { 3 } else { 1 }]);
    let node = &machine.nodes[0];
    rounds(time, || {
        for ((pages, huge), count) in PAGES.into_iter().flat_map(|pages| [(pages, 1), (pages, node.cpus().len())]) {
            let region = Arc::new(Region::on_pages(SMALL_WORDS, huge)?);
            let touched = Sweep::Touch.across(region.words(), &threads(node, count));
            let start = Instant::now();
            let registration = machine.backend.register(&region)?;
            let registered = start.elapsed();
            drop(registration);
            let times = [touched, registered, start.elapsed() - registered];
            sheet.add(&format!("{pages} pages, {count} threads"), &times.map(|time| 4e3 * time.as_secs_f64()));
        }
        anyhow::Ok(())
    })?;
    Ok(sheet)
}

pub fn upload(machine: &Machine, time: Duration) -> Result<Sheet> {
    let mut sheet = Sheet::new("Uploads of 256 MiB", &["GB/s"]);
    let mut sources = Vec::new();
    for node in machine.nodes.iter().filter(|node| node.has_memory) {
        for (registered, (pages, huge)) in
            [false, true].into_iter().flat_map(|registered| PAGES.map(|pages| (registered, pages)))
        {
            let region = Arc::new(Region::on_pages(SMALL_WORDS, huge)?);
            let _ = bind(region.words(), node.id);
            Sweep::Touch.across(region.words(), &threads(node, usize::MAX));
            let registration = registered.then(|| machine.backend.register(&region)).transpose()?;
            machine.backend.upload_probe(region.words())?;
            let case =
                format!("{}, {pages} pages, node {}", if registered { "registered" } else { "pageable" }, node.id);
            sources.push((case, registration, region));
        }
    }
    rounds(time, || {
        for (case, _, region) in &sources {
            sheet.add(case, &[gigabytes_a_second(SMALL_WORDS, machine.backend.upload_probe(region.words())?)]);
        }
        anyhow::Ok(())
    })?;
    Ok(sheet)
}
