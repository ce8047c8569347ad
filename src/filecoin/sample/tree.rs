//! Merkle trees of which only a part is stored.

use std::collections::BTreeMap;

use blstrs::Scalar;
use rayon::prelude::*;

use super::Source;
use crate::filecoin::gadgets::Discard;
use crate::filecoin::gadgets::merkle::{Path, Tree, join};
use crate::filecoin::gadgets::poseidon::Poseidon;

/// The hashes that a thread takes at a time.
const BATCH: usize = 256;

/// A tree's nodes.
pub struct Nodes {
    tree: Tree,
    /// From the leaves up to the root's children.
    rows: Vec<Row>,
    root: Scalar,
}

struct Row {
    stored: Vec<Scalar>,
    layout: Layout,
}

enum Layout {
    /// The children of these parents are stored.
    Sparse(Vec<u64>),
    /// Each run of `width` nodes repeats its first `period`, which are stored.
    Tiled { width: u64, period: u64 },
}

impl Nodes {
    /// A tree with these leaves. Wherever a node has none of them below it, it is random.
    pub fn sparse(tree: Tree, mut known: BTreeMap<u64, Scalar>, source: &mut Source) -> Self {
        let mut rows = Vec::new();
        for level in tree.levels() {
            let mut parents: Vec<_> = known.keys().map(|node| node >> level.bits).collect();
            parents.dedup();
            let children = parents.iter().flat_map(|parent| parent << level.bits..(parent + 1) << level.bits);
            let stored: Vec<_> =
                children.map(|node| known.get(&node).copied().unwrap_or_else(|| source.node())).collect();
            known = parents.iter().copied().zip(hash_row(tree, level.arity(), &stored)).collect();
            rows.push(Row { stored, layout: Layout::Sparse(parents) });
        }
        Self { tree, rows, root: known[&0] }
    }

    /// A tree whose leaves are `tiles` equal runs, each of which repeats its share of `stored`.
    pub fn tiled(tree: Tree, mut stored: Vec<Scalar>, tiles: usize) -> Self {
        let (Tree::Data(depth) | Tree::Replica(depth)) = tree;
        let (mut width, mut period, mut rows) = ((1 << depth) / tiles, stored.len() / tiles, Vec::new());
        for level in tree.levels() {
            // Store at least one node's children, or all of a run that is shorter than that.
            let needed = level.arity().min(width);
            if period < needed {
                stored = stored.chunks(period).flat_map(|tile| tile.repeat(needed / period)).collect();
                period = needed;
            }
            if period == width {
                (width, period) = (stored.len(), stored.len());
            }
            let parents = hash_row(tree, level.arity(), &stored);
            rows.push(Row { stored, layout: Layout::Tiled { width: width as u64, period: period as u64 } });
            (stored, width, period) = (parents, width >> level.bits, period >> level.bits);
        }
        Self { tree, rows, root: stored[0] }
    }

    pub fn root(&self) -> Scalar {
        self.root
    }

    /// A stored node. Row 0 is the leaves.
    pub fn node(&self, row: usize, position: u64) -> Scalar {
        let Row { stored, layout } = &self.rows[row];
        match layout {
            Layout::Tiled { width, period } => stored[(position / width * period + position % period) as usize],
            Layout::Sparse(parents) => {
                let arity = stored.len() / parents.len();
                let parent = parents.binary_search(&(position / arity as u64)).expect("only known leaves are opened");
                stored[parent * arity + position as usize % arity]
            }
        }
    }

    pub fn path(&self, leaf: u64) -> Path {
        let siblings = self.tree.levels().enumerate().flat_map(|(row, level)| {
            let own = leaf >> level.shift;
            let first = own >> level.bits << level.bits;
            (first..first + level.arity() as u64).filter(move |&node| node != own).map(move |node| self.node(row, node))
        });
        Path { index: leaf, leaf: self.node(0, leaf), root: self.root, siblings: siblings.collect() }
    }
}

fn hash_row(tree: Tree, arity: usize, children: &[Scalar]) -> Vec<Scalar> {
    match tree {
        Tree::Data(_) => {
            children.par_chunks(2).with_min_len(BATCH).map(|pair| join(&mut Discard, pair[0], pair[1])).collect()
        }
        Tree::Replica(_) => hash_all(arity, children),
    }
}

/// Poseidon of consecutive preimages.
pub fn hash_all(arity: usize, preimages: &[Scalar]) -> Vec<Scalar> {
    let poseidon = Poseidon::of_arity(arity);
    preimages.par_chunks(BATCH * arity).flat_map_iter(|batch| poseidon.batch::<Discard>(batch).digests).collect()
}
