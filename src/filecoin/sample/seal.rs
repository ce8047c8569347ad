//! Sealing a sector of random data, whole or only where it is challenged.

use std::collections::BTreeMap;

use blstrs::Scalar;
use ff::Field;
use rand::Rng;

use super::Source;
use super::tree::{Nodes, hash_all};
use crate::filecoin::gadgets::merkle::Tree;
use crate::filecoin::gadgets::poseidon::BINARY;
use crate::filecoin::gadgets::{Discard, pack, sha256};
use crate::filecoin::input::DEFAULT_MINER;
use crate::filecoin::kind::prover_id;
use crate::filecoin::porep::{Challenge, Column, PoRep, Public, Scheme, labels};
use crate::filecoin::wire::Node;
use crate::sys::progress::Report;

/// The data of a sector that is not sealed whole is this many runs, each repeating [`PERIOD`] random nodes.
pub const TILES: usize = 1024;
/// See [`TILES`].
pub const PERIOD: usize = 64;

/// A sealed sector's trees and labels.
pub struct Sealed {
    scheme: Scheme,
    number: u64,
    public: Public,
    /// For each node that has a column, its label in each layer.
    labels: BTreeMap<u64, Vec<Node>>,
    data: Nodes,
    pub(super) columns: Nodes,
    pub(super) replica: Nodes,
}

impl Sealed {
    /// Unless the source computes sectors whole, the challenges must come from the seed, since comm_r is not known yet.
    pub fn new(scheme: Scheme, source: &mut Source, report: Report) -> Self {
        Self::numbered(scheme, source.sector_number(), source, report)
    }

    pub(super) fn numbered(scheme: Scheme, number: u64, source: &mut Source, report: Report) -> Self {
        let (size, layers) = (scheme.size, scheme.layers());
        let (stored, tiles) = if source.whole { (size.nodes() as usize, 1) } else { (TILES * PERIOD, TILES) };
        let data = Nodes::tiled(Tree::Data(size.depth()), source.nodes(stored), tiles);
        let (ticket, seed) = source.rng.r#gen();
        let replica_id = scheme.replica_id(&prover_id(DEFAULT_MINER), number, &ticket, &data.root().to_bytes_le());
        let mut public = Public { replica_id, comm_d: data.root(), comm_r: Scalar::ZERO, seed, ticket };

        let mut computed: Vec<u64> = match source.whole {
            true => (0..size.nodes()).collect(),
            false => (0..scheme.partitions()).flat_map(|partition| scheme.challenged(&public, partition)).collect(),
        };
        computed.sort_unstable();
        computed.dedup();
        let parents: Vec<_> = computed.iter().map(|&node| scheme.parents(node)).collect();
        let mut labels = BTreeMap::new();
        for &node in computed.iter().chain(parents.as_flattened()) {
            labels.entry(node).or_insert_with(|| (0..layers).map(|_| source.node().to_bytes_le()).collect::<Vec<_>>());
        }

        // In this order a label is final before any other reads it. Those of mere parents stay random.
        let (replica_id, steps) = (replica_id.to_bytes_le(), layers as u64 + 3);
        for layer in 0..layers {
            report("sealing", layer as u64, steps);
            for (&node, parents) in computed.iter().zip(&parents) {
                let sources = labels::sources(layer).filter(|_| node > 0);
                let parents: Vec<_> = sources.map(|(parent, layer)| labels[&parents[parent]][layer]).collect();
                let label = sha256::hash(&mut Discard, &labels::message(&replica_id, layer, node, &parents));
                labels.entry(node).and_modify(|column| column[layer] = label.to_bytes_le());
            }
        }

        report("sealing", steps - 3, steps);
        let hashes = hash_all(layers, &labels.values().flatten().copied().map(pack).collect::<Vec<_>>());
        report("sealing", steps - 2, steps);
        let tree = Tree::Replica(size.depth());
        let columns = Nodes::sparse(tree, labels.keys().copied().zip(hashes).collect(), source);
        report("sealing", steps - 1, steps);
        let encoded = computed.iter().map(|&node| (node, data.node(0, node) + pack(labels[&node][layers - 1])));
        let replica = Nodes::sparse(tree, encoded.collect(), source);
        report("sealing", steps, steps);
        public.comm_r = BINARY.hash(&[columns.root(), replica.root()]);
        Self { scheme, number, public, labels, data, columns, replica }
    }

    /// What C1 would give.
    pub fn commit(&self) -> PoRep {
        let column = |node: u64| Column {
            labels: self.labels[&node].iter().copied().map(pack).collect(),
            path: self.columns.path(node),
        };
        let challenge = |node: u64| Challenge {
            data: self.data.path(node),
            replica: self.replica.path(node),
            columns: self.scheme.parents(node).into_iter().chain([node]).map(column).collect(),
        };
        let partition = |index| self.scheme.challenged(&self.public, index).into_iter().map(challenge).collect();
        PoRep {
            scheme: self.scheme.clone(),
            owner: Some((prover_id(DEFAULT_MINER), self.number)),
            public: self.public.clone(),
            comm_c: self.columns.root(),
            comm_r_last: self.replica.root(),
            partitions: (0..self.scheme.partitions()).map(partition).collect(),
        }
    }

    /// The sector's data, padded as it is in a staged file.
    #[cfg(test)]
    pub fn staged(&self) -> Vec<u8> {
        (0..self.scheme.size.nodes()).flat_map(|node| self.data.node(0, node).to_bytes_le()).collect()
    }
}
