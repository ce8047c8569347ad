//! What a benchmark found, as its JSON has it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ringprover::{Phase, Status};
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
#[derive(Clone, Serialize, Deserialize)]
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

        let mut phases = BTreeMap::<Phase, Duration>::new();
        for interval in timings().flat_map(|timings| &timings.phases) {
            *phases.entry(interval.phase).or_default() += interval.duration;
        }
        let calls = counted.iter().map(|sample| (0, sample.start, sample.start + sample.latency));
        let all_kernels = kernels(samples);
        Self {
            settings: settings.to_owned(),
            proofs: counted.len(),
            verified: counted.len(),
            partitions,
            seconds_per_proof: per_proof(extent(&calls.collect::<Vec<_>>())),
            latency_seconds: latencies(samples, Role::Counted),
            parse_seconds_per_proof: per_proof(counted.iter().map(|sample| sample.parsing).sum()),
            cpu_seconds_per_proof: per_proof(cpu),
            synthesis_core_seconds: per_partition(timings().map(|timings| timings.synthesis_cpu).sum()),
            gpu_seconds: per_partition(covered(kernels(counted))),
            phase_seconds: phases
                .into_iter()
                .map(|(phase, time)| (phase.name().to_owned(), per_partition(time)))
                .collect(),
            gpu_busy: covered(all_kernels.clone()).div_duration_f64(extent(&all_kernels) * devices as u32),
            uploaded_bytes_per_proof: uploaded / counted.len() as u64,
            urgent_latency_seconds: latencies(samples, Role::Urgent),
            deadline_latency_seconds: latencies(samples, Role::Deadline),
            seconds_lost_per_deadline: None,
            neighbour_bytes_per_second: None,
            seconds_per_proof_beside_compute: None,
        }
    }
}

fn latencies(samples: &[Sample], role: Role) -> Vec<f64> {
    samples.iter().filter(|sample| sample.role == role).map(|sample| sample.latency.as_secs_f64()).collect()
}

/// A device, a start and an end.
type Stretch = (usize, Instant, Instant);

fn kernels(samples: &[Sample]) -> Vec<Stretch> {
    let phases = samples.iter().flat_map(|sample| &sample.proof.timings().phases);
    (phases.filter(|interval| interval.phase.is_kernel()))
        .map(|interval| (interval.device, interval.start, interval.start + interval.duration))
        .collect()
}

/// From the first start to the last end.
fn extent(stretches: &[Stretch]) -> Duration {
    let (first, last) =
        (stretches.iter().map(|stretch| stretch.1).min(), stretches.iter().map(|stretch| stretch.2).max());
    first.zip(last).map_or(Duration::ZERO, |(first, last)| last - first)
}

/// The time in which each device had something running, summed over the devices.
fn covered(mut stretches: Vec<Stretch>) -> Duration {
    stretches.sort_unstable();
    let of_device = |stretches: &[Stretch]| {
        let mut reached = stretches[0].1;
        let fresh = stretches.iter().map(|&(_, start, end)| {
            let from = start.max(reached);
            reached = reached.max(end);
            end.saturating_duration_since(from)
        });
        fresh.sum::<Duration>()
    };
    stretches.chunk_by(|a, b| a.0 == b.0).map(of_device).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_that_overlap_on_one_device_count_once() {
        let origin = Instant::now();
        let at = |seconds| origin + Duration::from_secs(seconds);
        let stretches =
            [(0, 8, 9), (0, 1, 5), (0, 2, 3), (0, 4, 6), (1, 2, 4)].map(|(d, from, to)| (d, at(from), at(to)));
        assert_eq!((covered(stretches.to_vec()).as_secs(), extent(&stretches).as_secs()), (8, 8));
    }
}
