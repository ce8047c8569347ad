"""Three gRPC libraries, on both kinds of socket, with messages of the sizes at which flow control changes."""

import os
import subprocess
import tempfile

import grpc
import proving_pb2 as pb
import pytest
from harness import PATIENCE, Daemon, padded

# A frame, HTTP/2's first window, and the daemon's free bytes and steps of credit. A message has a prefix of five bytes.
WINDOWS = [8 << 10, 16 << 10, 65_535, 256 << 10, 4 << 20, (4 << 20) + (8 << 10), 8 << 20]
LENGTHS = [window + offset for window in WINDOWS for offset in (-6, -5, -4, 0, 1)]


@pytest.fixture(scope="module", params=["127.0.0.1:0", "unix://{}/socket"])
def own_daemon(request, tmp_path_factory):
    log = tmp_path_factory.mktemp("clients") / "log"
    with tempfile.TemporaryDirectory() as folder, Daemon(log, listen=request.param.format(folder)) as daemon:
        yield daemon


def of_length(length):
    """A request that fails at once, and whose last bytes come back in the answer's job id."""
    tail = pb.SubmitProofRequest(request_id=f"length-{length}").SerializeToString()
    for filler in range(length - 40, length):
        submit = pb.SubmitProofRequest(proof_kind=pb.WINNING_POST, vanilla_proof=bytes(filler)).SerializeToString()
        # A field of bytes with the number of `submit`.
        message = pb.SubmitProofRequest(request_id="x" * (len(submit) + len(tail))).SerializeToString()
        if len(message) == length:
            return message[: length - len(submit) - len(tail)] + submit + tail
    raise AssertionError(length)


@pytest.mark.parametrize("client", ["grpcio", "grpc-go", "tonic"])
def test_every_length_arrives_whole(own_daemon, samples, tmp_path, client):
    messages = [*map(of_length, LENGTHS), padded(samples["window"], 51_000_000, "c1-sized").SerializeToString()]
    if client == "grpcio":
        prove = own_daemon.channel.unary_unary("/cuzk.v1.ProvingEngine/Prove")
        answers = [prove(message, timeout=PATIENCE) for message in messages]
    else:
        files = [tmp_path / str(len(message)) for message in messages]
        for file, message in zip(files, messages, strict=True):
            file.write_bytes(message)
        program, *command = ["go-client", "call"] if client == "grpc-go" else ["tonic-call"]
        command = [f"{os.environ['CLIENTS']}/{program}", *command, own_daemon.address, *files]
        subprocess.run(command, timeout=PATIENCE, check=True)
        answers = [file.with_suffix(".answer").read_bytes() for file in files]
        for file in files:
            file.unlink()
    *results, large = [pb.ProveResponse.FromString(answer).result for answer in answers]
    assert [result.job_id.split("~")[0] for result in results] == [f"length-{length}" for length in LENGTHS]
    assert samples["window"].accepts(large)


def test_the_proof_type_decides_the_size(daemon, samples):
    request = samples["window"].request()
    request.sector_size = 32 << 30
    assert samples["window"].accepts(daemon.prove(request))


def test_a_compressed_call_is_told_what_is_accepted(daemon, samples):
    request = padded(samples["window"], 1 << 20, "compressed")
    with pytest.raises(grpc.RpcError) as refusal:
        daemon.stub.Prove(request, compression=grpc.Compression.Gzip, timeout=PATIENCE)
    assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED and "compress" in refusal.value.details()
