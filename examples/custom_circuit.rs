//! Proves a circuit of one's own: knowledge of a cube root. Run it with
//! `cargo run --release --example custom_circuit`.

use std::error::Error;
use std::fs::File;

use bellperson::gadgets::num::AllocatedNum;
use bellperson::groth16::{Proof, generate_random_parameters, prepare_verifying_key, verify_proof};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use ff::Field;
use rand::rngs::OsRng;
use ringprover::{Config, Engine, Request};

/// "I know the number whose cube is the public input."
#[derive(Clone)]
struct CubeRoot(Option<Scalar>);

impl Circuit<Scalar> for CubeRoot {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let root = AllocatedNum::alloc(cs.namespace(|| "root"), || self.0.ok_or(SynthesisError::AssignmentMissing))?;
        let square = root.square(cs.namespace(|| "square"))?;
        square.mul(cs.namespace(|| "cube"), &root)?.inputize(cs.namespace(|| "input"))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    // Any parameter file in bellperson's format will do. A real one comes from a ceremony.
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("cube-root.params");
    let parameters = generate_random_parameters::<Bls12, _, _>(CubeRoot(None), &mut OsRng)?;
    parameters.write(File::create(&path)?)?;

    let mut config = Config::from_env()?;
    config.cache_dir = folder.path().join("cache");
    let engine = Engine::start(config)?;

    // Each circuit is one partition, and becomes 192 bytes of the result.
    let roots = [3, 5, 7].map(Scalar::from);
    let result = engine.prove(Request::circuits(roots.map(|root| CubeRoot(Some(root))).to_vec(), path))?;

    let key = prepare_verifying_key(&parameters.vk);
    for (proof, root) in Proof::read_many(result.bytes(), roots.len())?.iter().zip(roots) {
        assert!(verify_proof(&key, proof, &[root.cube()])?);
    }
    println!("bellperson accepts all {} proofs, which took {:.1?}", roots.len(), result.timings().total);
    Ok(())
}
