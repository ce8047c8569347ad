//! `ringprover contention`: proves beside neighbours that take cores, and beside as many that take memory too.

mod place;
mod report;
mod verdict;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringprover::internal::probe::{Neighbour, Trial, Workload, rounds};
use ringprover::{BackendKind, Bandwidth};

use self::place::{Group, Place};
use self::verdict::Series;
use super::input::{Identity, InputFile};
use super::output::Spared;
use super::terminal::Bar;
use crate::say;

/// The rounds that the time is divided for. Long partitions make fewer.
const ROUNDS: u32 = 12;

#[derive(clap::Args)]
pub struct Args {
    /// What to prove. Without it, a stand-in circuit that needs no parameters
    #[arg(value_name = "INPUT")]
    input: Option<PathBuf>,

    /// Print one JSON object instead of tables
    #[arg(long)]
    json: bool,

    /// About how long to measure. It makes at least three rounds
    #[arg(long, default_value_t = 55, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    seconds: u64,

    #[command(flatten)]
    identity: Identity,
}

/// One state of the machine.
struct Case<'a> {
    neighbours: Option<(Neighbour, &'a [Group])>,
    series: Series,
}

pub fn run(args: &Args) -> Result<()> {
    let mut config = ringprover::internal::measuring_config()?;
    Spared::inputs(&args.input).and_timeline(&config)?;
    let input = args.input.as_ref().map(|path| InputFile::read(path, args.identity)?.parse()).transpose()?;
    let (start, bar) = (Instant::now(), Bar::new("loading"));
    let place = Place::divide(&mut config)?;
    let workload = Workload::new(input, &config)?;
    let mut trial = Trial::start(config.clone(), &workload)?;

    // Without a card there are no uploads, and the governor never acts.
    let mut cases = cases(&place, config.backend == BackendKind::Cuda);
    let (time, governed) = (Duration::from_secs(args.seconds), config.bandwidth);
    let step = time / (ROUNDS * 2 * cases.len() as u32);
    rounds(time, || {
        bar.report("measuring", start.elapsed().as_secs().min(args.seconds), args.seconds);
        trial.rest();
        for Case { neighbours, series } in &mut cases {
            if let &mut Some((kind, groups)) = neighbours {
                let crowds = place::start(kind, groups);
                std::thread::sleep(step / 2);
                series.alone.push(crowds.rate());
            }
        }
        for Case { neighbours, series } in &mut cases {
            config.bandwidth = match governed {
                _ if !series.governor => Bandwidth::Off,
                Bandwidth::Off => Bandwidth::Auto,
                mode => mode,
            };
            let crowds = neighbours.map(|(kind, groups)| place::start(kind, groups));
            series.add(trial.measure(&config, step)?, crowds.map(|crowds| crowds.rate()));
        }
        anyhow::Ok(())
    })?;
    let devices = trial.devices();
    drop((bar, trial));

    let series: Vec<_> = cases.into_iter().map(|case| case.series).collect();
    let report = report::Report::of(&workload.name(), devices, &place, &series);
    say!("{}", if args.json { serde_json::to_string_pretty(&report)? } else { report.text() })
}

/// The first four are those of [`verdict::judge`].
fn cases(place: &Place, has_card: bool) -> Vec<Case<'_>> {
    let mut cases = Vec::new();
    for &governor in if has_card { &[true, false][..] } else { &[true] } {
        for kind in [None, Some(Neighbour::Compute), Some(Neighbour::Stream), Some(Neighbour::Chase)] {
            let neighbours = kind.map(|kind| (kind, &place.local[..]));
            cases.push(Case { neighbours, series: Series::new(kind, governor, None) });
        }
    }
    for group in &place.pairs {
        let series = Series::new(Some(Neighbour::Stream), true, Some(group.nodes));
        cases.push(Case { neighbours: Some((Neighbour::Stream, std::slice::from_ref(group))), series });
    }
    cases
}
