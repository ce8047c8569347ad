//! Compares settings and neighbours on one running engine, a few partitions at a time.
//!
//! Whole proofs would take too long for many cases. So the queue is kept full, and each measurement
//! is a stretch of the timeline after the case has changed.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::effect::median;
use crate::api::engine::Engine;
use crate::api::request::Request;
use crate::config::{BackendKind, Config};
use crate::diagnostics::toy::{Mix, Toy, make_toy_parameters_on};
use crate::engine::Job;
use crate::engine::policy::priority::Priority;
use crate::error::Result;
use crate::filecoin::Input;
use crate::sys::scratch::Scratch;
use crate::telemetry::phase::Phase;
use crate::telemetry::timeline::{Event, Subscription};

/// Partitions to keep queued for each device: more than its ring and workers hold.
const BACKLOG: usize = 8;
/// A stretch holds a whole proof, with the sweep that its partitions share, but no more than this many.
const LONGEST_STRETCH: usize = 16;
const POLL: Duration = Duration::from_millis(5);

/// What a trial proves over and over.
pub enum Workload {
    /// A real input.
    Input(Input),
    /// A made-up circuit, whose test key is in a folder of its own.
    StandIn(Toy, PathBuf, Scratch),
}

impl Workload {
    /// The input, or else a stand-in that takes the backend a fraction of a second.
    pub fn new(input: Option<Input>, config: &Config) -> Result<Self> {
        if let Some(input) = input {
            return Ok(Self::Input(input));
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from).next_power_of_two();
        let blocks = if config.backend == BackendKind::Cuda { 1024 } else { (4 * cores).min(256) };
        let folder = Scratch::new()?;
        let toy = Toy::new(Mix::Fields, 1000, 1).repeated(blocks);
        let [parameters, _] = make_toy_parameters_on(config, toy, &folder.path().join("stand-in"))?;
        Ok(Self::StandIn(toy, parameters, folder))
    }

    /// For a report.
    pub fn name(&self) -> String {
        match self {
            Self::Input(input) => format!("{} {}", input.size(), input.kind()),
            Self::StandIn(toy, ..) => format!("a stand-in circuit of {} variables", toy.span().aux),
        }
    }

    fn partitions(&self) -> usize {
        if let Self::Input(input) = self { input.partitions() } else { 1 }
    }

    fn request(&self) -> Request {
        match self {
            Self::Input(input) => Request::from(input.clone()).priority(Priority::Normal),
            Self::StandIn(toy, parameters, _) => Request::circuits(vec![toy.with_values(rand::random())], parameters),
        }
    }
}

/// An engine with its queue full.
pub struct Trial<'a> {
    jobs: VecDeque<Job>,
    engine: Engine,
    events: Subscription,
    workload: &'a Workload,
    devices: usize,
    /// When the last partition that has been seen ended.
    ended: Duration,
}

/// One stretch of partitions, each of which was verified.
#[derive(Clone, Copy, Debug, Default)]
pub struct TrialFigures {
    /// From the end of one partition's kernels to the end of the next's.
    pub seconds_per_partition: f64,
    /// The share of that time in which no kernel ran.
    pub gpu_idle: f64,
    /// The median time of a witness's upload.
    pub upload_seconds: f64,
}

impl<'a> Trial<'a> {
    /// Starts an engine, and returns when the parameters are loaded and a partition is proved.
    pub fn start(mut config: Config, workload: &'a Workload) -> Result<Self> {
        if let Workload::StandIn(.., folder) = workload {
            config.cache_dir = folder.path().to_owned();
        }
        // A sweep for two proofs would fall into every other stretch, and pass for the effect of its case.
        if workload.partitions() > 1 {
            config.batch.get_or_insert(workload.partitions().min(LONGEST_STRETCH));
        }
        let engine = Engine::start(config)?;
        let (events, devices) = (engine.subscribe(), engine.status().devices.len());
        let mut trial = Self { jobs: VecDeque::new(), engine, events, workload, devices, ended: Duration::ZERO };
        trial.follow(1, Duration::ZERO)?;
        Ok(trial)
    }

    /// Changes to `config`'s bandwidth, threads and workers, and measures for at least `time`.
    pub fn measure(&mut self, config: &Config, time: Duration) -> Result<TrialFigures> {
        self.engine.0.retune(config)?;
        while self.events.try_next().is_some() {}
        // These were begun in the last case.
        self.follow(2 * self.devices, Duration::ZERO)?;
        self.follow(self.workload.partitions().min(LONGEST_STRETCH).max(self.devices), time)
    }

    /// Their names, which say if they are emulated.
    pub fn devices(&self) -> Vec<String> {
        self.engine.status().devices.into_iter().map(|device| device.name).collect()
    }

    /// Those that the engine was started with.
    pub fn synthesis_threads(&self) -> usize {
        self.engine.0.plan().synth_threads
    }

    /// Whether the cap on memory has room for a second such engine.
    pub fn fits_twice(&self) -> bool {
        2 * self.engine.status().memory_used_bytes <= self.engine.0.plan().memory_bytes
    }

    /// Leaves the machine alone until the next measurement.
    pub fn rest(&mut self) {
        self.jobs.clear();
        while self.engine.status().devices.iter().any(|device| device.job.is_some()) {
            std::thread::sleep(POLL);
        }
    }

    /// Follows a multiple of `partitions`.
    fn follow(&mut self, partitions: usize, time: Duration) -> Result<TrialFigures> {
        let (start, began) = (Instant::now(), self.ended);
        let (mut count, mut kernels, mut uploads) = (0, 0.0, Vec::new());
        let others = [Phase::Stream, Phase::Assemble, Phase::Verify].map(Phase::name);
        loop {
            self.keep_fed()?;
            let Some(event) = self.events.next_timeout(POLL) else { continue };
            match (event.name, event.field("phase")) {
                ("PHASE", Some(phase)) if phase == Phase::Upload.name() => uploads.push(seconds(&event)),
                ("PHASE", Some(phase)) if !others.contains(&phase) => kernels += seconds(&event),
                ("GPU_END", _) => {
                    (count, self.ended) = (count + 1, event.at);
                    if count % partitions == 0 && start.elapsed() >= time {
                        break;
                    }
                }
                _ => {}
            }
        }
        let span = self.ended.saturating_sub(began).as_secs_f64();
        Ok(TrialFigures {
            seconds_per_partition: span / count as f64,
            gpu_idle: (1.0 - kernels / (span * self.devices as f64)).max(0.0),
            upload_seconds: median(&uploads),
        })
    }

    fn keep_fed(&mut self) -> Result<()> {
        while let Some(result) = self.jobs.front().and_then(|job| job.wait_timeout(Duration::ZERO)) {
            self.jobs.pop_front();
            result?;
        }
        while self.jobs.len() <= (BACKLOG * self.devices).div_ceil(self.workload.partitions()) {
            self.jobs.push_back(self.engine.submit(self.workload.request())?);
        }
        Ok(())
    }
}

fn seconds(event: &Event) -> f64 {
    event.field("dur_us").and_then(|micros| micros.parse::<f64>().ok()).unwrap_or(0.0) / 1e6
}
