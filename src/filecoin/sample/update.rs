//! Encoding random data into a sealed sector.

use super::seal::{PERIOD, Sealed, TILES};
use super::tree::Nodes;
use super::{Source, to_bincode};
use crate::filecoin::gadgets::Discard;
use crate::filecoin::gadgets::merkle::Tree;
use crate::filecoin::gadgets::poseidon::{BINARY, RANDOMNESS};
use crate::filecoin::input::DEFAULT_MINER;
use crate::filecoin::kind::{Kind, SectorSize};
use crate::filecoin::request::SubmitRequest;
use crate::filecoin::wire::{MerkleProof, UpdatePaths, UpdateProof};
use crate::filecoin::{porep, snap};
use crate::sys::progress::Report;

/// A request for a Snap.
///
/// Its challenges follow from the new replica's root, so all of that tree must be right. A large sector
/// therefore repeats itself within each run of nodes that share an encoding factor.
pub fn snap(size: SectorSize, source: &mut Source, report: Report) -> SubmitRequest {
    const STAGE: &str = "encoding";
    let (scheme, depth) = (snap::Scheme::new(size), size.depth());
    let (stored, tiles) = if source.whole { (size.nodes() as usize, 1) } else { (TILES * PERIOD, TILES) };
    let (comm_c, old) = if source.whole {
        let sealed = Sealed::new(porep::Scheme::new(size.seal_type()), source, report);
        (sealed.columns.root(), sealed.replica)
    } else {
        (source.node(), Nodes::tiled(Tree::Replica(depth), source.nodes(stored), tiles))
    };
    report(STAGE, 1, 3);
    let data = Nodes::tiled(Tree::Data(depth), source.nodes(stored), tiles);
    let comm_r_old = BINARY.hash(&[comm_c, old.root()]);

    report(STAGE, 2, 3);
    let phi = RANDOMNESS.hash(&[data.root(), comm_r_old]);
    let preimages: Vec<_> = (0..1u64 << scheme.high_bits()).flat_map(|high| [phi, high.into()]).collect();
    let factors = RANDOMNESS.batch::<Discard>(&preimages).digests;
    let nodes = (0..size.nodes())
        .step_by(size.nodes() as usize / tiles)
        .flat_map(|first| first..first + (stored / tiles) as u64);
    let encoded = nodes
        .map(|node| old.node(0, node) + data.node(0, node) * factors[node as usize >> (depth - scheme.high_bits())]);
    let new = Nodes::tiled(Tree::Replica(depth), encoded.collect(), tiles);
    let comm_r_new = BINARY.hash(&[comm_c, new.root()]);
    report(STAGE, 3, 3);

    let paths = |node| UpdatePaths {
        old: MerkleProof::new(Tree::Replica(depth), &old.path(node)),
        data: MerkleProof::new(Tree::Data(depth), &data.path(node)),
        new: MerkleProof::new(Tree::Replica(depth), &new.path(node)),
    };
    let partition = |index: usize| {
        let apex = index * scheme.params.apex_leaf_count..(index + 1) * scheme.params.apex_leaf_count;
        to_bincode(&UpdateProof {
            comm_c: comm_c.to_bytes_le(),
            apex: apex.map(|leaf| data.node(scheme.apex_level(), leaf as u64).to_bytes_le()).collect(),
            challenges: scheme.challenged(comm_r_new, index).into_iter().map(paths).collect(),
        })
    };
    SubmitRequest {
        proof_kind: Kind::Snap as i32 + 1,
        sector_size: size.bytes(),
        registered_proof: size.update_type() as u64,
        vanilla_proofs: (0..scheme.params.partition_count).map(partition).collect(),
        miner_id: DEFAULT_MINER,
        comm_r_old: comm_r_old.to_bytes_le().to_vec(),
        comm_r_new: comm_r_new.to_bytes_le().to_vec(),
        comm_d_new: data.root().to_bytes_le().to_vec(),
        ..SubmitRequest::default()
    }
}
