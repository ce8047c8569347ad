//! Any bytes as what a client sends after the preface. They go through HTTP/2, gRPC's framing and the real
//! service, whose engine has stopped, so that every request is decoded and none is proved.
//!
//! The first byte sets the size of the reads. With its top bit, stream 1 then gets more data than it may send
//! without credit.

use prost::Message;

use super::*;
use crate::curio::messages as wire;
use crate::curio::service::Daemon;
use crate::fuzz_driver;
use crate::host::Host;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FILLER_FRAMES: usize = 60;
const FILLER: &[u8] = &[0; 1 << 10];

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
}

fn headers(stream: u8, path: &str) -> Vec<u8> {
    let path = [&[4, path.len() as u8], path.as_bytes()].concat();
    let rest = b"\x01\x01x\x0f\x10\x10application/grpc\x00\x0cgrpc-timeout\x0310M";
    frame(1, 4, stream, &[b"\x83\x86", &path[..], rest].concat())
}

/// Tells whether a call was handed to the service.
fn converse(shared: &Arc<Shared>, reads: impl Iterator<Item = impl AsRef<[u8]>>) -> io::Result<bool> {
    let mut connection = Connection::new(Arc::clone(shared), Link::new()?)?;
    let mut has_called = false;
    for bytes in reads {
        connection.session.receive(bytes.as_ref())?;
        connection.handle_events()?;
        while Arc::strong_count(&connection.link) > 1 {
            thread::yield_now();
        }
        for (_, answer) in connection.link.handled.lock().iter() {
            assert_ne!(answer.as_ref().err().map(|status| status.code), Some(Code::Internal));
            has_called = true;
        }
        connection.collect_answers()?;
        connection.keep_time()?;
        connection.session.send(&mut Vec::new(), IO_BYTES)?;
        connection.handle_events()?;
        assert!(connection.streams.len() <= CALLS);
    }
    Ok(has_called)
}

fn seeds() -> Vec<Vec<u8>> {
    let path = |method: &str| format!("/cuzk.v1.ProvingEngine/{method}");
    let (job_id, circuit_id) = ("job".to_owned(), "wpost-2k".to_owned());
    let mut submit = wire::SubmitProofRequest { request_id: job_id.clone(), proof_kind: 3, ..Default::default() };
    (submit.vanilla_proofs, submit.randomness, submit.priority) = (vec![vec![7; 9]; 3], vec![1; 32], 2);
    let calls = [
        (path("Prove"), wire::ProveRequest { submit: Some(submit.clone()) }.encode_to_vec()),
        (path("SubmitProof"), submit.encode_to_vec()),
        (path("AwaitProof"), wire::AwaitProofRequest { job_id: job_id.clone(), timeout_ms: 1 }.encode_to_vec()),
        (path("CancelProof"), wire::CancelProofRequest { job_id }.encode_to_vec()),
        (path("PreloadSRS"), wire::PreloadSrsRequest { circuit_id: circuit_id.clone() }.encode_to_vec()),
        (path("EvictSRS"), wire::EvictSrsRequest { circuit_id }.encode_to_vec()),
        (path("GetStatus"), Vec::new()),
        (path("GetMetrics"), Vec::new()),
        ("/grpc.health.v1.Health/Check".to_owned(), Vec::new()),
    ];
    let settings = [frame(4, 0, 0, b""), frame(4, 1, 0, b"")].concat();
    let interleaved = calls.iter().map(|(path, message)| {
        let body = grpc::frame(message);
        let data = [frame(0, 0, 3, &body[..2]), frame(0, 1, 1, &body), frame(0, 1, 3, &body[2..])];
        [vec![3], settings.clone(), headers(1, path), headers(3, path), data.concat()].concat()
    });

    submit.vanilla_proofs = vec![vec![0; FILLER_FRAMES * FILLER.len()]];
    submit.randomness.clear();
    let long = grpc::frame(&wire::ProveRequest { submit: Some(submit) }.encode_to_vec());
    let start = frame(0, 0, 1, &long[..long.len() - FILLER_FRAMES * FILLER.len()]);
    interleaved.chain([[vec![0xff], settings.clone(), headers(1, &path("Prove")), start].concat()]).collect()
}

#[test]
fn fuzz_grpc() {
    let host = Host::new(Duration::ZERO).unwrap();
    host.stop();
    let service = Arc::new(Daemon::new(host));
    fuzz_driver::run(1000, &seeds(), move |bytes| {
        let Some((&mode, bytes)) = bytes.split_first() else { return false };
        let shared = Shared::new(service.clone(), 1 << 16, 1 << 20, Duration::from_secs(600));
        let frames = if mode < 0x80 { 0 } else { FILLER_FRAMES };
        let filler = (1..=frames).map(|number| frame(0, u8::from(number == frames), 1, FILLER));
        let reads = [PREFACE].into_iter().chain(bytes.chunks(1 + 8 * usize::from(mode & 0x7f))).map(<[u8]>::to_vec);
        let has_called = converse(&shared, reads.chain(filler));
        while Arc::strong_count(&shared) > 1 {
            thread::yield_now();
        }
        assert_eq!((shared.calls.load(SeqCst), shared.pools.0.each_ref().map(|pool| pool.used())), (0, [0; 4]));
        has_called.unwrap_or(false)
    });
}
