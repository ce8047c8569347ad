//! What a job gives back, while it runs and when it ends.

use std::time::{Duration, Instant};

use blstrs::Scalar;

use super::phase::Phase;

/// A proof that has been verified.
#[derive(Clone, Debug)]
pub struct Proof {
    pub(crate) bytes: Vec<u8>,
    pub(crate) public_inputs: Vec<Vec<Scalar>>,
    pub(crate) timings: Timings,
}

impl Proof {
    /// The proof as its verifier takes it: 192 bytes for each partition, or an aggregate.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The same, without a copy.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// For each partition, the public inputs that it was verified against, without the constant one.
    pub fn public_inputs(&self) -> &[Vec<Scalar>] {
        &self.public_inputs
    }

    /// Where the job's time went.
    pub fn timings(&self) -> &Timings {
        &self.timings
    }
}

/// Where a job's time went. `queued`, `loading` and `working` add up to `total`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Timings {
    /// The number of Groth16 proofs.
    pub partitions: usize,
    /// From submission to the result.
    pub total: Duration,
    /// The time in which nothing was done for it: it waited for room, for a thread or for its turn on a card.
    pub queued: Duration,
    /// The part of the job's life in which its parameters were being loaded.
    pub loading: Duration,
    /// The rest, in which some thread or card worked on it. The stages below overlap within it.
    pub working: Duration,
    /// The time from each partition's first span to its last, summed.
    pub synthesis: Duration,
    /// The CPU time of all threads in checking the input and writing the witnesses.
    pub synthesis_cpu: Duration,
    /// Each interval in which a phase ran.
    pub phases: Vec<Interval>,
}

impl Timings {
    /// The time in one phase, over all partitions.
    pub fn phase(&self, phase: Phase) -> Duration {
        self.phases.iter().filter(|interval| interval.phase == phase).map(|interval| interval.duration).sum()
    }

    /// The time in the backend's arithmetic, over all partitions.
    pub fn kernels(&self) -> Duration {
        self.phases.iter().filter(|interval| interval.phase.is_kernel()).map(|interval| interval.duration).sum()
    }
}

/// An interval in which a phase of one partition ran.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Interval {
    /// The phase.
    pub phase: Phase,
    /// The partition.
    pub partition: usize,
    /// The device's position in [`Status::devices`](crate::Status::devices).
    pub device: usize,
    /// When it began.
    pub start: Instant,
    /// How long it took. Kernels are timed by the device's clock.
    pub duration: Duration,
}

/// How far a job has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The job's partitions.
    pub partitions: usize,
    /// Those that have been proved and verified.
    pub proved: usize,
    /// An estimate of the work that is done, which also moves within a partition. Only a proved job has 100.
    pub percent: u8,
    /// Whether a partition has been begun.
    pub started: bool,
    /// Whether the result is there.
    pub finished: bool,
    /// The one-time work on its circuit that the job is waiting for, if any.
    pub loading: Option<Loading>,
}

/// One-time work on a circuit, as a [`Report`](crate::Report) would be told of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loading {
    /// What is being done.
    pub stage: String,
    /// The units done.
    pub done: u64,
    /// The units in all.
    pub total: u64,
}
