#!/usr/bin/env python3
"""Times PoRep proofs through `ringprover serve` as `ringprover bench` times them directly. Needs only grpcio.

It starts a daemon on a free loopback port, makes one warm-up proof, keeps some Prove calls in flight on one
connection as Curio does, prints the figures as JSON, and stops the daemon.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc

COMPLETED = 1


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def encode(fields: dict[int, int | bytes]) -> bytes:
    """A protobuf message from its fields by number."""
    parts: list[bytes] = []
    for number, value in fields.items():
        if isinstance(value, int):
            parts += [varint(number << 3), varint(value)]
        else:
            parts += [varint(number << 3 | 2), varint(len(value)), value]
    return b"".join(parts)


def decode(message: bytes) -> tuple[dict[int, int], dict[int, bytes]]:
    """A message's integer fields, and its others."""
    rest = iter(message)

    def read_varint(byte: int) -> int:
        return byte if byte < 0x80 else byte & 0x7F | read_varint(next(rest)) << 7

    integers, others = {}, {}
    for byte in rest:
        key, value = read_varint(byte), read_varint(next(rest))
        if key & 7 == 0:
            integers[key >> 3] = value
        else:
            others[key >> 3] = bytes(next(rest) for _ in range(value))
    return integers, others


@contextmanager
def daemon(program: str, log: Path) -> Iterator[str]:
    """Runs a daemon, and gives its address."""
    command = [program, "serve", "--listen", "127.0.0.1:0", "--grace", "0"]
    with log.open("w") as stderr:
        # The port comes from a log line, which the caller's own filter might hide.
        # As in `bench`: any key will do, and the card is the daemon's own.
        variables = {"RINGPROVER_TEST_PARAMETERS": "allow", "RINGPROVER_VRAM": "all"} | dict(os.environ)
        process = subprocess.Popen(command, stderr=stderr, env=variables | {"RUST_LOG": "info"})
    try:
        while not (found := re.search(r"listening on (\S+)\n", log.read_text())):
            if process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.02)
        yield found[1]
    finally:
        process.terminate()
        process.wait()


def measure(address: str, arguments: argparse.Namespace) -> dict[str, object]:
    wrapper = arguments.input.read_bytes()
    sector = json.loads(wrapper)["SectorNum"]
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/cuzk.v1.ProvingEngine/Prove")

    def prove(name: object) -> tuple[bytes, float]:
        start = time.monotonic()
        # Each has its own id, so that the daemon joins none of them.
        submit = encode({1: f"porep-{name}".encode(), 2: 1, 5: 2, 10: wrapper, 20: sector, 21: arguments.miner})
        integers, others = decode(decode(call(encode({1: submit})))[1][1])
        if integers.get(2) != COMPLETED:
            sys.exit(f"proof {name} failed: {others.get(4, b'').decode()}")
        return others[3], time.monotonic() - start

    _, warm_up = prove("warm-up")
    start = time.monotonic()
    with ThreadPoolExecutor(arguments.in_flight) as pool:
        results = list(pool.map(prove, range(arguments.proofs)))
    elapsed = time.monotonic() - start
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        for index, (proof, _) in enumerate(results):
            (arguments.out / f"{index}.proof").write_bytes(proof)
    return {
        "proofs": len(results),
        "warm_up_seconds": warm_up,
        "seconds_per_proof": elapsed / len(results),
        "latency_seconds": [latency for _, latency in results],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path, help="a C1 output in lotus-bench's wrapper")
    parser.add_argument("-n", "--proofs", type=int, default=3)
    parser.add_argument("-j", "--in-flight", type=int, default=2)
    parser.add_argument("--miner", type=int, default=1000)
    parser.add_argument("--out", type=Path, help="a folder for 0.proof, 1.proof, ...")
    parser.add_argument("--log", type=Path, help="a file for the daemon's log and timeline")
    parser.add_argument("--program", default="target/release/ringprover")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        daemon(arguments.program, arguments.log or Path(scratch, "log")) as address,
    ):
        print(json.dumps(measure(address, arguments), indent=2))


if __name__ == "__main__":
    main()
