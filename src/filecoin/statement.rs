//! An [`Input`] as a job for the engine.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bellperson::groth16::Proof;
use blstrs::{Bls12, Scalar};

use super::input::{Input, Proofs};
use super::porep::aggregate::{Aggregator, key_path};
use super::{published, source, stock};
use crate::config::{Config, WitnessSource};
use crate::error::{Error, Result};
use crate::groth16::job::{CircuitSource, Statement, concatenate};
use crate::r1cs::compiled::Shape;
use crate::r1cs::synth::{Synthesis, write_witness};
use crate::r1cs::witness::{Span, WitnessWriter};

/// Beyond this many sectors, a lone PoSt partition is not hashed twice: writing its witness checks it.
const CHEAP_SECTORS: usize = 64;

impl Input {
    /// The job that proves this input.
    pub(crate) fn statement(self, config: &Config) -> Result<Arc<dyn Statement>> {
        let (dir, test_parameters) = (config.parameter_dir.clone(), config.test_parameters);
        if self.aggregated {
            published::open(&key_path(&dir), self.size())?;
        }
        let aggregation = self.aggregated.then(|| Aggregation { dir, test_parameters, key: OnceLock::new() });
        let circuit = source::circuit(self.kind(), self.size(), &config.parameter_dir);
        let stock = config.witness == WitnessSource::Stock;
        Ok(Arc::new(Job { input: self, circuit, stock, aggregation }))
    }

    /// Filecoin's circuit for a partition that has been checked.
    pub(super) fn stock_circuit(&self, partition: usize) -> Result<Synthesis<'static>> {
        let circuits = stock::circuits(self.size());
        match &*self.proofs {
            Proofs::PoRep(porep) => Ok(circuits.porep(porep, partition)),
            Proofs::Snap(snap) => Ok(circuits.snap(snap, partition)),
            Proofs::PoSt(post) => circuits.post(post, partition),
        }
    }
}

struct Job {
    input: Input,
    circuit: Arc<dyn CircuitSource>,
    /// Whether Filecoin's gadgets write the witnesses.
    stock: bool,
    aggregation: Option<Aggregation>,
}

/// The SnarkPack key. Hashing and reading it takes a moment, so that is part of the job's first check, and within its deadline.
struct Aggregation {
    dir: PathBuf,
    test_parameters: bool,
    key: OnceLock<Result<Aggregator>>,
}

impl Aggregation {
    fn key(&self, input: &Input) -> Result<&Aggregator> {
        let open = || Aggregator::open(&self.dir, input.size(), input.partitions(), self.test_parameters);
        self.key.get_or_init(open).as_ref().map_err(Error::clone)
    }
}

impl Statement for Job {
    fn circuit(&self) -> Arc<dyn CircuitSource> {
        self.circuit.clone()
    }

    fn partitions(&self) -> usize {
        self.input.partitions()
    }

    fn bytes(&self) -> usize {
        self.input.vanilla().bytes()
    }

    fn checks(&self) -> usize {
        match &*self.input.proofs {
            Proofs::PoSt(post) if !self.stock && self.partitions() == 1 && post.sectors.len() > CHEAP_SECTORS => 0,
            _ => self.input.vanilla().checks(),
        }
    }

    fn check(&self, piece: usize) -> Result<()> {
        if let (Some(aggregation), 0) = (&self.aggregation, piece) {
            aggregation.key(&self.input)?;
        }
        self.input.vanilla().check(piece)
    }

    fn spans(&self, shape: Shape) -> Vec<Span> {
        let spans = self.input.vanilla().spans();
        if self.stock { vec![source::whole(&spans, shape)] } else { spans }
    }

    fn synthesize(&self, partition: usize, span: usize, writer: &mut WitnessWriter) -> Result<()> {
        if self.stock {
            return write_witness(self.input.stock_circuit(partition)?, writer);
        }
        self.input.vanilla().write(partition, span, writer)
    }

    fn public_inputs(&self, partition: usize) -> Result<Option<Vec<Scalar>>> {
        self.input.vanilla().public_inputs(partition).map(Some)
    }

    fn finish(&self, proofs: &[Proof<Bls12>]) -> Result<Vec<u8>> {
        let (Some(aggregation), Proofs::PoRep(porep)) = (&self.aggregation, &*self.input.proofs) else {
            return Ok(concatenate(proofs));
        };
        let inputs: Result<Vec<_>> = (0..proofs.len()).map(|index| self.input.vanilla().public_inputs(index)).collect();
        aggregation.key(&self.input)?.aggregate(&self.circuit.open()?.vk, porep.public.comm_r, proofs, &inputs?)
    }
}
