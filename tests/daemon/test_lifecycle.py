"""Where the daemon listens, whom it serves, and how it ends."""

import os
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import grpc
import proving_pb2 as pb
import pytest
from harness import PATIENCE, Daemon, Sample, Service, code_of, eventually, run

Samples = dict[str, Sample]


def test_a_unix_socket_is_private_exclusive_and_replaced_when_stale(tmp_path: Path, samples: Samples) -> None:
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "prover.sock")
        with Daemon(tmp_path / "killed.log", listen=f"unix://{path}"):
            assert stat.S_IMODE(path.stat().st_mode) == 0o660
            second = run("serve", "--listen", f"unix://{path}")
            assert second.returncode == 1 and "another daemon" in second.stderr
        assert path.exists()
        with Daemon(tmp_path / "log", listen=f"unix://{path}") as daemon:
            assert samples["window"].accepts(daemon.prove(samples["window"].request()))
            daemon.process.terminate()
            assert daemon.process.wait(PATIENCE) == 0 and not path.exists()


def test_only_allowed_peers_are_served(tmp_path: Path) -> None:
    for option in ("--listen", "--metrics"):
        refused = run("serve", option, "0.0.0.0:0")
        assert refused.returncode == 2 and "--allow" in refused.stderr
    with Daemon(tmp_path / "log", "--allow", "127.0.0.2") as daemon:
        assert code_of(daemon.status) == grpc.StatusCode.UNAVAILABLE
        daemon.logged("refused a connection from 127.0.0.1")
    with Daemon(tmp_path / "log", "--allow", "127.0.0.2", "--allow", "127.0.0.0/31") as daemon:
        assert code_of(daemon.status) == grpc.StatusCode.OK


def test_jobs_that_outlast_the_grace_are_cancelled(tmp_path: Path, samples: Samples) -> None:
    with Daemon(tmp_path / "log", "--grace", 0, RINGPROVER_BANDWIDTH="1KB/s") as daemon:
        call = daemon.start_proving(samples["window"].request())
        eventually(daemon.unfinished)
        daemon.process.send_signal(signal.SIGTERM)
        assert call.result().result.status == pb.AwaitProofResponse.CANCELLED
        assert daemon.process.wait(PATIENCE) == 0


def test_results_expire(tmp_path: Path, samples: Samples) -> None:
    with Daemon(tmp_path / "log", "--keep-results", 1) as daemon:
        result = daemon.prove(samples["window"].request(""))
        assert samples["window"].accepts(result)
        eventually(lambda: code_of(lambda: daemon.wait(result.job_id)) == grpc.StatusCode.NOT_FOUND)


def test_a_job_id_never_names_another_request(tmp_path: Path, folder: Path) -> None:
    with Daemon(tmp_path / "before") as daemon:
        earlier = daemon.submit(Sample.make(folder, "window", 1).request("same"))
    with Daemon(tmp_path / "after") as daemon:
        later = daemon.submit(Sample.make(folder, "window", 2).request("same"))
        assert Sample.make(folder, "window", 2).accepts(daemon.wait(later))
        assert code_of(lambda: daemon.wait(earlier)) == grpc.StatusCode.NOT_FOUND


def test_a_test_key_for_real_sectors_is_refused_at_the_start(tmp_path: Path) -> None:
    assert run("setup", "winning", "32GiB", "--dir", str(tmp_path)).returncode == 0
    with Daemon(tmp_path / "log", FIL_PROOFS_PARAMETER_CACHE=str(tmp_path)) as daemon:
        daemon.logged("error: .*params: .*RINGPROVER_TEST_PARAMETERS=allow(?s:.*)not ready for WinningPoSt")
        assert not daemon.is_serving()


def test_a_failed_preload_ends_the_daemon() -> None:
    failed = run("serve", "--listen", "127.0.0.1:0", "--preload", "snap-64g")
    assert failed.returncode == 1 and "cannot preload snap-64g" in failed.stderr


@pytest.mark.skipif("EMULATED" not in os.environ, reason="EMULATED names no folder with the emulator and a CUDA build")
@pytest.mark.parametrize("command", ["serve --listen 127.0.0.1:0", "processor c2"])
def test_the_loss_of_its_only_card_ends_a_service(tmp_path: Path, command: str) -> None:
    folder = os.environ["EMULATED"]
    variables = {"LD_LIBRARY_PATH": folder, "EMULATOR_LOST": "1", "RINGPROVER_BACKEND": "cuda"}
    log, options = tmp_path / "log", {"stdin": subprocess.PIPE}
    with Service(log, *command.split(), program=f"{folder}/ringprover", options=options, **variables) as service:
        assert service.process.wait(PATIENCE) == 1 and service.logged("error: .*has given up every card")


@pytest.mark.skipif("EMULATED" not in os.environ, reason="EMULATED names no folder with the emulator and a CUDA build")
@pytest.mark.parametrize(
    ("card_gib", "vram", "budget_gib", "is_borrowed"), [(22, "", 20, False), (22, "all", 22, False), (9, "", 9, True)]
)
def test_the_host_keeps_room_on_the_card(
    tmp_path: Path, card_gib: int, vram: str, budget_gib: int, is_borrowed: bool
) -> None:
    folder = os.environ["EMULATED"]
    variables = {"LD_LIBRARY_PATH": folder, "EMULATOR_MEMORY": str(card_gib << 30), "RINGPROVER_VRAM": vram}
    variables |= {"RINGPROVER_BACKEND": "cuda", "FIL_PROOFS_PARAMETER_CACHE": str(tmp_path)}
    with Daemon(tmp_path / "log", program=f"{folder}/ringprover", **variables) as daemon:
        eventually(daemon.is_serving)
        assert daemon.status().gpus[0].vram_free_bytes == budget_gib << 30
        assert ("RINGPROVER_VRAM=all" in daemon.log.read_text()) == is_borrowed


@pytest.mark.skipif("EMULATED" not in os.environ, reason="EMULATED names no folder with the emulator and a CUDA build")
def test_no_key_is_derived_in_memory_that_proofs_need(tmp_path: Path) -> None:
    assert run("setup", "window", "2KiB", "--dir", tmp_path).returncode == 0
    folder = os.environ["EMULATED"]
    variables = {"LD_LIBRARY_PATH": folder, "EMULATOR_MEMORY": str(9 << 30), "RINGPROVER_BACKEND": "cuda"}
    variables |= {"FIL_PROOFS_PARAMETER_CACHE": str(tmp_path)}
    flags = ["--preload", "window-2k", "--derive"]
    with Daemon(tmp_path / "log", *flags, program=f"{folder}/ringprover", **variables) as daemon:
        assert daemon.logged("no room to derive|deriving the key") == "no room to derive"


def test_once_ready_the_first_winning_post_waits_for_no_load(tmp_path: Path, samples: Samples) -> None:
    with Daemon(tmp_path / "log", RINGPROVER_CACHE=str(tmp_path / "empty")) as daemon:
        eventually(daemon.is_serving)
        assert samples["winning"].accepts(daemon.prove(samples["winning"].request("first")))
        daemon.logged(",JOB_END,first~")
    before, _, after = daemon.log.read_text().partition(",JOB_START,first~")
    assert "circuit=winning-2k,step=parameters" in before and ",LOAD," not in after


def test_it_is_not_ready_until_a_damaged_winning_file_is_repaired(tmp_path: Path) -> None:
    assert run("setup", "winning", "2KiB", "--dir", str(tmp_path)).returncode == 0
    (file,) = tmp_path.glob("*.params")
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    with Daemon(tmp_path / "log", FIL_PROOFS_PARAMETER_CACHE=str(tmp_path)) as daemon:
        daemon.logged("not ready for WinningPoSt")
        assert not daemon.is_serving()
        file.write_bytes(whole)
        daemon.stub.PreloadSRS(pb.PreloadSrsRequest(circuit_id="winning-2k"))
        assert daemon.is_serving()
