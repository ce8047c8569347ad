//! filecoin-proofs-api, with its proving calls answered by a shared [`Engine`].
//!
//! Everything else of that crate is passed through, so one line switches a host over:
//!
//! ```no_run
//! use ringprover::compat as filecoin_proofs_api;
//!
//! use filecoin_proofs_api::seal::{SealCommitPhase1Output, seal_commit_phase2};
//!
//! fn commit(phase1: SealCommitPhase1Output, prover_id: [u8; 32], sector: u64) -> anyhow::Result<Vec<u8>> {
//!     Ok(seal_commit_phase2(phase1, prover_id, sector.into())?.proof)
//! }
//! ```
//!
//! The engine starts on first use, with [`Config::from_env`], and lives as long as the process. Each error
//! downcasts to [`Error`](crate::Error), and one about bad sectors also to `StorageProofsError::FaultySectors`.

use std::sync::OnceLock;

pub use filecoin_proofs_api::*;
use parking_lot::Mutex;

use crate::filecoin::Input;
use crate::{Config, Engine};

/// The shared engine, for preloading parameters or reading metrics.
///
/// # Errors
/// If it cannot be started. The next call tries again.
pub fn engine() -> crate::Result<&'static Engine> {
    static ENGINE: OnceLock<Engine> = OnceLock::new();
    static STARTING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = STARTING.lock();
    if let Some(engine) = ENGINE.get() {
        return Ok(engine);
    }
    let engine = Engine::start(Config::from_env()?)?;
    Ok(ENGINE.get_or_init(|| engine))
}

fn prove(input: crate::Result<Input>) -> anyhow::Result<Vec<u8>> {
    input.and_then(|input| engine()?.prove(input)).map(crate::Proof::into_bytes).map_err(|error| match &error {
        crate::Error::BadSectors { sectors, .. } => {
            let faulty = StorageProofsError::FaultySectors(sectors.iter().map(|&sector| sector.into()).collect());
            anyhow::Error::new(faulty).context(error)
        }
        _ => error.into(),
    })
}

/// Sealing.
pub mod seal {
    pub use filecoin_proofs_api::seal::*;

    use super::{Input, ProverId, SectorId, prove};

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
}

/// SnapDeals.
pub mod update {
    use std::path::Path;

    use filecoin_proofs::EmptySectorUpdateProof;
    pub use filecoin_proofs_api::update::*;

    use super::{Commitment, Input, PartitionProofBytes, RegisteredUpdateProof, prove};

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
}

/// WindowPoSt and WinningPoSt.
///
/// `generate_window_post` and `generate_winning_post` remain Filecoin's, because their replicas hide their
/// proof type. Call `generate_single_vanilla_proof` for each sector, and then one of the functions here.
pub mod post {
    pub use filecoin_proofs_api::post::*;

    use super::{
        ChallengeSeed, Input, PartitionSnarkProof, PoStType, ProverId, RegisteredPoStProof, SnarkProof, prove,
    };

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
        let input = u32::try_from(partition_index)
            .map_err(|_| crate::Error::Input(format!("no WindowPoSt has a partition {partition_index}; count from 0")))
            .and_then(|index| {
                Input::window_partition(
                    registered_post_proof_v1,
                    *randomness,
                    prover_id,
                    vanilla_proofs.to_vec(),
                    index,
                )
            });
        prove(input).map(PartitionSnarkProof)
    }

    fn whole(
        expected: PoStType,
        proof_type: RegisteredPoStProof,
        randomness: &ChallengeSeed,
        prover_id: ProverId,
        vanilla_proofs: &[Vec<u8>],
    ) -> anyhow::Result<Vec<(RegisteredPoStProof, SnarkProof)>> {
        if proof_type.typ() != expected {
            return Err(crate::Error::Input(format!("{proof_type:?} is the wrong type; use a {expected:?} one")).into());
        }
        let proof = prove(Input::post(proof_type, *randomness, prover_id, vanilla_proofs.to_vec()))?;
        Ok(vec![(proof_type, proof)])
    }
}
