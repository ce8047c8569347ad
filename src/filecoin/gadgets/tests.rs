//! Each piece against the stock gadget that it stands for, on seeded random inputs.

use bellperson::gadgets::boolean::{AllocatedBit, Boolean};
use bellperson::gadgets::multipack::pack_bits;
use bellperson::gadgets::num::AllocatedNum;
use bellperson::{ConstraintSystem, SynthesisError};
use blstrs::Scalar;
use ff::Field;
use filecoin_hashers::{POSEIDON_CONSTANTS_2, POSEIDON_CONSTANTS_8, POSEIDON_CONSTANTS_11};
use filecoin_proofs::{SectorShapeBase, SectorShapeTop2};
use neptune::poseidon::{Arity, PoseidonConstants};
use proptest::prelude::*;
use rand::SeedableRng;
use storage_proofs_core::gadgets::por::PoRCircuit;
use storage_proofs_core::gadgets::variables::Root;
use storage_proofs_core::merkle::MerkleTreeTrait;
use storage_proofs_core::util::reverse_bit_numbering;
use storage_proofs_update::constants::POSEIDON_CONSTANTS_GEN_RANDOMNESS;

use super::merkle::{Climber, Path, Position, Tree};
use super::poseidon::{BINARY, COLUMN, OCTAL, Poseidon, RANDOMNESS};
use super::sha256::{self, Word};
use super::{Discard, UNPACKED, bits, unpack, values};
use crate::r1cs::synth::{Synthesizer, write_witness};
use crate::r1cs::witness::{OwnedWitness, Sink, Span, WitnessWriter};

/// The first variable in which two witnesses of one length differ.
pub fn first_difference(left: &OwnedWitness, right: &OwnedWitness) -> Option<usize> {
    assert_eq!(left.view().layout().variables(), right.view().layout().variables());
    left.view().unpacked().zip(right.view().unpacked()).position(|(left, right)| left != right)
}

/// Both must write exactly `size`, and the same variables.
fn assert_same(
    size: Span,
    native: impl Fn(&mut WitnessWriter),
    stock: impl Fn(&mut Synthesizer) -> Result<(), SynthesisError> + Sync,
) {
    // A span that is not the last must have exactly its values, so an empty one follows.
    let native = OwnedWitness::build(&[size, Span::default()], |span, writer| {
        if span == 0 {
            native(writer);
        }
        Ok(())
    });
    let stock = OwnedWitness::build(&[size], |_, writer| write_witness(Box::new(|cs| stock(cs)), writer));
    assert_eq!(first_difference(&native.unwrap(), &stock.unwrap()), None);
}

fn allocate(cs: &mut Synthesizer, value: Scalar) -> Result<AllocatedNum<Scalar>, SynthesisError> {
    AllocatedNum::alloc(cs, || Ok(value))
}

fn scalar() -> impl Strategy<Value = Scalar> {
    let random = any::<u64>().prop_map(|seed| Scalar::random(rand_chacha::ChaCha8Rng::seed_from_u64(seed)));
    prop_oneof![9 => random, 1 => prop::sample::select(vec![Scalar::ZERO, Scalar::ONE, -Scalar::ONE])]
}

/// A word's value, and its bits that are constants.
fn word() -> impl Strategy<Value = (u32, u32)> {
    (prop_oneof![4 => any::<u32>(), 1 => Just(u32::MAX)], prop_oneof![Just(0), Just(u32::MAX), any::<u32>()])
}

/// A path whose root is yet to be computed.
fn path(tree: Tree) -> impl Strategy<Value = Path> {
    let (Tree::Data(depth) | Tree::Replica(depth)) = tree;
    let siblings = prop::collection::vec(scalar(), tree.levels().map(|level| level.arity() - 1).sum::<usize>());
    (0..1u64 << depth, scalar(), siblings).prop_map(|(index, leaf, siblings)| Path {
        index,
        leaf,
        root: leaf,
        siblings,
    })
}

fn same_poseidon<A: Arity<Scalar> + Sync>(
    ours: &Poseidon,
    constants: &PoseidonConstants<Scalar, A>,
    preimage: &[Scalar],
) {
    assert_eq!(ours.hash(preimage), neptune::Poseidon::new_with_preimage(preimage, constants).hash());
    assert_same(
        values(preimage.len()) + ours.size(),
        |writer| {
            writer.values(preimage);
            ours.write(writer, preimage);
        },
        |cs| {
            let preimage = preimage.iter().map(|&value| allocate(cs, value)).collect::<Result<_, _>>()?;
            neptune::circuit::poseidon_hash(cs, preimage, constants).map(drop)
        },
    );
}

/// `write` writes the path itself.
fn same_path<T: MerkleTreeTrait + 'static>(tree: Tree, path: &Path, write: impl Fn(&mut WitnessWriter)) {
    assert_same(
        values(2) + tree.path_size(Position::Own),
        |writer| {
            writer.values(&[path.root, path.leaf]);
            write(writer);
        },
        |cs| {
            let levels = tree.levels().map(|level| path.at(level));
            let levels = levels.map(|(place, siblings)| (siblings.iter().copied().map(Some).collect(), Some(place)));
            let root = Root::Var(allocate(cs, path.root)?);
            PoRCircuit::<T>::synthesize(cs, Root::Val(Some(path.leaf)), Vec::from_iter(levels).into(), root, true)
        },
    );
}

fn same_replica_paths<T: MerkleTreeTrait + 'static>(depth: usize, mut paths: Vec<Path>) {
    // One that shares every hash with another, and one that shares only each level's first sibling.
    paths.push(paths[0].clone());
    paths.push(Path { leaf: paths[0].leaf + Scalar::ONE, ..paths[0].clone() });
    for path in &mut paths {
        path.root = Tree::Replica(depth).levels().fold(path.leaf, |node, level| {
            let (place, siblings) = path.at(level);
            Poseidon::of_arity(level.arity()).hash(&[&siblings[..place], &[node], &siblings[place..]].concat())
        });
    }
    let mut climber = Climber::default();
    climber.climb::<WitnessWriter>(depth, &paths.iter().collect::<Vec<_>>());
    for (index, path) in paths.iter().enumerate() {
        same_path::<T>(Tree::Replica(depth), path, |writer| climber.write(writer, index, path, Position::Own).unwrap());
        let astray = Path { root: path.root + Scalar::ONE, ..path.clone() };
        assert!(climber.write(&mut Discard, index, &astray, Position::Own).is_err());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 32,
        ..Default::default()
    })]

    #[test]
    fn unpacking_equals_the_gadget(value in scalar()) {
        assert_same(
            values(1) + UNPACKED,
            |writer| {
                Sink::value(writer, value);
                unpack(writer, value);
            },
            |cs| allocate(cs, value)?.to_bits_le(cs).map(drop),
        );
    }

    #[test]
    fn sha256_equals_the_gadget(mut words in prop::collection::vec(word(), 1..40)) {
        words[0].1 &= !1;
        let message: Vec<_> = words.iter().map(|&(value, constant)| Word::mixed(value, constant)).collect();
        // Each bit's value, and whether it is a constant.
        let message_bits: Vec<_> = (words.iter())
            .flat_map(|&(value, constant)| (0..32).rev().map(move |i| (value >> i & 1 == 1, constant >> i & 1 == 1)))
            .collect();
        let variables = || message_bits.iter().filter(|(_, is_constant)| !is_constant);
        assert_same(
            bits(variables().count()) + sha256::size(&message),
            |writer| {
                variables().for_each(|&(bit, _)| writer.bit(bit));
                assert_eq!(sha256::hash(writer, &message), sha256::hash(&mut Discard, &message));
            },
            |cs| {
                let message = message_bits.iter().map(|&(bit, is_constant)| match is_constant {
                    true => Ok(Boolean::constant(bit)),
                    false => AllocatedBit::alloc(cs.namespace(|| "bit"), Some(bit)).map(Boolean::from),
                });
                let message = message.collect::<Result<Vec<_>, _>>()?;
                let digest = bellperson::gadgets::sha256::sha256(cs.namespace(|| "hash"), &message)?;
                pack_bits(cs, &reverse_bit_numbering(digest)).map(drop)
            },
        );
    }

    #[test]
    fn poseidon_equals_the_gadget(preimage in prop::collection::vec(scalar(), 11)) {
        same_poseidon(&BINARY, &POSEIDON_CONSTANTS_2, &preimage[..2]);
        same_poseidon(&RANDOMNESS, &POSEIDON_CONSTANTS_GEN_RANDOMNESS, &preimage[..2]);
        same_poseidon(&OCTAL, &POSEIDON_CONSTANTS_8, &preimage[..8]);
        same_poseidon(&COLUMN, &POSEIDON_CONSTANTS_11, &preimage);
    }

    #[test]
    fn a_data_path_equals_the_gadget(mut path in path(Tree::Data(2))) {
        path.root = path.write_data(&mut Discard, 2, Position::Own);
        same_path::<storage_proofs_update::constants::TreeD>(Tree::Data(2), &path, |writer| {
            assert_eq!(path.write_data(writer, 2, Position::Own), path.root);
        });
    }

    #[test]
    fn replica_paths_equal_the_gadget(
        plain in prop::collection::vec(path(Tree::Replica(6)), 1..10),
        topped in prop::collection::vec(path(Tree::Replica(7)), 1..4),
    ) {
        same_replica_paths::<SectorShapeBase>(6, plain);
        same_replica_paths::<SectorShapeTop2>(7, topped);
    }
}
