//! Every kind of proof at 2 KiB, through the engine, and judged by Filecoin's verifier.

mod common;

use std::collections::BTreeMap;
use std::fs::File;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bellperson::groth16::{self, generate_random_parameters, prepare_verifying_key, verify_proof};
use blstrs::Bls12;
use common::MINER;
use filecoin_proofs::parameters::window_post_public_params;
use filecoin_proofs::{FallbackPoStSectorProof, SectorShape2KiB};
use filecoin_proofs_api::RegisteredPoStProof::*;
use filecoin_proofs_api::RegisteredSealProof::*;
use filecoin_proofs_api::{
    PartitionProofBytes, PrivateReplicaInfo, PublicReplicaInfo, RegisteredUpdateProof, StorageProofsError, post, seal,
    update,
};
use ringprover::filecoin::{self, Input, Kind, SectorSize, prover_id};
use ringprover::internal::parameter_files;
use ringprover::{Engine, Error, WitnessSource, compat};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_post::fallback::{FallbackPoStCompound, PublicInputs, PublicSector};

fn sample(kind: Kind, seed: u64) -> Vec<u8> {
    filecoin::sample(kind, SectorSize::KiB2, seed, &|_, _, _| ()).unwrap()
}

fn input(kind: Kind, seed: u64) -> Input {
    Input::parse(&sample(kind, seed), None, None).unwrap()
}

/// A sample request's fields, for the calls that take them one by one.
struct Fields(serde_json::Value);

impl Fields {
    fn of(kind: Kind) -> Self {
        Self(serde_json::from_slice(&sample(kind, 0)).unwrap())
    }

    fn bytes(&self, key: &str) -> [u8; 32] {
        STANDARD.decode(self.0[key].as_str().unwrap()).unwrap().try_into().unwrap()
    }

    fn proofs(&self) -> Vec<Vec<u8>> {
        let proofs = self.0["vanilla_proofs"].as_array().unwrap();
        proofs.iter().map(|proof| STANDARD.decode(proof.as_str().unwrap()).unwrap()).collect()
    }

    fn sectors(&self) -> Vec<FallbackPoStSectorProof<SectorShape2KiB>> {
        self.proofs().iter().map(|proof| bincode::deserialize(proof).unwrap()).collect()
    }
}

/// The proof holds for the sample of seed 0, and neither for another nor when it is changed.
fn assert_proves_only_its_sample(kind: Kind, proof: &[u8]) {
    assert_eq!(filecoin::verify(&input(kind, 0), proof), Ok(true));
    assert_eq!(filecoin::verify(&input(kind, 1), proof), Ok(false));
    // The first is the sign of a point, so that one is still on the curve.
    for (byte, bit) in [(0, 0x20), (100, 1)] {
        let mut changed = proof.to_vec();
        changed[byte] ^= bit;
        assert_eq!(filecoin::verify(&input(kind, 0), &changed), Ok(false));
    }
    assert!(matches!(filecoin::verify(&input(kind, 0), &proof[1..]), Err(Error::Input(_))));
}

#[test]
fn porep() {
    common::config(Kind::PoRep);
    let proof = compat::engine().unwrap().prove(input(Kind::PoRep, 0)).unwrap();
    assert_proves_only_its_sample(Kind::PoRep, proof.bytes());
}

#[test]
fn synthetic_porep_as_filecoin_seals_it() {
    common::config(Kind::PoRep);
    let (commit, prover) = (common::seal(StackedDrg2KiBV1_1_Feat_SyntheticPoRep, 5), prover_id(MINER));
    let refusal = compat::seal::seal_commit_phase2(commit.clone(), prover_id(MINER + 1), 5.into()).unwrap_err();
    assert!(matches!(refusal.downcast_ref(), Some(Error::Input(_))), "{refusal}");
    let proof = compat::seal::seal_commit_phase2(commit.clone(), prover, 5.into()).unwrap().proof;
    let seal::SealCommitPhase1Output { registered_proof, comm_r, comm_d, ticket, seed, .. } = commit;
    assert!(seal::verify_seal(registered_proof, comm_r, comm_d, prover, 5.into(), ticket, seed, &proof).unwrap());
}

#[test]
fn snap() {
    common::config(Kind::Snap);
    let (fields, proof_type) = (Fields::of(Kind::Snap), RegisteredUpdateProof::StackedDrg2KiBV1);
    let [old, new, data] = ["comm_r_old", "comm_r_new", "comm_d_new"].map(|key| fields.bytes(key));
    let proofs = fields.proofs().into_iter().map(PartitionProofBytes).collect();
    let proof =
        compat::update::generate_empty_sector_update_proof_with_vanilla(proof_type, proofs, old, new, data).unwrap().0;
    assert!(update::verify_empty_sector_update_proof(proof_type, &proof, old, new, data).unwrap());
    assert_proves_only_its_sample(Kind::Snap, &proof);
}

#[test]
fn winning_post_from_inside_a_rayon_pool() {
    common::config(Kind::Winning);
    let (fields, pool) = (Fields::of(Kind::Winning), rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap());
    let (randomness, proofs) = (fields.bytes("randomness"), fields.proofs());
    let prove = || {
        compat::post::generate_winning_post_with_vanilla(
            StackedDrgWinning2KiBV1,
            &randomness,
            prover_id(MINER),
            &proofs,
        )
    };
    assert_proves_only_its_sample(Kind::Winning, &pool.install(prove).unwrap()[0].1);
}

#[test]
fn window_post_from_either_source_of_witnesses() {
    for source in [WitnessSource::Native, WitnessSource::Stock] {
        let mut config = common::config(Kind::Window);
        config.witness = source;
        let proof = Engine::start(config).unwrap().prove(input(Kind::Window, 0)).unwrap();
        assert_proves_only_its_sample(Kind::Window, proof.bytes());
    }
}

#[test]
fn window_post_of_sectors_that_filecoin_seals_whole_and_by_partition() {
    common::config(Kind::Window);
    let (randomness, prover, folder) = ([9; 32], prover_id(MINER), tempfile::tempdir().unwrap());
    let (numbers, replica) = ([3, 5, 8].map(Into::into), folder.path().join("replica"));
    let comm_r = seal::fauxrep(StackedDrg2KiBV1_1, folder.path(), &replica).unwrap();
    for proof_type in [StackedDrgWindow2KiBV1, StackedDrgWindow2KiBV1_2] {
        let private = PrivateReplicaInfo::new(proof_type, comm_r, folder.path().into(), replica.clone());
        let challenges = post::generate_fallback_sector_challenges(proof_type, &randomness, &numbers, prover).unwrap();
        let vanilla =
            numbers.map(|n| post::generate_single_vanilla_proof(proof_type, n, &private, &challenges[&n]).unwrap());

        let whole = compat::post::generate_window_post_with_vanilla(proof_type, &randomness, prover, &vanilla).unwrap();
        let last =
            compat::post::generate_single_window_post_with_vanilla(proof_type, &randomness, prover, &vanilla[2..], 1);
        let (whole, last) = (&whole[0].1, last.unwrap().0);
        let replicas = BTreeMap::from(numbers.map(|number| (number, PublicReplicaInfo::new(proof_type, comm_r))));
        for proof in [whole, &[&whole[..192], &last].concat()] {
            assert!(post::verify_window_post(&randomness, &[(proof_type, proof)], &replicas, prover).unwrap());
        }
        let alone = Input::window_partition(proof_type, randomness, prover, vanilla[2..].to_vec(), 1).unwrap();
        assert_eq!([&last, &whole[..192]].map(|proof| filecoin::verify(&alone, proof)), [Ok(true), Ok(false)]);

        let mut files = BTreeMap::from(numbers.map(|number| (number, private.clone())));
        let proof = &compat::post::generate_window_post(&randomness, &files, prover).unwrap()[0].1;
        assert!(compat::post::verify_window_post(&randomness, &[(proof_type, proof)], &replicas, prover).unwrap());
        let missing = PrivateReplicaInfo::new(proof_type, comm_r, folder.path().join("gone"), replica.clone());
        files.insert(numbers[1], missing);
        let error = compat::post::generate_window_post(&randomness, &files, prover).unwrap_err();
        assert!(
            matches!(error.downcast_ref(), Some(StorageProofsError::FaultySectors(sectors)) if *sectors == [numbers[1]])
        );

        let mut damaged = vanilla.clone();
        [0, 2].iter().for_each(|&index| damaged[index][200] ^= 1);
        let error =
            compat::post::generate_window_post_with_vanilla(proof_type, &randomness, prover, &damaged).unwrap_err();
        assert!(matches!(error.downcast_ref(), Some(Error::BadSectors { sectors, .. }) if *sectors == [3, 8]));
        assert!(matches!(error.downcast_ref(), Some(StorageProofsError::FaultySectors(sectors)) if sectors.len() == 2));
    }
}

#[test]
fn compat_takes_randomness_as_filecoins_crate_does() {
    common::config(Kind::Winning);
    let (proof_type, prover, folder) = (StackedDrgWinning2KiBV1, prover_id(MINER), tempfile::tempdir().unwrap());
    let replica = folder.path().join("replica");
    let comm_r = seal::fauxrep(StackedDrg2KiBV1_1, folder.path(), &replica).unwrap();
    let files =
        BTreeMap::from([(7.into(), PrivateReplicaInfo::new(proof_type, comm_r, folder.path().into(), replica))]);
    let with_bit_254 = [0x41; 32];
    let proof = &compat::post::generate_winning_post(&with_bit_254, &files, prover).unwrap()[0].1;
    let replicas = BTreeMap::from([(7.into(), PublicReplicaInfo::new(proof_type, comm_r))]);
    assert!(post::verify_winning_post(&with_bit_254, proof, &replicas, prover).unwrap());
    let refusal = compat::post::generate_winning_post(&[0xff; 32], &files, prover).unwrap_err();
    assert!(matches!(refusal.downcast_ref(), Some(Error::Input(_))), "{refusal}");
}

#[test]
fn compat_verifies_no_real_sector_with_test_keys() {
    let dir = common::config(Kind::Window).parameter_dir;
    let [small, real] = [SectorSize::KiB2, SectorSize::GiB64].map(|size| parameter_files(Kind::Window, size, &dir));
    std::fs::copy(&small[1], &real[1]).unwrap();
    let proofs = [(StackedDrgWindow64GiBV1_2, &[0; 192][..])];
    let refusal = compat::post::verify_window_post(&[0; 32], &proofs, &BTreeMap::new(), prover_id(MINER)).unwrap_err();
    std::fs::remove_file(&real[1]).unwrap();
    assert!(refusal.to_string().contains("RINGPROVER_TEST_PARAMETERS"), "{refusal}");
}

#[test]
fn compat_aggregates_no_real_sector_without_its_published_keys() {
    common::config(Kind::Window);
    let (proof_type, version) = (StackedDrg64GiBV1_1, groth16::aggregate::AggregateVersion::V2);
    let made = compat::seal::aggregate_seal_commit_proofs_inner::<SectorShape2KiB>(proof_type, &[], &[], &[], version);
    let checked = compat::seal::verify_aggregate_seal_commit_proofs_inner::<SectorShape2KiB>(
        proof_type,
        vec![],
        &[],
        &[],
        vec![],
        version,
    );
    for refusal in [made.unwrap_err(), checked.unwrap_err()] {
        assert!(matches!(refusal.downcast_ref(), Some(Error::Parameters { .. })), "{refusal}");
    }
}

#[test]
fn filecoins_prover_uses_our_window_parameters() {
    common::config(Kind::Window);
    let fields = Fields::of(Kind::Window);
    let (randomness, proofs) = (fields.bytes("randomness"), fields.proofs());
    let proof =
        post::generate_window_post_with_vanilla(StackedDrgWindow2KiBV1_2, &randomness, prover_id(MINER), &proofs);
    assert_proves_only_its_sample(Kind::Window, &proof.unwrap()[0].1);
}

#[test]
fn we_use_window_parameters_from_filecoins_generator() {
    type Compound = FallbackPoStCompound<SectorShape2KiB>;
    let (mut config, folder) = (common::config(Kind::Window), tempfile::tempdir().unwrap());
    let params = window_post_public_params::<SectorShape2KiB>(&StackedDrgWindow2KiBV1_2.as_v1_config()).unwrap();
    let keys =
        generate_random_parameters::<Bls12, _, _>(Compound::blank_circuit(&params), &mut rand::rngs::OsRng).unwrap();
    let [file, _] = parameter_files(Kind::Window, SectorSize::KiB2, folder.path());
    keys.write(std::io::BufWriter::new(File::create(file).unwrap())).unwrap();
    config.parameter_dir = folder.path().into();
    let proof = Engine::start(config).unwrap().prove(input(Kind::Window, 0)).unwrap();

    let fields = Fields::of(Kind::Window);
    let public = PublicInputs {
        randomness: fields.bytes("randomness").into(),
        prover_id: prover_id(MINER).into(),
        sectors: fields
            .sectors()
            .iter()
            .map(|proof| PublicSector { id: proof.sector_id, comm_r: proof.comm_r })
            .collect(),
        k: None,
    };
    let inputs = Compound::generate_public_inputs(&public, &params, None).unwrap();
    let proof = groth16::Proof::read(proof.bytes()).unwrap();
    assert!(verify_proof(&prepare_verifying_key(&keys.vk), &proof, &inputs).unwrap());
}

#[test]
fn a_non_interactive_porep_without_its_key_is_refused_before_any_work() {
    let (mut config, empty) = (common::config(Kind::Window), tempfile::tempdir().unwrap());
    config.parameter_dir = empty.path().into();
    let commit = common::seal(StackedDrg2KiBV1_2_Feat_NonInteractivePoRep, 6);
    let (engine, input) = (Engine::start(config).unwrap(), Input::porep(&commit, prover_id(MINER), 6).unwrap());
    let error = engine.submit(input.clone()).unwrap_err();
    let Error::Parameters { path: key, .. } = &error else { panic!("{error}") };
    assert_eq!(key.extension().unwrap(), "srs");

    // A key that is there is read by the job, within its deadline.
    std::fs::write(key, [0; 4]).unwrap();
    let error = engine.submit(input).unwrap().wait().unwrap_err();
    assert!(matches!(&error, Error::Parameters { path, .. } if path == key), "{error}");
}

#[test]
fn non_interactive_porep_aggregated() {
    assert_proves_a_non_interactive_porep(14_164, |commit| {
        compat::seal::seal_commit_phase2(commit, prover_id(MINER), 6.into())
    });
}

#[test]
#[ignore = "slow: 13 partitions of PoRep"]
fn non_interactive_porep_by_partition() {
    assert_proves_a_non_interactive_porep(13 * 192, |commit| {
        compat::seal::seal_commit_phase2_circuit_proofs(commit, 6.into())
    });
}

fn assert_proves_a_non_interactive_porep(
    length: usize,
    prove: fn(seal::SealCommitPhase1Output) -> anyhow::Result<seal::SealCommitPhase2Output>,
) {
    common::config(Kind::PoRep);
    let commit = common::seal(StackedDrg2KiBV1_2_Feat_NonInteractivePoRep, 6);
    let input = Input::porep(&commit, prover_id(MINER), 6).unwrap();
    let mut proof = prove(commit).unwrap().proof;
    assert_eq!((proof.len(), filecoin::verify(&input, &proof)), (length, Ok(true)));
    proof.rotate_left(192);
    assert_eq!(filecoin::verify(&input, &proof), Ok(false));
}

#[test]
#[ignore = "slow: Filecoin's own prover on a PoRep"]
fn filecoins_prover_uses_our_porep_parameters() {
    common::config(Kind::PoRep);
    let (commit, prover) = (common::seal(StackedDrg2KiBV1_1, 7), prover_id(MINER));
    let input = Input::porep(&commit, prover, 7).unwrap();
    let proof = seal::seal_commit_phase2(commit, prover, 7.into()).unwrap().proof;
    assert_eq!(filecoin::verify(&input, &proof), Ok(true));
}
