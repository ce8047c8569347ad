//! WindowPoSt and WinningPoSt.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

pub use filecoin_proofs_api::post::*;
use filecoin_proofs_api::{
    ChallengeSeed, PartitionSnarkProof, PoStType, PrivateReplicaInfo, ProverId, PublicReplicaInfo, RegisteredPoStProof,
    SectorId, SnarkProof, post as stock,
};

use super::sectors::{exact, read_sectors};
use super::{prove, require_key};
use crate::error::Error;
use crate::filecoin::{Input, Kind, POST_TYPES, SectorSize};

/// Proves a WinningPoSt from its sector's files.
///
/// # Errors
/// If the sector cannot be read or is damaged, or the engine fails.
pub fn generate_winning_post(
    randomness: &ChallengeSeed,
    replicas: &BTreeMap<SectorId, PrivateReplicaInfo>,
    prover_id: ProverId,
) -> anyhow::Result<Vec<(RegisteredPoStProof, SnarkProof)>> {
    from_files(PoStType::Winning, randomness, replicas, prover_id)
}

/// Proves all the partitions of a WindowPoSt from its sectors' files.
///
/// # Errors
/// If sectors cannot be read or are damaged, which the error then lists, or the engine fails.
pub fn generate_window_post(
    randomness: &ChallengeSeed,
    replicas: &BTreeMap<SectorId, PrivateReplicaInfo>,
    prover_id: ProverId,
) -> anyhow::Result<Vec<(RegisteredPoStProof, SnarkProof)>> {
    from_files(PoStType::Window, randomness, replicas, prover_id)
}

/// Proves a WinningPoSt.
///
/// # Errors
/// If the input is false, or the engine fails.
pub fn generate_winning_post_with_vanilla(
    registered_post_proof_type: RegisteredPoStProof,
    randomness: &ChallengeSeed,
    prover_id: ProverId,
    vanilla_proofs: &[Vec<u8>],
) -> anyhow::Result<Vec<(RegisteredPoStProof, SnarkProof)>> {
    whole(PoStType::Winning, registered_post_proof_type, randomness, prover_id, vanilla_proofs)
}

/// Proves all the partitions of a WindowPoSt.
///
/// # Errors
/// If the input is false, or the engine fails.
pub fn generate_window_post_with_vanilla(
    registered_post_proof_type: RegisteredPoStProof,
    randomness: &ChallengeSeed,
    prover_id: ProverId,
    vanilla_proofs: &[Vec<u8>],
) -> anyhow::Result<Vec<(RegisteredPoStProof, SnarkProof)>> {
    whole(PoStType::Window, registered_post_proof_type, randomness, prover_id, vanilla_proofs)
}

/// Proves one partition of a WindowPoSt, from the vanilla proofs of its sectors.
///
/// # Errors
/// If the input is false, or the engine fails.
pub fn generate_single_window_post_with_vanilla(
    registered_post_proof_v1: RegisteredPoStProof,
    randomness: &ChallengeSeed,
    prover_id: ProverId,
    vanilla_proofs: &[Vec<u8>],
    partition_index: usize,
) -> anyhow::Result<PartitionSnarkProof> {
    let no_such = |_| Error::Input(format!("no WindowPoSt has a partition {partition_index}; count from 0"));
    let (index, randomness) = (u32::try_from(partition_index).map_err(no_such)?, exact(randomness)?);
    prove(Input::post_for(registered_post_proof_v1, randomness, prover_id, vanilla_proofs.to_vec(), Some(index)))
        .map(PartitionSnarkProof)
}

fn whole(
    expected: PoStType,
    proof_type: RegisteredPoStProof,
    randomness: &ChallengeSeed,
    prover_id: ProverId,
    vanilla_proofs: &[Vec<u8>],
) -> anyhow::Result<Vec<(RegisteredPoStProof, SnarkProof)>> {
    if proof_type.typ() != expected {
        return Err(Error::Input(format!("{proof_type:?} is the wrong type; use a {expected:?} one")).into());
    }
    let proof = prove(Input::post_for(proof_type, exact(randomness)?, prover_id, vanilla_proofs.to_vec(), None))?;
    Ok(vec![(proof_type, proof)])
}

fn from_files(
    expected: PoStType,
    randomness: &ChallengeSeed,
    replicas: &BTreeMap<SectorId, PrivateReplicaInfo>,
    prover_id: ProverId,
) -> anyhow::Result<Vec<(RegisteredPoStProof, SnarkProof)>> {
    let proof_type = type_of(replicas)?;
    whole(expected, proof_type, randomness, prover_id, &read_sectors(proof_type, randomness, replicas, prover_id)?)
}

/// The one proof type of some replicas. That field is private, but it is the first that they hash.
fn type_of(replicas: &BTreeMap<SectorId, impl Hash>) -> crate::error::Result<RegisteredPoStProof> {
    fn first_hashed(value: &impl Hash) -> Option<Vec<u8>> {
        struct First(Option<Vec<u8>>);
        impl Hasher for First {
            fn write(&mut self, bytes: &[u8]) {
                self.0.get_or_insert_with(|| bytes.to_vec());
            }
            fn finish(&self) -> u64 {
                unreachable!("only the first bytes are taken")
            }
        }
        let mut first = First(None);
        value.hash(&mut first);
        first.0
    }
    let is_theirs = |known: &RegisteredPoStProof| replicas.values().all(|it| first_hashed(it) == first_hashed(known));
    let found = POST_TYPES.into_iter().find(is_theirs).filter(|_| !replicas.is_empty());
    found.ok_or_else(|| Error::Input("a PoSt needs at least one replica, and all of one proof type".to_owned()))
}

fn require_post_key(kind: Kind, proof_type: RegisteredPoStProof) -> crate::error::Result<()> {
    require_key(kind, SectorSize::of_type(proof_type as usize))
}

guarded! {
    stock,
    fn verify_winning_post(
        randomness: &ChallengeSeed, proof: &[u8], replicas: &BTreeMap<SectorId, PublicReplicaInfo>, prover_id: ProverId
    ) -> bool, if type_of(replicas).and_then(|proof_type| require_post_key(Kind::Winning, proof_type));

    fn verify_window_post(
        randomness: &ChallengeSeed, proofs: &[(RegisteredPoStProof, &[u8])],
        replicas: &BTreeMap<SectorId, PublicReplicaInfo>, prover_id: ProverId
    ) -> bool, if proofs.iter().try_for_each(|&(proof_type, _)| require_post_key(Kind::Window, proof_type));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_tell_their_type() {
        for proof_type in POST_TYPES {
            let private = PrivateReplicaInfo::new(proof_type, [1; 32], "cache".into(), "replica".into());
            assert_eq!(type_of(&BTreeMap::from([(1.into(), private)])), Ok(proof_type));
            let mut public = BTreeMap::from([(1.into(), PublicReplicaInfo::new(proof_type, [1; 32]))]);
            assert_eq!(type_of(&public), Ok(proof_type));
            public.insert(2.into(), PublicReplicaInfo::new(POST_TYPES[(proof_type as usize + 1) % 15], [1; 32]));
            assert!(type_of(&public).is_err());
        }
    }
}
