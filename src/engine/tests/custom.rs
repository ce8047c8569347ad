//! Circuits of the host's own, through the API.

use std::path::PathBuf;
use std::sync::mpsc::channel;

use bellperson::gadgets::num::AllocatedNum;
use bellperson::groth16::generate_random_parameters;
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use rayon::prelude::*;
use tempfile::TempDir;

use crate::api::derive::derive_key;
use crate::api::engine::Engine;
use crate::api::request::Request;
use crate::config::{BackendKind, Config};
use crate::error::Error;
use crate::numa::pin::{cpus_of, process_cpus};
use crate::sys::progress::silent;

/// Claims that its input is the square of what a function gives.
#[derive(Clone)]
struct Square(fn() -> u64, u64);

impl Circuit<Scalar> for Square {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let root = AllocatedNum::alloc(cs.namespace(|| "root"), || Ok(self.0().into()))?;
        let square = cs.alloc_input(|| "square", || Ok(self.1.into()))?;
        root.square(cs.namespace(|| "spare"))?;
        let root = root.get_variable();
        cs.namespace(|| "claim").enforce(|| "is square", |lc| lc + root, |lc| lc + root, |lc| lc + square);
        Ok(())
    }
}

const NINE: Square = Square(|| 3, 9);

fn prepare() -> (TempDir, Config, PathBuf) {
    let (folder, mut config) = (tempfile::tempdir().unwrap(), Config::default());
    (config.cache_dir, config.backend) = (folder.path().join("cache"), BackendKind::Cpu);
    let path = folder.path().join("square.params");
    let parameters = generate_random_parameters::<Bls12, _, _>(NINE, &mut rand::thread_rng()).unwrap();
    parameters.write(std::fs::File::create(&path).unwrap()).unwrap();
    (folder, config, path)
}

#[test]
fn witness_code_may_spawn_and_has_all_of_the_engines_cpus_and_no_other() {
    fn spawns() -> u64 {
        let (sender, receiver) = channel();
        rayon::spawn(move || sender.send(std::thread::current().name().map(str::to_owned)).unwrap());
        assert!(receiver.recv().unwrap().unwrap().starts_with("rp-"), "the global pool ran it");
        let of_thread = std::thread::spawn(|| cpus_of(0)).join().unwrap();
        assert!((0..8).into_par_iter().all(|_| cpus_of(0) == of_thread));
        of_thread.unwrap().len() as u64
    }
    let (_folder, mut config, path) = prepare();
    let cpus = process_cpus();
    for (given, count) in [(None, cpus.len() as u64), (Some(vec![cpus[cpus.len() - 1] as u32]), 1)] {
        config.cpus = given;
        let request = Request::circuits(vec![Square(spawns, count * count)], &path);
        let proof = Engine::start(config.clone()).unwrap().prove(request).unwrap();
        assert_eq!(proof.public_inputs(), [[Scalar::from(count * count)]]);
    }
    config.cpus = Some(vec![1023]);
    assert!(
        Engine::start(config).unwrap_err().to_string().starts_with("RINGPROVER_CPUS: the process may not use CPU 1023")
    );
}

#[test]
fn an_error_names_the_circuit_and_its_fault() {
    let (_folder, config, path) = prepare();
    let engine = Engine::start(config).unwrap();
    for (second, words) in [
        (Square(|| 3, 10), r#"circuit 1 of the request breaks constraint 1, "claim/is square""#),
        (Square(|| panic!("no root"), 9), "circuit 1 of the request panicked in its own code: no root"),
    ] {
        let error = engine.prove(Request::circuits(vec![NINE, second], &path)).unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains(words), "{error}");
    }
    let missing = engine.prove(Request::circuits(vec![NINE], path.with_extension("none"))).unwrap_err();
    assert!(matches!(&missing, Error::Parameters { problem, .. } if !problem.contains("lotus")), "{missing}");
}

#[test]
fn a_circuit_is_preloaded_evicted_and_given_a_derived_key() {
    let (_folder, mut config, path) = prepare();
    let engine = Engine::start(config.clone()).unwrap();
    let blank = Square(|| unreachable!("no value is needed"), 0);
    let preload = || engine.preload_circuit(blank.clone(), &path, &silent).unwrap();
    assert_eq!([preload(), preload(), engine.status().circuits[0].derived], [false, true, false]);
    assert!(derive_key(&config, blank.clone(), &path, &silent).unwrap().exists());
    assert!(engine.evict_circuit(&path).is_some() && !preload() && engine.status().circuits[0].derived);
    engine.prove(Request::circuits(vec![NINE], &path)).unwrap();
    assert_eq!(engine.timeline().iter().filter(|event| event.field("step") == Some("parameters")).count(), 2);

    let toy = crate::diagnostics::toy::Toy::new(crate::diagnostics::toy::Mix::Bits, 3000, 1);
    let [large, _] = crate::diagnostics::toy::make_toy_parameters(toy, &path.with_file_name("large")).unwrap();
    config.memory = Some(1 << 20);
    assert!(matches!(derive_key(&config, toy, large, &silent), Err(Error::Memory { available: 0x10_0000, .. })));
}
