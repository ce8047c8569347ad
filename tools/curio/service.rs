//! The protocol's calls.

use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

use prost::Message;
use ringprover::filecoin::Kind;
use ringprover::internal::CircuitId;
use ringprover::{DeviceStatus, Engine, Error};

use super::messages::await_proof_response::Status as Ending;
use super::messages::health_check_response::ServingStatus;
use super::messages::{self as wire};
use super::request::{self, undecodable};
use crate::host::Host;
use crate::host::job::{Job, Watch};
use crate::host::jobs::{Caller, Refusal};
use crate::net::grpc::{Answer, Call, Code, Pending, Service, Status};
use crate::net::server::Door;

pub const PROVE: &str = "/cuzk.v1.ProvingEngine/Prove";
pub const GET_STATUS: &str = "/cuzk.v1.ProvingEngine/GetStatus";

/// How often a call that is turned away looks at the door.
const LOOK: Duration = Duration::from_millis(100);

type Handled = Result<Box<dyn Pending>, Status>;
type Method = fn(&Daemon, Call) -> Handled;

const METHODS: [(&str, Method); 9] = [
    (PROVE, Daemon::prove),
    ("/cuzk.v1.ProvingEngine/SubmitProof", |daemon, call| encode(daemon.submit(call))),
    ("/cuzk.v1.ProvingEngine/AwaitProof", Daemon::await_proof),
    ("/cuzk.v1.ProvingEngine/CancelProof", |daemon, call| encode(daemon.cancel(&call))),
    (GET_STATUS, |daemon, call| encode(decode(&call).map(|wire::GetStatusRequest {}| daemon.status()))),
    ("/cuzk.v1.ProvingEngine/GetMetrics", |daemon, call| encode(daemon.metrics(&call))),
    ("/cuzk.v1.ProvingEngine/PreloadSRS", |daemon, call| encode(daemon.preload(&call))),
    ("/cuzk.v1.ProvingEngine/EvictSRS", |daemon, call| encode(daemon.evict(&call))),
    ("/grpc.health.v1.Health/Check", |daemon, call| encode(daemon.health(&call))),
];

pub struct Daemon {
    host: Arc<Host>,
    pub door: OnceLock<Arc<Door>>,
}

impl Service for Daemon {
    fn has_method(&self, path: &str) -> bool {
        METHODS.iter().any(|(known, _)| *known == path)
    }

    fn urgency(&self, path: &str, start: &[u8]) -> usize {
        request::urgency(start, path == PROVE) as usize
    }

    fn call(&self, call: Call) -> Handled {
        let method = METHODS.iter().find(|(known, _)| *known == call.path);
        method.ok_or_else(|| Code::Unimplemented.because(&call.path))?.1(self, call)
    }
}

impl Daemon {
    pub fn new(host: Arc<Host>) -> Self {
        Self { host, door: OnceLock::new() }
    }

    fn admit(&self, call: Call, is_wrapped: bool) -> Result<Caller, Status> {
        self.host.jobs.admit(request::read(call, is_wrapped)?).map_err(|refusal| match refusal {
            Refusal::Stopping => Code::Unavailable.because(refusal),
            Refusal::Full => Code::ResourceExhausted.because(refusal),
        })
    }

    fn prove(&self, call: Call) -> Handled {
        let waker = call.waker.clone();
        match (self.admit(call, true), self.door.get()) {
            (Ok(caller), _) => {
                Ok(Box::new(Waiting { watch: watch(&caller.job, waker), until: None, caller: Some(caller) }))
            }
            (Err(Status { code: Code::Unavailable, .. }), Some(door)) => {
                Ok(Box::new(TurnedAway(door.clone(), Arc::clone(&self.host))))
            }
            (Err(status), _) => Err(status),
        }
    }

    fn submit(&self, call: Call) -> Result<wire::SubmitProofResponse, Status> {
        let caller = self.admit(call, false)?;
        let (job_id, queue_position) = (caller.job.id.clone(), caller.position() as u32);
        caller.stay();
        Ok(wire::SubmitProofResponse { job_id, queue_position, assigned_gpu: String::new() })
    }

    fn await_proof(&self, call: Call) -> Handled {
        let wire::AwaitProofRequest { job_id, timeout_ms } = decode(&call)?;
        let unknown = || Code::NotFound.because(format!("there is no job {job_id:.200}, or its result has expired"));
        let job = self.host.jobs.find(&job_id).ok_or_else(unknown)?;
        let until = Instant::now().checked_add(Duration::from_millis(timeout_ms)).filter(|_| timeout_ms > 0);
        Ok(Box::new(Waiting { watch: watch(&job, call.waker), until, caller: None }))
    }

    fn cancel(&self, call: &Call) -> Result<wire::CancelProofResponse, Status> {
        Ok(wire::CancelProofResponse {
            was_running: self.host.jobs.cancel(&decode::<wire::CancelProofRequest>(call)?.job_id),
        })
    }

    fn status(&self) -> wire::GetStatusResponse {
        let status = self.host.prover.status();
        // The daemon's own list also has the jobs that wait for room in the engine's queue.
        let jobs = self.host.jobs.unfinished();
        let queue = |&kind: &Kind| {
            let of_kind = jobs.iter().filter(|job| job.kind == kind);
            let (begun, waiting): (Vec<_>, _) =
                of_kind.partition(|job| job.in_engine().is_some_and(|(_, progress)| progress.started));
            let (pending, in_progress) = (waiting.len() as u32, begun.len() as u32);
            wire::QueueStatus { proof_kind: status_name(kind).to_owned(), pending, in_progress }
        };
        let loaded: Vec<_> = status.circuits.iter().filter(|circuit| circuit.loaded).collect();
        let circuits = loaded.iter().map(|circuit| wire::SrsStatus {
            circuit_id: circuit.name.parse().map_or_else(|_| circuit.name.clone(), CircuitId::for_cuzk),
            tier: wire::srs_status::Tier::Hot.into(),
            size_bytes: circuit.host_bytes + circuit.device_bytes,
            ref_count: circuit.jobs as u32,
        });
        wire::GetStatusResponse {
            gpus: status.devices.iter().map(|device| device_status(device, &jobs)).collect(),
            loaded_srs: circuits.collect(),
            queues: Kind::ALL.iter().map(queue).collect(),
            total_proofs_completed: status.completed,
            total_proofs_failed: status.failed,
            uptime_seconds: self.host.started.elapsed().as_secs(),
            pinned_memory_bytes: status.memory_used_bytes,
            pinned_memory_limit_bytes: status.memory_budget_bytes,
            report_json: serde_json::to_string(&self.host.report()).unwrap_or_default(),
        }
    }

    fn metrics(&self, call: &Call) -> Result<wire::GetMetricsResponse, Status> {
        decode(call).map(|wire::GetMetricsRequest {}| wire::GetMetricsResponse { prometheus_text: self.host.metrics() })
    }

    fn preload(&self, call: &Call) -> Result<wire::PreloadSrsResponse, Status> {
        let CircuitId(kind, size) = circuit(&decode::<wire::PreloadSrsRequest>(call)?.circuit_id)?;
        let (engine, start) = (self.engine()?, Instant::now());
        let already_loaded = engine.preload(kind, size, &|_, _, _| ()).map_err(|error| match error {
            Error::Parameters { .. } => Code::FailedPrecondition.because(error),
            Error::Memory { .. } => Code::ResourceExhausted.because(error),
            _ => Code::Internal.because(error),
        })?;
        Ok(wire::PreloadSrsResponse { already_loaded, load_time_ms: millis(start.elapsed()) })
    }

    fn evict(&self, call: &Call) -> Result<wire::EvictSrsResponse, Status> {
        let id = circuit(&decode::<wire::EvictSrsRequest>(call)?.circuit_id)?;
        let engine = self.engine()?;
        let freed = engine.evict(id.0, id.1);
        if freed.is_none() && engine.status().circuits.iter().any(|circuit| circuit.name.parse() == Ok(id)) {
            return Err(Code::FailedPrecondition.because(format!("{id} is in use; evict it when its jobs have ended")));
        }
        Ok(wire::EvictSrsResponse { was_loaded: freed.is_some(), freed_bytes: freed.unwrap_or(0) })
    }

    fn health(&self, call: &Call) -> Result<wire::HealthCheckResponse, Status> {
        if !["", "cuzk.v1.ProvingEngine"].contains(&decode::<wire::HealthCheckRequest>(call)?.service.as_str()) {
            return Err(Code::NotFound.because("the only service is cuzk.v1.ProvingEngine"));
        }
        let is_serving = self.host.is_serving();
        let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        Ok(wire::HealthCheckResponse { status: status.into() })
    }

    fn engine(&self) -> Result<Arc<Engine>, Status> {
        self.host.prover.wait_for_engine().ok_or_else(|| Code::Unavailable.because("the daemon is stopping"))
    }
}

fn encode(answer: Result<impl Message, Status>) -> Handled {
    Ok(Box::new(answer?.encode_to_vec()))
}

fn decode<T: Message + Default>(call: &Call) -> Result<T, Status> {
    T::decode(&call.message[..]).map_err(undecodable)
}

fn circuit(id: &str) -> Result<CircuitId, Status> {
    id.parse().map_err(|problem: String| Code::InvalidArgument.because(problem))
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

/// A kind, as cuzk names it in a status.
fn status_name(kind: Kind) -> &'static str {
    ["porep-c2", "snap-update", "window-post", "winning-post"][kind as usize]
}

fn watch(job: &Arc<Job>, waker: Waker) -> Watch {
    job.watch(|_| waker.wake())
}

/// A call that waits for a job.
struct Waiting {
    watch: Watch,
    until: Option<Instant>,
    /// Of a `Prove`, whose job is not wanted without it.
    caller: Option<Caller>,
}

impl Pending for Waiting {
    fn look(&mut self) -> Result<Answer, Option<Instant>> {
        if self.watch.job().outcome().is_none() && self.until.is_none_or(|until| Instant::now() < until) {
            return Err(self.until);
        }
        let result = response(self.watch.job());
        Ok(Ok(match self.caller {
            Some(_) => wire::ProveResponse { result: Some(result) }.encode_to_vec(),
            None => result.encode_to_vec(),
        }))
    }
}

/// A call that a stopping daemon does not take. Curio would use up a Snap's three attempts at once, so it is only told
/// when its next one would reach the successor.
struct TurnedAway(Arc<Door>, Arc<Host>);

impl Pending for TurnedAway {
    fn look(&mut self) -> Result<Answer, Option<Instant>> {
        let Self(door, host) = self;
        // A pause is the last one only if no job is left.
        match door.is_shut() || (door.is_paused() && host.jobs.unfinished().is_empty()) {
            true => Ok(Err(Code::Unavailable.because(Refusal::Stopping))),
            false => Err(Some(Instant::now() + LOOK)),
        }
    }
}

fn response(job: &Job) -> wire::AwaitProofResponse {
    let mut response = wire::AwaitProofResponse { job_id: job.id.clone(), ..Default::default() };
    let Some(outcome) = job.outcome() else {
        response.set_status(Ending::Timeout);
        return response;
    };
    response.total_ms = millis(outcome.total);
    match outcome.result.clone() {
        Ok(proof) => {
            response.set_status(Ending::Completed);
            response.proof = proof;
            response.queue_wait_ms = millis(outcome.queued);
            response.srs_load_ms = millis(outcome.loading);
            response.synthesis_ms = millis(outcome.synthesis);
            response.gpu_compute_ms = millis(outcome.kernels);
        }
        Err(failure) => {
            response.set_status(if failure.is_cancelled { Ending::Cancelled } else { Ending::Failed });
            (response.error_message, response.bad_sectors) = (failure.message, failure.bad_sectors);
            response.is_bad_input = failure.is_bad_input;
        }
    }
    response
}

fn device_status(device: &DeviceStatus, jobs: &[Arc<Job>]) -> wire::GpuStatus {
    let job = jobs.iter().find(|job| job.in_engine().is_some_and(|(id, _)| device.job == Some(id)));
    wire::GpuStatus {
        ordinal: device.ordinal.unwrap_or(0),
        name: format!("{}{}", device.name, if device.in_service { "" } else { " (out of service)" }),
        vram_total_bytes: device.total_bytes,
        vram_free_bytes: device.budget_bytes.min(device.total_bytes).saturating_sub(device.used_bytes),
        current_job_id: job.map(|job| job.id.clone()).unwrap_or_default(),
        current_proof_kind: job.map(|job| status_name(job.kind)).unwrap_or_default().to_owned(),
    }
}
