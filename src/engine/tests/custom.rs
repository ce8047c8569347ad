//! Circuits of the host's own, through the API.

use std::path::PathBuf;
use std::sync::mpsc::{channel, sync_channel};
use std::sync::{Arc, Barrier, Once};

use bellperson::gadgets::num::AllocatedNum;
use bellperson::groth16::generate_random_parameters;
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use rayon::prelude::*;
use tempfile::TempDir;

use super::fake::{PATIENCE, eventually};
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
fn witness_code_may_wait_for_two_tasks_that_wait_for_each_other() {
    fn relayed() -> u64 {
        let ((there, taken), (back, result)) = (sync_channel(0), channel());
        rayon::spawn(move || there.send(3).unwrap());
        rayon::spawn(move || back.send(taken.recv_timeout(PATIENCE).unwrap()).unwrap());
        result.recv_timeout(PATIENCE).unwrap()
    }
    let (_folder, mut config, path) = prepare();
    config.cpus = Some(vec![process_cpus()[0] as u32]);
    Engine::start(config).unwrap().prove(Request::circuits(vec![Square(relayed, 9)], path)).unwrap();
}

#[test]
fn a_circuit_with_a_witness_may_count_on_its_variables_values() {
    #[derive(Clone)]
    struct Eager(Option<u64>);
    impl Circuit<Scalar> for Eager {
        fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
            let given = || self.0.map(Scalar::from).ok_or(SynthesisError::AssignmentMissing);
            let number = AllocatedNum::alloc(cs.namespace(|| "number"), given)?;
            assert_eq!(number.get_value().is_some(), self.0.is_some());
            number.square(cs.namespace(|| "square"))?.inputize(cs.namespace(|| "input"))
        }
    }
    let (_folder, config, path) = prepare();
    let parameters = generate_random_parameters::<Bls12, _, _>(Eager(None), &mut rand::thread_rng()).unwrap();
    parameters.write(std::fs::File::create(&path).unwrap()).unwrap();
    let proof = Engine::start(config).unwrap().prove(Request::circuits(vec![Eager(Some(4))], path)).unwrap();
    assert_eq!(proof.public_inputs(), [[Scalar::from(16)]]);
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

/// A secret number's multiple, by a constant of the circuit's. The number is drawn anew for each witness. Its `Arc` counts its copies.
#[derive(Clone)]
struct Salted(u64, Arc<()>);

impl Circuit<Scalar> for Salted {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let Self(factor, _held) = self;
        let (salt, factor) = (Scalar::from(rand::random::<u64>()), Scalar::from(factor));
        let (secret, multiple) =
            (cs.alloc(|| "salt", || Ok(salt))?, cs.alloc_input(|| "multiple", || Ok(factor * salt))?);
        cs.enforce(|| "row", |lc| lc + (factor, secret), |lc| lc + CS::one(), |lc| lc + multiple);
        Ok(())
    }
}

fn salted_key(folder: &TempDir) -> PathBuf {
    let parameters = generate_random_parameters::<Bls12, _, _>(Salted(2, Arc::default()), &mut rand::thread_rng());
    let path = folder.path().join("salted.params");
    parameters.unwrap().write(std::fs::File::create(&path).unwrap()).unwrap();
    path
}

#[test]
fn a_salted_circuit_with_another_ones_key_is_no_fault_of_the_device() {
    let (folder, config, _) = prepare();
    let (engine, path) = (Engine::start(config).unwrap(), salted_key(&folder));
    let prove = |factor| engine.prove(Request::circuits(vec![Salted(factor, Arc::default())], &path));
    let error = prove(3).unwrap_err();
    assert!(error.is_bad_input() && error.to_string().contains("made for exactly this circuit"), "{error}");
    prove(2).unwrap();
    assert_eq!(engine.status().devices[0].faults, 0);
}

#[test]
fn a_right_circuit_is_not_blamed_for_a_wrong_one_in_its_batch() {
    let (folder, config, _) = prepare();
    let (engine, path) = (Engine::start(config).unwrap(), salted_key(&folder));
    for factors in [[3, 2], [2, 3]] {
        let circuits = factors.map(|factor| Salted(factor, Arc::default())).to_vec();
        let error = engine.prove(Request::circuits(circuits, &path)).unwrap_err();
        assert!(error.is_bad_input() && !error.to_string().contains("breaks"), "{error}");
    }
}

#[test]
fn a_job_that_wants_its_own_rows_ends_when_only_a_stand_in_can_be_loaded() {
    let (folder, config, _) = prepare();
    let (engine, path) = (Engine::start(config).unwrap(), salted_key(&folder));
    let submit = |factor| engine.submit(Request::circuits(vec![Salted(factor, Arc::default())], &path)).unwrap();
    submit(2).wait().unwrap();
    std::fs::write(&path, "cut").unwrap();
    submit(2).wait().unwrap();
    assert!(matches!(submit(3).wait_timeout(PATIENCE), Some(Err(Error::Parameters { .. }))));
}

#[test]
fn a_loaded_key_keeps_no_jobs_circuit() {
    let (folder, config, _) = prepare();
    let (engine, witness) = (Engine::start(config).unwrap(), Arc::new(()));
    engine.prove(Request::circuits(vec![Salted(2, witness.clone())], salted_key(&folder))).unwrap();
    eventually("the circuit is dropped", || Arc::strong_count(&witness) == 1);
    assert!(engine.status().circuits[0].loaded);
}

#[test]
fn a_preload_does_not_fail_for_another_callers_circuit() {
    /// Panics in its recordings: in the first, when it is told to.
    #[derive(Clone)]
    struct Doomed(Arc<Barrier>, Arc<Once>);
    impl Circuit<Scalar> for Doomed {
        fn synthesize<CS: ConstraintSystem<Scalar>>(self, _: &mut CS) -> Result<(), SynthesisError> {
            self.1.call_once(|| (0..2).for_each(|_| _ = self.0.wait()));
            panic!("on cue")
        }
    }
    let (_folder, config, path) = prepare();
    let (engine, cue, once) = (Engine::start(config).unwrap(), Arc::new(Barrier::new(2)), Once::new());
    let doomed = engine.submit(Request::circuits(vec![Doomed(cue.clone(), Arc::new(Once::new()))], &path)).unwrap();
    cue.wait();
    let has_joined = |_: &str, _, _| once.call_once(|| _ = cue.wait());
    assert_eq!(engine.preload_circuit(NINE, &path, &has_joined), Ok(false));
    assert!(doomed.wait().unwrap_err().to_string().contains("on cue"));
}
