"""Runs the program, and builds the requests that Curio would send it."""

from __future__ import annotations

import http.client
import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import grpc
import proving_pb2 as pb
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from proving_pb2_grpc import ProvingEngineStub

T = TypeVar("T")

PROGRAM = os.environ["PROGRAM_UNDER_TEST"]
KINDS = ("porep", "snap", "window", "winning")
MINER = 1000
# Only a hang lasts this long.
PATIENCE = float(os.environ.get("PATIENCE", 600))


def run(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)


def eventually(probe: Callable[[], T | None]) -> T:
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


@dataclass(frozen=True)
class Sample:
    """A 2 KiB input."""

    kind: str
    path: Path

    @staticmethod
    def make(folder: Path, kind: str, seed: int = 0) -> Sample:
        path = folder / f"{kind}-{seed}.json"
        if not path.exists():
            made = run("sample", kind, "2KiB", "--seed", seed, "-o", path)
            assert made.returncode == 0, made.stderr
        return Sample(kind, path)

    def request(self, request_id: str | None = None) -> pb.SubmitProofRequest:
        """The fields that Curio sets for this kind, and no others."""
        content = self.path.read_bytes()
        if self.kind == "porep":
            sector = json.loads(content)["SectorNum"]
            request = pb.SubmitProofRequest(
                proof_kind=pb.POREP_SEAL_COMMIT, registered_proof=5, vanilla_proof=content, sector_number=sector
            )
        else:
            request = json_format.Parse(content, pb.SubmitProofRequest())
        randomness = request.randomness[:8]
        curio_id, request.priority = {
            "porep": (f"porep-{MINER}-{request.sector_number}", pb.NORMAL),
            "snap": (f"snap-{MINER}-{request.sector_number}", pb.NORMAL),
            "window": (f"wdpost-{MINER}-0-[{' '.join(map(str, randomness))}]", pb.HIGH),
            "winning": (f"winpost-{MINER}-{randomness.hex()}", pb.CRITICAL),
        }[self.kind]
        request.request_id = curio_id if request_id is None else request_id
        request.miner_id, request.sector_size = MINER, 2048
        return request

    def accepts(self, result: pb.AwaitProofResponse) -> bool:
        """Whether Filecoin's verifier takes the result as this input's proof."""
        assert result.status == pb.AwaitProofResponse.COMPLETED, result
        proof = self.path.with_suffix(".proof")
        proof.write_bytes(result.proof)
        return run("verify", self.path, proof).returncode == 0


class Service:
    """A running command that logs to a file. `prefix` starts it, and `options` go to `Popen`."""

    def __init__(self, log, *arguments, program=PROGRAM, prefix=(), options=None, **variables):
        self.log = log
        with log.open("w") as stderr:
            options = {"stderr": stderr, "env": os.environ | variables} | (options or {})
            self.process = subprocess.Popen([*prefix, program, *map(str, arguments)], **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        assert not re.search(r"\(at \S+\.rs:", self.log.read_text()), "it panicked"

    def logged(self, pattern: str) -> str:
        """Waits for a line, and gives the pattern's last group or else all that it matched."""

        def probe() -> re.Match[str] | None:
            has_ended, log = self.process.poll() is not None, self.log.read_text()
            found = re.search(pattern, log)
            assert found or not has_ended, log
            return found

        found = eventually(probe)
        return found[found.lastindex or 0]

    def get(self, path):
        """The status and the text of a page on the port for monitoring."""
        client = http.client.HTTPConnection(self.logged(r"metrics on (\S+)\n"), timeout=PATIENCE)
        client.request("GET", path)
        with client.getresponse() as response:
            return response.status, response.read().decode()

    def threads(self):
        return len(os.listdir(f"/proc/{self.process.pid}/task"))

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def resident_bytes(self):
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class Daemon(Service):
    """A running `ringprover serve`, and one channel to it, as Curio has."""

    def __init__(self, log, *arguments, listen="127.0.0.1:0", address=None, **others):
        super().__init__(log, "serve", *(("--listen", listen) if listen else ()), *arguments, **others)
        self.address = address or self.logged(r"listening on (\S+)\n")
        self.channel = self.connect()
        self.stub = ProvingEngineStub(self.channel)

    def __exit__(self, *_):
        self.channel.close()
        super().__exit__()

    def connect(self) -> grpc.Channel:
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        return grpc.insecure_channel(self.address, options)

    def prove(self, request: pb.SubmitProofRequest) -> pb.AwaitProofResponse:
        response: pb.ProveResponse = self.stub.Prove(pb.ProveRequest(submit=request), timeout=PATIENCE)
        return response.result

    def start_proving(self, request: pb.SubmitProofRequest) -> grpc.Future[pb.ProveResponse]:
        call: grpc.Future[pb.ProveResponse] = self.stub.Prove.future(pb.ProveRequest(submit=request), timeout=PATIENCE)
        return call

    def submit(self, request: pb.SubmitProofRequest) -> str:
        return str(self.stub.SubmitProof(request, timeout=PATIENCE).job_id)

    def wait(self, job_id: str, timeout_ms: int = 0) -> pb.AwaitProofResponse:
        request = pb.AwaitProofRequest(job_id=job_id, timeout_ms=timeout_ms)
        result: pb.AwaitProofResponse = self.stub.AwaitProof(request, timeout=PATIENCE)
        return result

    def cancel(self, job_id: str) -> bool:
        return bool(self.stub.CancelProof(pb.CancelProofRequest(job_id=job_id), timeout=PATIENCE).was_running)

    def status(self) -> pb.GetStatusResponse:
        status: pb.GetStatusResponse = self.stub.GetStatus(pb.GetStatusRequest(), timeout=PATIENCE)
        return status

    def unfinished(self) -> int:
        """The sum that Curio would subtract from MaxPending."""
        return sum(queue.pending + queue.in_progress for queue in self.status().queues)

    def is_serving(self, service: str = "") -> bool:
        check = health_pb2_grpc.HealthStub(self.channel).Check
        response = check(health_pb2.HealthCheckRequest(service=service), timeout=PATIENCE)
        return bool(response.status == health_pb2.HealthCheckResponse.SERVING)


def code_of(call: Callable[[], object]) -> grpc.StatusCode:
    try:
        call()
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


def padded(sample: Sample, length: int, request_id: str) -> pb.ProveRequest:
    """A valid request of exactly that length, filled up with a field that its kind does not use."""
    request = pb.ProveRequest(submit=sample.request(request_id))
    request.submit.vanilla_proof = bytes(length - request.ByteSize() - 100)
    request.submit.vanilla_proof += bytes(length - request.ByteSize())
    assert request.ByteSize() == length
    return request
