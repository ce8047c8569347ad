//! A host that uses the whole blocking API from several threads: `host FOLDER`, where the folder has the
//! parameters for a 2 KiB WindowPoSt, and takes this host's own files.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringprover::bellperson::gadgets::num::AllocatedNum;
use ringprover::bellperson::groth16::{self, Parameters};
use ringprover::bellperson::{Circuit, ConstraintSystem, SynthesisError};
use ringprover::blstrs::{Bls12, Scalar};
use ringprover::compat::{PrivateReplicaInfo, RegisteredPoStProof, RegisteredSealProof, post, seal};
use ringprover::filecoin::{self, Input};
use ringprover::{Config, Engine, Error, Request};

/// "I know a number, not zero, whose square is the public input." The number takes a rayon task some time to find.
#[derive(Clone)]
struct Root(u64, Duration);

impl Circuit<Scalar> for Root {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let root = AllocatedNum::alloc(cs.namespace(|| "root"), || {
            let (sender, receiver) = mpsc::channel();
            rayon::spawn(move || {
                thread::sleep(self.1);
                let _ = sender.send(self.0.into());
            });
            receiver.recv().map_err(|_| SynthesisError::AssignmentMissing)
        })?;
        root.assert_nonzero(cs.namespace(|| "not zero"))?;
        root.square(cs.namespace(|| "square"))?.inputize(cs.namespace(|| "input"))
    }
}

const BLANK: Root = Root(0, Duration::ZERO);

fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).context("usage: host FOLDER")?);
    let mut config = Config::default();
    (config.parameter_dir, config.cache_dir) = (folder.clone(), folder.join("cache"));
    config.set("RINGPROVER_QUEUE", "1MiB")?;
    // The engine gets one CPU of ours, and sealing could have the rest.
    let status = fs::read_to_string("/proc/self/status")?;
    let cpus = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).context("no CPU list")?;
    config.set("RINGPROVER_CPUS", cpus.trim().rsplit([',', '-']).next().unwrap_or(cpus))?;

    let (path, parameters) =
        (folder.join("root.params"), groth16::generate_random_parameters(BLANK, &mut rand::thread_rng())?);
    parameters.write(File::create(&path)?)?;
    ringprover::derive_key(&config, BLANK, &path, &|_, _, _| ())?;
    let engine = Arc::new(Engine::start(config.clone())?);
    engine.preload_circuit(BLANK, &path, &|_, _, _| ())?;

    thread::scope(|scope| {
        let own = [3, 5, 7].map(|root| {
            let (engine, path, parameters) = (&engine, &path, &parameters);
            scope.spawn(move || prove_own(engine, path, parameters, root))
        });
        prove_post(&engine, &config)?;
        own.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
    })?;
    // Zero is no root here, and the error names the circuit of the batch.
    let error = engine.prove(Request::circuits(vec![Root(1, Duration::ZERO), BLANK], &path)).err().context("proved")?;
    ensure!(error.is_bad_input() && error.to_string().contains("circuit 1"), "{error}");
    ensure!(engine.evict_circuit(&path).is_some());
    stop_while_busy(&engine, &path)?;
    println!("every call ended as it should");
    Ok(())
}

/// Answers a WindowPoSt's challenges from a sector on disk, and watches the job.
fn prove_post(engine: &Engine, config: &Config) -> Result<()> {
    let (proof_type, folder) = (RegisteredPoStProof::StackedDrgWindow2KiBV1_2, &config.parameter_dir);
    let (randomness, prover, sector, replica) = ([9; 32], filecoin::prover_id(1000), 7.into(), folder.join("replica"));
    let comm_r = seal::fauxrep(RegisteredSealProof::StackedDrg2KiBV1_1, folder, &replica)?;
    let files = PrivateReplicaInfo::new(proof_type, comm_r, folder.clone(), replica);
    let challenges = post::generate_fallback_sector_challenges(proof_type, &randomness, &[sector], prover)?;
    let vanilla = post::generate_single_vanilla_proof(proof_type, sector, &files, &challenges[&sector])?;

    let input = Input::window_partition(proof_type, randomness, prover, vec![vanilla], 0)?;
    let job = engine.submit(Request::from(input.clone()).deadline(Instant::now() + Duration::from_secs(600)))?;
    while job.wait_timeout(Duration::from_millis(500)).is_none() {
        println!("{}%", job.progress().percent);
    }
    ensure!(filecoin::verify_with(config, &input, job.wait()?.bytes())? && job.progress().percent == 100);
    Ok(())
}

fn prove_own(engine: &Engine, path: &Path, parameters: &Parameters<Bls12>, root: u64) -> Result<()> {
    let result = engine.prove(Request::circuits(vec![Root(root, Duration::ZERO)], path))?;
    let (key, proof) = (groth16::prepare_verifying_key(&parameters.vk), groth16::Proof::read(result.bytes())?);
    ensure!(result.public_inputs() == [[Scalar::from(root * root)]]);
    ensure!(groth16::verify_proof(&key, &proof, &result.public_inputs()[0])?);
    let timings = result.timings();
    ensure!(timings.queued + timings.loading + timings.working == timings.total);
    Ok(())
}

/// One slow job fills the queue. A second call gives up at its deadline, and a third when the engine shuts down.
fn stop_while_busy(engine: &Arc<Engine>, path: &Path) -> Result<()> {
    let slow = || Request::circuits(vec![Root(2, Duration::from_secs(3))], path).heap_bytes(1 << 20);
    let job = engine.submit(slow().id("slow"))?;
    ensure!(engine.status().jobs.iter().map(|job| job.id.as_str()).eq([job.id()]));
    let soon = Instant::now() + Duration::from_millis(50);
    ensure!(engine.prove(slow().deadline(soon)).err() == Some(Error::Expired));

    let (shared, request) = (engine.clone(), slow());
    let blocked = thread::spawn(move || shared.prove(request).err());
    ensure!(!engine.shutdown(Duration::from_millis(100)));
    ensure!(blocked.join().ok() == Some(Some(Error::Cancelled)) && job.wait().err() == Some(Error::Cancelled));
    Ok(())
}
