//! Reads a PoSt's vanilla proofs from its sectors' files, with Filecoin's crates.

use std::collections::BTreeMap;

use blstrs::Scalar;
use filecoin_proofs_api::post::{generate_fallback_sector_challenges, generate_single_vanilla_proof};
use filecoin_proofs_api::{ChallengeSeed, PrivateReplicaInfo, ProverId, RegisteredPoStProof, SectorId};
use rayon::prelude::*;

use crate::error::{Error, unwinding};

/// Filecoin's crates take randomness as it is, and leave it to their caller to clear its top bits.
pub(super) fn exact(randomness: &ChallengeSeed) -> crate::error::Result<Scalar> {
    let problem = || Error::Input("the randomness is no field element; clear its top two bits".to_owned());
    Scalar::from_bytes_le(randomness).into_option().ok_or_else(problem)
}

/// Each sector's vanilla proof, from its files.
pub fn read_sectors(
    proof_type: RegisteredPoStProof,
    randomness: &ChallengeSeed,
    replicas: &BTreeMap<SectorId, PrivateReplicaInfo>,
    prover_id: ProverId,
) -> anyhow::Result<Vec<Vec<u8>>> {
    exact(randomness)?;
    crate::config::crates::require_usable()?;
    let sectors: Vec<_> = replicas.keys().copied().collect();
    let challenges = unwinding(|| generate_fallback_sector_challenges(proof_type, randomness, &sectors, prover_id))
        .map_err(Error::Input)??;
    let read = |(&sector, replica)| {
        let read = unwinding(|| generate_single_vanilla_proof(proof_type, sector, replica, &challenges[&sector]));
        read.and_then(|read| read.map_err(|error| format!("{error:#}")))
            .unwrap_or_else(|problem| unreadable(sector.into(), &problem))
    };
    Ok(replicas.par_iter().map(read).collect())
}

/// What stands for the vanilla proof of a sector that cannot be read: its number alone, which then fails its check and
/// is listed with any damaged ones.
pub fn unreadable(sector: u64, problem: &str) -> Vec<u8> {
    log::warn!("sector {sector} cannot be read: {problem}");
    [&sector.to_le_bytes()[..], &[1]].concat()
}
