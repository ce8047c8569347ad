//! Compares settings on one running engine, a few partitions at a time.
//!
//! Whole proofs would take too long for many settings. So the queue is kept full, and each measurement
//! is a stretch of the timeline after the settings have changed.

use std::collections::VecDeque;
use std::time::Duration;

use super::median;
use crate::api::engine::{Engine, Job};
use crate::api::request::Request;
use crate::config::Config;
use crate::engine::policy::priority::Priority;
use crate::error::Result;
use crate::filecoin::Input;
use crate::telemetry::phase::Phase;
use crate::telemetry::timeline::{Event, Subscription};

/// Partitions to keep queued for each device: more than its ring and workers hold.
const BACKLOG: usize = 8;

/// An engine that proves one input over and over.
pub struct Trial {
    jobs: VecDeque<Job>,
    engine: Engine,
    events: Subscription,
    input: Input,
    devices: usize,
    workers: usize,
    /// When the last kernel that has been seen ended, in seconds since the engine started.
    kernels_end: f64,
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
    /// The time that the governor parked synthesis threads, for each partition.
    pub parked_seconds: f64,
}

impl Trial {
    /// Starts an engine, and returns when the input's parameters are loaded and a partition is proved.
    pub fn start(config: Config, input: Input) -> Result<Self> {
        let workers = config.gpu_workers;
        let engine = Engine::start(config)?;
        let (events, devices) = (engine.subscribe(), engine.status().devices.len());
        let mut trial = Self { jobs: VecDeque::new(), engine, events, input, devices, workers, kernels_end: 0.0 };
        trial.follow(1)?;
        Ok(trial)
    }

    /// Changes to `config`'s bandwidth, threads and workers, and measures `partitions` partitions.
    pub fn measure(&mut self, config: &Config, partitions: usize) -> Result<TrialFigures> {
        while self.events.try_next().is_some() {}
        self.engine.0.retune(config)?;
        // The partitions that workers already hold ran under the earlier settings.
        let held = std::mem::replace(&mut self.workers, config.gpu_workers);
        self.follow(held * self.devices)?;
        self.follow(partitions)
    }

    fn follow(&mut self, partitions: usize) -> Result<TrialFigures> {
        let (began, mut ended) = (self.kernels_end, 0);
        let (mut kernels, mut parked, mut uploads) = (0.0, 0.0, Vec::new());
        while ended < partitions {
            self.keep_fed()?;
            let Some(event) = self.events.next_timeout(Duration::from_millis(100)) else { continue };
            let (start, took) = (seconds(&event, "start_us"), seconds(&event, "dur_us"));
            let is = |phase: Phase| event.field("phase") == Some(phase.name());
            match event.name {
                "GPU_END" => ended += 1,
                "PHASE" if is(Phase::Upload) => uploads.push(took),
                "PHASE" if !is(Phase::Assemble) && !is(Phase::Verify) => {
                    kernels += took;
                    self.kernels_end = self.kernels_end.max(start + took);
                }
                "WAIT" if event.field("cause") == Some("governor") => parked += took,
                _ => {}
            }
        }
        let (span, count) = (self.kernels_end - began, partitions as f64);
        Ok(TrialFigures {
            seconds_per_partition: span / count,
            gpu_idle: (1.0 - kernels / (span * self.devices as f64)).max(0.0),
            upload_seconds: median(&mut uploads),
            parked_seconds: parked / count,
        })
    }

    fn keep_fed(&mut self) -> Result<()> {
        while let Some(result) = self.jobs.front().and_then(|job| job.wait_timeout(Duration::ZERO)) {
            self.jobs.pop_front();
            result?;
        }
        while self.jobs.len() <= (BACKLOG * self.devices).div_ceil(self.input.partitions()) {
            self.jobs.push_back(self.engine.submit(Request::from(self.input.clone()).priority(Priority::Normal))?);
        }
        Ok(())
    }
}

fn seconds(event: &Event, key: &str) -> f64 {
    event.field(key).and_then(|micros| micros.parse::<f64>().ok()).unwrap_or(0.0) / 1e6
}
