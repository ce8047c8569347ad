"""Large messages and clients that stall."""

import select
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import grpc
import h2.connection
import h2.events
import proving_pb2 as pb
from harness import PATIENCE, Daemon, Sample, code_of, eventually, padded

LIMIT = 256 << 20
Samples = dict[str, Sample]


class RawClient:
    """A connection on which a call can be left half sent."""

    def __init__(self, daemon: Daemon) -> None:
        host, port = daemon.address.split(":")
        self.socket = socket.create_connection((host, int(port)), timeout=PATIENCE)
        self.http = h2.connection.H2Connection()
        self.http.initiate_connection()

    def close(self) -> None:
        self.socket.close()

    def begin(self, length: int) -> int:
        """Sends a Prove call's length prefix, and a little of its message. Returns its stream."""
        stream = self.http.get_next_available_stream_id()
        target = [
            (":method", "POST"),
            (":scheme", "http"),
            (":authority", "x"),
            (":path", "/cuzk.v1.ProvingEngine/Prove"),
        ]
        self.http.send_headers(stream, [*target, ("content-type", "application/grpc")])
        self.http.send_data(stream, b"\0" + length.to_bytes(4, "big") + bytes(100))
        self.socket.sendall(self.http.data_to_send())
        return stream

    def send(self, stream: int, count: int) -> None:
        """Sends more of a message, as its credit comes."""
        while count:
            step = min(count, self.http.local_flow_control_window(stream), self.http.max_outbound_frame_size)
            # The daemon's settings may make the window negative.
            if step > 0:
                self.http.send_data(stream, bytes(step))
                count -= step
            else:
                self.http.receive_data(self.socket.recv(1 << 16))
            self.socket.sendall(self.http.data_to_send())

    def trickle(self, stream: int) -> int | None:
        """Sends one byte, unless the call has been answered with a status."""
        if select.select([self.socket], [], [], 0.1)[0]:
            for event in self.http.receive_data(self.socket.recv(1 << 16)):
                if isinstance(event, h2.events.ResponseReceived):
                    return int(dict(event.headers)[b"grpc-status"])
        self.send(stream, 1)
        return None

    def statuses(self) -> Iterator[int]:
        while data := self.socket.recv(1 << 16):
            for event in self.http.receive_data(data):
                if isinstance(event, h2.events.ResponseReceived):
                    yield int(dict(event.headers)[b"grpc-status"])


def test_the_longest_message_is_taken(daemon: Daemon, samples: Samples) -> None:
    response = daemon.stub.Prove(padded(samples["window"], LIMIT, "longest"), timeout=PATIENCE)
    assert samples["window"].accepts(response.result)


def test_a_longer_one_is_refused_from_its_prefix(daemon: Daemon, samples: Samples) -> None:
    with closing(RawClient(daemon)) as client:
        client.begin(LIMIT + 1)
        assert next(client.statuses()) == grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]
    too_long = padded(samples["window"], LIMIT + 1, "too long")
    assert code_of(lambda: daemon.stub.Prove(too_long, timeout=PATIENCE)) == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert daemon.is_serving()


def test_messages_larger_than_the_buffer_take_turns(tmp_path: Path, samples: Samples) -> None:
    with Daemon(tmp_path / "log", "--buffer", "8MiB") as daemon:
        requests = [padded(samples["window"], 20 << 20, f"large-{index}").submit for index in range(4)]
        calls = [daemon.start_proving(request) for request in requests]
        assert all(samples["window"].accepts(call.result().result) for call in calls)


def test_stalled_and_idle_clients_hold_nobody_up(tmp_path: Path, samples: Samples) -> None:
    with Daemon(tmp_path / "log", "--stall", 10 * int(PATIENCE)) as daemon, ExitStack() as clients:
        stalled = clients.enter_context(closing(RawClient(daemon)))
        for _ in range(250):
            stalled.begin(LIMIT)
        idle = [clients.enter_context(closing(RawClient(daemon))) for _ in range(300)]
        request = padded(samples["window"], 20 << 20, "live")
        # As an ordinary kind, it shares the stalled calls' buffers. That it is then refused does not matter.
        request.submit.proof_kind, request.submit.priority = pb.POREP_SEAL_COMMIT, pb.NORMAL
        assert daemon.prove(request.submit).status == pb.AwaitProofResponse.FAILED
        assert samples["window"].accepts(daemon.prove(samples["window"].request()))
        assert list(idle[0].statuses()) == [], "the connection that was idle longest has been closed"


def test_a_trickling_call_cannot_keep_a_full_buffer(tmp_path: Path, samples: Samples) -> None:
    with Daemon(tmp_path / "log", "--buffer", "1MiB", "--stall", 3) as daemon, closing(RawClient(daemon)) as client:
        stream = client.begin(LIMIT)
        client.send(stream, 3 << 20)
        request = padded(samples["window"], 4 << 20, "live").submit
        request.proof_kind, request.priority = pb.POREP_SEAL_COMMIT, pb.NORMAL
        call, deadline = daemon.start_proving(request), time.monotonic() + PATIENCE
        while (status := client.trickle(stream)) is None:
            assert time.monotonic() < deadline
        assert status == grpc.StatusCode.UNAVAILABLE.value[0]
        assert call.result().result.status == pb.AwaitProofResponse.FAILED


def test_a_stalled_call_is_ended(tmp_path: Path) -> None:
    with Daemon(tmp_path / "log", "--stall", 1) as daemon, closing(RawClient(daemon)) as client:
        client.begin(LIMIT)
        assert next(client.statuses()) == grpc.StatusCode.UNAVAILABLE.value[0]


def test_connections_give_their_descriptors_back_as_they_end(tmp_path):
    with Daemon(tmp_path / "log") as daemon:
        eventually(daemon.is_serving)
        before = daemon.descriptors()
        with ExitStack() as clients:
            for _ in range(20):
                clients.enter_context(closing(RawClient(daemon)))
            eventually(lambda: daemon.descriptors() >= before + 30)
        eventually(lambda: daemon.descriptors() <= before + 5)
