//! How a node's label follows from its parents'.

use crate::filecoin::gadgets::sha256::Word;

/// The parents in a node's own layer.
pub const BASE_PARENTS: usize = 6;
/// Those, and the eight in the layer before.
pub const PARENTS: usize = BASE_PARENTS + 8;
/// A label hashes its parents in turn until it has this many.
pub const HASHED_PARENTS: usize = 37;

/// For each parent of a label, its place among the [`PARENTS`] and the layer of its label. Layers count from 0.
pub fn sources(layer: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    let count = if layer == 0 { BASE_PARENTS } else { PARENTS };
    (0..count).map(move |parent| (parent, layer - usize::from(parent >= BASE_PARENTS)))
}

/// What is hashed for a label. Node 0, which is never challenged, has no parents.
pub fn message(replica_id: &[u8; 32], layer: usize, node: u64, parents: &[[u8; 32]]) -> Vec<Word> {
    let mut message = Vec::with_capacity(8 * (2 + HASHED_PARENTS));
    message.extend(Word::element(replica_id));
    message.extend([
        Word::constant(layer as u32 + 1),
        Word::variable((node >> 32) as u32),
        Word::variable(node as u32),
    ]);
    message.resize(16, Word::constant(0));
    for parent in parents.iter().cycle().take(HASHED_PARENTS) {
        message.extend(Word::element(parent));
    }
    message
}
