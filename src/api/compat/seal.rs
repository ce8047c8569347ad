//! Sealing.

use bellperson::groth16::aggregate::AggregateVersion;
use blstrs::Scalar;
pub use filecoin_proofs_api::seal::*;
use filecoin_proofs_api::{
    AggregateSnarkProof, ApiFeature, Commitment, ProverId, RegisteredAggregationProof, RegisteredSealProof, SectorId,
    Ticket, seal as stock,
};
use storage_proofs_core::merkle::MerkleTreeTrait;
use storage_proofs_core::parameter_cache::parameter_cache_dir;

use super::{prove, require_key};
use crate::config::Config;
use crate::filecoin::{Aggregator, Input, Kind, SectorSize};

/// Proves a sealed sector. For a non-interactive PoRep, the proof is the aggregate of its partitions.
///
/// # Errors
/// If the input is false or is another prover's or sector's, or the engine fails.
pub fn seal_commit_phase2(
    phase1_output: SealCommitPhase1Output,
    prover_id: ProverId,
    sector_id: SectorId,
) -> anyhow::Result<SealCommitPhase2Output> {
    let input = Input::porep(&phase1_output, prover_id, sector_id.into());
    drop(phase1_output);
    prove(input).map(|proof| SealCommitPhase2Output { proof })
}

/// Proves a sealed sector's partitions, and never aggregates them.
///
/// # Errors
/// If the input is false, or the engine fails.
pub fn seal_commit_phase2_circuit_proofs(
    phase1_output: SealCommitPhase1Output,
    _sector_id: SectorId,
) -> anyhow::Result<SealCommitPhase2Output> {
    let input = Input::porep_of(&phase1_output, None).map(Input::unaggregated);
    drop(phase1_output);
    prove(input).map(|proof| SealCommitPhase2Output { proof })
}

/// Fails for a real sector if a key that `registered_proof` needs is not the published one.
fn require_keys(registered_proof: RegisteredSealProof, aggregates: bool) -> crate::error::Result<()> {
    let size = SectorSize::of_type(registered_proof as usize);
    require_key(Kind::PoRep, size)?;
    if size.is_real() && (aggregates || registered_proof.feature_enabled(ApiFeature::NonInteractivePoRep)) {
        Aggregator::open(&parameter_cache_dir(), size, 1, Config::test_parameters_from_env()?)?;
    }
    Ok(())
}

guarded! {
    stock,
    fn verify_seal(
        registered_proof: RegisteredSealProof, comm_r: Commitment, comm_d: Commitment, prover_id: ProverId,
        sector_id: SectorId, ticket: Ticket, seed: Ticket, proof: &[u8]
    ) -> bool, if require_keys(registered_proof, false);

    fn verify_batch_seal(
        registered_proof: RegisteredSealProof, comm_rs: &[Commitment], comm_ds: &[Commitment], prover_ids: &[ProverId],
        sector_ids: &[SectorId], tickets: &[Ticket], seeds: &[Ticket], proofs: &[&[u8]]
    ) -> bool, if require_keys(registered_proof, false);

    fn aggregate_seal_commit_proofs(
        registered_proof: RegisteredSealProof, aggregation: RegisteredAggregationProof, comm_rs: &[Commitment],
        seeds: &[Ticket], commit_outputs: &[SealCommitPhase2Output]
    ) -> AggregateSnarkProof, if require_keys(registered_proof, true);

    fn verify_aggregate_seal_commit_proofs(
        registered_proof: RegisteredSealProof, aggregation: RegisteredAggregationProof, aggregate: AggregateSnarkProof,
        comm_rs: &[Commitment], seeds: &[Ticket], commit_inputs: Vec<Vec<Scalar>>
    ) -> bool, if require_keys(registered_proof, true);

    fn aggregate_seal_commit_proofs_inner<Tree>(
        registered_proof: RegisteredSealProof, comm_rs: &[Commitment], seeds: &[Ticket],
        commit_outputs: &[SealCommitPhase2Output], version: AggregateVersion
    ) -> AggregateSnarkProof, if require_keys(registered_proof, true);

    fn verify_aggregate_seal_commit_proofs_inner<Tree>(
        registered_proof: RegisteredSealProof, aggregate: AggregateSnarkProof, comm_rs: &[Commitment], seeds: &[Ticket],
        inputs: Vec<Vec<Scalar>>, version: AggregateVersion
    ) -> bool, if require_keys(registered_proof, true);
}
