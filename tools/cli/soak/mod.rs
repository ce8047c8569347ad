//! `ringprover soak`: a long mix of jobs, cancellations and injected faults, after which nothing may be missing or left over.

mod client;
mod gauge;
mod tally;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ringprover::filecoin::{self, Kind, SectorSize};
use ringprover::internal::{self, Faults};
use ringprover::{Config, Engine};

use self::client::Subjects;
use self::gauge::Gauge;
use self::tally::Tally;
use super::input::{Identity, InputFile};
use super::output::{Output, Spared};
use super::terminal::with_bar;
use crate::say;

/// The gauges are read after each. The first warms the process up, and its reading is the baseline.
const ROUNDS: u32 = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Inputs to mix with the toy circuits [default: 2 KiB PoSts, with parameters made for this run]
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// The jobs to submit
    #[arg(short = 'n', long, default_value = "2000")]
    jobs: NonZeroU64,

    /// Submit for this long instead
    #[arg(long, conflicts_with = "jobs")]
    seconds: Option<u32>,

    /// The jobs in flight
    #[arg(short = 'j', long, value_name = "N", default_value = "8")]
    in_flight: NonZeroUsize,

    /// The share of jobs that prove an input and not a toy circuit
    #[arg(long, value_name = "PERCENT", default_value_t = 10, value_parser = clap::value_parser!(u32).range(..=100))]
    input_share: u32,

    /// The share of partitions that get a fault
    #[arg(long, value_name = "PERCENT", default_value_t = 5, value_parser = clap::value_parser!(u32).range(..=20))]
    faults: u32,

    /// Call it a hang when no job ends for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    patience: u32,

    /// Chooses the jobs. Which of them the faults meet also depends on timing [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// End with the process that started this one, and that owns its files
    #[arg(long, hide = true)]
    as_child: bool,

    #[command(flatten)]
    identity: Identity,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.as_child {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM))?;
    }
    let config = internal::measuring_config()?;
    Spared::inputs(&args.inputs).and_timeline(&config)?;
    let scratch = internal::Scratch::new()?;
    if args.inputs.is_empty() {
        return on_samples(config, scratch.path());
    }
    // The reserves come and go, and would hide a leak or pass for one.
    internal::keep_no_reserve();
    let seed = args.seed.unwrap_or_else(rand::random);
    let inputs = args.inputs.iter().map(|path| InputFile::read(path, args.identity)).collect::<Result<_>>()?;
    let subjects = Subjects::new(inputs, args.input_share, seed, scratch.path())?;
    let faults = Arc::new(Faults::new(f64::from(args.faults) / 100.0, seed));
    let engine = internal::start_faulty(config, &faults)?;
    let devices: Vec<_> = engine.status().devices.into_iter().map(|device| device.name).collect();
    say!("Seed {seed}, on {}", devices.join(" and "))?;

    let soak = Arc::new(Soak { engine, subjects, drawn: AtomicU64::new(0) });
    let outcome = rounds(args, &soak, &faults);
    if outcome.is_err() {
        // An engine that hangs would never let itself be dropped.
        std::mem::forget(soak);
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

/// Filecoin's verifier takes its parameter folder from the environment, so the soak gets a process of its own.
fn on_samples(mut config: Config, scratch: &Path) -> Result<ExitCode> {
    config.cache_dir = scratch.join("cache");
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).arg("--as-child");
    command.env("FIL_PROOFS_PARAMETER_CACHE", scratch).env("RINGPROVER_CACHE", &config.cache_dir);
    for (kind, derived) in [(Kind::Window, false), (Kind::Winning, true)] {
        with_bar("setting up", |report| {
            internal::make_test_parameters(&config, (kind, SectorSize::KiB2), scratch, derived, report)?;
            let path = scratch.join(format!("{kind}.json"));
            command.arg(&path);
            Output::create(&path, &Spared::default())?.write(&filecoin::sample(kind, SectorSize::KiB2, 0, report)?)
        })?;
    }
    let status = command.status().context("cannot start the soak's process")?;
    Ok(ExitCode::from(status.code().with_context(|| format!("the soak's process died ({status})"))? as u8))
}

/// What the clients share.
struct Soak {
    engine: Engine,
    subjects: Subjects,
    /// The number of the next job.
    drawn: AtomicU64,
}

fn rounds(args: &Args, soak: &Arc<Soak>, faults: &Faults) -> Result<()> {
    let (mut tally, mut baseline, patience) = (Tally::default(), None, Duration::from_secs(args.patience.into()));
    // What is set up on first use, here and in Filecoin's verifier, must be part of the baseline. At full size
    // this takes as long as a round, so the clock starts after it.
    each_without_faults(soak, patience, &mut tally)?;
    let start = Instant::now();
    say!("{}", gauge::HEADER)?;
    for round in 1..=ROUNDS {
        let share = |whole: u64| whole.saturating_mul(round.into()) / u64::from(ROUNDS);
        let until = args.seconds.map(|seconds| start + Duration::from_millis(share(1000 * u64::from(seconds))));
        let jobs = if until.is_some() { u64::MAX } else { share(args.jobs.get()) };
        faults.switch(true);
        let draw = move |soak: &Soak| {
            let is_due = |number| number < jobs && until.is_none_or(|until| Instant::now() < until);
            let number = soak.drawn.fetch_update(Relaxed, Relaxed, |number| is_due(number).then(|| number + 1));
            number.ok().map(|number| soak.subjects.random(number))
        };
        serve(soak, args.in_flight.get(), patience, &mut tally, draw)?;
        faults.switch(false);

        let gauge = Gauge::at_rest(&soak.engine, patience, baseline)?;
        say!("{}", gauge.row(round, tally.jobs(), start.elapsed()))?;
        tally.agrees_with(&soak.engine.status(), faults.injected())?;
        gauge.is_level_with(*baseline.get_or_insert(gauge))?;
    }
    each_without_faults(soak, patience, &mut tally).context("after the faults had stopped")?;
    say!("\n{}", tally.report(faults.injected(), &soak.engine.status()))?;
    say!("Passed: no job was lost or hung, every proof verified, and nothing grew")
}

/// Proves each toy circuit and each input once. Each must succeed.
fn each_without_faults(soak: &Arc<Soak>, patience: Duration, tally: &mut Tally) -> Result<()> {
    let next = AtomicU64::new(0);
    serve(soak, 1, patience, tally, move |soak| soak.subjects.plain(next.fetch_add(1, Relaxed) as usize))
}

/// Runs clients until `draw` has no more jobs for them. They are not scoped, so that a hang can be reported.
fn serve(
    soak: &Arc<Soak>,
    clients: usize,
    patience: Duration,
    tally: &mut Tally,
    draw: impl Fn(&Soak) -> Option<client::Plan> + Send + Sync + 'static,
) -> Result<()> {
    let ((sender, endings), draw) = (mpsc::channel(), Arc::new(draw));
    let start = |sender: mpsc::Sender<_>| {
        let (soak, draw) = (soak.clone(), draw.clone());
        std::thread::Builder::new().spawn(move || {
            while let Some(plan) = draw(&soak)
                && sender.send(soak.subjects.run(&soak.engine, &plan)).is_ok()
            {}
        })
    };
    let threads: Result<Vec<_>, _> = std::iter::repeat_n(sender, clients).map(start).collect();
    let threads = threads.context("cannot start a thread for each job in flight; lower -j")?;
    loop {
        match endings.recv_timeout(patience) {
            Ok(ending) => tally.count(ending?),
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                bail!("no job has ended for {} s, so the engine hangs: {:?}", patience.as_secs(), soak.engine.status())
            }
        }
    }
    ensure!(threads.into_iter().all(|thread| thread.join().is_ok()), "a panic reached a caller of the engine");
    Ok(())
}
