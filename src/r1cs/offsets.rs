//! The values a0 and b0 that each row's a and b most often have.
//!
//! A derived key is made for them, and a row on which a witness has both costs its proof nothing. Any offsets give right
//! proofs of every witness, so they only decide the speed.

use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

use super::compiled::{A, B, Compiled, Instance, set_bits};

/// The offsets that there can be. Each one's code is its position, which is the number modulo 4.
const NUMBERS: [i8; 4] = [0, 1, 2, -1];
const ROWS_IN_WORD: usize = 16;

/// Consecutive variables, each with the bit that it has in the witnesses that matter most, if it always has the same.
pub struct Steady {
    pub first_variable: usize,
    pub bits: Vec<Option<bool>>,
}

/// A code of two bits for each row of the domain, for matrices A and B.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offsets([Vec<u32>; 2]);

impl Offsets {
    pub fn zero(circuit: &Compiled) -> Self {
        Self([A, B].map(|_| vec![0; Self::words(circuit.shape.domain())]))
    }

    /// a0 is 1 on the rows `(1 - x) * x = 0`, and all others are 0.
    pub fn boolean(circuit: &Compiled) -> Self {
        let mut offsets = Self::zero(circuit);
        set_bits(&circuit.boolean_rows()).for_each(|row| offsets.set(A, row, 1));
        offsets
    }

    /// The same, but a row that reads only steady variables gets their values. `steady` is in ascending order.
    pub fn new(circuit: &Compiled, steady: &[Steady]) -> Self {
        let small = |number: i8| (scalar(number).to_bytes_le(), number);
        let smalls: std::collections::HashMap<_, _> = (-2..=2).map(small).collect();
        let coefficients: Vec<_> =
            circuit.coefficients.iter().map(|it| smalls.get(&it.to_bytes_le()).copied()).collect();
        let bit = |variable: usize| {
            let run = steady[..steady.partition_point(|run| run.first_variable <= variable)].last();
            if variable == 0 { Some(true) } else { *run?.bits.get(variable - run?.first_variable)? }
        };
        let code = |instance: &Instance, matrix: usize, row: usize| {
            let block = &circuit.blocks[instance.block as usize];
            let term = |(column, code): (u32, u32)| {
                Some(
                    i64::from(coefficients[code as usize]?)
                        * i64::from(bit(instance.variable(block, column) as usize)?),
                )
            };
            let value: i64 = block.matrices[matrix].row(row).map(term).sum::<Option<_>>()?;
            NUMBERS.iter().position(|&number| i64::from(number) == value)
        };
        let mut offsets = Self::boolean(circuit);
        for instance in circuit.instances.iter().filter(|_| !steady.is_empty()) {
            let rows = (0..circuit.blocks[instance.block as usize].rows()).into_par_iter();
            let known = rows.filter_map(|row| Some((row, [code(instance, A, row)?, code(instance, B, row)?])));
            for (row, codes) in known.collect::<Vec<_>>() {
                [A, B]
                    .into_iter()
                    .for_each(|matrix| offsets.set(matrix, instance.first_row as usize + row, codes[matrix]));
            }
        }
        offsets
    }

    /// From A's words and then B's.
    pub fn from_words(mut words: Vec<u32>) -> Self {
        let of_b = words.split_off(words.len() / 2);
        Self([words, of_b])
    }

    /// The words of one matrix.
    pub fn words(domain: usize) -> usize {
        domain.div_ceil(ROWS_IN_WORD)
    }

    pub fn codes(&self, matrix: usize) -> &[u32] {
        &self.0[matrix]
    }

    pub fn get(&self, matrix: usize, row: usize) -> i8 {
        NUMBERS[(self.0[matrix][row / ROWS_IN_WORD] >> (row % ROWS_IN_WORD * 2) & 3) as usize]
    }

    /// How many are not zero.
    pub fn count(&self, matrix: usize) -> usize {
        self.0[matrix].iter().map(|word| ((word | word >> 1) & 0x5555_5555).count_ones() as usize).sum()
    }

    fn set(&mut self, matrix: usize, row: usize, code: usize) {
        let (word, shift) = (&mut self.0[matrix][row / ROWS_IN_WORD], row % ROWS_IN_WORD * 2);
        *word = *word & !(3 << shift) | (code as u32) << shift;
    }
}

/// An offset as an element of the field.
pub fn scalar(offset: i8) -> Scalar {
    let size = (0..offset.unsigned_abs()).fold(Scalar::ZERO, |sum, _| sum + Scalar::ONE);
    if offset < 0 { -size } else { size }
}
