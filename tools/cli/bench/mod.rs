//! `ringprover bench`: times proofs under one set of settings or many, on one engine with its parameters loaded once.

mod figures;
mod load;
pub mod neighbour;
mod report;
mod sweep;
mod usage;

use std::collections::BTreeSet;
use std::fs;
use std::num::{NonZeroU8, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use ringprover::{Engine, internal};

use self::figures::{Run, Summary};
use self::load::{Deadlines, Load, Sample, Urgent};
use self::neighbour::Neighbour;
use self::sweep::{Point, Sweep};
use super::failure::BadUsage;
use super::files;
use super::input::{Identity, InputFile};
use super::output::{self, Output, Spared};
use super::prove::{prove_with_bar, with_engine};
use super::terminal::{self, with_bar};
use crate::say;

#[derive(clap::Args)]
pub struct Args {
    /// The inputs, which are taken in turn
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// The proofs to count in each run, after one warm-up for all
    #[arg(short = 'n', long, default_value = "3")]
    proofs: NonZeroUsize,

    /// Print one JSON object instead of tables
    #[arg(long)]
    json: bool,

    /// Save the counted proofs as DIR/0.proof, DIR/1.proof, ...
    #[arg(long, value_name = "DIR", value_parser = output::folder)]
    out: Option<PathBuf>,

    /// Check each proof with Filecoin's own verifier as well, after all timing
    #[arg(long)]
    verify: bool,

    /// Also write the JSON to FILE
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Compare phase by phase with the JSON of an earlier run
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,

    #[command(flatten)]
    identity: Identity,

    #[command(flatten, next_help_heading = "Sweeps (each takes a list such as 1,3; every combination is one run)")]
    sweep: Sweep,

    /// An urgent input, such as a WinningPoSt, to time on the idle engine and then at random moments of each run
    #[arg(long, value_name = "INPUT", help_heading = "Urgent work")]
    urgent: Option<PathBuf>,

    /// How often to submit it. A run goes on until all have been proved
    #[arg(long, value_name = "N", default_value = "20", requires = "urgent", help_heading = "Urgent work")]
    urgent_count: NonZeroUsize,

    /// The mean time between those submissions
    #[arg(long, value_name = "MS", default_value_t = 500, requires = "urgent", help_heading = "Urgent work")]
    urgent_gap: u32,

    /// A WindowPoSt partition, of which several arrive together in each run. A quiet run comes first, for comparison
    #[arg(long, value_name = "INPUT", help_heading = "Deadlines")]
    deadline: Option<PathBuf>,

    /// How many arrive together
    #[arg(long, value_name = "N", default_value = "3", requires = "deadline", help_heading = "Deadlines")]
    deadline_partitions: NonZeroU8,

    /// How often they do. A run goes on until all have been proved
    #[arg(long, value_name = "N", default_value = "2", requires = "deadline", help_heading = "Deadlines")]
    deadline_count: NonZeroUsize,

    /// The pause before each deadline
    #[arg(long, value_name = "MS", default_value_t = 5000, requires = "deadline", help_heading = "Deadlines")]
    deadline_gap: u32,
}

pub fn run(args: &Args, started: Instant) -> Result<()> {
    let config = internal::measuring_config()?;
    let points = args.sweep.points(&config)?;
    let saved = args.compare.as_deref().map(read_saved).transpose()?;
    let spared = Spared::inputs(args.inputs.iter().chain(&args.urgent).chain(&args.deadline).chain(&args.compare))
        .and_timeline(&config)?;
    let save = args.save.as_deref().map(|path| Output::create(path, &spared)).transpose()?;
    args.out.iter().try_for_each(|dir| prepare_folder(dir, &spared))?;
    let read = |path: &PathBuf| InputFile::read(path, args.identity);
    let inputs: Vec<_> = args.inputs.iter().map(read).collect::<Result<_>>()?;
    let urgent_input = args.urgent.as_ref().map(read).transpose()?;
    let gap = Duration::from_millis(args.urgent_gap.into());
    let urgent = urgent_input.as_ref().map(|input| Urgent { input, count: args.urgent_count.get(), gap });
    let deadline_input = args.deadline.as_ref().map(read).transpose()?;
    let deadlines = deadline_input.as_ref().map(|input| Deadlines {
        input,
        count: args.deadline_count.get(),
        partitions: args.deadline_partitions.get().into(),
        gap: Duration::from_millis(args.deadline_gap.into()),
    });
    let finished = Mutex::default();
    let load = Load { inputs: &inputs, proofs: args.proofs.get(), urgent, deadlines, finished: &finished };

    let measured = with_engine(args.sweep.widest(&config), |engine| measure(engine, &load, &points, started));
    if let Some(dir) = &args.out {
        finished.lock().iter().try_for_each(|(&n, proof)| proof_file(dir, n, &spared)?.write(proof))?;
    }
    let (mut summary, samples) = measured?;
    // The figures are printed even if the verifier fails, since they may have been costly.
    let accepted = args.verify.then(|| count_accepted(&samples)).transpose();
    summary.accepted_by_filecoin = accepted.as_ref().ok().copied().flatten();
    summary.comparison = saved.map(|saved| report::compare(&saved, &summary)).unwrap_or_default();

    let json = serde_json::to_string_pretty(&summary)?;
    let is_printed = save.as_ref().is_some_and(Output::is_stdout);
    let saved = save.map(|output| output.write(format!("{json}\n").as_bytes())).transpose();
    if !is_printed {
        say!("{}", if args.json { json } else { report::tables(&summary) })?;
    }
    saved?;
    if let Some(accepted) = accepted? {
        ensure!(accepted == samples.len(), "Filecoin's verifier accepts only {accepted} of {} proofs", samples.len());
    }
    Ok(())
}

fn proof_file(dir: &Path, number: usize, spared: &Spared) -> Result<Output> {
    Output::create(&dir.join(format!("{number}.proof")), spared)
}

/// Fails now if a proof could not be saved there. Urgent work can make a run longer, so any number may be needed.
fn prepare_folder(dir: &Path, spared: &Spared) -> Result<()> {
    let entries = fs::create_dir_all(dir).and_then(|()| fs::read_dir(dir));
    let entries = entries.map_err(|error| BadUsage(format!("cannot create {}: {error}", dir.display())))?;
    let taken = entries.flatten().filter_map(|entry| entry.file_name().to_str()?.strip_suffix(".proof")?.parse().ok());
    taken.chain([0]).try_for_each(|number| proof_file(dir, number, spared).map(drop))
}

fn read_saved(path: &Path) -> Result<Summary> {
    match serde_json::from_str::<Summary>(&files::read_text(path)?) {
        Ok(saved) if saved.version == figures::VERSION => Ok(saved),
        _ => bail!(BadUsage(format!("{} is not from this version's `bench --json` or `--save`", path.display()))),
    }
}

fn measure<'a>(
    engine: &Engine,
    load: &Load<'a>,
    points: &[Point],
    started: Instant,
) -> Result<(Summary, Vec<Sample<'a>>)> {
    let first = load.inputs[0].parse()?;
    let mut loaded = BTreeSet::from([(first.kind(), first.size())]);
    prove_with_bar(engine, first).with_context(|| format!("cannot prove {}", load.inputs[0].name()))?;
    let first_proof = started.elapsed();
    for file in
        load.inputs[1..].iter().chain(load.urgent.map(|urgent| urgent.input)).chain(load.deadlines.map(|it| it.input))
    {
        let input = file.parse()?;
        if loaded.insert((input.kind(), input.size())) {
            with_bar("loading", |report| engine.preload(input.kind(), input.size(), report))?;
        }
    }

    let mut idle = load.urgent.map(|urgent| urgent.on_idle(engine)).transpose()?.unwrap_or_default();
    if let Some(deadlines) = load.deadlines {
        idle.extend(deadlines.one(engine)?);
        // No run must pay for that.
        prove_with_bar(engine, load.inputs[0].parse()?)?;
    }
    let (mut runs, mut samples) = (Vec::new(), Vec::new());
    let mut take = |load: &Load<'a>, point: &Point| {
        let (run, proved) = one_run(engine, load, point)?;
        if points.len() > 1 {
            let (each, busy) = (run.seconds_per_proof, 100.0 * run.gpu_busy);
            terminal::message(&format!("{}: {each:.3} s a proof, GPU busy {busy:.1}%", run.settings));
        }
        samples.extend(proved);
        anyhow::Ok(run)
    };
    for point in points {
        let Some(deadlines) = load.deadlines else {
            runs.push(take(load, point)?);
            continue;
        };
        // As many proofs, so that the cost of a run's start and end cancels.
        let (busy, label) = (take(load, point)?, format!("{} quiet", point.label));
        let sealing = Load { proofs: busy.proofs, urgent: None, deadlines: None, ..*load };
        let quiet = take(&sealing, &Point { label, ..point.clone() })?;
        let lost = (busy.seconds_per_proof - quiet.seconds_per_proof) * busy.proofs as f64 / deadlines.count as f64;
        runs.extend([quiet, Run { seconds_lost_per_deadline: Some(lost), ..busy }]);
    }
    let summary = Summary::of(runs, &idle, first_proof, &engine.status());
    samples.extend(idle);
    Ok((summary, samples))
}

fn one_run<'a>(engine: &Engine, load: &Load<'a>, point: &Point) -> Result<(Run, Vec<Sample<'a>>)> {
    let uploaded = || engine.status().devices.iter().map(|device| device.uploaded_bytes).sum::<u64>();
    internal::core(engine).retune(&point.config)?;
    let control = Neighbour::start(point.neighbour_threads, true)?.map(|neighbour| {
        let finished = &Mutex::default();
        let proved = Load { finished, ..*load }.run(engine, point.in_flight, &point.label)?;
        neighbour.stop().map(|_| Run::of(&point.label, &proved, Duration::ZERO, 0, 1).seconds_per_proof)
    });
    let control = control.transpose()?;
    let neighbour = Neighbour::start(point.neighbour_threads, false)?;
    let (cpu_before, uploaded_before) = (usage::cpu_time(), uploaded());
    let proved = load.run(engine, point.in_flight, &point.label)?;
    let (cpu, devices) = (usage::cpu_time() - cpu_before, engine.status().devices.len());
    let mut run = Run::of(&point.label, &proved, cpu, uploaded() - uploaded_before, devices);
    run.neighbour_bytes_per_second = neighbour.map(Neighbour::stop).transpose()?;
    run.seconds_per_proof_beside_compute = control;
    Ok((run, proved))
}

fn count_accepted(samples: &[Sample]) -> Result<usize> {
    with_bar("verifying", |report| {
        samples.iter().enumerate().try_fold(0, |accepted, (done, sample)| {
            report("verifying", done as u64, samples.len() as u64);
            Ok(accepted + usize::from(internal::verify_measured(&sample.input.parse()?, sample.proof.bytes())?))
        })
    })
}
