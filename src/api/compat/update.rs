//! SnapDeals.

use std::path::Path;

use filecoin_proofs::EmptySectorUpdateProof;
pub use filecoin_proofs_api::update::*;
use filecoin_proofs_api::{Commitment, PartitionProofBytes, RegisteredUpdateProof, update as stock};

use super::{prove, require_key};
use crate::filecoin::{Input, Kind, SectorSize};

/// Proves an update from its vanilla proofs.
///
/// # Errors
/// If the input is false, or the engine fails.
pub fn generate_empty_sector_update_proof_with_vanilla(
    registered_proof: RegisteredUpdateProof,
    vanilla_proofs: Vec<PartitionProofBytes>,
    comm_r_old: Commitment,
    comm_r_new: Commitment,
    comm_d_new: Commitment,
) -> anyhow::Result<EmptySectorUpdateProof> {
    let proofs: Vec<_> = vanilla_proofs.into_iter().map(|proof| proof.0).collect();
    prove(Input::snap(registered_proof, &proofs, comm_r_old, comm_r_new, comm_d_new)).map(EmptySectorUpdateProof)
}

/// Proves an update from the sector's files.
///
/// # Errors
/// If the files cannot be read or do not match the commitments, or the engine fails.
#[expect(clippy::too_many_arguments, reason = "the signature is filecoin-proofs-api's")]
pub fn generate_empty_sector_update_proof<R: AsRef<Path>, S: AsRef<Path>, T: AsRef<Path>, U: AsRef<Path>>(
    registered_proof: RegisteredUpdateProof,
    comm_r_old: Commitment,
    comm_r_new: Commitment,
    comm_d_new: Commitment,
    sector_key_path: R,
    sector_key_cache_path: S,
    replica_path: T,
    replica_cache_path: U,
) -> anyhow::Result<EmptySectorUpdateProof> {
    let proofs = generate_partition_proofs(
        registered_proof,
        comm_r_old,
        comm_r_new,
        comm_d_new,
        sector_key_path,
        sector_key_cache_path,
        replica_path,
        replica_cache_path,
    )?;
    generate_empty_sector_update_proof_with_vanilla(registered_proof, proofs, comm_r_old, comm_r_new, comm_d_new)
}

guarded! {
    stock,
    fn verify_empty_sector_update_proof(
        registered_proof: RegisteredUpdateProof, proof: &[u8], comm_r_old: Commitment, comm_r_new: Commitment,
        comm_d_new: Commitment
    ) -> bool, if require_key(Kind::Snap, SectorSize::of_type(registered_proof as usize));
}
