//! What the three families of vanilla proofs have in common.

use blstrs::Scalar;

use crate::error::Result;
use crate::r1cs::witness::{Span, WitnessWriter};

/// A request's vanilla proofs, and the native generator of their witnesses.
pub trait Vanilla {
    /// The number of Groth16 proofs.
    fn partitions(&self) -> usize;

    /// The heap memory held.
    fn bytes(&self) -> usize;

    /// The number of pieces in which the whole request is checked.
    fn checks(&self) -> usize;

    /// Computes and compares the hashes of one piece.
    fn check(&self, piece: usize) -> Result<()>;

    /// How each witness is cut for threads.
    fn spans(&self) -> Vec<Span>;

    /// Writes one span, and makes the comparisons of [`check`](Self::check) on the way, except on what the circuit
    /// ignores: the tops of a Snap's later data paths.
    fn write(&self, partition: usize, span: usize, writer: &mut WitnessWriter) -> Result<()>;

    /// The inputs that a verifier derives for a partition.
    fn public_inputs(&self, partition: usize) -> Result<Vec<Scalar>>;
}
