//! The private variables that a row `sum * 1 = x` defines, as it does a quarter of a Poseidon hash's.
//!
//! If x = Σ m·y, then x·P = Σ y·(m·P). So a derived key adds m times x's point to each y's, and has none for x.

use std::collections::BTreeMap;

use super::compiled::{A, B, Block, C, Compiled};

/// A row that defines a column of its block.
#[derive(Clone, Copy)]
struct Definition {
    row: u32,
    column: u32,
}

/// One term of a sum, in all instances of a block.
#[derive(Clone, Copy)]
pub struct Term {
    pub block: u32,
    /// The column that the sum defines.
    pub defined: u32,
    /// The term's own.
    pub column: u32,
}

/// A circuit's linear variables. No sum has another one among its terms, so they can be taken in any order.
pub struct Linear<'a> {
    circuit: &'a Compiled,
    /// For each block.
    definitions: Vec<Vec<Definition>>,
}

impl<'a> Linear<'a> {
    /// Those whose sums have only the constant one and earlier variables of their own block.
    pub fn of(circuit: &'a Compiled) -> Self {
        let of_block = |(block, index)| circuit.column_of_one(index).map_or(Vec::new(), |one| definitions(block, one));
        Self { circuit, definitions: circuit.blocks.iter().zip(0..).map(of_block).collect() }
    }

    pub fn count(&self) -> usize {
        self.circuit.instances.iter().map(|instance| self.definitions[instance.block as usize].len()).sum()
    }

    /// Each one's row, whose entries in matrix A are its sum, and the variable.
    pub fn rows(&self) -> impl Iterator<Item = (usize, usize)> {
        self.circuit.instances.iter().flat_map(|instance| {
            self.definitions[instance.block as usize].iter().map(|Definition { row, column }| {
                ((instance.first_row + row) as usize, (instance.first_variable + column) as usize)
            })
        })
    }

    /// A bit for each variable, set if it is one of them.
    pub fn variables(&self) -> Vec<u64> {
        let mut bits = vec![0; self.circuit.shape.variables().div_ceil(64)];
        self.rows().for_each(|(_, variable)| bits[variable / 64] |= 1 << (variable % 64));
        bits
    }

    /// The terms of all sums, by their coefficient's code.
    pub fn terms(&self) -> BTreeMap<u32, Vec<Term>> {
        let mut terms = BTreeMap::<_, Vec<_>>::new();
        for ((block, definitions), index) in self.circuit.blocks.iter().zip(&self.definitions).zip(0..) {
            for definition in definitions {
                for (column, code) in block.matrices[A].row(definition.row as usize) {
                    terms.entry(code).or_default().push(Term { block: index, defined: definition.column, column });
                }
            }
        }
        terms
    }
}

/// Their columns ascend, and each sum has only lower ones. So no sum has a column that a later row defines.
fn definitions(block: &Block, one: u32) -> Vec<Definition> {
    let mut found = Vec::<Definition>::new();
    for row in 0..block.rows() {
        let [mut sum, b, mut c] = [A, B, C].map(|matrix| block.matrices[matrix].row(row));
        let (true, Some((column, 0)), None) = (b.eq([(one, 0)]), c.next(), c.next()) else { continue };
        let is_new = column < block.own && found.last().is_none_or(|last| last.column < column);
        let is_defined = |term: u32| found.binary_search_by_key(&term, |definition| definition.column).is_ok();
        if is_new && sum.all(|(term, _)| term == one || (term < column && !is_defined(term))) {
            found.push(Definition { row: row as u32, column });
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use bellperson::{Circuit, ConstraintSystem, SynthesisError};
    use blstrs::Scalar;

    use super::*;
    use crate::r1cs::compile::compile;
    use crate::r1cs::synth::erase;
    use crate::sys::progress::silent;

    /// Rows `(v[i] + v[j] + 1) * v[k] = factor * v[l]`, where v is the constant one, an input and six private variables.
    #[derive(Clone, Copy)]
    struct Rows(&'static [([usize; 4], u64)]);

    impl Circuit<Scalar> for Rows {
        fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
            let unknown = || Err(SynthesisError::AssignmentMissing);
            let mut v = vec![CS::one(), cs.alloc_input(|| "input", unknown)?];
            for _ in 0..6 {
                v.push(cs.alloc(|| "private", unknown)?);
            }
            for &([i, j, k, l], factor) in self.0 {
                cs.enforce(|| "row", |a| a + v[i] + v[j] + v[0], |b| b + v[k], |c| c + (Scalar::from(factor), v[l]));
            }
            Ok(())
        }
    }

    fn linear(rows: &'static [([usize; 4], u64)]) -> Vec<(usize, usize)> {
        Linear::of(&compile(erase(Rows(rows)), &silent).unwrap()).rows().collect()
    }

    #[test]
    fn only_a_sum_of_earlier_private_variables_defines_one() {
        assert_eq!(linear(&[([2, 3, 0, 4], 1), ([2, 5, 0, 6], 1)]), [(0, 4), (1, 6)]);
        let others: [&[_]; 6] = [
            &[([2, 3, 2, 4], 1)],
            &[([2, 3, 0, 4], 2)],
            &[([1, 3, 0, 4], 1)],
            &[([2, 3, 0, 1], 1)],
            &[([2, 4, 0, 4], 1)],
            &[([2, 5, 0, 4], 1)],
        ];
        others.into_iter().for_each(|rows| assert_eq!(linear(rows), [], "{rows:?}"));
    }

    #[test]
    fn no_variable_is_defined_twice_or_is_in_another_ones_sum() {
        assert_eq!(linear(&[([2, 3, 0, 5], 1), ([2, 4, 0, 5], 1)]), [(0, 5)]);
        assert_eq!(linear(&[([2, 3, 0, 4], 1), ([2, 4, 0, 5], 1)]), [(0, 4)]);
        assert_eq!(linear(&[([2, 4, 0, 5], 1), ([2, 3, 0, 4], 1)]), [(0, 5)]);
    }
}
