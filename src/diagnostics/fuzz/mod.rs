//! Fuzz targets for the readers of parameters and caches. docs/testing.md lists the others.

mod caches;
pub mod driver;
mod parameters;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bellperson::groth16::Proof;
use blstrs::Bls12;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::toy::{Mix, Toy};
use crate::backend::contract::{Key, KeySource, Share, Stop, Sums};
use crate::backend::{Device, cpu};
use crate::error::Result;
use crate::groth16::assemble::{Blinding, assemble};
use crate::groth16::check::fit;
use crate::groth16::params::ParamFile;
use crate::groth16::recipe::Recipe;
use crate::groth16::verify::Verifier;
use crate::keys::setup::{self, Trapdoor};
use crate::r1cs::compiled::Compiled;
use crate::r1cs::witness::{OwnedWitness, Witness};
use crate::sys::progress::silent;

/// A circuit of eight rows with its parameters and its derived key, in a folder of their own.
struct Fixture {
    folder: tempfile::TempDir,
    backend: Arc<dyn Device>,
    toy: Toy,
    circuit: Arc<Compiled>,
    witness: OwnedWitness,
    parameters: ParamFile,
}

impl Fixture {
    fn new() -> Self {
        let (folder, backend, toy) = (tempfile::tempdir().unwrap(), cpu::open(1).unwrap(), Toy::new(Mix::Mixed, 4, 1));
        let (circuit, witness) = (Arc::new(toy.compiled().unwrap()), toy.witness().unwrap());
        let parameters = make_parameters(&*backend, &circuit, folder.path()).unwrap();
        Self { folder, backend, toy, circuit, witness, parameters }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Loads the files as the engine does, and proves. Tells whether the derived key was used, and whether the
    /// proof verifies.
    fn prove(&self, parameters: &ParamFile, derived: Option<&Path>) -> Result<(bool, bool)> {
        let (is_derived, proof) = self.proof(parameters, derived)?;
        Ok((is_derived, Verifier::new(&parameters.vk).verify(&proof, &self.toy.public_inputs())))
    }

    fn proof(&self, parameters: &ParamFile, derived: Option<&Path>) -> Result<(bool, Proof<Bls12>)> {
        let (key, sums) = sums(&*self.backend, &self.circuit, parameters, derived, self.witness.view())?;
        Ok((key.is_derived(), assemble(&parameters.vk, &sums, &Blinding::fixed_for_tests(7.into()))))
    }
}

/// Always the same parameters for a circuit. Its derived key is left beside them.
fn make_parameters(backend: &dyn Device, circuit: &Compiled, folder: &Path) -> Result<ParamFile> {
    let (trapdoor, path) = (Trapdoor::random(ChaCha8Rng::seed_from_u64(1)), folder.join("good.params"));
    setup::generate(&trapdoor, backend, circuit, &path, Some((folder, &Recipe::first(circuit))), &silent)?;
    ParamFile::open(&path)
}

/// Loads a key on a backend that defers nothing, and proves with it.
pub fn sums(
    backend: &dyn Device,
    circuit: &Arc<Compiled>,
    parameters: &ParamFile,
    derived: Option<&Path>,
    witness: Witness,
) -> Result<(Box<dyn Key>, Sums)> {
    fit(parameters, circuit)?;
    let (layout, share, stop) = (witness.layout(), Share::default(), &Stop::default());
    let key =
        backend.load(&KeySource { circuit, parameters, derived, layout, lanes: 1, room: 0, share, stop }, &silent)?;
    let mut staged = key.stage(witness)?;
    staged.run(&mut || Ok(()))?;
    let sums = staged.finish()?.0.sums;
    Ok((key, sums))
}
