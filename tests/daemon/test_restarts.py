"""A restart costs no proof."""

import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import grpc
import proving_pb2 as pb
import pytest
from harness import PATIENCE, PROGRAM, Daemon, Sample, code_of, eventually

# Under this budget a WindowPoSt's witness takes ten minutes. A WinningPoSt is never held back.
SLOW = {"RINGPROVER_BANDWIDTH": "1KB/s"}
AS_SYSTEMD = ("sh", "-c", 'exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec "$@"', "sh")


@pytest.fixture
def path():
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "new", "prover.sock")


def test_a_draining_daemon_keeps_its_jobs_and_takes_only_posts(tmp_path, samples):
    with Daemon(tmp_path / "log", "--metrics", "127.0.0.1:0", "--grace", int(PATIENCE), **SLOW) as daemon:
        eventually(daemon.is_serving)
        assert daemon.get("/healthz")[0] == 200
        call = daemon.start_proving(samples["window"].request())
        eventually(daemon.unfinished)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.process.terminate()
        daemon.logged("stopping")
        assert daemon.get("/healthz")[0] == 503 and not daemon.is_serving()
        assert code_of(lambda: daemon.submit(samples["snap"].request())) == grpc.StatusCode.UNAVAILABLE
        sealing = daemon.start_proving(samples["snap"].request())
        assert samples["winning"].accepts(daemon.prove(samples["winning"].request()))
        late = daemon.start_proving(samples["window"].request("late"))
        daemon.logged(",JOB_START,late~")
        assert call.cancel()
        daemon.logged("was cancelled")
        for _ in range(2):
            assert samples["winning"].accepts(daemon.prove(samples["winning"].request()))
        assert not sealing.done(), "its next attempt would be refused too"
        assert late.cancel() and sealing.code() == grpc.StatusCode.UNAVAILABLE
        assert daemon.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("is_unix", [False, True])
def test_a_connected_client_moves_to_the_successor(tmp_path, path, samples, is_unix):
    with Daemon(tmp_path / "old", listen=f"unix://{path}" if is_unix else "127.0.0.1:0", **SLOW) as old:
        call = old.start_proving(samples["window"].request())
        eventually(old.unfinished)
        old.process.terminate()
        old.logged("stopping")
        with Daemon(tmp_path / "new", listen=old.address) as new:
            assert samples["window"].accepts(old.prove(samples["window"].request("moved")))
            new.logged('"moved~.* was proved')
            old.process.terminate()
            assert call.result().result.status == pb.AwaitProofResponse.CANCELLED
            assert old.process.wait(PATIENCE) == 0
            assert path.exists() == is_unix and eventually(new.is_serving)


def test_with_socket_activation_calls_wait_for_each_daemon(tmp_path, path, samples):
    path.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as listener, grpc.insecure_channel(f"unix://{path}") as channel:
        listener.bind(str(path))
        listener.listen()
        prove = channel.unary_unary("/cuzk.v1.ProvingEngine/Prove")
        for _ in range(2):
            call = prove.future(pb.ProveRequest(submit=samples["window"].request()).SerializeToString())
            with Daemon(tmp_path / "log", listen=None, prefix=AS_SYSTEMD, options={"stdin": listener}) as daemon:
                assert samples["window"].accepts(pb.ProveResponse.FromString(call.result(PATIENCE)).result)
                daemon.process.terminate()
                assert daemon.process.wait(PATIENCE) == 0 and path.exists()


def test_a_soak_with_restarts_loses_nothing(folder):
    inputs = [Sample.make(folder, "window", seed).path for seed in range(1, 4)]
    soak = [f"{os.environ['CLIENTS']}/go-client", "soak", "-program", PROGRAM, "-jobs", "48", "-restarts", "3"]
    ended = subprocess.run([*soak, *inputs], capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert ended.returncode == 0 and "3 restarts" in ended.stdout, ended.stdout + ended.stderr
