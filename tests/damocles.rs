//! `ringprover processor`, started by Damocles's own client, and judged by Filecoin's verifier.

mod common;

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use common::MINER;
use filecoin_proofs_api::RegisteredPoStProof::{self, StackedDrgWindow2KiBV1_2, StackedDrgWinning2KiBV1};
use filecoin_proofs_api::RegisteredSealProof::StackedDrg2KiBV1_1;
use filecoin_proofs_api::{PublicReplicaInfo, SectorId, post, seal};
use ringprover::filecoin::{self, Input, Kind, SectorSize, prover_id};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vc_processors::core::ext::{BoxedFinalizeHook, BoxedPrepareHook, ProducerBuilder};
use vc_processors::core::{Processor, Task};

const PROGRAM: &str = env!("CARGO_BIN_EXE_ringprover");
const SEED: [u8; 32] = [9; 32];

/// A task of the kind with this number. Damocles's own types would need OpenCL.
#[derive(Debug, Serialize, Deserialize)]
struct Json<const KIND: usize>(Value);

impl<const KIND: usize> Task for Json<KIND> {
    const STAGE: &'static str = ["c2", "snap_prove", "window_post", "winning_post"][KIND];
    type Output = Value;
}

fn start<const KIND: usize>() -> impl Fn(Value) -> anyhow::Result<Value> {
    common::config(Kind::ALL[KIND]);
    let arguments = vec!["processor".to_owned(), Json::<KIND>::STAGE.to_owned()];
    let builder =
        ProducerBuilder::<BoxedPrepareHook<Json<KIND>>, BoxedFinalizeHook<Json<KIND>>>::new(PROGRAM.into(), arguments);
    let builder = builder
        .inherit_envs(true)
        .env("RINGPROVER_TIMELINE".into(), "off".into())
        .env("RUST_LOG".into(), "error".into());
    let producer = builder.stable_timeout(Duration::from_secs(60)).spawn::<Json<KIND>>().unwrap();
    move |task| producer.process(Json(task))
}

fn from_base64(text: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap()
}

/// Sectors with their own files, as a PoSt's task and as the verifier's replicas.
fn sectors(
    folder: &Path,
    proof_type: RegisteredPoStProof,
    numbers: &[u64],
) -> (Value, BTreeMap<SectorId, PublicReplicaInfo>) {
    let (mut listed, mut public) = (Vec::new(), BTreeMap::new());
    for &number in numbers {
        let (cache, file) = (folder.join(number.to_string()), folder.join(format!("{number}.sealed")));
        if !cache.exists() {
            fs::create_dir(&cache).unwrap();
            fs::write(cache.join("comm_r"), seal::fauxrep(StackedDrg2KiBV1_1, &cache, &file).unwrap()).unwrap();
        }
        let comm_r: [u8; 32] = fs::read(cache.join("comm_r")).unwrap().try_into().unwrap();
        listed.push(json!({"sector_id": number, "comm_r": comm_r, "cache_dir": cache, "sealed_file": file}));
        public.insert(number.into(), PublicReplicaInfo::new(proof_type, comm_r));
    }
    (json!({"miner_id": MINER, "proof_type": proof_type, "seed": SEED, "replicas": listed}), public)
}

#[test]
fn c2() {
    let process = start::<0>();
    let commit = common::seal(StackedDrg2KiBV1_1, 5);
    let task = |sector| json!({"c1out": commit, "prover_id": prover_id(MINER), "sector_id": sector, "miner_id": MINER});
    assert!(process(task(6)).unwrap_err().to_string().contains("miner and sector"));
    let proof: Vec<u8> = serde_json::from_value(process(task(5)).unwrap()["proof"].take()).unwrap();
    let seal::SealCommitPhase1Output { registered_proof, comm_r, comm_d, ticket, seed, .. } = commit;
    assert!(
        seal::verify_seal(registered_proof, comm_r, comm_d, prover_id(MINER), 5.into(), ticket, seed, &proof).unwrap()
    );
}

#[test]
fn snap_prove() {
    let process = start::<1>();
    let sample = filecoin::sample(Kind::Snap, SectorSize::KiB2, 0, &|_, _, _| ()).unwrap();
    let fields: Value = serde_json::from_slice(&sample).unwrap();
    let proofs: Vec<_> = fields["vanilla_proofs"].as_array().unwrap().iter().map(from_base64).collect();
    let mut task = json!({"registered_proof": "StackedDrg2KiBV1", "vannilla_proofs": proofs});
    for name in ["comm_r_old", "comm_r_new", "comm_d_new"] {
        task[name] = json!(from_base64(&fields[name]));
    }
    let proof: Vec<u8> = serde_json::from_value(process(task).unwrap()).unwrap();
    assert_eq!(filecoin::verify(&Input::parse(&sample, None, None).unwrap(), &proof), Ok(true));
}

#[test]
fn window_post_with_a_skipped_sector_and_then_with_faulty_ones() {
    let (process, folder) = (start::<2>(), tempfile::tempdir().unwrap());
    // Sector 3 stands a second time for one that is skipped.
    let (task, public) = sectors(folder.path(), StackedDrgWindow2KiBV1_2, &[8, 9, 3, 3, 5, 12]);
    let output = process(task.clone()).unwrap();
    let proof = from_base64(&output["proofs"][0]);
    assert_eq!((proof.len(), &output["faults"]), (3 * 192, &json!([])));
    assert!(post::verify_window_post(&SEED, &[(StackedDrgWindow2KiBV1_2, &proof)], &public, prover_id(MINER)).unwrap());

    fs::remove_file(folder.path().join("5.sealed")).unwrap();
    fs::write(folder.path().join("12.sealed"), [1; 2048]).unwrap();
    assert_eq!(process(task).unwrap(), json!({"proofs": [], "faults": [5, 12]}));
}

#[test]
fn winning_post() {
    let (process, folder) = (start::<3>(), tempfile::tempdir().unwrap());
    let (task, public) = sectors(folder.path(), StackedDrgWinning2KiBV1, &[4]);
    let proof = from_base64(&process(task).unwrap()["proofs"][0]);
    assert!(post::verify_winning_post(&SEED, &proof, &public, prover_id(MINER)).unwrap());
}

#[test]
fn every_line_is_answered_even_without_an_engine() {
    common::config(Kind::Window);
    let folder = tempfile::tempdir().unwrap();
    let good = json!({"id": 5, "task": sectors(folder.path(), StackedDrgWindow2KiBV1_2, &[4]).0});
    let long = format!(r#"{{"id":3,"task":"{}"}}"#, "x".repeat(9000));
    let lines = format!("{{\"id\":1,\"task\":{{}}}}\r\n\n{{\"id\": 2,\"task\n{long}\nwhat\n{good}");
    let mut command = Command::new(PROGRAM);
    command.args(["processor", "window_post", "--max-message", "8KiB"]).env("RINGPROVER_NODES", "63");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
    let out = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let answers = out.strip_prefix("window_post processor ready\n").unwrap().lines();
    let mut answers: Vec<Value> = answers.map(|line| serde_json::from_str(line).unwrap()).collect();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    let expected =
        [(0, "no task"), (1, "missing field"), (2, "no task"), (3, "--max-message"), (5, "RINGPROVER_NODES")];
    assert_eq!(answers.len(), expected.len(), "{out}");
    for (answer, (id, words)) in answers.iter().zip(expected) {
        assert!(answer["id"] == id && answer["err_msg"].as_str().unwrap().contains(words), "{answer}");
    }
}

#[test]
fn a_sector_whose_read_hangs_holds_up_no_other_task() {
    common::config(Kind::Window);
    let folder = tempfile::tempdir().unwrap();
    let [hanging, good] =
        [4, 5].map(|id| json!({"id": id, "task": sectors(folder.path(), StackedDrgWindow2KiBV1_2, &[id]).0}));
    // Opening a pipe waits for its writer.
    let file = folder.path().join("4/p_aux");
    assert!(fs::remove_file(&file).is_ok() && Command::new("mkfifo").arg(&file).status().unwrap().success());
    let mut command = Command::new(PROGRAM);
    command.args(["processor", "window_post"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    writeln!(child.stdin.take().unwrap(), "{hanging}\n{good}").unwrap();
    let (lines, (sender, answer)) = (BufReader::new(child.stdout.take().unwrap()).lines(), mpsc::channel());
    std::thread::spawn(move || sender.send({ lines }.nth(1)));
    let answer = answer.recv_timeout(Duration::from_secs(600));
    child.kill().and_then(|()| child.wait()).unwrap();
    let answer: Value = serde_json::from_str(&answer.unwrap().unwrap().unwrap()).unwrap();
    assert_eq!((&answer["id"], &answer["output"]["faults"]), (&json!(5), &json!([])));
}
