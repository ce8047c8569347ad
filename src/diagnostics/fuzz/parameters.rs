//! Any bytes as a parameter file, which is opened, loaded and proved with; or, after a first byte of 1, as
//! the SnarkPack key, which is aggregated with.

use std::fs;

use bellperson::groth16::aggregate::setup_fake_srs;
use blstrs::Bls12;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::{Fixture, driver};
use crate::error::Error;
use crate::filecoin::{Aggregator, aggregation_key_path};
use crate::groth16::params::ParamFile;

#[test]
fn fuzz_parameters() {
    let fixture = Fixture::new();
    let (proof, inputs) = (fixture.proof(&fixture.parameters, None).unwrap().1, fixture.toy.public_inputs());
    let (proofs, inputs) = (vec![proof; 2], vec![inputs; 2]);
    let mut seeds = [[vec![0], fs::read(fixture.parameters.path()).unwrap()].concat(), vec![1]];
    setup_fake_srs::<Bls12, _>(&mut ChaCha8Rng::seed_from_u64(1), 2).write(&mut seeds[1]).unwrap();

    driver::run(200, &seeds, move |bytes| {
        let Some((&mode, bytes)) = bytes.split_first() else { return false };
        let folder = fixture.folder.path();
        let path = if mode == 1 { aggregation_key_path(folder) } else { fixture.path("damaged.params") };
        fs::write(&path, bytes).unwrap();
        let verifies = if mode == 1 {
            let aggregate = |key: Aggregator| key.aggregate(&fixture.parameters.vk, 1.into(), &proofs, &inputs);
            Aggregator::open(folder, crate::filecoin::SectorSize::KiB2, 2, true).and_then(aggregate).map(|_| true)
        } else {
            ParamFile::open(&path).and_then(|file| fixture.prove(&file, None)).map(|(_, verifies)| verifies)
        };
        match verifies {
            Ok(verifies) => verifies,
            Err(Error::Parameters { path: named, problem }) if named == path && !problem.contains('\n') => false,
            Err(error) => panic!("the file is not blamed in one line: {error}"),
        }
    });
}
