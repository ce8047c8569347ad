//! Times single kernels on the first card, with every result checked: `kernels g1:24 g1:27 ntt:27`.

#[path = "peer/sppark.rs"]
mod sppark;

use std::num::NonZeroU8;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Parser;
use ringprover::internal::Rig;

#[derive(Parser)]
struct Options {
    /// `g1:LOG`, `g2:LOG`, `ntt:LOG`, or `fft:LOG` for two stages over G1. An MSM may add `:PERCENT` of
    /// scalars that are not zero.
    #[arg(default_values = ["g1:20", "g1:24", "g2:20", "ntt:24"])]
    cases: Vec<String>,
    /// Timed runs of each case, after one that warms up.
    #[arg(short = 'n', long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
    /// The widest window of an MSM.
    #[arg(long)]
    window: Option<u32>,
    /// Forces batch-affine additions on or off.
    #[arg(long)]
    batch_affine: Option<bool>,
    /// Gives an MSM this many vectors of scalars over the same points, as a sweep does. Times are for each vector.
    #[arg(long, value_name = "VECTORS", default_value = "1")]
    together: NonZeroU8,
    /// Makes scalars repeat after so many, in each 65,536.
    #[arg(long)]
    distinct: Option<usize>,
    /// The most working space of an MSM, which then takes fewer windows at a time.
    #[arg(long, value_name = "MIB")]
    space: Option<u32>,
    /// A fatbin to use in place of a built-in one, named like `ntt.trial.fatbin`.
    #[arg(long)]
    with: Vec<PathBuf>,
    /// The libsppark.so of benches/peer/build, to compare with on the same points and scalars.
    #[arg(long)]
    peer: Option<PathBuf>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Returns the median.
fn print(case: &str, what: &str, times: impl Iterator<Item = Duration>) -> f64 {
    let mut ms: Vec<_> = times.skip(1).map(|time| time.as_secs_f64() * 1000.0).collect();
    ms.sort_by(f64::total_cmp);
    println!("{case:<10} {what:<16} median {:9.2} ms ({:.2} to {:.2})", ms[ms.len() / 2], ms[0], ms[ms.len() - 1]);
    ms[ms.len() / 2]
}

fn compare(case: &str, ours: f64, theirs: impl Iterator<Item = Option<Duration>>) {
    if let Some(theirs) = theirs.collect::<Option<Vec<_>>>() {
        let theirs = print(case, "sppark", theirs.into_iter());
        println!("{case:<10} {:<16} {:16.2}", "sppark over ours", theirs / ours);
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let replacements: Vec<_> = options.with.iter().map(PathBuf::as_path).collect();
    let (mut rig, runs) =
        (Rig::open(options.window, options.batch_affine, &replacements)?, usize::from(options.repeats) + 1);
    (rig.together, rig.distinct) = (options.together, options.distinct);
    rig.space = options.space.map(|mib| (mib as usize) << 20);
    if let Some(path) = &options.peer {
        rig.peer =
            Some(Box::new(sppark::Sppark::open(path).with_context(|| format!("cannot load {}", path.display()))?));
    }
    println!("{}", rig.name());
    for case in &options.cases {
        let mut parts = case.split(':');
        let kind = parts.next().unwrap_or_default();
        let log = parts.next().and_then(|log| log.parse::<u32>().ok()).filter(|log| (2..=27).contains(log));
        let size = 1 << log.with_context(|| format!("{case}: the size must be a logarithm from 2 to 27"))?;
        match kind {
            "g1" | "g2" => {
                let times = rig.msm(kind == "g2", size, parts.next().map_or(Ok(100), str::parse)?.min(100), runs)?;
                let each = |time: Duration| time / u32::from(options.together.get());
                let ours = print(case, "MSM", times.iter().map(|time| each(time.total)));
                print(case, "of that, sort", times.iter().map(|time| each(time.sort)));
                compare(case, ours, times.iter().map(|time| time.peer.map(each)));
            }
            "ntt" => {
                let times = rig.ntt(size, runs)?;
                let show = |(index, what): (usize, &str)| print(case, what, times.iter().map(|time| time.own[index]));
                let [ours, ..] = [(0, "to bit-reversed"), (1, "from it"), (2, "both, fused")].map(show);
                compare(case, ours, times.iter().map(|time| time.peer));
            }
            "fft" => {
                _ = print(
                    case,
                    "two stages",
                    (0..runs).map(|_| rig.group_stages(size)).collect::<Result<Vec<_>, _>>()?.into_iter(),
                )
            }
            _ => bail!("{case}: there is no such kernel"),
        }
    }
    Ok(())
}
