//! An engine's counters, in Prometheus's text format.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use itertools::Itertools;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use strum::VariantArray;

use super::phase::Phase;
use super::status::{DeviceStatus, QueueStatus, Status};
use super::timeline::Cause;
use crate::error::Error;

/// Label values are ours alone, never a caller's text.
type Labels = Vec<(&'static str, String)>;
type Seconds = Counter<f64, AtomicU64>;

/// Each kind, and cuzk's name for it.
const KINDS: [(&str, &str); 5] = [
    ("porep", "porep_c2"),
    ("snap", "snap_update"),
    ("window", "window_post"),
    ("winning", "winning_post"),
    ("custom", "custom"),
];

fn label(name: &'static str, value: impl ToString) -> Labels {
    vec![(name, value.to_string())]
}

#[derive(Default)]
pub(crate) struct Metrics {
    proofs: Family<Labels, Counter>,
    failures: Family<Labels, Counter>,
    cancellations: Family<Labels, Counter>,
    latency: Latencies,
    cuzk_latency: Latencies,
    busy: Family<Labels, Seconds>,
    phases: Family<Labels, Seconds>,
    waits: Family<Labels, Seconds>,
    synthesis_cpu: Seconds,
    witness_bytes: Counter,
    upload_bytes: Counter,
    upload_time: Seconds,
}

struct Latencies(Family<Labels, Histogram, fn() -> Histogram>);

impl Default for Latencies {
    /// From 62 ms, for a WinningPoSt, to 34 minutes, which is past Curio's limit.
    fn default() -> Self {
        Self(Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0625, 2.0, 16))))
    }
}

impl Metrics {
    /// `result` has the latency of a job that gave a proof.
    pub(crate) fn job_ended(&self, kind: &'static str, result: Result<Duration, &Error>) {
        let family = match result {
            Ok(_) => &self.proofs,
            Err(Error::Cancelled) => &self.cancellations,
            Err(_) => &self.failures,
        };
        family.get_or_create(&label("kind", kind)).inc();
        if let Ok(took) = result {
            self.latency.0.get_or_create(&label("kind", kind)).observe(took.as_secs_f64());
            let theirs = KINDS.iter().find(|names| names.0 == kind).map_or(kind, |names| names.1);
            self.cuzk_latency.0.get_or_create(&label("proof_kind", theirs)).observe(took.as_secs_f64());
        }
    }

    pub(crate) fn phase(&self, phase: Phase, device: usize, took: Duration) {
        self.phases.get_or_create(&label("phase", phase.name())).inc_by(took.as_secs_f64());
        if phase.is_kernel() {
            self.busy.get_or_create(&label("device", device)).inc_by(took.as_secs_f64());
        }
    }

    pub(crate) fn waited(&self, cause: Cause, took: Duration) {
        self.waits.get_or_create(&label("cause", cause)).inc_by(took.as_secs_f64());
    }

    pub(crate) fn synthesised(&self, cpu: Duration, bytes: u64) {
        self.synthesis_cpu.inc_by(cpu.as_secs_f64());
        self.witness_bytes.inc_by(bytes);
    }

    pub(crate) fn uploaded(&self, bytes: u64, took: Duration) {
        self.upload_bytes.inc_by(bytes);
        self.upload_time.inc_by(took.as_secs_f64());
    }

    /// `bandwidth` has the present budget of each node that has one.
    pub(crate) fn encode(&self, status: &Status, bandwidth: &[(u32, f64)], dropped_events: u64) -> String {
        let mut registry = Registry::default();
        let ours = registry.sub_registry_with_prefix("ringprover");
        self.register_counters(ours);
        register_status(ours, status);
        ours.register("timeline_dropped_events", "Events that a slow reader missed", ConstCounter::new(dropped_events));
        let budgets = bandwidth.iter().map(|&(node, rate)| (label("node", node), rate as u64));
        ours.register("bandwidth_budget_bytes_per_second", "The governor's present budget", gauges(budgets));
        self.register_as_cuzk(registry.sub_registry_with_prefix("cuzk"), status);
        let mut text = String::new();
        encode(&mut text, &registry).expect("writing to a string cannot fail");
        as_prometheus_text(&text)
    }

    fn register_counters(&self, to: &mut Registry) {
        // A series that begins at zero lets an alert see its first increase.
        for ((kind, _), family) in KINDS.iter().cartesian_product([&self.proofs, &self.failures]) {
            family.get_or_create(&label("kind", kind)).inc_by(0);
        }
        Cause::VARIANTS.iter().for_each(|&cause| self.waited(cause, Duration::ZERO));
        to.register("proofs", "Jobs that gave a verified proof", self.proofs.clone());
        to.register("failures", "Jobs that gave an error", self.failures.clone());
        to.register("cancellations", "Jobs that were cancelled", self.cancellations.clone());
        to.register("proof_latency_seconds", "From submission to a verified proof", self.latency.0.clone());
        to.register("gpu_busy_seconds", "Time in kernels", self.busy.clone());
        to.register("phase_seconds", "Time in each phase", self.phases.clone());
        to.register("wait_seconds", "Time in finished waits, summed over threads", self.waits.clone());
        to.register("synthesis_cpu_seconds", "CPU time in checks and witnesses", self.synthesis_cpu.clone());
        to.register("witness_bytes", "Bytes written to the rings", self.witness_bytes.clone());
        to.register("upload_bytes", "Bytes of witnesses copied to cards", self.upload_bytes.clone());
        to.register("upload_seconds", "Time in those copies", self.upload_time.clone());
    }

    /// The series of cuzk's daemon, so that its dashboards go on working.
    fn register_as_cuzk(&self, to: &mut Registry, status: &Status) {
        let jobs = |count: fn(&QueueStatus) -> usize| status.queues.iter().map(count).sum::<usize>() as u64;
        for (name, help, value) in [
            ("uptime_seconds", "Time since the engine started", status.uptime.as_secs()),
            ("queue_depth", "Jobs that have not begun", jobs(|queue| queue.pending)),
            ("running_jobs", "Jobs that have begun", jobs(|queue| queue.running)),
            ("gpu_workers", "Workers on all cards", status.devices.iter().map(|device| device.workers as u64).sum()),
        ] {
            to.register(name, help, ConstGauge::new(value as i64));
        }
        to.register("proofs_completed", "Jobs that gave a proof", ConstCounter::new(status.completed));
        to.register("proofs_failed", "Jobs that gave an error", ConstCounter::new(status.failed));
        for (name, family) in [("proofs_completed", &self.proofs), ("proofs_failed", &self.failures)] {
            let counts = KINDS
                .map(|(ours, theirs)| (label("proof_kind", theirs), family.get_or_create(&label("kind", ours)).get()));
            to.register(name, "The same total for each kind", gauges(counts));
        }
        to.register("proof_duration_seconds", "From submission to a verified proof", self.cuzk_latency.0.clone());
    }
}

/// The library writes OpenMetrics, which names a counter's family without its `_total`. cuzk has series of both names, so
/// only Prometheus's own format can hold them.
fn as_prometheus_text(open_metrics: &str) -> String {
    let lines: Vec<_> = open_metrics.lines().collect();
    let counter = |at: usize| lines.get(at)?.strip_prefix("# TYPE ")?.strip_suffix(" counter");
    let rename = |(at, line): (usize, &&str)| match counter(at).or_else(|| counter(at + 1)) {
        Some(name) => line.replacen(name, &format!("{name}_total"), 1) + "\n",
        None => format!("{line}\n"),
    };
    lines.iter().enumerate().map(rename).collect()
}

fn register_status(to: &mut Registry, status: &Status) {
    let loaded = || status.circuits.iter().filter(|set| set.loaded);
    for (name, help, value) in [
        ("uptime_seconds", "Time since the engine started", status.uptime.as_secs()),
        ("memory_budget_bytes", "The cap on host memory", status.memory_budget_bytes),
        ("memory_used_bytes", "Host memory in circuits, parameters, rings and inputs", status.memory_used_bytes),
        ("queued_bytes", "Host memory in inputs", status.queued_bytes),
        ("ring_bytes", "Host memory in rings", status.ring_bytes),
        ("circuits_loaded", "Parameter sets that are ready", loaded().count() as u64),
    ] {
        to.register(name, help, ConstGauge::new(value as i64));
    }
    let keys = loaded().filter(|set| KINDS.iter().any(|(kind, _)| set.name.starts_with(&format!("{kind}-"))));
    let keys = keys.filter(|set| set.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'));
    let keys = keys.map(|set| (label("circuit", &set.name), u64::from(set.derived)));
    to.register("derived_key", "1 if a loaded circuit proves with a derived key", gauges(keys));
    let queue = |kind| status.queues.iter().find(|queue| queue.kind == kind).cloned().unwrap_or_default();
    let kinds =
        |count: fn(QueueStatus) -> usize| KINDS.map(|(kind, _)| (label("kind", kind), count(queue(kind)) as u64));
    to.register("queue_depth", "Jobs that have not begun", gauges(kinds(|queue| queue.pending)));
    to.register("running_jobs", "Jobs that have begun", gauges(kinds(|queue| queue.running)));
    let devices = |value: fn(&DeviceStatus) -> u64| {
        status.devices.iter().enumerate().map(move |(number, device)| (label("device", number), value(device)))
    };
    to.register("device_budget_bytes", "The cap on a card's memory", gauges(devices(|device| device.budget_bytes)));
    to.register("device_used_bytes", "The memory held on a card", gauges(devices(|device| device.used_bytes)));
    let (in_service, faults) = (devices(|device| device.in_service.into()), devices(|device| device.faults));
    to.register("device_in_service", "0 once a card has failed too often", gauges(in_service));
    to.register("device_faults", "Errors and wrong results that were traced to a card", counters(faults));
    to.register("device_uploaded_bytes", "All that was copied to a card", counters(devices(|it| it.uploaded_bytes)));
}

fn counters(values: impl IntoIterator<Item = (Labels, u64)>) -> Family<Labels, Counter> {
    let family = Family::<Labels, Counter>::default();
    values.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
    family
}

fn gauges(values: impl IntoIterator<Item = (Labels, u64)>) -> Family<Labels, Gauge> {
    let family = Family::<Labels, Gauge>::default();
    values.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value as i64));
    family
}
