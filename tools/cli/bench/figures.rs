//! What a benchmark found, as its JSON has it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use itertools::Itertools;
use ringprover::Status;
use ringprover::internal::covered;
use serde::{Deserialize, Serialize};

use super::load::{Role, Sample};
use super::usage;

pub const VERSION: u32 = 1;

/// The whole benchmark.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub version: u32,
    pub devices: Vec<String>,
    /// Whether each loaded circuit has a derived key.
    pub derived_keys: BTreeMap<String, bool>,
    pub first_proof_seconds: f64,
    pub peak_rss_bytes: u64,
    /// Of the fullest card.
    pub peak_vram_bytes: u64,
    /// The last run again, so that a script need not know about sweeps.
    #[serde(flatten)]
    pub last: Run,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub urgent_idle_latency_seconds: Vec<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deadline_idle_latency_seconds: Vec<f64>,
    /// Of all proofs of all runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_by_filecoin: Option<usize>,
    pub runs: Vec<Run>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub comparison: Vec<Comparison>,
}

/// The counted proofs under one set of settings.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Run {
    pub settings: String,
    pub proofs: usize,
    /// By the engine, which returns no other proofs.
    pub verified: usize,
    pub partitions: usize,
    pub seconds_per_proof: f64,
    pub latency_seconds: Vec<f64>,
    pub parse_seconds_per_proof: f64,
    /// Of the whole process.
    pub cpu_seconds_per_proof: f64,
    /// This and the next two are per partition.
    pub synthesis_core_seconds: f64,
    pub gpu_seconds: f64,
    pub phase_seconds: BTreeMap<String, f64>,
    pub gpu_busy: f64,
    /// To all cards: witnesses, and streamed points and vectors.
    #[serde(default)]
    pub uploaded_bytes_per_proof: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub urgent_latency_seconds: Vec<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deadline_latency_seconds: Vec<f64>,
    /// For each deadline: how much longer the counted proofs took than they would have in the quiet run before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_lost_per_deadline: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub neighbour_bytes_per_second: Option<f64>,
    /// The control: beside as many threads that touch no memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_per_proof_beside_compute: Option<f64>,
}

/// A run beside a saved one.
#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub settings: String,
    pub saved_settings: String,
    /// Each figure's name, and its seconds then and now.
    pub seconds: Vec<(String, f64, f64)>,
    /// The phase that lost the most time, if any lost more than noise would.
    pub regression: Option<String>,
}

impl Summary {
    pub fn of(runs: Vec<Run>, on_idle: &[Sample], first_proof: Duration, status: &Status) -> Self {
        let cards = status.devices.iter().filter(|device| device.ordinal.is_some());
        Self {
            version: VERSION,
            devices: status.devices.iter().map(|device| device.name.clone()).collect(),
            derived_keys: status.circuits.iter().map(|circuit| (circuit.name.clone(), circuit.derived)).collect(),
            first_proof_seconds: first_proof.as_secs_f64(),
            peak_rss_bytes: usage::peak_rss_bytes(),
            peak_vram_bytes: cards.map(|card| card.peak_bytes).max().unwrap_or(0),
            last: runs.last().expect("a sweep has a point").clone(),
            urgent_idle_latency_seconds: latencies(on_idle, Role::Urgent),
            deadline_idle_latency_seconds: latencies(on_idle, Role::Deadline),
            accepted_by_filecoin: None,
            runs,
            comparison: Vec::new(),
        }
    }
}

impl Run {
    /// `samples` has the counted proofs first.
    pub fn of(settings: &str, samples: &[Sample], cpu: Duration, uploaded: u64, devices: usize) -> Self {
        let counted = &samples[..samples.partition_point(|sample| sample.role == Role::Counted)];
        let timings = || counted.iter().map(|sample| sample.proof.timings());
        let partitions: usize = timings().map(|timings| timings.partitions).sum();
        let per_proof = |time: Duration| time.as_secs_f64() / counted.len() as f64;
        let per_partition = |time: Duration| time.as_secs_f64() / partitions as f64;

        let mut phase_seconds = BTreeMap::new();
        for interval in timings().flat_map(|timings| &timings.phases) {
            *phase_seconds.entry(interval.phase.name().to_owned()).or_default() += per_partition(interval.duration);
        }
        let (_, calls) = busy_time(counted.iter().map(|sample| (0, sample.start..sample.start + sample.latency)));
        let (busy, window) = busy_time(kernels(samples));
        Self {
            settings: settings.to_owned(),
            proofs: counted.len(),
            verified: counted.len(),
            partitions,
            seconds_per_proof: per_proof(calls),
            latency_seconds: latencies(samples, Role::Counted),
            parse_seconds_per_proof: per_proof(counted.iter().map(|sample| sample.parsing).sum()),
            cpu_seconds_per_proof: per_proof(cpu),
            synthesis_core_seconds: per_partition(timings().map(|timings| timings.synthesis_cpu).sum()),
            gpu_seconds: per_partition(busy_time(kernels(counted)).0),
            phase_seconds,
            gpu_busy: busy.div_duration_f64(window * devices as u32),
            uploaded_bytes_per_proof: uploaded / counted.len() as u64,
            urgent_latency_seconds: latencies(samples, Role::Urgent),
            deadline_latency_seconds: latencies(samples, Role::Deadline),
            ..Self::default()
        }
    }
}

fn latencies(samples: &[Sample], role: Role) -> Vec<f64> {
    samples.iter().filter(|sample| sample.role == role).map(|sample| sample.latency.as_secs_f64()).collect()
}

/// Each with its device.
fn kernels(samples: &[Sample]) -> impl Iterator<Item = (usize, Range<Instant>)> {
    let phases = samples.iter().flat_map(|sample| &sample.proof.timings().phases);
    phases.filter(|it| it.phase.is_kernel()).map(|it| (it.device, it.start..it.start + it.duration))
}

/// The time in which each device had something running, summed over the devices, and that from the first start to the last end.
fn busy_time(stretches: impl Iterator<Item = (usize, Range<Instant>)>) -> (Duration, Duration) {
    let by_device = stretches.into_group_map();
    let whole = by_device.values().flatten().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    let whole = whole.expect("a run has a proof");
    (by_device.values().map(|stretches| covered(stretches, &whole)).sum(), whole.end - whole.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_that_overlap_on_one_device_count_once() {
        let origin = Instant::now();
        let at = |seconds| origin + Duration::from_secs(seconds);
        let stretches =
            [(0, 8, 9), (0, 1, 5), (0, 2, 3), (0, 4, 6), (1, 2, 5)].map(|(d, from, to)| (d, at(from)..at(to)));
        assert_eq!(busy_time(stretches.into_iter()), (Duration::from_secs(9), Duration::from_secs(8)));
    }
}
