"""Long queues, and whatever outside could hold the daemon up."""

import contextlib
import re
import shutil
import socket
import subprocess
import tempfile

import grpc
import proving_pb2 as pb
from harness import PATIENCE, Daemon, code_of, eventually, padded, run

# A WindowPoSt takes ten minutes, and the engine holds one at a time.
STUCK = {"RINGPROVER_BANDWIDTH": "1KB/s", "RINGPROVER_QUEUE": "16KiB"}


def with_priority(sample, name, priority):
    request = sample.request(name)
    request.priority = priority
    return request


def test_a_thousand_waiting_jobs_take_no_threads_and_hold_no_winning_post_up(tmp_path, samples):
    with Daemon(tmp_path / "log", **STUCK) as daemon:
        daemon.submit(samples["window"].request("first"))
        daemon.logged(",SYNTH_START,first~")
        threads, resident = daemon.threads(), daemon.resident_bytes()
        calls = [daemon.start_proving(samples["window"].request(str(number))) for number in range(1000)]
        eventually(lambda: daemon.unfinished() == 1001)
        eventually(lambda: daemon.threads() <= threads + 4)
        assert daemon.resident_bytes() < resident + (128 << 20)
        assert samples["winning"].accepts(daemon.prove(samples["winning"].request()))
        for call in calls:
            call.cancel()
        eventually(lambda: daemon.unfinished() == 1)


def test_priority_holds_among_jobs_that_wait_for_the_engine(tmp_path, samples):
    with Daemon(tmp_path / "log", **STUCK) as daemon:
        first = daemon.submit(with_priority(samples["window"], "first", pb.LOW))
        daemon.logged(",JOB_START,first~")
        for number in range(8):
            daemon.submit(with_priority(samples["window"], f"low-{number}", pb.LOW))
        daemon.submit(with_priority(samples["window"], "normal", pb.NORMAL))
        daemon.cancel(first)
        assert daemon.logged(r",JOB_START,first~(?s:.*?),JOB_START,([\w-]+)~") == "normal"


def test_small_requests_count_against_the_buffer(tmp_path, samples):
    with Daemon(tmp_path / "log", "--buffer", "16MiB", **STUCK) as daemon:
        taken = 0
        with contextlib.suppress(grpc.RpcError):
            for taken in range(900):
                daemon.stub.SubmitProof(
                    padded(samples["window"], 250_000, str(taken)).submit, timeout=2 if taken > 5 else PATIENCE
                )
        assert 4 < taken < (16 << 20) // 250_000
        assert samples["winning"].accepts(daemon.prove(samples["winning"].request()))


def test_what_is_kept_of_failed_jobs_is_bounded(daemon):
    c1 = b'{"registered_proof":"%s"}' % (b"x" * 1_000_000)
    request = pb.SubmitProofRequest(request_id="y" * 100_000, proof_kind=pb.POREP_SEAL_COMMIT, vanilla_proof=c1)
    result = daemon.prove(request)
    assert result.status == pb.AwaitProofResponse.FAILED and result.ByteSize() < 40_000


def test_advice_names_no_flag_of_another_command(daemon, samples):
    request = samples["porep"].request()
    request.miner_id += 1
    message = daemon.prove(request).error_message
    assert "miner" in message and "--" not in message


def test_an_unread_log_stops_neither_proofs_nor_the_end(tmp_path, samples):
    with tempfile.TemporaryDirectory() as folder:
        address, options = f"unix://{folder}/socket", {"stderr": subprocess.PIPE}
        with Daemon(tmp_path / "log", listen=address, address=address, options=options) as daemon:
            eventually(lambda: code_of(daemon.status) == grpc.StatusCode.OK)
            for number in range(4000):
                daemon.prove(pb.SubmitProofRequest(request_id=f"{number:200}", proof_kind=pb.WINNING_POST))
            assert samples["window"].accepts(daemon.prove(samples["window"].request()))
            metrics = daemon.stub.GetMetrics(pb.GetMetricsRequest()).prometheus_text
            assert re.search(r"\nringprover_log_dropped_lines_total [1-9]", metrics)
            daemon.process.terminate()
            assert daemon.process.wait(PATIENCE) == 0


def test_idle_and_slow_connections_leave_room_for_others(tmp_path, samples):
    limited = {"prefix": ("prlimit", "--nofile=256")}
    with Daemon(tmp_path / "log", "--metrics", "127.0.0.1:0", **limited) as daemon, contextlib.ExitStack() as stack:
        for address, count in [(daemon.address, 250), (daemon.logged(r"metrics on (\S+)\n"), 100)]:
            for _ in range(count):
                stack.enter_context(socket.create_connection(address.split(":"))).send(b"P")
        assert daemon.get("/metrics")[0] == 200
        assert samples["window"].accepts(daemon.prove(samples["window"].request()))


def test_a_loaded_key_outlives_damage_to_its_file(tmp_path, samples):
    keys = tmp_path / "keys"
    assert run("setup", "winning", "2KiB", "--dir", keys).returncode == 0
    with Daemon(tmp_path / "log", FIL_PROOFS_PARAMETER_CACHE=str(keys)) as daemon:
        eventually(daemon.is_serving)
        next(keys.glob("*.params")).write_bytes(b"cut")
        assert daemon.prove(samples["winning"].request()).status == pb.AwaitProofResponse.COMPLETED
        shutil.rmtree(keys)
        assert daemon.prove(samples["winning"].request()).status == pb.AwaitProofResponse.COMPLETED
