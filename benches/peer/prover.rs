//! `peer-prover INPUT PARTITIONS OUTPUT` proves a sector's first partitions with Filecoin's own crates, and
//! prints the seconds that this took. All ten at once would need over 200 GiB at 32 GiB.
//!
//! Built by supraseal/Cargo.toml it uses supraseal-c2, and built with the product it uses the CPU.

use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use filecoin_proofs::{MerkleTreeTrait, VanillaSealProof, seal_commit_phase2_circuit_proofs};
use filecoin_proofs_api::seal::{self, SealCommitPhase1Output};

fn prove<Tree>(c1: &SealCommitPhase1Output, vanilla: &[Vec<VanillaSealProof<Tree>>], count: usize) -> Result<Vec<u8>>
where
    Tree: MerkleTreeTrait<Hasher = filecoin_proofs::DefaultTreeHasher> + 'static,
{
    ensure!((1..=vanilla.len()).contains(&count), "the input has {} partitions", vanilla.len());
    let SealCommitPhase1Output { comm_r, comm_d, replica_id, seed, ticket, .. } = *c1;
    let vanilla_proofs = vanilla[..count].to_vec();
    let part = filecoin_proofs::SealCommitPhase1Output { vanilla_proofs, comm_r, comm_d, replica_id, seed, ticket };
    // The sector's number only goes into the log.
    Ok(seal_commit_phase2_circuit_proofs(&c1.registered_proof.as_v1_config(), part, 0.into())?.proof)
}

fn main() -> Result<()> {
    let [input, count, output] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        bail!("usage: peer-prover INPUT PARTITIONS OUTPUT");
    };
    let wrapper: serde_json::Value = serde_json::from_slice(&fs::read(input)?)?;
    let c1 = BASE64_STANDARD.decode(wrapper["Phase1Out"].as_str().context("the input has no Phase1Out")?)?;
    let (c1, count): (SealCommitPhase1Output, usize) = (serde_json::from_slice(&c1)?, count.parse()?);

    let start = Instant::now();
    let proofs = match &c1.vanilla_proofs {
        seal::VanillaSealProof::StackedDrg2KiBV1(vanilla) => prove(&c1, vanilla, count)?,
        seal::VanillaSealProof::StackedDrg32GiBV1(vanilla) => prove(&c1, vanilla, count)?,
        _ => bail!("the sector must have 2 KiB or 32 GiB"),
    };
    println!("{}", start.elapsed().as_secs_f64());
    Ok(fs::write(output, proofs)?)
}
