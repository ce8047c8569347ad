use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use ff::Field;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::diagnostics::toy::{Mix, Toy};
use crate::r1cs::compiled::{Codes, set_bits};
use crate::r1cs::encoding::{decode, encode};
use crate::r1cs::satisfy::first_unsatisfied_row;
use crate::r1cs::synth::erase;
use crate::sys::progress::silent;

/// The obvious recorder, as a judge.
#[derive(Default)]
struct Plain {
    inputs: usize,
    aux: usize,
    rows: Vec<[LinearCombination<Scalar>; 3]>,
}

impl ConstraintSystem<Scalar> for Plain {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        self.aux += 1;
        Ok(Variable(Index::Aux(self.aux - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        self.inputs += 1;
        Ok(Variable(Index::Input(self.inputs)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LB: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LC: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
        let zero = LinearCombination::zero;
        self.rows.push([a(zero()), b(zero()), c(zero())]);
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }
}

/// Compiles the circuit, and holds every term equal to the plain recorder's.
fn checked(circuit: impl Circuit<Scalar> + Copy + Send) -> Compiled {
    let (compiled, mut plain) = (compile(erase(circuit), &silent).unwrap(), Plain::default());
    circuit.synthesize(&mut plain).unwrap();
    let inputs = plain.inputs + 1;
    (0..inputs).for_each(|input| plain.enforce(|| "", |lc| lc + Variable(Index::Input(input)), |lc| lc, |lc| lc));
    assert_eq!(compiled.shape, Shape { rows: plain.rows.len(), inputs, aux: plain.aux });
    let mut seen = 0;
    for instance in &compiled.instances {
        let block = &compiled.blocks[instance.block as usize];
        assert_eq!(instance.first_row as usize, seen);
        seen += block.rows();
        for (row, expected) in plain.rows[instance.first_row as usize..seen].iter().enumerate() {
            for (matrix, expected) in block.matrices.iter().zip(expected) {
                let mut sums = BTreeMap::new();
                for (variable, coefficient) in expected.iter() {
                    let variable = match variable.0 {
                        Index::Input(index) => index,
                        Index::Aux(index) => inputs + index,
                    };
                    *sums.entry(variable as u32).or_insert(Scalar::ZERO) += coefficient;
                }
                let term = |(column, code)| (instance.variable(block, column), compiled.coefficients[code as usize]);
                let mut terms: Vec<_> = matrix.row(row).map(term).collect();
                terms.sort();
                assert!(terms.into_iter().eq(sums.into_iter().filter(|(_, sum)| *sum != Scalar::ZERO)));
            }
        }
    }
    assert_eq!(seen, plain.rows.len());
    compiled
}

/// Namespaces of `rows(index)` rows, each of which reads the variable that is `reach(index)` before it.
#[derive(Clone, Copy)]
struct Chain {
    count: usize,
    rows: fn(usize) -> usize,
    reach: fn(usize) -> usize,
    /// Without a head, and inside one outer namespace, as Filecoin's PoSt is.
    wrapped: bool,
}

impl Chain {
    const PLAIN: Self = Self { count: 6, rows: |_| 40, reach: |_| 0, wrapped: false };

    fn links<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS, mut all: Vec<Variable>) -> Result<(), SynthesisError> {
        for index in 0..self.count {
            let cs = &mut cs.namespace(|| "link");
            let input = cs.alloc_input(|| "input", || unreachable!("recording asks for no value"))?;
            let read = if self.wrapped { input } else { all[all.len() - 1 - (self.reach)(index)] };
            for _ in 0..(self.rows)(index) {
                let z = cs.alloc(|| "z", || unreachable!("recording asks for no value"))?;
                cs.namespace(|| "inner").enforce(|| "row", |lc| lc + read, |lc| lc + input, |lc| lc + z);
                all.push(z);
            }
        }
        Ok(())
    }
}

impl Circuit<Scalar> for Chain {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        if self.wrapped {
            return self.links(&mut cs.namespace(|| "outer"), Vec::new());
        }
        let head = cs.alloc(|| "head", || Err(SynthesisError::AssignmentMissing))?;
        self.links(cs, vec![head])?;
        let last = Variable(Index::Aux((0..self.count).map(self.rows).sum()));
        cs.enforce(|| "tail", |lc| lc + head, |lc| lc + last, |lc| lc);
        Ok(())
    }
}

#[test]
fn toys_compile_to_their_own_terms_with_each_block_stored_once() {
    for mix in [Mix::Bits, Mix::Fields, Mix::Mixed] {
        for (rows, blocks) in [(0, 0), (0, 2), (1, 1), (5, 4), (300, 1)] {
            assert_eq!(checked(Toy::new(mix, rows, 1).repeated(blocks)).instances.len(), 1);
        }
        let compiled = checked(Toy::new(mix, 300, 2).repeated(5));
        assert_eq!((compiled.blocks.len(), compiled.instances.len()), (3, 7));
    }
}

#[test]
fn a_large_dictionary_makes_all_codes_wide() {
    let compiled = checked(Toy::new(Mix::Fields, 33_000, 3).repeated(2));
    assert!(compiled.blocks.iter().flat_map(|block| &block.matrices).all(|m| matches!(m.codes, Codes::Wide(_))));
}

#[test]
fn many_namespaces_give_few_blocks_and_instances() {
    let tiny = Chain { count: 1_000_000, rows: |_| 1, ..Chain::PLAIN };
    assert_eq!(compile(erase(tiny), &silent).unwrap().instances.len(), 1);
    let numerous = Chain { count: MAX_INSTANCES + 1, rows: |_| MIN_ROWS, ..Chain::PLAIN };
    assert_eq!(compile(erase(numerous), &silent).unwrap().instances.len(), 1);
    let varied =
        checked(Chain { count: 200, rows: |index| if index % 50 == 0 { 500 } else { 40 + index % 50 }, ..tiny });
    assert_eq!((varied.blocks.len(), varied.instances.len()), (4, 9));
    assert_eq!(checked(Chain { wrapped: true, ..Chain::PLAIN }).instances.len(), 7);
}

/// The most blocks that were recorded to compile the circuit, which must come out as in a full recording.
fn recorded<C: Circuit<Scalar> + Copy + Send + 'static>(count: usize, circuit: impl Fn(usize) -> C + Sync) -> usize {
    let most = AtomicUsize::new(0);
    let with_blocks = |blocks| {
        most.fetch_max(blocks, Relaxed);
        erase(circuit(blocks))
    };
    assert!(compile_repeated(&with_blocks, count, &silent).unwrap() == checked(circuit(count)));
    most.into_inner()
}

#[test]
fn extrapolation_equals_a_full_recording() {
    for count in [1, 2, 3, 4, 19] {
        for rows in [3, 200] {
            assert_eq!(recorded(count, |blocks| Toy::new(Mix::Mixed, rows, 4).repeated(blocks)), count.min(3));
        }
        for wrapped in [false, true] {
            assert_eq!(recorded(count, |count| Chain { count, wrapped, ..Chain::PLAIN }), count.min(3));
        }
    }
}

#[test]
fn a_circuit_that_does_not_repeat_is_recorded_whole() {
    let irregular = [
        Chain { rows: |index| 40 + index, ..Chain::PLAIN },
        Chain { rows: |index| 40 + index / 2, ..Chain::PLAIN },
        Chain { reach: |index| index, ..Chain::PLAIN },
        Chain { reach: |index| index / 2, ..Chain::PLAIN },
    ];
    for chain in irregular {
        assert_eq!(recorded(9, |count| Chain { count, ..chain }), 9);
    }
}

#[test]
fn a_variable_that_was_never_allocated_is_an_error() {
    let stray: Synthesis = Box::new(|cs| {
        cs.enforce(|| "row", |lc| lc + Variable(Index::Aux(0)), |lc| lc, |lc| lc);
        Ok(())
    });
    assert!(matches!(compile(stray, &silent), Err(Error::Input(_))));
}

#[test]
fn the_first_bad_row_is_found() {
    for mix in [Mix::Bits, Mix::Fields, Mix::Mixed] {
        let toy = Toy::new(mix, 100, 5).repeated(3);
        let compiled = toy.compiled().unwrap();
        let found = |toy: Toy| first_unsatisfied_row(&compiled, toy.witness().unwrap().view());
        assert_eq!(found(toy.with_values(6)), None);
        [0, 1, 100, 101, 300].into_iter().for_each(|row| assert_eq!(found(toy.broken_at(row)), Some(row)));
    }
}

#[test]
fn boolean_rows_are_those_that_constrain_a_bit() {
    let toy = Toy::new(Mix::Bits, 200, 7).repeated(2);
    let mut plain = Plain::default();
    toy.synthesize(&mut plain).unwrap();
    let expected: Vec<_> = (0..plain.rows.len()).filter(|&row| plain.rows[row][2].is_empty()).collect();
    assert!(expected.len() > 100);
    assert_eq!(set_bits(&toy.compiled().unwrap().boolean_rows()).collect::<Vec<_>>(), expected);
}

/// One call of a constraint system.
#[derive(Clone, Debug)]
enum Call {
    Input,
    Aux,
    /// Each term has a small coefficient, and a variable that is counted from the first or from the latest.
    Row([Vec<(i8, i8)>; 3]),
    /// Some calls in a namespace, so many times in a row.
    Repeat(usize, Vec<Call>),
}

#[derive(Clone, Copy)]
struct Script<'a>(&'a [Call]);

impl Script<'_> {
    fn play<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS, all: &mut Vec<Variable>) {
        for call in self.0 {
            match call {
                Call::Input => all.push(cs.alloc_input(|| "input", || Ok(Scalar::ONE)).unwrap()),
                Call::Aux => all.push(cs.alloc(|| "aux", || Ok(Scalar::ONE)).unwrap()),
                Call::Row(sums) => {
                    let term = |&(coefficient, at): &(i8, i8)| {
                        let offset = usize::from(at.unsigned_abs()).min(all.len());
                        let variable = all[if at < 0 { all.len() - offset } else { offset % all.len() }];
                        (Scalar::from((coefficient + 2) as u64) - Scalar::from(2), variable)
                    };
                    let [a, b, c] =
                        sums.each_ref().map(|terms| |lc| terms.iter().map(term).fold(lc, |lc, term| lc + term));
                    cs.enforce(|| "row", a, b, c);
                }
                Call::Repeat(count, calls) => (0..*count).for_each(|_| {
                    cs.get_root().push_namespace(|| "part");
                    Script(calls).play(cs, all);
                    cs.get_root().pop_namespace();
                }),
            }
        }
    }
}

impl Circuit<Scalar> for Script<'_> {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        self.play(cs, &mut vec![CS::one()]);
        Ok(())
    }
}

fn script() -> impl Strategy<Value = Vec<Call>> {
    let sum = || vec((-2..=2i8, -12..4i8), 0..4);
    let plain = move || prop_oneof![1 => Just(Call::Input), 6 => Just(Call::Aux), 12 => [sum(), sum(), sum()].prop_map(Call::Row)];
    let repeat = |(count, calls)| Call::Repeat(count, calls);
    let inner = prop_oneof![8 => plain(), 1 => (0..4usize, vec(plain(), 0..30)).prop_map(repeat)];
    vec(prop_oneof![plain(), (0..6usize, vec(inner, 0..3 * MIN_ROWS)).prop_map(repeat)], 0..6)
}

#[test]
fn any_circuit_compiles_to_its_own_terms_and_survives_its_encoding() {
    let config = ProptestConfig { cases: 128, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() };
    let with_shared_blocks = AtomicUsize::new(0);
    proptest!(config, |(calls in script())| {
        let (compiled, mut bytes) = (checked(Script(&calls)), Vec::new());
        encode(&compiled, &mut |part| bytes.extend(part));
        prop_assert!(decode(&mut &bytes[..], bytes.len() as u64).unwrap() == compiled);
        with_shared_blocks.fetch_add(usize::from(compiled.blocks.len() < compiled.instances.len()), Relaxed);
    });
    assert!(with_shared_blocks.into_inner() > 16, "too few of the circuits repeat");
}
