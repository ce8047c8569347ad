//! Merkle paths: in the binary SHA-256 tree of a sector's data, and in the Poseidon trees of its replica.

use std::collections::HashMap;
use std::sync::LazyLock;

use blst::blst_fr;
use blstrs::Scalar;
use ff::Field;

use super::poseidon::Poseidon;
use super::sha256::{self, Word};
use super::{UNPACKED, bits, inputs, unpack, values};
use crate::r1cs::witness::{Sink, Span};

/// The size of what [`join`] writes.
pub static JOIN: LazyLock<Span> = LazyLock::new(|| UNPACKED * 2 + sha256::size(&[Word::element(&[0; 32]); 2].concat()));

/// A tree's hash function, and the bits of a leaf's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tree {
    /// Binary, with SHA-256.
    Data(usize),
    /// Octal, with Poseidon. A bit that is left over makes a binary level at the top.
    Replica(usize),
}

/// One step from a leaf towards the root.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    /// The position's bits that lower levels take.
    pub shift: u32,
    /// Those that this one takes: 1 or 3.
    pub bits: u32,
    /// The siblings on lower levels.
    first_sibling: usize,
}

impl Level {
    /// The children of a node.
    pub fn arity(self) -> usize {
        1 << self.bits
    }
}

impl Tree {
    /// The levels, from the leaves up.
    pub fn levels(self) -> impl Iterator<Item = Level> + Clone {
        let (depth, step) = match self {
            Self::Data(depth) => (depth, 1),
            Self::Replica(depth) => (depth, 3),
        };
        (0..depth).step_by(step).map(move |shift| Level {
            shift: shift as u32,
            bits: step.min(depth - shift) as u32,
            first_sibling: shift / step * ((1 << step) - 1),
        })
    }

    /// The size of what a path writes, whoever allocates its siblings.
    pub fn path_size(self, position: Position) -> Span {
        let own = usize::from(position == Position::Own);
        self.levels().fold(inputs(own), |size, level| {
            let insertion = if level.bits == 1 { values(2) } else { bits(2) + values(20) };
            let hash = match self {
                Self::Data(_) => *JOIN,
                Self::Replica(_) => Poseidon::of_arity(level.arity()).size(),
            };
            size + bits(own * level.bits as usize) + values(level.arity() - 1) + insertion + hash
        })
    }
}

/// Where a path's position comes from. Filecoin has a gadget for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// Each level allocates its bits and its siblings, and the position ends as a public input.
    Own,
    /// The circuit has the bits already, and allocates all the siblings first.
    Given,
    /// It has the siblings too.
    GivenWithSiblings,
}

/// A leaf, and what shows that it is under a root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// The leaf's position.
    pub index: u64,
    /// The leaf.
    pub leaf: Scalar,
    /// The root that the path claims.
    pub root: Scalar,
    /// Level by level, from the leaf up.
    pub siblings: Vec<Scalar>,
}

impl Path {
    /// The place of the path's node among its siblings on a level, and those siblings.
    pub fn at(&self, level: Level) -> (usize, &[Scalar]) {
        let place = (self.index >> level.shift) as usize % level.arity();
        (place, &self.siblings[level.first_sibling..][..level.arity() - 1])
    }

    /// The heap memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.siblings[..])
    }

    /// Compares what the path says of itself with what it should open.
    pub fn expect(&self, index: u64, root: Scalar) -> Result<(), String> {
        if self.index != index {
            return Err(format!("opens node {} instead of node {index}", self.index));
        }
        if self.root != root {
            return Err("names another root".to_owned());
        }
        Ok(())
    }

    /// Writes the lowest `depth` levels of a path in a data tree, and returns the node that they reach.
    pub fn write_data(&self, sink: &mut impl Sink, depth: usize, position: Position) -> Scalar {
        let mut node = self.leaf;
        self.open(sink, depth, position);
        for level in Tree::Data(depth).levels() {
            let (place, siblings) = self.insert(sink, level, node, position);
            node = if place == 0 { join(sink, node, siblings[0]) } else { join(sink, siblings[0], node) };
        }
        self.close(sink, position);
        node
    }

    fn open(&self, sink: &mut impl Sink, siblings: usize, position: Position) {
        if position == Position::Given {
            sink.values(&self.siblings[..siblings]);
        }
    }

    fn close(&self, sink: &mut impl Sink, position: Position) {
        if position == Position::Own {
            sink.input(self.index.into());
        }
    }

    /// Writes the choices that put `node` among its siblings.
    fn insert(&self, sink: &mut impl Sink, level: Level, node: Scalar, position: Position) -> (usize, &[Scalar]) {
        let (place, s) = self.at(level);
        if position == Position::Own {
            sink.bits(place as u64, level.bits);
            sink.values(s);
        }
        if level.bits == 1 {
            sink.values(&if place == 0 { [node, s[0]] } else { [s[0], node] });
            return (place, s);
        }
        // The gadget first chooses each child as if the place's top bit were right for it, and then by that bit.
        let (low, odd) = (place % 4, place % 2 == 1);
        let child = |at: usize, place: usize| if at == place { node } else { s[at - usize::from(at > place)] };
        let [near_1, near_2, near_5, near_6] =
            [(1, 0), (2, 2), (5, 4), (6, 6)].map(|(at, pair)| child(at, pair + usize::from(odd)));
        let half = |at: usize| child(at, at / 4 * 4 + low);
        let whole = |at: usize| child(at, place);
        sink.bits(u64::from(low == 0) | u64::from(low == 3) << 1, 2);
        #[rustfmt::skip]
        sink.values(&[
            half(0), whole(0), near_1, half(1), whole(1), near_2, half(2), whole(2), half(3), whole(3),
            half(4), whole(4), near_5, half(5), whole(5), near_6, half(6), whole(6), half(7), whole(7),
        ]);
        (place, s)
    }
}

/// The parent of two nodes of a data tree.
pub fn join(sink: &mut impl Sink, left: Scalar, right: Scalar) -> Scalar {
    let children = [left, right].map(|child| Word::element(&unpack(sink, child)));
    sha256::hash(sink, children.as_flattened())
}

/// Hashes paths in replica trees, many at once and level by level, to be written afterwards in any order.
///
/// That fills the lanes of vector instructions, and a node that several paths share is hashed once.
#[derive(Default)]
pub struct Climber {
    depth: usize,
    paths: usize,
    /// For each level and then each path, the node that it reaches and where that hash's variables start.
    steps: Vec<(Scalar, usize)>,
    /// Kept between climbs, to spare the allocator.
    trace: Vec<Scalar>,
}

impl Climber {
    /// Hashes paths in trees of one depth, and keeps their variables if `S` records.
    pub fn climb<S: Sink>(&mut self, depth: usize, paths: &[&Path]) {
        (self.depth, self.paths) = (depth, paths.len());
        self.steps.clear();
        if S::RECORDS {
            let most = paths.len() * Tree::Replica(depth).path_size(Position::Given).values;
            self.trace.reserve(most.saturating_sub(self.trace.len()));
        }
        let mut nodes: Vec<_> = paths.iter().map(|path| path.leaf).collect();
        let (mut preimages, mut digests, mut chosen, mut seen) = (Vec::new(), Vec::new(), Vec::new(), HashMap::new());
        let mut used = 0;
        for level in Tree::Replica(depth).levels() {
            let (arity, poseidon) = (level.arity(), Poseidon::of_arity(level.arity()));
            preimages.clear();
            chosen.clear();
            seen.clear();
            for (path, node) in paths.iter().zip(&nodes) {
                let (start, (place, siblings)) = (preimages.len(), path.at(level));
                preimages.extend(siblings[..place].iter().chain([node]).chain(&siblings[place..]));
                let earlier = *seen.entry(blst_fr::from(preimages[start]).l[0]).or_insert(start);
                let is_shared = earlier < start && preimages[earlier..][..arity] == preimages[start..];
                if is_shared {
                    preimages.truncate(start);
                }
                chosen.push(if is_shared { earlier } else { start } / arity);
            }

            digests.resize(preimages.len() / arity, Scalar::ZERO);
            let stride = if S::RECORDS { poseidon.variables() } else { 0 };
            let end = used + digests.len() * stride;
            self.trace.resize(end.max(self.trace.len()), Scalar::ZERO);
            poseidon.run(&preimages, &mut digests, &mut self.trace[used..end]);
            for (node, &hash) in nodes.iter_mut().zip(&chosen) {
                *node = digests[hash];
                self.steps.push((*node, used + hash * stride));
            }
            used = end;
        }
    }

    /// Writes `path`, which was number `index` of the last climb. Fails unless it leads to its root.
    pub fn write<S: Sink>(&self, sink: &mut S, index: usize, path: &Path, position: Position) -> Result<(), String> {
        let mut node = path.leaf;
        path.open(sink, path.siblings.len(), position);
        let steps = self.steps[index..].iter().step_by(self.paths);
        for (level, &(parent, start)) in Tree::Replica(self.depth).levels().zip(steps) {
            if S::RECORDS {
                path.insert(sink, level, node, position);
                sink.values(&self.trace[start..][..Poseidon::of_arity(level.arity()).variables()]);
            }
            node = parent;
        }
        path.close(sink, position);
        if node == path.root { Ok(()) } else { Err(ASTRAY.to_owned()) }
    }
}

/// What is said of a path whose hashes do not give its root.
pub const ASTRAY: &str = "does not hash to its root";
