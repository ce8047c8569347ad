//! The protocol's calls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, select};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use ringprover::filecoin::{Kind, SubmitRequest};
use ringprover::{DeviceStatus, Engine, Error, Priority};

use super::messages::await_proof_response::Status as Ending;
use super::messages::health_check_response::ServingStatus;
use super::messages::{self as wire, ProofKind};
use crate::host::jobs::{Job, Jobs, Order};
use crate::host::names::{CircuitId, status_name};
use crate::host::prover::Prover;
use crate::net::grpc::{Call, Code, Service, Status};

const PROVE: &str = "/cuzk.v1.ProvingEngine/Prove";
/// More than a whole deadline's sectors. Decoding an empty entry takes twelve times its bytes, so they are counted first.
const MAX_FIELDS: usize = 1 << 17;

type Method = fn(&Daemon, Call) -> Result<Vec<u8>, Status>;

const METHODS: [(&str, Method); 9] = [
    (PROVE, |daemon, call| encode(daemon.prove(call))),
    ("/cuzk.v1.ProvingEngine/SubmitProof", |daemon, call| encode(daemon.submit(call))),
    ("/cuzk.v1.ProvingEngine/AwaitProof", |daemon, call| encode(daemon.await_proof(&call))),
    ("/cuzk.v1.ProvingEngine/CancelProof", |daemon, call| encode(daemon.cancel(&call))),
    ("/cuzk.v1.ProvingEngine/GetStatus", |daemon, call| {
        encode(decode(&call).map(|wire::GetStatusRequest {}| daemon.status()))
    }),
    ("/cuzk.v1.ProvingEngine/GetMetrics", |daemon, call| {
        encode(decode(&call).map(|wire::GetMetricsRequest {}| daemon.metrics()))
    }),
    ("/cuzk.v1.ProvingEngine/PreloadSRS", |daemon, call| encode(daemon.preload(&call))),
    ("/cuzk.v1.ProvingEngine/EvictSRS", |daemon, call| encode(daemon.evict(&call))),
    ("/grpc.health.v1.Health/Check", |daemon, call| encode(daemon.health(&call))),
];

pub struct Daemon {
    prover: Arc<Prover>,
    jobs: Arc<Jobs>,
    started: Instant,
}

impl Service for Daemon {
    fn has_method(&self, path: &str) -> bool {
        METHODS.iter().any(|(known, _)| *known == path)
    }

    fn is_urgent(&self, path: &str, start: &[u8]) -> bool {
        let submit = if path == PROVE { first_field(start) } else { Some(start) };
        let kind = submit.and_then(|submit| ProofKind::try_from(peek_kind(submit)? as i32).ok());
        matches!(kind, Some(ProofKind::WindowPostPartition | ProofKind::WinningPost))
    }

    fn call(&self, call: Call) -> Result<Vec<u8>, Status> {
        let method = METHODS.iter().find(|(known, _)| *known == call.path);
        method.ok_or_else(|| Code::Unimplemented.because(&call.path))?.1(self, call)
    }
}

impl Daemon {
    pub fn new(prover: Arc<Prover>, jobs: Arc<Jobs>) -> Self {
        Self { prover, jobs, started: Instant::now() }
    }

    fn prove(&self, Call { message, lease, dropped, .. }: Call) -> Result<wire::ProveResponse, Status> {
        check_field_count(&message, true)?;
        let submit = wire::ProveRequest::decode(message).map_err(undecodable)?.submit;
        let submit = submit.ok_or_else(|| Code::InvalidArgument.because("the request has no `submit`"))?;
        let job = self.jobs.admit(order(submit)?, lease)?;
        let result = wait(&job, &dropped, None);
        self.jobs.leave(&job);
        Ok(wire::ProveResponse { result: Some(result?) })
    }

    fn submit(&self, Call { message, lease, .. }: Call) -> Result<wire::SubmitProofResponse, Status> {
        check_field_count(&message, false)?;
        let job = self.jobs.admit(order(Message::decode(message).map_err(undecodable)?)?, lease)?;
        let queue_position = self.jobs.position(&job) as u32;
        Ok(wire::SubmitProofResponse { job_id: job.id.clone(), queue_position, assigned_gpu: String::new() })
    }

    fn await_proof(&self, call: &Call) -> Result<wire::AwaitProofResponse, Status> {
        let wire::AwaitProofRequest { job_id, timeout_ms } = decode(call)?;
        let unknown = || Code::NotFound.because(format!("there is no job {job_id:.200}, or its result has expired"));
        let job = self.jobs.find(&job_id).ok_or_else(unknown)?;
        wait(&job, &call.dropped, (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms)))
    }

    fn cancel(&self, call: &Call) -> Result<wire::CancelProofResponse, Status> {
        let job = self.jobs.find(&decode::<wire::CancelProofRequest>(call)?.job_id);
        Ok(wire::CancelProofResponse { was_running: job.is_some_and(|job| self.jobs.cancel(&job)) })
    }

    fn status(&self) -> wire::GetStatusResponse {
        let status = self.prover.engine().map(|engine| engine.status()).unwrap_or_default();
        // The daemon's own list also has the jobs that wait for room in the engine's queue.
        let jobs = self.jobs.unfinished();
        let queue = |&kind: &Kind| {
            let of_kind = jobs.iter().filter(|job| job.kind == kind);
            let (begun, waiting): (Vec<_>, _) =
                of_kind.partition(|job| job.in_engine().is_some_and(|job| job.progress().started));
            let (pending, in_progress) = (waiting.len() as u32, begun.len() as u32);
            wire::QueueStatus { proof_kind: status_name(kind).to_owned(), pending, in_progress }
        };
        let loaded: Vec<_> = status.circuits.iter().filter(|circuit| circuit.loaded).collect();
        let circuits = loaded.iter().map(|circuit| wire::SrsStatus {
            circuit_id: circuit.name.parse::<CircuitId>().map_or_else(|_| circuit.name.clone(), |id| id.to_string()),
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
            uptime_seconds: self.started.elapsed().as_secs(),
            pinned_memory_bytes: status.memory_used_bytes,
            pinned_memory_limit_bytes: status.memory_budget_bytes,
        }
    }

    fn metrics(&self) -> wire::GetMetricsResponse {
        wire::GetMetricsResponse { prometheus_text: self.prover.metrics() }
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
        let is_serving = self.prover.is_ready() && !self.jobs.is_closed();
        let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        Ok(wire::HealthCheckResponse { status: status.into() })
    }

    fn engine(&self) -> Result<Arc<Engine>, Status> {
        self.prover.wait_for_engine().ok_or_else(|| Code::Unavailable.because("the daemon is stopping"))
    }
}

fn encode(answer: Result<impl Message, Status>) -> Result<Vec<u8>, Status> {
    answer.map(|message| message.encode_to_vec())
}

fn decode<T: Message + Default>(call: &Call) -> Result<T, Status> {
    T::decode(&call.message[..]).map_err(undecodable)
}

fn undecodable(error: prost::DecodeError) -> Status {
    Code::InvalidArgument.because(error)
}

fn circuit(id: &str) -> Result<CircuitId, Status> {
    id.parse().map_err(|problem: String| Code::InvalidArgument.because(problem))
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

/// What there is of field 1, if the message starts with it.
fn first_field(mut message: &[u8]) -> Option<&[u8]> {
    decode_key(&mut message).ok().filter(|key| *key == (1, WireType::LengthDelimited))?;
    let length = decode_varint(&mut message).ok()?;
    Some(&message[..message.len().min(length as usize)])
}

/// `proof_kind`, from the start of a `SubmitProofRequest`.
fn peek_kind(mut start: &[u8]) -> Option<u64> {
    loop {
        match decode_key(&mut start).ok()? {
            (2, WireType::Varint) => return decode_varint(&mut start).ok(),
            (tag, wire_type) => skip_field(wire_type, tag, &mut start, DecodeContext::default()).ok()?,
        }
    }
}

fn check_field_count(message: &[u8], is_wrapped: bool) -> Result<(), Status> {
    fn count(mut message: &[u8], is_wrapped: bool) -> Result<usize, prost::DecodeError> {
        let mut fields = 0;
        while !message.is_empty() && fields <= MAX_FIELDS {
            fields += 1 + first_field(message).filter(|_| is_wrapped).map_or(Ok(0), |inner| count(inner, false))?;
            let (tag, wire_type) = decode_key(&mut message)?;
            skip_field(wire_type, tag, &mut message, DecodeContext::default())?;
        }
        Ok(fields)
    }
    match count(message, is_wrapped).map_err(undecodable)? {
        ..=MAX_FIELDS => Ok(()),
        _ => Err(Code::InvalidArgument.because(format!("the request has more than {MAX_FIELDS} vanilla proofs"))),
    }
}

fn order(submit: wire::SubmitProofRequest) -> Result<Order, Status> {
    let mut payload = SubmitRequest::default();
    payload.proof_kind = submit.proof_kind;
    payload.sector_size = submit.sector_size;
    payload.registered_proof = submit.registered_proof;
    payload.vanilla_proof = submit.vanilla_proof;
    payload.vanilla_proofs = submit.vanilla_proofs;
    payload.sector_number = submit.sector_number;
    payload.miner_id = submit.miner_id;
    payload.randomness = submit.randomness;
    payload.partition_index = submit.partition_index;
    payload.comm_r_old = submit.comm_r_old;
    payload.comm_r_new = submit.comm_r_new;
    payload.comm_d_new = submit.comm_d_new;

    let unknown = || Code::InvalidArgument.because(format!("proof_kind is {}, and must be 1 to 4", submit.proof_kind));
    let kind = payload.kind().ok_or_else(unknown)?;
    let priority = match (wire::Priority::try_from(submit.priority), kind) {
        (Ok(wire::Priority::Critical), _) | (Ok(wire::Priority::Unspecified), Kind::Winning) => Priority::Critical,
        (Ok(wire::Priority::High), _) | (Ok(wire::Priority::Unspecified), Kind::Window) => Priority::High,
        (Ok(wire::Priority::Low), _) => Priority::Low,
        _ => Priority::Normal,
    };
    Ok(Order { request_id: submit.request_id, kind, priority, payload })
}

/// The job's result, once it has one or `timeout` is over.
fn wait(job: &Job, dropped: &Receiver<()>, timeout: Option<Duration>) -> Result<wire::AwaitProofResponse, Status> {
    select! {
        recv(job.ended) -> _ => {}
        recv(timeout.map_or_else(channel::never, channel::after)) -> _ => {}
        recv(dropped) -> _ => return Err(Code::Cancelled.because("the call was dropped")),
    }
    let mut response = wire::AwaitProofResponse { job_id: job.id.clone(), ..Default::default() };
    let Some(outcome) = job.outcome() else {
        response.set_status(Ending::Timeout);
        return Ok(response);
    };
    response.total_ms = millis(outcome.total);
    match &outcome.result {
        Ok(proof) => {
            let timings = proof.timings();
            response.set_status(Ending::Completed);
            response.proof = proof.bytes().to_vec();
            response.queue_wait_ms = millis(outcome.total.saturating_sub(timings.total) + timings.queued);
            response.srs_load_ms = millis(timings.loading);
            response.synthesis_ms = millis(timings.synthesis);
            response.gpu_compute_ms = millis(timings.kernels());
        }
        Err(error) => {
            response.set_status(if *error == Error::Cancelled { Ending::Cancelled } else { Ending::Failed });
            response.error_message = error.to_string();
            if let Error::BadSectors { sectors, .. } = error {
                response.bad_sectors.clone_from(sectors);
            }
        }
    }
    Ok(response)
}

fn device_status(device: &DeviceStatus, jobs: &[Arc<Job>]) -> wire::GpuStatus {
    let job =
        jobs.iter().find(|job| job.in_engine().is_some_and(|running| device.job.as_deref() == Some(running.id())));
    wire::GpuStatus {
        ordinal: device.ordinal.unwrap_or(0),
        name: format!("{}{}", device.name, if device.in_service { "" } else { " (out of service)" }),
        vram_total_bytes: device.total_bytes,
        vram_free_bytes: device.budget_bytes.min(device.total_bytes).saturating_sub(device.used_bytes),
        current_job_id: job.map(|job| job.id.clone()).unwrap_or_default(),
        current_proof_kind: job.map(|job| status_name(job.kind)).unwrap_or_default().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(kind: ProofKind, proofs: usize) -> wire::ProveRequest {
        let (request_id, vanilla_proofs) = ("wdpost-1000-0-[1 2]".to_owned(), vec![vec![7]; proofs]);
        let submit =
            wire::SubmitProofRequest { request_id, proof_kind: kind.into(), vanilla_proofs, ..Default::default() };
        wire::ProveRequest { submit: Some(submit) }
    }

    #[test]
    fn the_start_of_a_message_tells_its_kind() {
        let message = request(ProofKind::WindowPostPartition, 1000).encode_to_vec();
        assert_eq!(first_field(&message[..64]).and_then(peek_kind), Some(3));
        assert_eq!(first_field(&message[..10]).and_then(peek_kind), None);
    }

    #[test]
    fn entries_are_counted_before_they_are_decoded() {
        let check = |proofs| check_field_count(&request(ProofKind::WinningPost, proofs).encode_to_vec(), true);
        assert_eq!((check(100_000), check(MAX_FIELDS).unwrap_err().code), (Ok(()), Code::InvalidArgument));
    }
}
