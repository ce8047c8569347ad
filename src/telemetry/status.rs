//! What an engine is doing and holding.

use std::path::PathBuf;
use std::time::Duration;

use super::outcome::Progress;

/// An engine at one moment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// The time since it started.
    pub uptime: Duration,
    /// Its cards, or the CPU.
    pub devices: Vec<DeviceStatus>,
    /// The circuits that are loaded or on their way.
    pub circuits: Vec<CircuitStatus>,
    /// The unfinished jobs, for each kind that has some.
    pub queues: Vec<QueueStatus>,
    /// The unfinished jobs, in the order in which they are served.
    pub jobs: Vec<JobStatus>,
    /// The jobs that gave a proof.
    pub completed: u64,
    /// The jobs that gave an error, other than cancelled ones.
    pub failed: u64,
    /// The jobs that were cancelled.
    pub cancelled: u64,
    /// The cap on host memory.
    pub memory_budget_bytes: u64,
    /// The host memory in circuits, parameters, rings and queued inputs.
    pub memory_used_bytes: u64,
    /// The part of that in queued inputs.
    pub queued_bytes: u64,
    /// The part of that in rings.
    pub ring_bytes: u64,
}

/// One card, or the CPU.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeviceStatus {
    /// The CUDA ordinal, or `None` for the CPU.
    pub ordinal: Option<u32>,
    /// The model's name.
    pub name: String,
    /// The card's address, as nvidia-smi and sysfs have it.
    pub pci_address: Option<String>,
    /// The card's memory.
    pub total_bytes: u64,
    /// How much of that the engine may use. It falls if a load finds that another process has taken some.
    pub budget_bytes: u64,
    /// How much it holds now.
    pub used_bytes: u64,
    /// The most that it has held.
    pub peak_bytes: u64,
    /// All that has been copied to it: parameters, witnesses and streamed points.
    pub uploaded_bytes: u64,
    /// Its workers, without those kept for urgent work.
    pub workers: usize,
    /// False once it has failed too often to be given work.
    pub in_service: bool,
    /// The errors and wrong results that were traced to it.
    pub faults: u64,
    /// The [id](crate::Job::id) of the job that it is working on.
    pub job: Option<String>,
    /// That job's kind, as in [`QueueStatus::kind`].
    pub kind: Option<&'static str>,
}

/// A circuit and its parameters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CircuitStatus {
    /// Its name, such as `porep-32g`.
    pub name: String,
    /// Its parameter file.
    pub parameters: PathBuf,
    /// Whether it is ready to prove.
    pub loaded: bool,
    /// Whether it proves with a derived key.
    pub derived: bool,
    /// The host memory that it holds.
    pub host_bytes: u64,
    /// The memory that it holds on all cards together.
    pub device_bytes: u64,
    /// The points that do not stay on the card, for the card that has the least room.
    pub streamed_bytes: u64,
    /// The part of those that is not in host memory either, and is read from the files each time.
    pub unloaded_bytes: u64,
    /// The unfinished jobs that need it.
    pub jobs: usize,
    /// The slots of its rings.
    pub slots: usize,
    /// Those that hold no witness.
    pub free_slots: usize,
}

/// An unfinished job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobStatus {
    /// Its [id](crate::Job::id).
    pub id: String,
    /// As in [`QueueStatus::kind`].
    pub kind: &'static str,
    /// `low`, `normal`, `high` or `critical`.
    pub priority: &'static str,
    /// The time since it was submitted.
    pub age: Duration,
    /// How far it has come.
    pub progress: Progress,
}

/// The unfinished jobs of one kind.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStatus {
    /// `porep`, `snap`, `window`, `winning` or `custom`.
    pub kind: &'static str,
    /// The jobs of which no partition has been begun.
    pub pending: usize,
    /// The others.
    pub running: usize,
}
