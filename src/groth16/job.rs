//! What the engine knows of a job. Every kind of proof goes through these two traits.

use std::path::PathBuf;
use std::sync::Arc;

use bellperson::groth16::Proof;
use blstrs::{Bls12, Scalar};

use super::params::ParamFile;
use crate::error::Result;
use crate::r1cs::compiled::{Compiled, Shape};
use crate::r1cs::offsets::Steady;
use crate::r1cs::witness::{Span, WitnessWriter};
use crate::sys::progress::{Report, silent};

/// A circuit and its parameter file, shared by all the jobs that use them.
pub trait CircuitSource: Send + Sync {
    /// A short name for logs and status, such as `porep-32g`.
    fn name(&self) -> String;

    /// The parameter file. The engine tells circuits apart by this path.
    fn parameters(&self) -> PathBuf;

    /// A name that only this exact circuit has and that can be part of a file name, if it may be
    /// cached under one. Without it, the circuit is cached under its verifying key's digest.
    fn cache_name(&self) -> Option<String> {
        None
    }

    /// Opens the parameter file.
    fn open(&self) -> Result<ParamFile> {
        ParamFile::open(&self.parameters())
    }

    /// Whether proofs may be made with this file. `test_parameters` is the setting of that name.
    fn admit(&self, _parameters: &ParamFile, _test_parameters: bool) -> Result<()> {
        Ok(())
    }

    /// The bits that the witnesses which matter most have in common. A derived key makes their rows free.
    fn steady(&self, _shape: Shape) -> Result<Vec<Steady>> {
        Ok(Vec::new())
    }

    /// Records the circuit. This is slow, so the result is cached.
    fn compile(&self, report: Report) -> Result<Compiled>;
}

/// One request whose input has been parsed: some partitions of one circuit.
///
/// The engine runs every check, then synthesises and proves each partition, verifies it against
/// [`public_inputs`](Self::public_inputs), and calls [`finish`](Self::finish). Checks and spans run on
/// several threads at once. When one finds the input at fault, the other
/// checks, or the other spans of that partition, still run, and their failures are merged.
pub trait Statement: Send + Sync {
    /// The circuit of every partition.
    fn circuit(&self) -> Arc<dyn CircuitSource>;

    /// The number of Groth16 proofs, at least one.
    fn partitions(&self) -> usize;

    /// The heap memory that the job holds while it waits.
    fn bytes(&self) -> usize;

    /// The number of pieces in which the input is checked before any partition is started. A job of
    /// one partition whose synthesis checks the input needs none. Checks need no parameters.
    fn checks(&self) -> usize {
        0
    }

    /// Runs one piece of the check.
    fn check(&self, _piece: usize) -> Result<()> {
        Ok(())
    }

    /// How every partition's witness is cut for threads.
    fn spans(&self, shape: Shape) -> Vec<Span>;

    /// Writes one span of one partition.
    fn synthesize(&self, partition: usize, span: usize, writer: &mut WitnessWriter) -> Result<()>;

    /// Whether [`synthesize`](Self::synthesize) may start threads or rayon's tasks, which then get all the engine's CPUs.
    fn may_spawn(&self) -> bool {
        false
    }

    /// A partition's rows, recorded anew, unless their name in the cache vouches for them.
    fn own_rows(&self, _partition: usize) -> Result<Option<Compiled>> {
        let source = self.circuit();
        source.cache_name().is_none().then(|| source.compile(&silent)).transpose()
    }

    /// A partition, for a message.
    fn name_partition(&self, partition: usize) -> String {
        format!("partition {partition}")
    }

    /// A row of a partition, for a message.
    fn name_row(&self, _partition: usize, row: usize) -> String {
        format!("constraint {row}")
    }

    /// What a verifier would take as a partition's inputs, without the constant one. `None` where only
    /// the witness defines them.
    fn public_inputs(&self, partition: usize) -> Result<Option<Vec<Scalar>>>;

    /// Turns the verified partitions into the result.
    fn finish(&self, proofs: &[Proof<Bls12>]) -> Result<Vec<u8>> {
        Ok(concatenate(proofs))
    }
}

/// Each proof's 192 bytes, in order.
pub fn concatenate(proofs: &[Proof<Bls12>]) -> Vec<u8> {
    proofs
        .iter()
        .flat_map(|p| [&p.a.to_compressed()[..], &p.b.to_compressed(), &p.c.to_compressed()].concat())
        .collect()
}
