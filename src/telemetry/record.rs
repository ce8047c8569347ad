//! Everything that an engine reports. One value gives the timeline's line and feeds the metrics, so the two agree.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use super::metrics::Metrics;
use super::phase::Phase;
use super::timeline::{Cause, Text, Timeline, VERSION};
use crate::config::Bandwidth;
use crate::error::Error;

/// An interval.
#[derive(Clone, Copy, Debug)]
pub struct During {
    /// When it began.
    pub start: Instant,
    /// How long it lasted.
    pub took: Duration,
}

impl During {
    /// From `start` until now.
    pub fn since(start: Instant) -> Self {
        Self { start, took: start.elapsed() }
    }
}

/// What an engine runs with.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub has_cards: bool,
    /// The model that they imitate.
    pub like: Option<&'static str>,
    pub devices: usize,
    pub gpu_workers: usize,
    pub synth_threads: usize,
    pub bandwidth: Bandwidth,
}

impl Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { devices, gpu_workers, synth_threads, .. } = self;
        let backend = if self.has_cards { "cuda" } else { "cpu" };
        write!(f, "version={VERSION},backend={backend},devices={devices},gpu_workers={gpu_workers},")?;
        match self.bandwidth {
            Bandwidth::Auto => write!(f, "synth_threads={synth_threads},bandwidth=auto"),
            Bandwidth::Off => write!(f, "synth_threads={synth_threads},bandwidth=off"),
            Bandwidth::Fixed(rate) => write!(f, "synth_threads={synth_threads},bandwidth={rate}"),
        }?;
        self.like.map_or(Ok(()), |model| write!(f, ",emulated={model}"))
    }
}

/// An event. docs/timeline.md describes each under the name of its line.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "that page does")]
pub enum Record<'a> {
    EngineStart(Settings),
    Retune(Settings),
    JobStart { kind: &'static str, circuit: &'a str, priority: &'static str, partitions: usize },
    JobEnd { kind: &'static str, error: Option<&'a Error>, took: Duration },
    SynthStart { partition: usize },
    SynthEnd { partition: usize, took: Duration },
    GpuQueue { partition: usize },
    GpuPickup { worker: usize, partition: usize },
    GpuStart { worker: usize, partition: usize },
    GpuEnd { worker: usize, partition: usize, took: Duration },
    Evict { circuit: &'a str, bytes: u64 },
    Fault { device: usize, worker: usize, partition: usize, in_service: bool },
    Check { thread: &'a str, piece: usize, cpu: Duration, during: During },
    Span { thread: &'a str, partition: usize, span: usize, cpu: Duration, bytes: u64, during: During },
    Phase { phase: Phase, worker: usize, device: usize, partition: usize, during: During },
    Sweep { worker: usize, device: usize, partitions: usize, during: During },
    Load { circuit: &'a str, step: &'static str, bytes: u64, during: During },
    Wait { cause: Cause, thread: &'a str, during: During },
}

/// Where an engine's records go.
#[derive(Default)]
pub struct Telemetry {
    pub(crate) timeline: Timeline,
    pub(crate) metrics: Metrics,
}

impl Telemetry {
    /// `job` is a job's id, or `-`.
    pub fn emit(&self, job: &str, record: Record) {
        match record {
            Record::JobEnd { kind, error, took } => self.metrics.job_ended(kind, error.map_or(Ok(took), Err)),
            Record::Check { cpu, .. } => self.metrics.synthesised(cpu, 0),
            Record::Span { cpu, bytes, .. } => self.metrics.synthesised(cpu, bytes),
            Record::Phase { phase, device, during, .. } => self.metrics.phase(phase, device, during.took),
            Record::Wait { cause, during, .. } => self.metrics.waited(cause, during.took),
            _ => {}
        }
        let (name, detail) = record.line(&self.timeline);
        self.timeline.record(name, job, detail);
    }
}

impl Record<'_> {
    /// The event's name, and its fields.
    #[rustfmt::skip]
    fn line(self, timeline: &Timeline) -> (&'static str, String) {
        let when = |During { start, took }| {
            format!("start_us={},dur_us={}", timeline.time_of(start).as_micros(), took.as_micros())
        };
        let outcome = |error| match error {
            None => "ok",
            Some(&Error::Cancelled) => "cancelled",
            Some(_) => "failed",
        };
        match self {
            Self::EngineStart(settings) => ("ENGINE_START", settings.to_string()),
            Self::Retune(settings) => ("RETUNE", settings.to_string()),
            Self::JobStart { kind, circuit, priority, partitions } =>
                ("JOB_START", format!("kind={kind},circuit={},priority={priority},partitions={partitions}", Text(circuit))),
            Self::JobEnd { error, took, .. } => ("JOB_END", format!("outcome={},total_ms={}", outcome(error), took.as_millis())),
            Self::SynthStart { partition } => ("SYNTH_START", format!("partition={partition}")),
            Self::SynthEnd { partition, took } => ("SYNTH_END", format!("partition={partition},synth_ms={}", took.as_millis())),
            Self::GpuQueue { partition } => ("GPU_QUEUE", format!("partition={partition}")),
            Self::GpuPickup { worker, partition } => ("GPU_PICKUP", format!("worker={worker},partition={partition}")),
            Self::GpuStart { worker, partition } => ("GPU_START", format!("worker={worker},partition={partition}")),
            Self::GpuEnd { worker, partition, took } =>
                ("GPU_END", format!("worker={worker},partition={partition},gpu_ms={}", took.as_millis())),
            Self::Evict { circuit, bytes } => ("EVICT", format!("circuit={},bytes={bytes}", Text(circuit))),
            Self::Fault { device, worker, partition, in_service } =>
                ("FAULT", format!("device={device},worker={worker},partition={partition},in_service={in_service}")),
            Self::Check { thread, piece, cpu, during } =>
                ("CHECK", format!("thread={thread},piece={piece},cpu_us={},{}", cpu.as_micros(), when(during))),
            Self::Span { thread, partition, span, cpu, during, .. } =>
                ("SPAN", format!("thread={thread},partition={partition},span={span},cpu_us={},{}", cpu.as_micros(), when(during))),
            Self::Phase { phase, worker, device, partition, during } =>
                ("PHASE", format!("phase={},worker={worker},device={device},partition={partition},{}", phase.name(), when(during))),
            Self::Sweep { worker, device, partitions, during } =>
                ("SWEEP", format!("worker={worker},device={device},partitions={partitions},{}", when(during))),
            Self::Load { circuit, step, bytes, during } =>
                ("LOAD", format!("circuit={},step={step},bytes={bytes},{}", Text(circuit), when(during))),
            Self::Wait { cause, thread, during } => ("WAIT", format!("cause={cause},thread={thread},{}", when(during))),
        }
    }
}
