"""What an operator runs and watches beside the daemon."""

import json
import os
import re
import subprocess
from pathlib import Path

import grpc
from harness import Daemon, Sample, code_of, eventually, padded, run

MONITORING = Path("packaging/monitoring")


def status_of(daemon):
    return json.loads(run("status", "--connect", daemon.address, "--json").stdout)


def test_a_backlog_and_single_proofs_go_through_the_daemon(daemon, samples, folder, tmp_path):
    inputs, before = [Sample.make(folder, "window", seed).path for seed in (1, 2)], status_of(daemon)["completed"]
    (tmp_path / "bad.json").write_text("{}")
    ended = run("prove", *inputs, tmp_path / "bad.json", "--out", tmp_path, "--connect", daemon.address)
    assert ended.returncode == 2 and "bad.json" in ended.stderr
    run("prove", samples["window"].path, "-o", tmp_path / "window-0.proof", "--connect", daemon.address)
    for path in [*inputs, samples["window"].path]:
        assert run("verify", path, tmp_path / f"{path.stem}.proof").returncode == 0
    assert status_of(daemon)["completed"] == before + 3


def test_status_shows_a_job_and_keeps_its_name_as_text(tmp_path, samples):
    with Daemon(tmp_path / "log", RINGPROVER_BANDWIDTH="1KB/s") as daemon:
        daemon.submit(samples["window"].request("a\nb\x1b"))
        assert [job["kind"] for job in status_of(daemon)["jobs"]] == ["window"]
        assert r"a\nb\u{1b}~" in run("status", "--connect", daemon.address).stdout
    gone = run("status", "--connect", daemon.address)
    assert gone.returncode == 1 and "no daemon answers" in gone.stderr


def test_a_missing_key_is_shown_and_derived_when_idle(tmp_path, samples):
    flags, cache = ["--preload", "window-2k", "--metrics", "127.0.0.1:0"], str(tmp_path / "cache")
    with Daemon(tmp_path / "log", *flags, RINGPROVER_CACHE=cache) as daemon:
        eventually(daemon.is_serving)
        command = rf"RINGPROVER_CACHE={cache} .*params derive window 2KiB"
        assert daemon.logged(command) and re.search(command, run("status", "--connect", daemon.address).stdout)
        assert 'ringprover_derived_key{circuit="window-2k"} 0' in daemon.get("/metrics")[1]
    with Daemon(tmp_path / "log", *flags, "--derive", RINGPROVER_CACHE=cache) as daemon:
        daemon.logged("deriving the key")
        assert samples["window"].accepts(daemon.prove(samples["window"].request()))
        daemon.logged("window-2k now proves with its derived key")
        assert 'ringprover_derived_key{circuit="window-2k"} 1' in daemon.get("/metrics")[1]
        assert samples["window"].accepts(daemon.prove(samples["window"].request()))


def test_cuzks_file_is_read_and_flags_and_variables_win(tmp_path, samples):
    text = '[daemon]\nlisten = "127.0.0.2:0"\n[srs]\nparam_cache = "/nowhere"\npreload = ["wpost-2k"]\n'
    (tmp_path / "cuzk.toml").write_text(text + "[gpus]\ngpu_threads = 8\n[other]\nkey = 1", "utf-8-sig", newline="\r\n")
    flags = ["--config", tmp_path / "cuzk.toml", "--max-message", "1MiB"]
    with Daemon(tmp_path / "log", *flags, listen=None) as daemon:
        daemon.logged("warning: .*gpus.gpu_threads, other.key\n(?s:.*)info: ready")
        assert daemon.address.startswith("127.0.0.2:")
        assert "window-2k" in [circuit["circuit"] for circuit in status_of(daemon)["circuits"]]
        too_long = padded(samples["window"], (1 << 20) + 1, "long")
        assert code_of(lambda: daemon.stub.Prove(too_long)) == grpc.StatusCode.RESOURCE_EXHAUSTED
    with Daemon(tmp_path / "log", *flags) as daemon:
        assert daemon.address.startswith("127.0.0.1:")


def test_an_empty_folder_is_named_at_the_start(tmp_path):
    with Daemon(tmp_path / "log", FIL_PROOFS_PARAMETER_CACHE=str(tmp_path), RINGPROVER_TIMELINE="") as daemon:
        daemon.logged(f"error: there is no parameter file in {tmp_path}")
        daemon.logged("TIMELINE,")


def test_the_metrics_are_clean_and_have_all_that_the_rules_and_the_dashboard_name(daemon, samples):
    daemon.prove(samples["winning"].request())
    metrics, promtool = daemon.get("/metrics")[1], os.environ.get("PROMTOOL", "promtool")
    subprocess.run([promtool, "check", "metrics"], input=metrics, text=True, check=True)
    subprocess.run([promtool, "test", "rules", MONITORING / "alerts_test.yml"], check=True)
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    named = set(re.findall(r"ringprover_\w+", (MONITORING / "alerts.yml").read_text() + str(dashboard)))
    assert len(named) > 10 and not named - set(re.findall(r"^\w+", metrics, re.MULTILINE))
