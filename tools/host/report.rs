//! What a host tells of itself: its status, its metrics and its health.

use std::fmt::Write;

use ringprover::filecoin::Kind;
use ringprover::{CircuitStatus, DeviceStatus};
use serde::{Deserialize, Serialize};

use super::{Host, log_queue};
use crate::net::http::{Request, Response};

/// The JSON of `ringprover status`.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub serving: bool,
    pub uptime_seconds: u64,
    pub completed: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub devices: Vec<Device>,
    pub circuits: Vec<Circuit>,
    pub jobs: Vec<Job>,
    /// What would make it faster.
    pub advice: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub pci_address: Option<String>,
    pub in_service: bool,
    pub faults: u64,
    pub used_bytes: u64,
    pub budget_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Circuit {
    pub circuit: String,
    pub loaded: bool,
    pub derived_key: bool,
    pub host_bytes: u64,
    pub vram_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub kind: String,
    /// `waiting`, `loading` or `proving`.
    pub state: String,
    pub percent: u8,
    pub age_seconds: f64,
}

impl Host {
    pub fn report(&self) -> Report {
        let status = self.prover.status();
        let devices = status.devices.into_iter().map(|device| {
            let DeviceStatus { name, pci_address, in_service, faults, used_bytes, budget_bytes, .. } = device;
            Device { name, pci_address, in_service, faults, used_bytes, budget_bytes }
        });
        let circuits = status.circuits.into_iter().map(|circuit| {
            let CircuitStatus { name, loaded, derived, host_bytes, device_bytes, .. } = circuit;
            Circuit { circuit: name, loaded, derived_key: derived, host_bytes, vram_bytes: device_bytes }
        });
        let jobs = self.jobs.unfinished().into_iter().map(|job| {
            let progress = job.in_engine().map(|(_, progress)| progress).unwrap_or_default();
            let state = if progress.loading.is_some() {
                "loading"
            } else if progress.started {
                "proving"
            } else {
                "waiting"
            };
            let (id, kind, age_seconds) = (job.id.clone(), job.kind.to_string(), job.arrived.elapsed().as_secs_f64());
            Job { id, kind, state: state.to_owned(), percent: progress.percent, age_seconds }
        });
        Report {
            version: 1,
            serving: self.is_serving(),
            uptime_seconds: self.started.elapsed().as_secs(),
            completed: status.completed,
            failed: status.failed,
            cancelled: status.cancelled,
            devices: devices.collect(),
            circuits: circuits.collect(),
            jobs: jobs.collect(),
            advice: self.prover.advice(),
        }
    }

    /// The engine's, and those of the jobs that it has not been given yet.
    pub fn metrics(&self) -> String {
        let engine = self.prover.engine().map(|engine| engine.metrics()).unwrap_or_default();
        let (mut text, jobs) = (engine.trim_end_matches("# EOF\n").to_owned(), self.jobs.unfinished());
        let of_kinds = |value: &dyn Fn(&mut dyn Iterator<Item = f64>) -> f64| {
            let ages =
                |kind| jobs.iter().filter(move |job| job.kind == kind).map(|job| job.arrived.elapsed().as_secs_f64());
            Kind::ALL.iter().map(|&kind| (format!("{{kind=\"{kind}\"}}"), value(&mut ages(kind)))).collect()
        };
        let alone = |value: u64| vec![(String::new(), value as f64)];
        for (name, kind, help, samples) in [
            ("unfinished_jobs", "gauge", "Jobs in the engine or waiting for it", of_kinds(&|ages| ages.count() as f64)),
            (
                "oldest_job_seconds",
                "gauge",
                "The age of the oldest of them",
                of_kinds(&|ages| ages.fold(0.0, f64::max)),
            ),
            ("serving", "gauge", "1 while the health is good", alone(self.is_serving().into())),
            ("log_dropped_lines_total", "counter", "Lines that stderr did not take", alone(log_queue::dropped())),
        ] {
            let _ = writeln!(text, "# HELP ringprover_{name} {help}.\n# TYPE ringprover_{name} {kind}");
            samples.iter().for_each(|(labels, value)| _ = writeln!(text, "ringprover_{name}{labels} {value}"));
        }
        text + "# EOF\n"
    }

    /// Answers on the port for monitoring.
    pub fn monitor(&self, request: &Request) -> Response {
        match (request.method.as_str(), request.path.as_str()) {
            ("GET", "/metrics") => {
                Response { status: "200 OK", media: "text/plain; version=0.0.4", body: self.metrics() }
            }
            ("GET", "/healthz") if self.is_serving() => Response::line("200 OK", "serving"),
            ("GET", "/healthz") => Response::line("503 Service Unavailable", "not serving"),
            ("GET", _) => Response::line("404 Not Found", "There are /metrics and /healthz."),
            _ => Response::line("400 Bad Request", "Only GET is served."),
        }
    }
}
