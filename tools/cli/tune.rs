//! `ringprover tune`: measures this machine, and prints `export` lines with their reasons as comments.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use procfs::CurrentSI;
use ringprover::internal::probe::{
    Bus, Effect, Neighbour, Survey, Topology, Trial, Tuned, Workload, median, open_backends, process_cpus, rounds,
};
use ringprover::{BackendKind, Bandwidth, Config};

use super::input::{Identity, InputFile};
use super::output::{Output, Spared};
use super::terminal::{Bar, one_line};
use crate::say;

/// What [`Bus`] takes, with some to spare.
const BUS_BYTES: u64 = 3 << 30;
/// If other programs keep this share of the CPUs busy, times say more about them than about a setting.
const BUSY: f64 = 0.15;
/// The rounds that the time is divided for. Long partitions make fewer.
const ROUNDS: u32 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// An input to prove. A card's workers and threads are only tuned with one
    #[arg(value_name = "INPUT")]
    input: Option<PathBuf>,

    /// About how long to measure, loading aside. It makes at least three rounds
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=100))]
    seconds: u64,

    /// Also write the cards, their timings and the advice to FILE, to send to the project
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    #[command(flatten)]
    identity: Identity,
}

/// A setting's value, and the measurement behind it.
#[derive(serde::Serialize)]
struct Advice {
    variable: &'static str,
    default: &'static str,
    /// A value that is surely better.
    better: Option<String>,
    /// Whether the noise could hide one.
    is_unclear: bool,
    reason: String,
}

pub fn run(args: Args) -> Result<()> {
    let mut config = ringprover::internal::measuring_config()?;
    let spared = Spared::inputs(&args.input).and_timeline(&config)?;
    let report = args.report.as_ref().map(|path| Output::create(path, &spared)).transpose()?;
    let input = args.input.map(|path| InputFile::read(&path, args.identity)?.parse()).transpose()?;
    (config.synth_threads, config.cpu_threads, config.gpu_workers, config.bandwidth) = (None, None, 2, Bandwidth::Auto);
    let (bar, others, time) =
        (Bar::new("timing the cards"), Others::watch(cpus(&config)), Duration::from_secs(args.seconds));
    let (devices, tuned): (Vec<_>, Vec<_>) = (open_backends(&config)?.iter())
        .map(|card| {
            card.tune()
                .map(|tuned| (card.info().to_string(), tuned))
                .with_context(|| format!("cannot tune {}", card.info()))
        })
        .collect::<Result<_>>()?;
    let cards: Vec<_> = tuned.into_iter().flatten().collect();

    bar.report("measuring", 0, 0);
    let mut advice = Vec::new();
    if config.backend == BackendKind::Cuda {
        advice.extend(bandwidth(&config, time / 4)?);
    }
    let has_work = config.backend == BackendKind::Cpu || input.is_some();
    if has_work {
        advice.extend(threads(&config, &Workload::new(input, &config)?, time * 3 / 4)?);
    }
    drop(bar);
    let busy = others.and_then(Others::share).filter(|&share| share > BUSY);
    advice.iter_mut().for_each(|advice| _ = advice.better.take_if(|_| busy.is_some()));
    if let Some(output) = report {
        let (program, cpus) = (env!("CARGO_PKG_VERSION"), process_cpus().len());
        let json = serde_json::json!({"version": 1, "program": program, "cpus": cpus, "devices": devices, "cards": cards, "advice": advice});
        output.write(format!("{json:#}\n").as_bytes())?;
    }
    say!("# Measured with {}.", one_line(&devices.join(", ")))?;
    print(&cards, &advice, busy, has_work)
}

/// Those that the engine may use.
fn cpus(config: &Config) -> Vec<usize> {
    config.cpus.as_ref().map_or_else(process_cpus, |cpus| cpus.iter().map(|&cpu| cpu as usize).collect())
}

fn print(cards: &[Tuned], advice: &[Advice], busy: Option<f64>, has_work: bool) -> Result<()> {
    for Tuned { card, choice, milliseconds, .. } in cards {
        say!(
            "# {} adds points as {choice}, which is now in the cache. The times in ms: {milliseconds:.1?}",
            card.escape_debug()
        )?;
    }
    for Advice { variable, default, better, reason, .. } in advice {
        say!("# {reason}\nexport {variable}={}", better.as_deref().unwrap_or(default))?;
    }
    match busy {
        Some(share) => say!(
            "# Other programs kept {:.0}% of the CPUs busy, so these are only the defaults. Tune again when it is quiet.",
            100.0 * share
        ),
        None if !has_work => say!("# Workers and threads were not measured. Give an INPUT for those."),
        None if advice.iter().any(|advice| advice.better.is_some()) => Ok(()),
        None if advice.iter().any(|advice| advice.is_unclear) => {
            say!("# The defaults are right as far as these samples tell, but they are noisy. Try more --seconds.")
        }
        None => say!("# The defaults are right for this machine."),
    }
}

/// The governor stays on unless it costs the writers time and gains the uploads none.
fn bandwidth(config: &Config, time: Duration) -> Result<Option<Advice>> {
    if Survey::of_machine(config)?.memory_budget_bytes < BUS_BYTES {
        return Ok(None);
    }
    let bus = Bus::new(open_backends(config)?.swap_remove(0), &Topology::of_cpus(&cpus(config), false).within_quota())?;
    let cases = [(0, Bandwidth::Off), (bus.cpus.len(), Bandwidth::Off), (bus.cpus.len(), Bandwidth::Auto)];
    let mut samples = [(); 3].map(|()| (Vec::new(), Vec::new()));
    rounds(time, || {
        cases.iter().zip(&mut samples).try_for_each(|(&(writers, mode), (uploads, written))| {
            let figures = bus.run(writers, (Neighbour::Compute, 0), mode, time / (3 * ROUNDS))?;
            uploads.extend(figures.upload);
            written.push(figures.writers);
            anyhow::Ok(())
        })
    })?;
    let [_, off, auto] = &samples;
    // From rates: how much longer uploads take without the governor, and writers with it.
    let (without, price) = (Effect::of(&auto.0, &off.0), Effect::of(&off.1, &auto.1));
    let is_unclear = price.is_slower() && without.is_unclear();
    let better = (price.is_slower() && !without.is_slower() && !is_unclear).then(|| "off".to_owned());
    let [quiet, off, auto] = samples.map(|(uploads, _)| median(&uploads) / 1e9);
    let reason =
        format!("Uploads reach {quiet:.1} GB/s alone, {off:.1} beside writers, and {auto:.1} with the governor.");
    Ok(Some(Advice { variable: "RINGPROVER_BANDWIDTH", default: "auto", better, is_unclear, reason }))
}

/// Tries half as many of each kind of thread, which is better where SMT siblings or memory hold them back.
fn threads(config: &Config, workload: &Workload, time: Duration) -> Result<Vec<Advice>> {
    let half = |count: usize| count.div_ceil(2).to_string();
    let mut trials = vec![Trial::start(config.clone(), workload)?];
    let mut changes = vec![("RINGPROVER_GPU_WORKERS", "2", half(2))];
    changes.push(match config.backend {
        BackendKind::Cpu => {
            ("RINGPROVER_CPU_THREADS", "auto", half(cpus(config).len().min(Topology::of_process(false).quota)))
        }
        _ => ("RINGPROVER_SYNTH_THREADS", "auto", half(trials[0].synthesis_threads())),
    });
    let mut configs = vec![config.clone(); 1 + changes.len()];
    changes.iter().zip(&mut configs[1..]).try_for_each(|((name, _, value), config)| config.set(name, value))?;
    // The CPU backend's pool has its size from the start, so the last change needs an engine of its own.
    if config.backend == BackendKind::Cpu && trials[0].fits_twice() {
        trials[0].rest();
        trials.push(Trial::start(configs[2].clone(), workload)?);
    } else if config.backend == BackendKind::Cpu {
        log::warn!("RINGPROVER_CPU_THREADS is not measured, since the cap on memory has no room for a second key");
        changes.pop();
        configs.pop();
    }

    let (mut seconds, mut idle, step) = ([(); 3].map(|()| Vec::new()), Vec::new(), time / (4 * ROUNDS));
    rounds(time, || {
        for (case, config) in configs.iter().enumerate() {
            let own = (case / 2).min(trials.len() - 1);
            trials.iter_mut().enumerate().filter(|(at, _)| *at != own).for_each(|(_, trial)| trial.rest());
            let figures = trials[own].measure(config, step)?;
            seconds[case].push(figures.seconds_per_partition);
            idle.extend((case == 0).then_some(figures.gpu_idle));
        }
        anyhow::Ok(())
    })?;
    let (usual, busy) = (median(&seconds[0]), 100.0 * (1.0 - median(&idle)));
    let advice = |((variable, default, value), times): ((_, _, String), &Vec<f64>)| {
        let (effect, name) = (Effect::of(times, &seconds[0]), workload.name());
        let reason = format!(
            "A partition of {name} takes {usual:.3} s, {busy:.0}% of it in arithmetic. With {value}: {effect}."
        );
        let is_unclear = Effect::of(&seconds[0], times).is_unclear();
        Advice { variable, default, better: effect.is_faster().then_some(value), is_unclear, reason }
    };
    Ok(changes.into_iter().zip(&seconds[1..]).map(advice).collect())
}

/// The CPU time of other programs on some CPUs, in ticks, from some moment on.
struct Others(Instant, f64, Vec<usize>);

impl Others {
    fn watch(cpus: Vec<usize>) -> Option<Self> {
        let (machine, own) =
            (procfs::KernelStats::current().ok()?, procfs::process::Process::myself().ok()?.stat().ok()?);
        let times = cpus.iter().filter_map(|&cpu| machine.cpu_time.get(cpu));
        let busy: u64 = times.map(|time| time.user + time.nice + time.system).sum();
        Some(Self(Instant::now(), busy as f64 - (own.utime + own.stime) as f64, cpus))
    }

    /// The share of those CPUs that they have taken since.
    fn share(self) -> Option<f64> {
        let ticks = self.0.elapsed().as_secs_f64() * procfs::ticks_per_second() as f64;
        let count = self.2.len() as f64;
        Some((Self::watch(self.2)?.1 - self.1) / ticks / count)
    }
}
