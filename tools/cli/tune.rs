//! `ringprover tune`: measures this machine, and prints `export` lines with their reasons as comments.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringprover::internal::probe::{Bus, Survey, Topology, Trial, field_products, median, open_backends};
use ringprover::{Bandwidth, Config};

use super::input::{Identity, InputFile};
use super::output::Spared;
use super::terminal::Bar;
use crate::say;

/// Fewer threads are preferred if they come this near to the best.
const GOOD_ENOUGH: f64 = 0.95;
/// A default is only given up for a gain of this much.
const WORTHWHILE: f64 = 1.02;
/// What [`Bus`] takes, with some to spare.
const BUS_BYTES: u64 = 3 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// An input to prove, so that the GPU workers are measured too. Its parameters must be there
    #[arg(value_name = "INPUT")]
    input: Option<PathBuf>,

    /// The most time to measure for, loading the input's parameters aside
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=100))]
    seconds: u64,

    #[command(flatten)]
    identity: Identity,
}

/// A setting's value, and the measurement behind it.
struct Advice {
    variable: &'static str,
    value: String,
    reason: String,
}

pub fn run(args: Args) -> Result<()> {
    let mut config = ringprover::internal::measuring_config()?;
    Spared::inputs(&args.input).and_timeline(&config)?;
    let input = args.input.map(|path| InputFile::read(&path, args.identity)?.parse()).transpose()?;
    config.synth_threads = None;
    let (survey, time) = (Survey::take(&config)?, Duration::from_secs(args.seconds));
    let step = (time / 50).min(Duration::from_millis(500));

    let bar = Bar::new("measuring the cores");
    let mut advice = vec![synthesis_threads(&survey, step)];
    bar.report("measuring memory and uploads", 0, 0);
    advice.push(bandwidth(&config, &survey, 2 * step)?);
    if let Some(input) = input {
        bar.report("proving", 0, 0);
        config.gpu_workers = 2;
        advice.push(workers(&mut Trial::start(config.clone(), input)?, &config, time / 2)?);
    }
    drop(bar);
    advice
        .iter()
        .try_for_each(|Advice { variable, value, reason }| say!("# {reason}\nexport RINGPROVER_{variable}={value}"))
}

/// SMT siblings and a cgroup's CPU quota both make threads that add nothing.
fn synthesis_threads(survey: &Survey, step: Duration) -> Advice {
    let cpus: Vec<_> =
        survey.threads.iter().filter(|thread| thread.role == "synth").map(|thread| thread.cpus[0]).collect();
    let mut counts: Vec<_> = (1..=8).map(|eighths| (cpus.len() * eighths).div_ceil(8)).collect();
    counts.dedup();
    let rates: Vec<_> = counts.iter().map(|&count| (count, field_products(&cpus[..count], step))).collect();
    let best = rates.iter().map(|&(_, rate)| rate).fold(0.0, f64::max);
    let (count, rate) = rates.into_iter().find(|&(_, rate)| rate >= GOOD_ENOUGH * best).unwrap_or((cpus.len(), best));
    let reason = format!(
        "{count} of {} threads make {:.0} M field products a second; the best is {:.0} M.",
        cpus.len(),
        rate / 1e6,
        best / 1e6
    );
    Advice { variable: "SYNTH_THREADS", value: count.to_string(), reason }
}

/// The governor stays on unless uploads are indifferent to the writers.
fn bandwidth(config: &Config, survey: &Survey, step: Duration) -> Result<Advice> {
    let advice = |value: &str, reason| Advice { variable: "BANDWIDTH", value: value.to_owned(), reason };
    let backend = open_backends(config)?.swap_remove(0);
    if survey.memory_budget_bytes < BUS_BYTES {
        return Ok(advice("auto", "There is too little memory to measure its bandwidth.".to_owned()));
    }
    let bus = Bus::new(backend, &Topology::of_process(false).nodes)?;
    let written = format!("A node writes {:.1} GB/s", bus.write_rate / 1e9);
    if !bus.has_card() {
        return Ok(advice("off", format!("{written}, and without a card there are no uploads to protect.")));
    }
    let upload = |writers, mode| bus.run(writers, 0, mode, step).map(|figures| figures.upload.unwrap_or(0.0) / 1e9);
    let all = bus.cpus.len();
    let (quiet, off, auto) = (upload(0, Bandwidth::Off)?, upload(all, Bandwidth::Off)?, upload(all, Bandwidth::Auto)?);
    let reason = format!(
        "{written}. Uploads reach {quiet:.1} GB/s alone, {off:.1} beside {all} writers, and {auto:.1} with the governor."
    );
    Ok(advice(if off * WORTHWHILE >= quiet { "off" } else { "auto" }, reason))
}

/// Alternates between two workers and one for as long as another round fits in `time`.
fn workers(trial: &mut Trial, config: &Config, time: Duration) -> Result<Advice> {
    let (start, mut times, mut rounds) = (Instant::now(), [Vec::new(), Vec::new()], 0);
    while rounds == 0 || (rounds < 10 && start.elapsed() / rounds * (rounds + 1) < time) {
        for workers in [2, 1] {
            let mut config = config.clone();
            config.gpu_workers = workers;
            times[workers - 1].push(trial.measure(&config, 2)?.seconds_per_partition);
        }
        rounds += 1;
    }
    // Noise must not decide, so one worker has to win every round.
    let one_wins = rounds >= 3 && times[0].iter().zip(&times[1]).all(|(one, two)| one * WORTHWHILE < *two);
    let [one, two] = times.map(|mut times| median(&mut times));
    let reason =
        format!("A partition takes {two:.3} s with two workers and {one:.3} s with one, in {rounds} round(s).");
    Ok(Advice { variable: "GPU_WORKERS", value: if one_wins { "1" } else { "2" }.to_owned(), reason })
}
