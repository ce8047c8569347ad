//! Seeded circuits of any size, for tests, benchmarks and the self-check.

use std::path::{Path, PathBuf};

use bellperson::{Circuit, ConstraintSystem, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use ff::{Field, PrimeField};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::backend;
use crate::backend::arithmetic::Arithmetic;
use crate::config::Config;
use crate::error::Result;
use crate::groth16::recipe::Recipe;
use crate::keys::{self, setup};
use crate::r1cs::compile::compile;
use crate::r1cs::compiled::Compiled;
use crate::r1cs::linear::Linear;
use crate::r1cs::offsets::{Offsets, Steady};
use crate::r1cs::synth::{erase, write_witness};
use crate::r1cs::witness::{OwnedWitness, Sink, Span, WitnessWriter};
use crate::sys::progress::silent;

/// What a toy circuit's variables are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mix {
    /// All bits, in boolean, xor and and rows.
    Bits,
    /// No bits. Each row has two coefficients of its own, so 33,000 rows need wide codes.
    Fields,
    /// Mostly bits, with rows of up to 300 terms, small sums, zero coefficients and repeated columns.
    Mixed,
    /// The same, but every fourth variable is a sum of earlier ones and of the constant one, as in a Poseidon hash.
    Sums,
}

/// A circuit of one shared row and some equal blocks, each in a namespace. Every row allocates one
/// private variable. The shared part and each block have one public input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Toy {
    mix: Mix,
    rows: usize,
    blocks: usize,
    shape_seed: u64,
    value_seed: u64,
    broken_row: Option<usize>,
    copies: usize,
}

/// Writes a toy circuit's parameters and its verifying key as `stem` with their extensions, and tells the two.
pub fn make_toy_parameters(toy: Toy, stem: &Path) -> Result<[PathBuf; 2]> {
    make_on(&*backend::cpu::open(1)?, toy, stem)
}

/// The same with the first device of some settings, for a large one.
pub fn make_toy_parameters_on(config: &Config, toy: Toy, stem: &Path) -> Result<[PathBuf; 2]> {
    make_on(&*keys::first_backend(config)?, toy, stem)
}

fn make_on(backend: &dyn Arithmetic, toy: Toy, stem: &Path) -> Result<[PathBuf; 2]> {
    let files = ["params", "vk"].map(|extension| stem.with_extension(extension));
    setup::generate(&setup::Trapdoor::secret(), backend, &toy.compiled()?, &files[0], None, &silent)?;
    Ok(files)
}

/// Folds the linear variables, however few, and has offsets for bits that a toy's witnesses have only by chance.
pub fn any_recipe(circuit: &Compiled) -> Recipe {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let bits = (0..circuit.shape.aux / 2).map(|_| Some(rng.r#gen())).collect();
    let offsets = Offsets::new(circuit, &[Steady { first_variable: circuit.shape.inputs, bits }]);
    Recipe { offsets, folded: Linear::of(circuit).variables() }
}

impl Toy {
    /// One block of `rows` rows. With the shared row and the inputs' rows, the circuit has `rows + 4`.
    pub fn new(mix: Mix, rows: usize, seed: u64) -> Self {
        Self { mix, rows, blocks: 1, shape_seed: seed, value_seed: seed, broken_row: None, copies: 0 }
    }

    /// The same block `blocks` times, which makes `blocks * (rows + 1) + 3` rows.
    pub fn repeated(self, blocks: usize) -> Self {
        Self { blocks, ..self }
    }

    /// The same circuit with another witness.
    pub fn with_values(self, seed: u64) -> Self {
        Self { value_seed: seed, ..self }
    }

    /// The same circuit with a witness whose first unsatisfied row is `row`, which is at most `blocks * rows`.
    pub fn broken_at(self, row: usize) -> Self {
        Self { broken_row: Some(row), ..self }
    }

    /// The same circuit with a witness whose last blocks are so many copies of the one before.
    pub fn padded(self, copies: usize) -> Self {
        Self { copies, ..self }
    }

    /// The one span of its witness.
    pub fn span(&self) -> Span {
        let aux = 1 + self.blocks * self.rows;
        Span { inputs: 1 + self.blocks, aux, values: aux }
    }

    /// Compiles it.
    pub fn compiled(&self) -> Result<Compiled> {
        compile(erase(*self), &silent)
    }

    /// Computes its witness.
    pub fn witness(&self) -> Result<OwnedWitness> {
        let whole = OwnedWitness::build(&[self.span()], |_, writer| write_witness(erase(*self), writer))?;
        if self.copies == 0 {
            return Ok(whole);
        }
        let variables: Vec<_> = whole.view().unpacked().skip(1).collect();
        let (inputs, aux) = variables.split_at(1 + self.blocks);
        let write = |writer: &mut WitnessWriter, inputs: &[Scalar], aux: &[Scalar]| {
            inputs.iter().for_each(|&input| writer.input(input));
            let is_bit = |value: Scalar| value == Scalar::ZERO || value == Scalar::ONE;
            aux.iter()
                .for_each(|&value| if is_bit(value) { writer.bit(value == Scalar::ONE) } else { writer.value(value) });
            Ok(())
        };
        let block = Span { inputs: 1, aux: self.rows, values: self.rows };
        let last = OwnedWitness::build(&[block], |_, writer| {
            write(writer, &inputs[self.blocks..], &aux[aux.len() - self.rows..])
        })?;
        OwnedWitness::build(&[self.span()], |_, writer| {
            write(writer, &inputs[..inputs.len() - self.copies], &aux[..aux.len() - self.copies * self.rows])?;
            (0..self.copies).for_each(|_| writer.pad(last.view(), self.copies));
            Ok(())
        })
    }

    /// Its public inputs, without the constant one.
    pub fn public_inputs(&self) -> Vec<Scalar> {
        let mut rng = ChaCha8Rng::seed_from_u64(!self.value_seed);
        let mut input = |_| if self.mix == Mix::Bits { bit(rng.r#gen()) } else { Scalar::random(&mut rng) };
        let mut inputs: Vec<_> = (0..=self.blocks - self.copies).map(&mut input).collect();
        inputs.resize(self.blocks + 1, inputs[self.blocks - self.copies]);
        inputs
    }
}

impl Circuit<Scalar> for Toy {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let inputs = self.public_inputs();
        let mut writer = Writer { values: ChaCha8Rng::seed_from_u64(self.value_seed), rows: 0, toy: self };
        let first = (cs.alloc_input(|| "input", || Ok(inputs[0]))?, inputs[0]);
        let shared = writer.product(cs, Sum::of(first), Sum::of(first))?;
        for (index, &input) in inputs[1..].iter().enumerate() {
            let cs = &mut cs.namespace(|| format!("block {index}"));
            let input = (cs.alloc_input(|| "input", || Ok(input))?, input);
            let before = writer.values.clone();
            writer.block(cs, [shared, input])?;
            if index + 1 + self.copies >= self.blocks {
                writer.values = before;
            }
        }
        Ok(())
    }
}

fn bit(set: bool) -> Scalar {
    if set { Scalar::ONE } else { Scalar::ZERO }
}

/// A variable and its value.
type Wire = (Variable, Scalar);

/// A linear combination and its value.
#[derive(Default)]
struct Sum(LinearCombination<Scalar>, Scalar);

impl Sum {
    fn of((variable, value): Wire) -> Self {
        Self(LinearCombination::from_variable(variable), value)
    }

    fn plus(self, coefficient: Scalar, (variable, value): Wire) -> Self {
        Self(self.0 + (coefficient, variable), self.1 + coefficient * value)
    }
}

struct Writer {
    toy: Toy,
    values: ChaCha8Rng,
    rows: usize,
}

impl Writer {
    fn block<CS: ConstraintSystem<Scalar>>(&mut self, cs: &mut CS, given: [Wire; 2]) -> Result<(), SynthesisError> {
        let mut shape = ChaCha8Rng::seed_from_u64(self.toy.shape_seed);
        let (mut bits, mut fields) = (Vec::new(), Vec::new());
        if self.toy.mix == Mix::Bits { &mut bits } else { &mut fields }.extend(given);
        let (one, two) = ((CS::one(), Scalar::ONE), Scalar::from(2));
        for row in 0..self.toy.rows {
            let kind = match self.toy.mix {
                Mix::Fields => 63,
                _ if bits.len() < 2 => 0,
                Mix::Bits => shape.gen_range(0..56),
                Mix::Sums if row % 4 == 2 => 63,
                Mix::Sums if row % 4 == 3 => 64,
                Mix::Mixed | Mix::Sums => shape.gen_range(0..64),
            };
            let rng = &mut shape;
            match kind {
                0..24 => {
                    let value = bit(self.values.r#gen());
                    let z = self.allocate(cs, value)?;
                    self.enforce(cs, Sum::of(one).plus(-Scalar::ONE, z), Sum::of(z), Sum::default());
                    bits.push(z);
                }
                24..48 => {
                    let (x, y) = (pick(rng, &bits), pick(rng, &bits));
                    let z = self.allocate(cs, bit(x.1 != y.1))?;
                    let c = Sum::of(x).plus(Scalar::ONE, y).plus(-Scalar::ONE, z);
                    self.enforce(cs, Sum::of(x).plus(Scalar::ONE, x), Sum::of(y), c);
                    bits.push(z);
                }
                48..56 => {
                    let z = self.product(cs, Sum::of(pick(rng, &bits)), Sum::of(pick(rng, &bits)))?;
                    bits.push(z);
                }
                56..58 => {
                    let powers = std::iter::successors(Some(Scalar::ONE), |power| Some(power.double()));
                    let terms = powers.take(rng.gen_range(9..=300));
                    let long = terms.fold(Sum::default(), |sum, power| sum.plus(power, pick(rng, &bits)));
                    let (a, b) = if kind == 56 { (long, Sum::of(one)) } else { (Sum::of(pick(rng, &fields)), long) };
                    fields.push(self.product(cs, a, b)?);
                }
                58..60 => {
                    let mut small = || {
                        (0..3).fold(Sum::default(), |sum, _| {
                            sum.plus(Scalar::from(rng.gen_range(0..200)) - Scalar::from(100), pick(rng, &bits))
                        })
                    };
                    fields.push(self.product(cs, small(), small())?);
                }
                60 => {
                    let (x, y) = (pick(rng, &fields), pick(rng, &bits));
                    let a = Sum::of(x).plus(Scalar::ZERO, y);
                    let z = self.product(cs, a, Sum::of(y).plus(two, x).plus(-two, x))?;
                    fields.push(z);
                }
                64 => {
                    let mut factor = || [Scalar::ONE, two, Scalar::ROOT_OF_UNITY, Scalar::TWO_INV][rng.gen_range(0..4)];
                    let terms = [fields[fields.len() - 1], bits[0], one];
                    let sum = terms.into_iter().fold(Sum::default(), |sum, term| sum.plus(factor(), term));
                    fields.push(self.product(cs, sum, Sum::of(one))?);
                }
                _ => {
                    let a = Sum::of(pick(rng, &fields)).plus(Scalar::random(&mut *rng), pick(rng, &fields));
                    let b = Sum::of(pick(rng, &fields)).plus(Scalar::random(&mut *rng), one);
                    fields.push(self.product(cs, a, b)?);
                }
            }
        }
        Ok(())
    }

    fn product<CS: ConstraintSystem<Scalar>>(&mut self, cs: &mut CS, a: Sum, b: Sum) -> Result<Wire, SynthesisError> {
        let z = self.allocate(cs, a.1 * b.1)?;
        self.enforce(cs, a, b, Sum::of(z));
        Ok(z)
    }

    fn allocate<CS: ConstraintSystem<Scalar>>(&self, cs: &mut CS, value: Scalar) -> Result<Wire, SynthesisError> {
        let written = if self.toy.broken_row == Some(self.rows) { value + Scalar::from(2) } else { value };
        Ok((cs.alloc(|| format!("variable {}", self.rows), || Ok(written))?, value))
    }

    fn enforce<CS: ConstraintSystem<Scalar>>(&mut self, cs: &mut CS, a: Sum, b: Sum, c: Sum) {
        cs.enforce(|| format!("row {}", self.rows), |_| a.0, |_| b.0, |_| c.0);
        self.rows += 1;
    }
}

/// Mostly a recent wire, as in real circuits, and sometimes one of the first.
fn pick(rng: &mut ChaCha8Rng, wires: &[Wire]) -> Wire {
    let offset = rng.gen_range(0..wires.len().min(512));
    wires[if rng.gen_ratio(1, 16) { offset } else { wires.len() - 1 - offset }]
}
