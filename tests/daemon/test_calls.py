"""Every call and every kind, as Curio and its operators use them."""

import re
from pathlib import Path

import grpc
import proving_pb2 as pb
import pytest
from harness import KINDS, PATIENCE, Daemon, Sample, code_of, eventually, run

Result = pb.AwaitProofResponse
Samples = dict[str, Sample]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_proved(daemon: Daemon, samples: Samples, kind: str) -> None:
    request, before = samples[kind].request(), daemon.status().total_proofs_completed
    if kind == "snap":
        request.sector_size = 0  # As from the proof market.
    result = daemon.prove(request)
    assert samples[kind].accepts(result)
    assert result.job_id.startswith(f"{request.request_id}~")
    assert result.total_ms >= result.gpu_compute_ms > 0
    assert daemon.status().total_proofs_completed == before + 1


def test_six_window_posts_under_one_id_get_their_own_proofs(daemon: Daemon, folder: Path) -> None:
    partitions = [Sample.make(folder, "window", seed) for seed in range(1, 7)]
    calls = [daemon.start_proving(sample.request("wdpost-1000-0-[1 2 3 4 5 6 7 8]")) for sample in partitions]
    results = [call.result().result for call in calls]
    assert all(sample.accepts(result) for sample, result in zip(partitions, results, strict=True))
    assert not partitions[0].accepts(results[1])
    assert len({result.job_id for result in results}) == 6


def test_identical_requests_are_one_job_until_the_last_caller_leaves(daemon: Daemon, samples: Samples) -> None:
    request = samples["winning"].request("twins")
    request.priority = pb.LOW
    # A PoRep holds the twins back until both have arrived.
    ahead = daemon.submit(samples["porep"].request("ahead"))
    eventually(lambda: daemon.status().gpus[0].current_job_id == ahead)
    call = daemon.start_proving(request)
    eventually(lambda: daemon.unfinished() == 2)
    twins = daemon.submit(request)
    assert daemon.unfinished() == 2
    call.cancel()
    daemon.cancel(ahead)
    assert samples["winning"].accepts(daemon.wait(twins))
    assert len(re.findall(r",JOB_START,twins~", daemon.log.read_text())) == 1


def test_a_submitted_job_is_shown_awaited_and_cancelled(daemon: Daemon, samples: Samples) -> None:
    first, second = (daemon.stub.SubmitProof(samples["porep"].request(name)) for name in ("first", "second"))
    assert (first.queue_position, second.queue_position) == (0, 1)
    assert daemon.wait(second.job_id, timeout_ms=1).status == Result.TIMEOUT

    status = eventually(lambda: now if (now := daemon.status()).gpus[0].current_job_id else None)
    assert status.gpus[0].current_proof_kind == "porep-c2"
    queues = {queue.proof_kind: queue for queue in status.queues}
    assert set(queues) == {"porep-c2", "snap-update", "window-post", "winning-post"}
    assert queues["porep-c2"].in_progress >= 1
    assert queues["porep-c2"].pending + queues["porep-c2"].in_progress == 2
    assert {srs.circuit_id: srs.ref_count for srs in status.loaded_srs}["porep-2k"] >= 1
    assert 0 < status.pinned_memory_bytes <= status.pinned_memory_limit_bytes
    in_use = code_of(lambda: daemon.stub.EvictSRS(pb.EvictSrsRequest(circuit_id="porep-2k")))
    assert in_use == grpc.StatusCode.FAILED_PRECONDITION

    names = ("first", second.job_id, first.job_id, first.job_id)
    assert [daemon.cancel(name) for name in names] == [False, True, True, False]
    assert daemon.wait(first.job_id).status == Result.CANCELLED
    assert code_of(lambda: daemon.wait("unknown")) == grpc.StatusCode.NOT_FOUND


@pytest.mark.parametrize("how", ["cancel", "deadline", "disconnect"])
def test_a_dropped_call_cancels_its_job(tmp_path: Path, samples: Samples, how: str) -> None:
    request = pb.ProveRequest(submit=samples["window"].request(how)).SerializeToString()
    # Under this budget the witness would take ten minutes.
    with Daemon(tmp_path / "log", RINGPROVER_BANDWIDTH="1KB/s") as daemon:
        eventually(daemon.is_serving)
        with daemon.connect() as channel:
            prove: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/cuzk.v1.ProvingEngine/Prove")
            call = prove.future(request, timeout=8 if how == "deadline" else PATIENCE)
            job_id = daemon.logged(rf",JOB_START,({how}~\w+)#")
            if how == "cancel":
                call.cancel()
            if how != "disconnect":
                eventually(lambda: daemon.unfinished() == 0)
        assert daemon.wait(job_id).status == Result.CANCELLED
        assert daemon.logged(rf",JOB_END,{job_id}#\d+,outcome=(\w+),") == "cancelled"


def test_bad_payloads_fail_their_own_jobs(daemon: Daemon, samples: Samples) -> None:
    wrong_miner, swapped, empty, garbage = (samples[kind].request("bad") for kind in KINDS)
    wrong_miner.miner_id += 1
    swapped.comm_r_old, swapped.comm_r_new = swapped.comm_r_new, swapped.comm_r_old
    del empty.vanilla_proofs[:]
    garbage.vanilla_proofs[0] = b"\xff" * 100
    before = daemon.status().total_proofs_failed
    for request in (wrong_miner, swapped, empty, garbage):
        result = daemon.prove(request)
        assert (result.status, result.proof) == (Result.FAILED, b"")
        assert result.error_message.startswith("bad input")
    assert daemon.status().total_proofs_failed == before + 4


def test_every_bad_sector_is_named(daemon: Daemon, samples: Samples) -> None:
    request = samples["window"].request()
    for index, proof in enumerate(request.vanilla_proofs):
        # The lowest byte of a sibling hash on the first challenge's path.
        request.vanilla_proofs[index] = proof[:140] + bytes([proof[140] ^ 1]) + proof[141:]
    result = daemon.prove(request)
    assert result.status == Result.FAILED
    assert list(result.bad_sectors) == [int.from_bytes(proof[:8], "little") for proof in request.vanilla_proofs]


def test_malformed_calls_get_their_status(daemon: Daemon) -> None:
    def call(method: str, message: bytes) -> grpc.StatusCode:
        raw: grpc.UnaryUnaryMultiCallable[bytes, bytes] = daemon.channel.unary_unary(f"/cuzk.v1.ProvingEngine/{method}")
        return code_of(lambda: raw(message))

    for method, message in [("Prove", b""), ("Prove", b"\x0a\x02\x10\x05"), ("SubmitProof", b""), ("Prove", b"\xff")]:
        assert call(method, message) == grpc.StatusCode.INVALID_ARGUMENT
    assert call("PreloadSRS", b"\x0a\x01x") == grpc.StatusCode.INVALID_ARGUMENT
    assert call("PreloadSrs", b"") == grpc.StatusCode.UNIMPLEMENTED
    assert daemon.is_serving("cuzk.v1.ProvingEngine")
    assert code_of(lambda: daemon.is_serving("other")) == grpc.StatusCode.NOT_FOUND


def test_parameters_are_preloaded_and_evicted(daemon: Daemon) -> None:
    def loaded() -> dict[str, int]:
        return {srs.circuit_id: srs.size_bytes for srs in daemon.status().loaded_srs}

    preload, evict = pb.PreloadSrsRequest(circuit_id="wpost-2k"), pb.EvictSrsRequest(circuit_id="wpost-2k")
    assert "winning-2k" in loaded()
    daemon.stub.PreloadSRS(preload)
    assert daemon.stub.PreloadSRS(preload).already_loaded
    size, evicted = loaded()["wpost-2k"], daemon.stub.EvictSRS(evict)
    assert evicted.was_loaded and evicted.freed_bytes == size > 0
    assert "wpost-2k" not in loaded() and not daemon.stub.EvictSRS(evict).was_loaded
    assert not daemon.stub.PreloadSRS(preload).already_loaded
    missing = code_of(lambda: daemon.stub.PreloadSRS(pb.PreloadSrsRequest(circuit_id="snap-64g")))
    assert missing == grpc.StatusCode.FAILED_PRECONDITION


def test_metrics_are_served_both_ways(daemon: Daemon, samples: Samples) -> None:
    daemon.prove(samples["window"].request())
    line = f"\ncuzk_proofs_completed_total {daemon.status().total_proofs_completed}\n"
    assert line in daemon.stub.GetMetrics(pb.GetMetricsRequest()).prometheus_text
    assert line in daemon.get("/metrics")[1] and daemon.get("/")[0] == 404


def test_the_log_is_a_timeline_that_an_id_cannot_forge(daemon: Daemon, samples: Samples) -> None:
    request = samples["window"].request("x\nTIMELINE,1,GPU_START,forged,worker=77,partition=0\n")
    assert daemon.prove(request).status == Result.COMPLETED
    daemon.logged(r"forged.* was proved")
    chart = run("waterfall", daemon.log).stdout
    assert "by kernel time" in chart and "worker 0" in chart and "worker 77" not in chart


def test_a_dropped_call_and_its_repeat_never_run_together(tmp_path: Path, samples: Samples) -> None:
    request = samples["window"].request("again")
    # Under this budget a WindowPoSt's witness would take ten minutes. A WinningPoSt is never held back.
    with Daemon(tmp_path / "log", RINGPROVER_BANDWIDTH="1KB/s") as daemon:
        dropped = daemon.start_proving(request)
        daemon.logged(",SYNTH_START,again~")
        dropped.cancel()
        repeat = daemon.start_proving(request)
        assert samples["winning"].accepts(daemon.prove(samples["winning"].request()))
        assert daemon.unfinished() == 1
        repeat.cancel()
        eventually(lambda: daemon.unfinished() == 0)
    # The repeat joins the job or follows its end, by which of the two messages comes first.
    events = re.findall(r",JOB_(START|END),again~", daemon.log.read_text())
    assert re.fullmatch("START(ENDSTART)?(END)?", "".join(events))
