//! Test parameters that all test programs share, and sectors that Filecoin's own code has sealed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use filecoin_proofs_api::seal::{self, SealCommitPhase1Output};
use filecoin_proofs_api::{ApiFeature, PaddedBytesAmount, RegisteredSealProof};
use ringprover::Config;
use ringprover::filecoin::{Kind, prover_id};
use ringprover::internal::share_test_parameters;

/// The miner of every sector here.
pub const MINER: u64 = 1000;

/// Filecoin's crates read their folders from the environment, once, so each test must come here first.
#[expect(unsafe_code, reason = "there is no other way to tell the crates their folders")]
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("filecoin");
    fs::create_dir_all(&folder).unwrap();
    for (variable, name) in [
        ("FIL_PROOFS_PARAMETER_CACHE", "parameters"),
        ("FIL_PROOFS_PARENT_CACHE", "parents"),
        ("RINGPROVER_CACHE", "cache"),
    ] {
        // SAFETY: every other test waits for this value before it runs any code that might read the environment.
        unsafe { std::env::set_var(variable, folder.join(name)) };
    }
    folder
});

/// A configuration whose parameter folder has the kind's 2 KiB files. They are made once, for all processes.
pub fn config(kind: Kind) -> Config {
    LazyLock::force(&FOLDER);
    let config = Config::from_env().unwrap();
    share_test_parameters(&config, kind).unwrap();
    config
}

/// Seals a sector with filecoin-proofs-api, and returns its C1 output.
pub fn seal(proof_type: RegisteredSealProof, sector: u64) -> SealCommitPhase1Output {
    let folder = tempfile::tempdir_in(&*FOLDER).unwrap();
    let (cache, staged, replica) = (folder.path(), folder.path().join("staged"), folder.path().join("replica"));
    let (prover, sector, ticket, seed) = (prover_id(MINER), sector.into(), [3; 32], [4; 32]);
    let length = PaddedBytesAmount::from(proof_type.sector_size()).into();
    let data: Vec<_> = (0..u64::from(length)).map(|index| (index * index % 251) as u8).collect();
    let pieces = [seal::write_and_preprocess(proof_type, &data[..], File::create(&staged).unwrap(), length).unwrap().0];
    File::create(&replica).unwrap();

    let labels = seal::seal_pre_commit_phase1(proof_type, cache, staged, &replica, prover, sector, ticket, &pieces);
    let sealed = seal::seal_pre_commit_phase2(labels.unwrap(), cache, &replica).unwrap();
    if proof_type.feature_enabled(ApiFeature::SyntheticPoRep) {
        seal::generate_synth_proofs(cache, &replica, prover, sector, ticket, sealed.clone(), &pieces).unwrap();
    }
    seal::seal_commit_phase1(cache, &replica, prover, sector, ticket, seed, sealed, &pieces).unwrap()
}
