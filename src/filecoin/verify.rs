//! Filecoin's own verifier.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::Path;

use bellperson::groth16::aggregate::AggregateProof;
use bellperson::groth16::{Proof, VerifyingKey, prepare_verifying_key, verify_proof};
use blstrs::{Bls12, Scalar};
use filecoin_proofs_api::{ApiVersion, PublicReplicaInfo, post, seal, update};
use storage_proofs_core::parameter_cache::parameter_cache_dir;

use super::input::{Input, Proofs};
use super::kind::Kind;
use super::porep::PoRep;
use super::porep::aggregate::Aggregator;
use super::post::PoSt;
use super::vanilla::Vanilla;
use super::{published, source};
use crate::config::{Config, crates};
use crate::error::{Error, Result};
use crate::sys::files::resolved;

const PROOF_BYTES: usize = 192;

/// Whether Filecoin's verifier accepts `proof` for what `input` claims.
///
/// The `.vk` file is in the folder that their settings name, and Filecoin's crates keep it once they have read it. A non-interactive PoRep may be aggregated or not.
///
/// # Errors
/// If the key is missing or damaged, or the proof has the wrong length. At 32 and 64 GiB also if Filecoin has not
/// published the key, unless the environment has `RINGPROVER_TEST_PARAMETERS=allow`.
pub fn verify(input: &Input, proof: &[u8]) -> Result<bool> {
    verify_allowing(input, proof, Config::test_parameters_from_env()?)
}

/// [`verify`], with the parameter folder and the rule for test keys of `config`.
///
/// Filecoin's crates cannot be given a second folder. For one that is not theirs, or if they cannot run, the proof goes to bellperson's verifier,
/// which their calls end in, with the public inputs that this crate computes.
///
/// # Errors
/// As [`verify`].
pub fn verify_with(config: &Config, input: &Input, proof: &[u8]) -> Result<bool> {
    verify_in(&config.parameter_dir, input, proof, config.test_parameters)
}

/// [`verify`], with `test_parameters` in place of that variable.
pub fn verify_allowing(input: &Input, proof: &[u8], test_parameters: bool) -> Result<bool> {
    verify_in(&crates::parameter_dir()?.unwrap_or(Config::default().parameter_dir), input, proof, test_parameters)
}

fn verify_in(dir: &Path, input: &Input, proof: &[u8], test_parameters: bool) -> Result<bool> {
    // They also take an exclusive lock on the key, which NFS refuses.
    let can_lock =
        |file: &Path| File::open(file).is_ok_and(|file| !matches!(file.try_lock(), Err(TryLockError::Error(_))));
    let key_file = source::circuit(input.kind(), input.size(), dir).parameters().with_extension("vk");
    let is_theirs =
        crates::require_usable().is_ok() && resolved(dir) == resolved(&parameter_cache_dir()) && can_lock(&key_file);
    let inputs = || (0..input.partitions()).map(|at| input.vanilla().public_inputs(at)).collect::<Result<Vec<_>>>();
    // The crates would write a missing key into the folder, and would not name a damaged one.
    let vk = published::verifying_key(&key_file, input.size(), test_parameters)?;
    let (partitions, expected) = (input.partitions(), input.partitions() * PROOF_BYTES);
    if let Proofs::PoRep(porep) = &*input.proofs
        && porep.scheme.is_non_interactive()
        && proof.len() != expected
    {
        let (aggregator, mut rest) = (Aggregator::open(dir, input.size(), partitions, test_parameters)?, proof);
        let is_whole = |it: &AggregateProof<Bls12>| it.tmipp.gipa.nproofs as usize == partitions.next_power_of_two();
        let Some(aggregate) = AggregateProof::read(&mut rest).ok().filter(|it| is_whole(it) && rest.is_empty()) else {
            return Ok(false);
        };
        if !is_theirs {
            return Ok(aggregator.verifies(&vk, porep.public.comm_r, &aggregate, &inputs()?));
        }
    } else if proof.len() != expected {
        return Err(Error::Input(format!(
            "the proof has {} bytes, and a {} {} proof of this input has {expected}; check that the two belong together",
            proof.len(),
            input.size(),
            input.kind()
        )));
    } else if Proof::<Bls12>::read_many(proof, partitions).is_err() {
        return Ok(false);
    }

    let verdict = match &*input.proofs {
        _ if !is_theirs => verify_partitions(&vk, proof, &inputs()?),
        Proofs::PoRep(porep) => verify_porep(porep, &vk, proof),
        Proofs::PoSt(post) => verify_post(post, &vk, proof),
        Proofs::Snap(snap) => {
            let [old, new, data] = [snap.comm_r_old, snap.comm_r_new, snap.comm_d_new].map(|value| value.to_bytes_le());
            update::verify_empty_sector_update_proof(snap.scheme.size.update_type(), proof, old, new, data)
        }
    };
    verdict.map_err(|error| Error::Parameters {
        path: key_file,
        problem: format!("Filecoin's verifier cannot judge the proof with it ({error:#})"),
    })
}

fn verify_porep(porep: &PoRep, vk: &VerifyingKey<Bls12>, proof: &[u8]) -> anyhow::Result<bool> {
    let (prover, sector) = porep.owner.ok_or_else(|| anyhow::anyhow!("the miner is not known"))?;
    let (proof_type, public) = (porep.scheme.proof_type, &porep.public);
    let (comm_r, comm_d) = (public.comm_r.to_bytes_le(), public.comm_d.to_bytes_le());
    if porep.scheme.is_non_interactive() && proof.len() == porep.partitions() * PROOF_BYTES {
        let inputs =
            seal::get_seal_inputs(proof_type, comm_r, comm_d, prover, sector.into(), public.ticket, public.seed)?;
        return verify_partitions(vk, proof, &inputs);
    }
    seal::verify_seal(proof_type, comm_r, comm_d, prover, sector.into(), public.ticket, public.seed, proof)
}

fn verify_post(request: &PoSt, vk: &VerifyingKey<Bls12>, proof: &[u8]) -> anyhow::Result<bool> {
    let (proof_type, randomness) = (request.scheme.proof_type, request.randomness.to_bytes_le());
    // The old types' challenges depend on the partitions before, and Filecoin has no call for a later one alone.
    if request.first_partition > 0 && proof_type.version() < ApiVersion::V1_2_0 {
        return verify_partitions(vk, proof, &[request.public_inputs(0)?]);
    }
    let replicas: BTreeMap<_, _> = request
        .sectors
        .iter()
        .map(|sector| (sector.number.into(), PublicReplicaInfo::new(proof_type, sector.comm_r)))
        .collect();
    match request.scheme.kind {
        Kind::Winning => post::verify_winning_post(&randomness, proof, &replicas, request.prover),
        _ => post::verify_window_post(&randomness, &[(proof_type, proof)], &replicas, request.prover),
    }
}

/// bellperson's verifier, which Filecoin's calls end in.
fn verify_partitions(vk: &VerifyingKey<Bls12>, proof: &[u8], inputs: &[Vec<Scalar>]) -> anyhow::Result<bool> {
    let vk = prepare_verifying_key(vk);
    for (proof, inputs) in Proof::read_many(proof, inputs.len())?.iter().zip(inputs) {
        if !verify_proof(&vk, proof, inputs)? {
            return Ok(false);
        }
    }
    Ok(true)
}
