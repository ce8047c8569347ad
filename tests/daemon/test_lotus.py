"""`lotus-worker` under a stand-in miner."""

import json
import os
from base64 import b32encode, b64decode, b64encode

import proving_pb2 as pb
import pytest
from harness import MINER, PATIENCE, Service, eventually
from miner import READERS_TOKEN, Miner, call, encode, post

C2, SNAP = "seal/v0/commit/2", "seal/v0/provereplicaupdate/2"
WINDOW, WINNING = "post/v0/windowproof", "post/v0/winningproof"


class Worker(Service):
    def __init__(self, log, miner, *flags, **variables):
        variables = {"MINER_API_INFO": miner.info, "RUST_LOG": "trace"} | variables
        super().__init__(log, "lotus-worker", "--listen", "127.0.0.1:0", *flags, **variables)

    def __exit__(self, *_):
        super().__exit__()
        assert "secret" not in self.log.read_text()


@pytest.fixture(scope="module")
def miner(tmp_path_factory):
    log = tmp_path_factory.mktemp("lotus") / "log"
    with Miner() as miner, Worker(log, miner, "--tasks", "c2,snap,window,winning", "--max-message", "4MiB") as worker:
        worker.logged("joined")
        yield miner


def text(data):
    return b64encode(data).decode()


def accepts(sample, proof):
    return sample.accepts(pb.AwaitProofResponse(status=pb.AwaitProofResponse.COMPLETED, proof=b64decode(proof)))


def sector_ref(number):
    return {"ID": {"Miner": MINER, "Number": number}, "ProofType": 5}


def start_snap(miner, sample):
    request, prefixes = sample.request(), ["0182e20381e80220", "0182e20381e80220", "0181e203922020"]
    commitments = zip(prefixes, [request.comm_r_old, request.comm_r_new, request.comm_d_new], strict=True)
    cids = [
        {"/": "b" + b32encode(bytes.fromhex(head) + rest).decode().lower().strip("=")} for head, rest in commitments
    ]
    return call(miner.workers[SNAP], "ProveReplicaUpdate2", sector_ref(7), *cids, [*map(text, request.vanilla_proofs)])


def returned(miner, call_id):
    return eventually(lambda: miner.returns.get(call_id["ID"]))


def challenge(miner, sample):
    """Stores a PoSt's vanilla proofs, and gives its type, miner, sectors and randomness."""
    request = sample.request()
    miner.vanilla = {int.from_bytes(proof[:8], "little"): proof for proof in request.vanilla_proofs}
    sectors = [{"SealProof": 5, "SectorNumber": number, "Challenge": [1], "Update": False} for number in miner.vanilla]
    return request.registered_proof, MINER, sectors, text(request.randomness)


def test_each_post_is_a_worker_of_its_own_with_small_needs(miner):
    assert len({call(url, "Session") for url in miner.workers.values()}) == 3
    assert miner.workers[C2] == miner.workers[SNAP] and call(miner.workers[C2], "Paths") == []
    for task, info in miner.declared.items():
        needs = info["Resources"]["Resources"][task]
        assert set(needs) == set(map(str, range(20))) and needs["8"]["MaxMemory"] < 1 << 30


def test_a_c2_is_proved_and_a_bad_one_fails_alone(miner, samples):
    wrapper = json.loads(samples["porep"].path.read_text())
    ref = sector_ref(wrapper["SectorNum"])
    bad, good = (call(miner.workers[C2], "SealCommit2", ref, c1) for c1 in (text(b"{"), wrapper["Phase1Out"]))
    assert good["Sector"] == ref["ID"] and returned(miner, bad)[1] is None
    assert "bad input" in returned(miner, bad)[2]["Message"]
    method, proof, error = returned(miner, good)
    assert (method, error) == ("ReturnSealCommit2", None) and accepts(samples["porep"], proof)


def test_posts_are_proved_and_all_bad_sectors_skipped(miner, samples):
    (result,) = call(miner.workers[WINNING], "GenerateWinningPoSt", *challenge(miner, samples["winning"]))
    assert accepts(samples["winning"], result["ProofBytes"])

    *head, randomness = challenge(miner, samples["window"])
    result = call(miner.workers[WINDOW], "GenerateWindowPoSt", *head, 0, randomness)
    assert result["Skipped"] is None and accepts(samples["window"], result["PoStProofs"]["ProofBytes"])
    (missing, _), (damaged, proof) = miner.vanilla.items()
    for skipped, vanilla in [([missing], proof), ([missing, damaged], proof[:140] + bytes(8) + proof[148:])]:
        miner.vanilla = {damaged: vanilla}
        result = call(miner.workers[WINDOW], "GenerateWindowPoSt", *head, 0, randomness)
        assert result["Skipped"] == [{"Miner": MINER, "Number": number} for number in skipped]


def test_calls_without_admin_rights_too_long_or_malformed_are_refused(miner):
    url = miner.workers[C2]
    assert [post(url, encode("Version"), token)[0] for token in ("secret-forged", READERS_TOKEN, "")] == [401] * 3
    for body, words in [(bytes(5 << 20), "--max-message"), (b"{", "JSON-RPC"), (encode("SealCommit2"), "parameters")]:
        assert words in json.loads(post(url, body)[1])["error"]["message"]


@pytest.mark.parametrize(("info", "code"), [("secret-wrong:http://127.0.0.1:{}", 1), ("secret-alone", 2)])
def test_a_wrong_token_of_its_own_ends_it(miner, tmp_path, info, code):
    with Worker(tmp_path / "log", miner, MINER_API_INFO=info.format(miner.server_port)) as worker:
        assert worker.process.wait(PATIENCE) == code and worker.logged("error: .*MINER_API_INFO")


def test_a_call_outlives_its_worker_and_its_miner(tmp_path, samples, daemon):
    with Miner() as first, Worker(tmp_path / "killed", first, RINGPROVER_BANDWIDTH="1KB/s") as worker:
        worker.logged("joined")
        call_id = start_snap(first, samples["snap"])
    with Worker(tmp_path / "log", first, "--connect", daemon.address) as worker:
        worker.logged("a result waits for the miner")
        for _ in range(2):
            with Miner(first.server_port) as later:
                eventually(lambda: later.workers)
                if call_id:
                    method, proof, _ = returned(later, call_id)
                    assert method == "ReturnProveReplicaUpdate2" and accepts(samples["snap"], proof)
                call_id = None
        worker.process.terminate()
        assert worker.process.wait(PATIENCE) == 0 and worker.logged("stopping")


def test_the_provers_own_fault_is_not_counted_against_the_sector(tmp_path, samples):
    keys = tmp_path / "keys"
    with Miner() as miner, Worker(tmp_path / "log", miner, FIL_PROOFS_PARAMETER_CACHE=str(keys)) as worker:
        worker.logged("joined")
        call_id = start_snap(miner, samples["snap"])
        worker.logged("sector 7 stays open.*not found")
        keys.symlink_to(os.environ["FIL_PROOFS_PARAMETER_CACHE"])
        _, proof, error = returned(miner, call_id)
        assert error is None and accepts(samples["snap"], proof)


def test_a_worker_that_leaves_a_failed_call_behind_says_so(tmp_path, samples):
    elsewhere = {"FIL_PROOFS_PARAMETER_CACHE": str(tmp_path / "keys"), "RINGPROVER_CACHE": str(tmp_path / "cache")}
    with Miner() as miner, Worker(tmp_path / "log", miner, **elsewhere) as worker:
        worker.logged("joined")
        start_snap(miner, samples["snap"])
        worker.logged("stays open")
        worker.process.terminate()
        assert worker.process.wait(PATIENCE) == 0 and worker.logged("the miner still waits for: 1;")


def test_a_worker_declares_no_cards_before_its_daemon_answers(tmp_path):
    with Miner() as miner, Worker(tmp_path / "log", miner, "--connect", f"unix://{tmp_path}/absent") as worker:
        assert worker.logged("waiting to join the miner: the daemon") and not miner.workers


def test_a_post_worker_answers_until_the_miner_has_seen_it_leave(tmp_path, samples):
    with Miner() as miner, Worker(tmp_path / "log", miner, "--tasks", "window") as worker:
        worker.logged("joined")
        worker.process.terminate()
        worker.logged("stopping")
        *head, randomness = challenge(miner, samples["window"])
        result = call(miner.workers[WINDOW], "GenerateWindowPoSt", *head, 0, randomness)
        assert worker.process.wait(PATIENCE) == 0 and accepts(samples["window"], result["PoStProofs"]["ProofBytes"])
