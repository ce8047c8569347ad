//! Each stage's task and output, as Damocles spells them.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use filecoin_proofs_api::{PoStType, PrivateReplicaInfo, RegisteredPoStProof, RegisteredUpdateProof};
use rayon::ThreadPoolBuilder;
use ringprover::filecoin::{Kind, prover_id};
use ringprover::internal;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::curio::messages::SubmitProofRequest;
use crate::curio::request::number_of;
use crate::host::job::Failure;
use crate::route::Proved;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Stage {
    C2,
    SnapProve,
    WindowPost,
    WinningPost,
}

#[derive(Deserialize)]
struct Commit<'a> {
    #[serde(borrow)]
    c1out: &'a RawValue,
    prover_id: [u8; 32],
    sector_id: u64,
}

#[derive(Deserialize)]
struct Snap {
    registered_proof: RegisteredUpdateProof,
    #[serde(rename = "vannilla_proofs")]
    vanilla_proofs: Vec<Vec<u8>>,
    comm_r_old: [u8; 32],
    comm_r_new: [u8; 32],
    comm_d_new: [u8; 32],
}

#[derive(Deserialize)]
struct PoSt {
    miner_id: u64,
    proof_type: RegisteredPoStProof,
    seed: [u8; 32],
    replicas: Vec<Replica>,
}

#[derive(Deserialize)]
struct Replica {
    sector_id: u64,
    comm_r: [u8; 32],
    cache_dir: PathBuf,
    sealed_file: PathBuf,
}

impl Stage {
    /// For a PoSt, this reads the sectors' files.
    pub(super) fn request(self, task: &str) -> Result<SubmitProofRequest> {
        let unfit = "the task is not one of this stage";
        match self {
            Self::C2 => commit(serde_json::from_str(task).context(unfit)?),
            Self::SnapProve => Ok(snap(serde_json::from_str(task).context(unfit)?)),
            Self::WindowPost => post(serde_json::from_str(task).context(unfit)?, Kind::Window),
            Self::WinningPost => post(serde_json::from_str(task).context(unfit)?, Kind::Winning),
        }
    }

    /// A WindowPoSt's bad sectors are no failure: the manager asks again without them.
    pub(super) fn output(self, proved: Proved) -> Result<Value, Failure> {
        Ok(match (self, proved) {
            (Self::WindowPost, Err(failure)) if !failure.bad_sectors.is_empty() => {
                json!({"proofs": [], "faults": failure.bad_sectors})
            }
            (Self::C2, proved) => json!({"proof": proved?}),
            (Self::SnapProve, proved) => json!(proved?),
            (Self::WindowPost, proved) => json!({"proofs": [BASE64_STANDARD.encode(proved?)], "faults": []}),
            (Self::WinningPost, proved) => json!({"proofs": [BASE64_STANDARD.encode(proved?)]}),
        })
    }
}

fn commit(task: Commit) -> Result<SubmitProofRequest> {
    let miner_id = internal::miner_of(&task.prover_id).context("prover_id is no miner's")?;
    Ok(SubmitProofRequest {
        request_id: format!("c2-{miner_id}-{}", task.sector_id),
        proof_kind: number_of(Kind::PoRep),
        vanilla_proof: task.c1out.get().into(),
        sector_number: task.sector_id,
        miner_id,
        ..Default::default()
    })
}

fn snap(task: Snap) -> SubmitProofRequest {
    SubmitProofRequest {
        request_id: "snap".to_owned(),
        proof_kind: number_of(Kind::Snap),
        registered_proof: task.registered_proof as u64,
        vanilla_proofs: task.vanilla_proofs,
        comm_r_old: task.comm_r_old.into(),
        comm_r_new: task.comm_r_new.into(),
        comm_d_new: task.comm_d_new.into(),
        ..Default::default()
    }
}

fn post(PoSt { miner_id, proof_type, seed, replicas }: PoSt, kind: Kind) -> Result<SubmitProofRequest> {
    ensure!(
        (proof_type.typ() == PoStType::Window) == (kind == Kind::Window),
        "{proof_type:?} is no type of this stage"
    );
    ensure!(!replicas.is_empty(), "the task has no replica");
    // They come unsorted, with a good sector in the place of each skipped one. The map sorts them and drops repeats.
    let entry = |it: Replica| {
        (it.sector_id.into(), PrivateReplicaInfo::new(proof_type, it.comm_r, it.cache_dir, it.sealed_file))
    };
    let replicas = replicas.into_iter().map(entry).collect();
    let read = || internal::read_sectors(proof_type, &seed, &replicas, prover_id(miner_id));
    Ok(SubmitProofRequest {
        request_id: format!("{kind}-{miner_id}"),
        proof_kind: number_of(kind),
        registered_proof: proof_type as u64,
        // In a pool of its own, which a read that hangs may keep.
        vanilla_proofs: ThreadPoolBuilder::new().build()?.install(read)?,
        randomness: seed.into(),
        miner_id,
        ..Default::default()
    })
}
