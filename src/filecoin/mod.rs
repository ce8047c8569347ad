//! Filecoin's proofs: their inputs, Filecoin's own verifier, and samples.

mod kind;
mod request;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use kind::{Kind, SectorSize, prover_id};
pub use request::SubmitRequest;

use crate::circuit::compiled::Shape;
use crate::circuit::job::{CircuitSource, Statement};
use crate::groth16::witness::Layout;
use crate::{Report, Result};

/// What is to be proved.
#[derive(Clone, Debug)]
pub struct Input(Kind, SectorSize);

impl Input {
    /// Reads a file's content.
    pub fn parse(_bytes: &[u8], _miner: Option<u64>, _sector: Option<u64>) -> Result<Self> {
        unimplemented!()
    }
    /// Reads Curio's fields.
    pub fn from_request(_request: SubmitRequest) -> Result<Self> {
        unimplemented!()
    }
    /// The kind of proof.
    pub fn kind(&self) -> Kind {
        self.0
    }
    /// The sector size.
    pub fn size(&self) -> SectorSize {
        self.1
    }
    /// The number of Groth16 proofs.
    pub fn partitions(&self) -> usize {
        unimplemented!()
    }
    pub(crate) fn statement(self, _parameter_dir: &Path, _stock: bool) -> Result<Arc<dyn Statement>> {
        unimplemented!()
    }
}

/// Filecoin's own verifier.
pub fn verify(_input: &Input, _proof: &[u8]) -> Result<bool> {
    unimplemented!()
}

/// A valid input file.
pub fn sample(_kind: Kind, _size: SectorSize, _seed: u64, _report: Report) -> Result<Vec<u8>> {
    unimplemented!()
}

pub(crate) fn circuit(_kind: Kind, _size: SectorSize, _parameter_dir: &Path) -> Arc<dyn CircuitSource> {
    unimplemented!()
}

pub(crate) fn layout(_kind: Kind, _size: SectorSize, _shape: Shape) -> Layout {
    unimplemented!()
}

pub(crate) fn write_test_aggregation_key(_dir: &Path) -> Result<Option<PathBuf>> {
    unimplemented!()
}
