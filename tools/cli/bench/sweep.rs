//! The settings of each run.

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use ringprover::Config;

fn count(least: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=1024)
}

#[derive(clap::Args)]
pub struct Sweep {
    /// Jobs in flight at once: 1 gives a lone proof's latency
    #[arg(short = 'j', long, value_delimiter = ',', default_value = "2", value_parser = count(1))]
    in_flight: Vec<usize>,

    /// Synthesis threads, in place of RINGPROVER_SYNTH_THREADS
    #[arg(long, value_delimiter = ',', value_parser = count(1))]
    threads: Vec<usize>,

    /// Workers for each GPU, in place of RINGPROVER_GPU_WORKERS
    #[arg(long, value_delimiter = ',', value_parser = count(1))]
    workers: Vec<usize>,

    /// auto, off or such as 40GB/s, in place of RINGPROVER_BANDWIDTH
    #[arg(long, value_delimiter = ',')]
    bandwidth: Vec<String>,

    /// Threads of another process that copies memory meanwhile; 0 for none. A control beside as many that only compute runs first
    #[arg(long, value_name = "THREADS", value_delimiter = ',', value_parser = count(0))]
    neighbour: Vec<usize>,

    /// Go through all combinations this many times, to show drift and noise
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(1))]
    rounds: usize,
}

/// One combination.
#[derive(Clone)]
pub struct Point {
    /// Such as `j=3 workers=1`.
    pub label: String,
    pub in_flight: usize,
    pub neighbour_threads: usize,
    pub config: Config,
}

impl Sweep {
    /// Every combination. Later settings vary faster, so that runs to be compared are close in time.
    pub fn points(&self, config: &Config) -> Result<Vec<Point>> {
        let base = Point { label: String::new(), in_flight: 1, neighbour_threads: 0, config: config.clone() };
        let setting = |name| move |point: &mut Point, value: &str| Ok(point.config.set(name, value)?);
        let points = vary(vec![base], "j", &self.in_flight, |point, value| {
            point.in_flight = value.parse()?;
            Ok(())
        })?;
        let points = vary(points, "neighbour", &self.neighbour, |point, value| {
            point.neighbour_threads = value.parse()?;
            Ok(())
        })?;
        let points = vary(points, "threads", &self.threads, setting("RINGPROVER_SYNTH_THREADS"))?;
        let points = vary(points, "workers", &self.workers, setting("RINGPROVER_GPU_WORKERS"))?;
        let points = vary(points, "bandwidth", &self.bandwidth, setting("RINGPROVER_BANDWIDTH"))?;
        Ok(points.iter().cycle().take(points.len() * self.rounds).cloned().collect())
    }

    /// The settings to start the engine with, since a running one can only leave threads unused.
    pub fn widest(&self, config: &Config) -> Config {
        let mut widest = config.clone();
        widest.synth_threads = self.threads.iter().copied().max().or(config.synth_threads);
        widest.gpu_workers = self.workers.iter().copied().max().unwrap_or(config.gpu_workers);
        widest
    }
}

/// Each point with each value, or the points as they are if there is no value.
fn vary(
    points: Vec<Point>,
    name: &str,
    values: &[impl ToString],
    apply: impl Fn(&mut Point, &str) -> Result<()>,
) -> Result<Vec<Point>> {
    if values.is_empty() {
        return Ok(points);
    }
    let pairs = points.iter().flat_map(|point| values.iter().map(|value| (point.clone(), value.to_string())));
    let varied = pairs.map(|(mut point, value)| {
        point.label = format!("{} {name}={value}", point.label).trim_start().to_owned();
        apply(&mut point, &value).map(|()| point)
    });
    varied.collect()
}
