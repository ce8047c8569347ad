#!/usr/bin/env python3
"""Times C2s through `processor` or `lotus-worker` as `ringprover bench` times them directly. Needs no packages.

It makes one warm-up proof, keeps some tasks in flight, checks every proof with Filecoin's verifier afterwards, and
prints the figures as JSON.
"""

import argparse
import base64
import itertools
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "daemon"))
from miner import Miner, encode, post

T = TypeVar("T")
Prove = Callable[[], bytes]

MINER, PROVER_ID = 1000, [0xE8, 7] + [0] * 30
# As in `bench`: any key will do, and the card is the prover's own.
VARIABLES = {"RINGPROVER_TEST_PARAMETERS": "allow", "RINGPROVER_VRAM": "all", "RINGPROVER_TIMELINE": "off"} | os.environ


def await_value(probe: Callable[[], T | None], process: subprocess.Popen[bytes]) -> T:
    while not (value := probe()):
        if process.poll() is not None:
            sys.exit("the prover has ended")
        time.sleep(0.002)
    return value


@contextmanager
def damocles(program: str, wrapper: dict[str, Any]) -> Iterator[Prove]:
    owner = json.dumps({"prover_id": PROVER_ID, "sector_id": wrapper["SectorNum"], "miner_id": MINER}).encode()
    task = b'{"c1out":%s,%s' % (base64.b64decode(wrapper["Phase1Out"]), owner[1:])
    answers: dict[int, Any] = {}
    ids, writing, pipe = itertools.count(), threading.Lock(), subprocess.PIPE
    with subprocess.Popen([program, "processor", "c2"], stdin=pipe, stdout=pipe, env=VARIABLES) as process:
        tasks, lines = process.stdin, process.stdout
        assert tasks and lines and lines.readline() == b"c2 processor ready\n"
        read = ((answer["id"], answer) for answer in map(json.loads, lines))
        threading.Thread(target=answers.update, args=[read], daemon=True).start()

        def prove() -> bytes:
            with writing:
                number = next(ids)
                tasks.writelines([b'{"id":%d,"task":' % number, task, b"}\n"])
                tasks.flush()
            answer = await_value(lambda: answers.get(number), process)
            return bytes(answer["output"]["proof"]) if answer["output"] else sys.exit(answer["err_msg"])

        yield prove
        tasks.close()
        process.wait()


@contextmanager
def lotus(program: str, wrapper: dict[str, Any]) -> Iterator[Prove]:
    seal_type = 5 + [2 << 10, 8 << 20, 512 << 20, 32 << 30, 64 << 30].index(wrapper["SectorSize"])
    sector = {"ID": {"Miner": MINER, "Number": wrapper["SectorNum"]}, "ProofType": seal_type}
    call, command = (
        encode("SealCommit2", sector, wrapper["Phase1Out"]),
        [program, "lotus-worker", "--listen=127.0.0.1:0"],
    )
    with Miner() as miner, subprocess.Popen(command, env=VARIABLES | {"MINER_API_INFO": miner.info}) as process:
        url = await_value(lambda: miner.workers.get("seal/v0/commit/2"), process)

        def prove() -> bytes:
            call_id = json.loads(post(url, call)[1])["result"]["ID"]
            _, proof, error = await_value(lambda: miner.returns.get(call_id), process)
            return base64.b64decode(proof) if proof else sys.exit(error["Message"])

        try:
            yield prove
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host", choices=["damocles", "lotus"])
    parser.add_argument("input", type=Path, help="miner 1000's C1 output, in lotus-bench's wrapper")
    parser.add_argument("-n", "--proofs", type=int, default=3)
    parser.add_argument("-j", "--in-flight", type=int, default=2)
    parser.add_argument("--program", default="target/release/ringprover")
    arguments = parser.parse_args()
    host = damocles if arguments.host == "damocles" else lotus
    with host(arguments.program, json.loads(arguments.input.read_bytes())) as prove:
        prove()
        start = time.monotonic()
        with ThreadPoolExecutor(arguments.in_flight) as pool:
            timed = list(pool.map(lambda _: (prove(), time.monotonic() - start), range(arguments.proofs)))
    for proof, _ in timed:
        verify = [arguments.program, "verify", arguments.input, "-"]
        subprocess.run(verify, input=proof, env=VARIABLES, stdout=subprocess.DEVNULL, check=True)
    ends = sorted(round(end, 3) for _, end in timed)
    print(json.dumps({"verified": len(ends), "seconds_per_proof": ends[-1] / len(ends), "ended_at_seconds": ends}))


if __name__ == "__main__":
    main()
