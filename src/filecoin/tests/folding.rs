//! The PoSts' derived keys, which have no points for Poseidon's linear variables.

use std::path::Path;
use std::sync::Arc;

use SectorSize::*;

use super::*;
use crate::backend::cpu;
use crate::diagnostics::fuzz::sums;
use crate::filecoin::{Kind, circuit};
use crate::groth16::derived;
use crate::groth16::recipe::Recipe;
use crate::keys::commands::make_test_parameters;
use crate::r1cs::compiled::{A, B, Compiled, count_bits};
use crate::{Config, Engine};

fn compiled(kind: Kind, size: SectorSize) -> Compiled {
    circuit(kind, size, Path::new("")).compile(&silent).unwrap()
}

#[test]
fn a_full_size_window_post_folds_121_variables_of_each_hash_on_a_path() {
    let circuit = compiled(Kind::Window, GiB32);
    let recipe = Recipe::best(&circuit, &[]);
    // Ten paths of ten hashes, and the hash of two children that gives comm_r.
    assert_eq!(count_bits(&recipe.folded), 2349 * (100 * 121 + 77));
    assert_eq!([A, B].map(|matrix| recipe.offsets.count(matrix)), [0, 0]);
}

#[test]
fn a_porep_has_too_few_to_fold() {
    let circuit = compiled(Kind::PoRep, KiB2);
    assert!(Recipe::best(&circuit, &[]) == Recipe::first(&circuit));
}

#[test]
fn a_folded_key_gives_the_same_proofs_and_a_bad_sector_is_still_named() {
    let (folder, backend) = (tempfile::tempdir().unwrap(), cpu::open(0).unwrap());
    let mut config = Config::default();
    config.set("RINGPROVER_BACKEND", "cpu").unwrap();
    (config.parameter_dir, config.cache_dir) = (folder.path().join("parameters"), folder.path().join("cache"));
    make_test_parameters(&config, (Kind::Window, KiB2), &config.parameter_dir, true, &silent).unwrap();
    let parameters = circuit(Kind::Window, KiB2, &config.parameter_dir).open().unwrap();
    let circuit = Arc::new(compiled(Kind::Window, KiB2));
    let key = derived::path(&config.cache_dir, &parameters, &circuit);
    assert!(derived::DerivedFile::open(&key, &parameters, &circuit).unwrap().recipe(&circuit).unwrap().folds());

    // One sector and its padding, and a full partition. Ten paths through a tree of nine hashes must repeat some.
    for sectors in [1, 2] {
        let witness = native(&Input::from_request(window(KiB2, sectors)).unwrap(), 0).unwrap();
        let [plain, folded] =
            [None, Some(&*key)].map(|key| sums(&*backend, &circuit, &parameters, key, witness.view()).unwrap());
        assert!(folded.0.is_derived());
        assert_eq!(folded.1, plain.1, "{sectors} sectors");
    }

    let (engine, mut request) = (Engine::start(config).unwrap(), window(KiB2, 2));
    assert!(engine.preload(Kind::Window, KiB2, &silent).is_ok() && engine.status().circuits[0].derived);
    let bad = u64::from_le_bytes(*request.vanilla_proofs[1].first_chunk().unwrap());
    request.vanilla_proofs[1][200] ^= 1;
    let error = Input::from_request(request).and_then(|input| engine.prove(input)).unwrap_err();
    assert!(matches!(&error, Error::BadSectors { sectors, .. } if *sectors == [bad]), "{error}");
}
