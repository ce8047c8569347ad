"""The field numbers that Curio's client was built with. The other tests take theirs from our own .proto."""

import proving_pb2 as pb

FIELDS = {
    "SubmitProofRequest": "request_id:1 proof_kind:2 sector_size:3 registered_proof:4 priority:5 vanilla_proof:10 "
    "vanilla_proofs:11 sector_number:20 miner_id:21 randomness:22 partition_index:23 comm_r_old:30 comm_r_new:31 "
    "comm_d_new:32",
    "ProveRequest": "submit:1",
    "ProveResponse": "result:1",
    "AwaitProofResponse": "job_id:1 status:2 proof:3 error_message:4 queue_wait_ms:10 srs_load_ms:11 synthesis_ms:12 "
    "gpu_compute_ms:13 total_ms:14",
    "GetStatusResponse": "queues:3",
    "QueueStatus": "proof_kind:1 pending:2 in_progress:3",
}


def test_what_curio_sends_and_reads_keeps_its_numbers() -> None:
    for message, fields in FIELDS.items():
        for name, number in (field.split(":") for field in fields.split()):
            assert pb.DESCRIPTOR.message_types_by_name[message].fields_by_name[name].number == int(number)
    assert [pb.POREP_SEAL_COMMIT, pb.SNAP_DEALS_UPDATE, pb.WINDOW_POST_PARTITION, pb.WINNING_POST] == [1, 2, 3, 4]
    assert [pb.LOW, pb.NORMAL, pb.HIGH, pb.CRITICAL] == [1, 2, 3, 4]
    assert [pb.AwaitProofResponse.COMPLETED, pb.AwaitProofResponse.FAILED] == [1, 2]
