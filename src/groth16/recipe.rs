//! What a derived key is made for. Any recipe gives the same proofs, so it only decides their speed and the derivation's.

use crate::r1cs::compiled::{A, B, Compiled, bits_between};
use crate::r1cs::linear::Linear;
use crate::r1cs::offsets::{Offsets, Steady};

/// Folding pays for storing the list A again if one variable in so many is linear.
const RAREST_LINEAR: usize = 8;
/// Folding takes a pass for each distinct coefficient of the sums.
const MOST_COEFFICIENTS: usize = 1 << 14;
/// Offsets cost the derivation two transforms, and pay if one row in so many has one.
const RAREST_OFFSET: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    pub offsets: Offsets,
    /// A bit for each variable, set on the [`Linear`] ones, whose points are folded into others. Empty if none is.
    pub folded: Vec<u64>,
}

impl Recipe {
    /// That of every key of version 1.
    pub fn first(circuit: &Compiled) -> Self {
        Self { offsets: Offsets::boolean(circuit), folded: Vec::new() }
    }

    /// The one that is derived now. Runs on the current rayon pool.
    pub fn best(circuit: &Compiled, steady: &[Steady]) -> Self {
        let (shape, offsets, linear) = (circuit.shape, Offsets::new(circuit, steady), Linear::of(circuit));
        if linear.count() * RAREST_LINEAR < shape.variables() || linear.terms().len() > MOST_COEFFICIENTS {
            return Self { offsets, folded: Vec::new() };
        }
        let offsets_pay = (offsets.count(A) + offsets.count(B)) * RAREST_OFFSET >= shape.rows;
        Self { offsets: if offsets_pay { offsets } else { Offsets::zero(circuit) }, folded: linear.variables() }
    }

    pub fn folds(&self) -> bool {
        !self.folded.is_empty()
    }

    /// The variables of a bitmap that keep their points.
    pub fn kept(&self, mut variables: Vec<u64>) -> Vec<u64> {
        variables.iter_mut().zip(&self.folded).for_each(|(word, folded)| *word &= !folded);
        variables
    }

    /// The variables that have a point in L'. The inputs are among them.
    pub fn in_l(&self, circuit: &Compiled) -> Vec<u64> {
        self.kept(bits_between(0, circuit.shape.variables()))
    }

    /// The variables that have a point in A', which only a key that folds has.
    pub fn in_a(&self, circuit: &Compiled) -> Vec<u64> {
        if self.folds() { self.kept(circuit.density(A)) } else { Vec::new() }
    }
}
