//! The variables of the PoRep circuit, in the order of `StackedCircuit`.

use std::ops::Range;

use blstrs::Scalar;
use ff::Field;

use super::labels::{self, PARENTS};
use super::{Challenge, PoRep, Scheme, bad_challenge, column_name};
use crate::error::Result;
use crate::filecoin::gadgets::merkle::{ASTRAY, Climber, Path, Position, Tree, join};
use crate::filecoin::gadgets::poseidon::{BINARY, Batch, Poseidon};
use crate::filecoin::gadgets::{Discard, UNPACKED, bits, inputs, sha256, unpack, values};
use crate::r1cs::compiled::Shape;
use crate::r1cs::offsets::Steady;
use crate::r1cs::witness::{OwnedWitness, Sink, Span};

/// The head, and then one span for each challenge.
pub fn spans(scheme: &Scheme, challenges: usize) -> Vec<Span> {
    let (depth, layers) = (scheme.size.depth(), scheme.layers());
    let path = Tree::Replica(depth).path_size(Position::Own);
    let column = values(layers) + Poseidon::of_arity(layers).size() + path;
    let data = values(1) + Tree::Data(depth).path_size(Position::Own);
    let label = sha256::size(&labels::message(&[0; 32], 0, 0, &[[0; 32]]));
    let parent_bits = UNPACKED * (0..layers).flat_map(labels::sources).count();
    // The node's own labels are the last variables of their hashes, not allocated again for its column.
    let own = bits(64) + inputs(1) + parent_bits + label * layers + Poseidon::of_arity(layers).size() + path;
    let challenge = data + column * PARENTS + own + values(1) + path;
    let head = inputs(3) + values(5) + UNPACKED + BINARY.size();
    std::iter::once(head).chain(std::iter::repeat_n(challenge, challenges)).collect()
}

/// The bits of each challenge's path in tree D, if the sector is empty. Then a node and its sibling are the same in every
/// path, and only the position differs.
pub fn empty_sector(scheme: &Scheme, shape: Shape) -> Result<Vec<Steady>> {
    let (depth, spans) = (scheme.size.depth(), spans(scheme, scheme.challenges()));
    let siblings = std::iter::successors(Some(Scalar::ZERO), |&node| Some(join(&mut Discard, node, node)));
    let path = Path { index: 0, leaf: Scalar::ZERO, root: Scalar::ZERO, siblings: siblings.take(depth).collect() };
    let opened = |index| {
        OwnedWitness::build(&[values(1) + Tree::Data(depth).path_size(Position::Own)], |_, writer| {
            writer.value(path.leaf);
            Path { index, ..path.clone() }.write_data(writer, depth, Position::Own);
            Ok(())
        })
    };
    let (left, right) = (opened(0)?, opened(scheme.size.nodes() - 1)?);
    let same_bit = |(left, right): (Scalar, Scalar)| {
        (left == right && [Scalar::ZERO, Scalar::ONE].contains(&left)).then_some(left == Scalar::ONE)
    };
    let both = left.view().unpacked().zip(right.view().unpacked());
    let bits: Vec<_> = both.skip(left.view().layout().inputs).map(same_bit).collect();
    let first_variable = |challenge| shape.inputs + spans[0].aux + challenge * spans[1].aux;
    Ok((0..scheme.challenges()).map(|it| Steady { first_variable: first_variable(it), bits: bits.clone() }).collect())
}

/// The Poseidon hashes of some challenges, computed together.
struct Hashes {
    /// Each challenge's columns.
    columns: Batch,
    /// Each challenge's columns' paths, and then its path in tree R.
    paths: Climber,
}

impl PoRep {
    pub(super) fn write_head(&self, sink: &mut impl Sink) {
        sink.public(self.public.replica_id);
        unpack(sink, self.public.replica_id);
        sink.public(self.public.comm_d);
        sink.public(self.public.comm_r);
        sink.values(&[self.comm_r_last, self.comm_c]);
        BINARY.write(sink, &[self.comm_c, self.comm_r_last]);
    }

    pub(super) fn write_challenges<S: Sink>(&self, sink: &mut S, partition: usize, range: Range<usize>) -> Result<()> {
        let challenges = &self.partitions[partition][range.clone()];
        let labels: Vec<_> =
            challenges.iter().flat_map(|c| &c.columns).flat_map(|c| c.labels.iter().copied()).collect();
        let paths: Vec<_> =
            challenges.iter().flat_map(|c| c.columns.iter().map(|column| &column.path).chain([&c.replica])).collect();
        let columns = Poseidon::of_arity(self.scheme.layers()).batch::<S>(&labels);
        let mut hashes = Hashes { columns, paths: Climber::default() };
        hashes.paths.climb::<S>(self.scheme.size.depth(), &paths);
        for (nth, (index, challenge)) in range.zip(challenges).enumerate() {
            (self.write_challenge(sink, challenge, &hashes, nth))
                .map_err(|problem| bad_challenge(partition, index, &problem))?;
        }
        Ok(())
    }

    /// `challenge` is the `nth` of those in `hashes`.
    fn write_challenge<S: Sink>(
        &self,
        sink: &mut S,
        challenge: &Challenge,
        hashes: &Hashes,
        nth: usize,
    ) -> Result<(), String> {
        let Challenge { data, replica, columns } = challenge;
        let (first_column, first_path) = (nth * columns.len(), nth * (columns.len() + 1));
        let write_column = |sink: &mut S, index: usize| {
            let path = &columns[index].path;
            if hashes.columns.write(sink, first_column + index) != path.leaf {
                return Err(format!("the labels in {} do not hash to its leaf", column_name(index)));
            }
            (hashes.paths.write(sink, first_path + index, path, Position::Own))
                .map_err(|problem| format!("the path of {} {problem}", column_name(index)))
        };

        sink.value(data.leaf);
        if data.write_data(sink, self.scheme.size.depth(), Position::Own) != data.root {
            return Err(format!("the path in tree D {ASTRAY}"));
        }
        for (index, parent) in columns[..PARENTS].iter().enumerate() {
            sink.values(&parent.labels);
            write_column(sink, index)?;
        }

        sink.bits(data.index, 64);
        sink.input(data.index.into());
        let (replica_id, own) = (self.public.replica_id.to_bytes_le(), &columns[PARENTS].labels);
        for (layer, label) in own.iter().enumerate() {
            let parents: Vec<_> =
                labels::sources(layer).map(|(parent, layer)| unpack(sink, columns[parent].labels[layer])).collect();
            if sha256::hash(sink, &labels::message(&replica_id, layer, data.index, &parents)) != *label {
                return Err(format!("the label in layer {} does not follow from its parents", layer + 1));
            }
        }

        let encoded = data.leaf + own[own.len() - 1];
        if encoded != replica.leaf {
            return Err("the replica's node is not the data plus the last label".to_owned());
        }
        sink.value(encoded);
        (hashes.paths.write(sink, first_path + columns.len(), replica, Position::Own))
            .map_err(|problem| format!("the path in tree R {problem}"))?;
        write_column(sink, PARENTS)
    }
}
