//! The plain check of a witness against all three matrices, to explain a proof that did not verify.

use std::sync::atomic::Ordering::Relaxed;

use blstrs::Scalar;
use ff::Field;

use super::compiled::{A, B, Block, C, Compiled, Instance};
use super::witness::Witness;

/// A copy of a packed witness in which any variable can be looked up.
pub struct Assignment {
    /// For each 64 variables: their bits, their mask, and the number of values before them.
    words: Vec<(u64, u64, usize)>,
    values: Vec<Scalar>,
}

/// One variable of an [`Assignment`].
pub enum Entry<'a> {
    /// A variable that was packed as a bit.
    Bit(bool),
    /// Any other.
    Value(&'a Scalar),
}

impl Assignment {
    /// Copies the witness out of its slot.
    pub fn new(witness: Witness) -> Self {
        let mut before = 0;
        let words = witness.planes().chunks_exact(2).map(|pair| {
            let (bits, mask, rank) = (pair[0].load(Relaxed), pair[1].load(Relaxed), before);
            before += mask.count_ones() as usize;
            (bits, mask, rank)
        });
        Self { words: words.collect(), values: witness.values().collect() }
    }

    /// Looks a variable up.
    #[inline]
    pub fn get(&self, variable: usize) -> Entry<'_> {
        let ((bits, mask, before), bit) = (self.words[variable / 64], 1u64 << (variable % 64));
        if mask & bit == 0 {
            return Entry::Bit(bits & bit != 0);
        }
        Entry::Value(&self.values[before + (mask & (bit - 1)).count_ones() as usize])
    }

    /// The value of one matrix in a row of an instance, counted from that instance's first row.
    #[inline]
    pub fn row(&self, circuit: &Compiled, instance: &Instance, matrix: usize, row: usize) -> Scalar {
        let block: &Block = &circuit.blocks[instance.block as usize];
        let mut sum = Scalar::ZERO;
        for (column, code) in block.matrices[matrix].row(row) {
            match self.get(instance.variable(block, column) as usize) {
                Entry::Bit(false) => {}
                Entry::Bit(true) => sum += &circuit.coefficients[code as usize],
                Entry::Value(value) if code == 0 => sum += value,
                Entry::Value(value) => sum += value * circuit.coefficients[code as usize],
            }
        }
        sum
    }
}

/// The first row in which `a * b` is not `c`. The witness must have the circuit's number of variables.
pub fn first_unsatisfied_row(circuit: &Compiled, witness: Witness) -> Option<usize> {
    let assignment = Assignment::new(witness);
    circuit.instances.iter().find_map(|instance| {
        let row = (0..circuit.blocks[instance.block as usize].rows()).find(|&row| {
            let [a, b, c] = [A, B, C].map(|matrix| assignment.row(circuit, instance, matrix, row));
            a * b != c
        })?;
        Some(instance.first_row as usize + row)
    })
}
