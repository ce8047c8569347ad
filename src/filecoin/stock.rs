//! Filecoin's own circuits, blank or filled in.
//!
//! They are generic over the replica tree's shape and slow to compile, so only this module names them.

use std::marker::PhantomData;

use blstrs::Scalar;
use filecoin_hashers::poseidon::PoseidonHasher;
use filecoin_hashers::sha256::Sha256Hasher;
use filecoin_proofs::{SectorShapeBase, SectorShapeSub8, SectorShapeTop2};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_core::merkle::{Hasher, MerkleProof, MerkleTreeTrait};
use storage_proofs_core::parameter_cache::CacheableParameters;
use storage_proofs_porep::stacked::{self, StackedCompound};
use storage_proofs_post::fallback::{self, FallbackPoStCircuit};
use storage_proofs_update::EmptySectorUpdateCompound;
use storage_proofs_update::circuit::{self as update, EmptySectorUpdateCircuit};

use super::gadgets::merkle::{Path, Tree};
use super::kind::SectorSize;
use super::porep::labels::{BASE_PARENTS, PARENTS};
use super::porep::{self, Column, PoRep};
use super::post::{self, PoSt};
use super::snap::{self, Snap};
use crate::error::Result;
use crate::r1cs::synth::{Synthesis, erase};

/// The circuits for one shape of tree.
pub trait Circuits {
    /// With that many challenges.
    fn blank_porep(&self, scheme: &porep::Scheme, challenges: usize) -> Synthesis<'static>;
    fn porep(&self, porep: &PoRep, partition: usize) -> Synthesis<'static>;
    /// With that many slots.
    fn blank_post(&self, scheme: &post::Scheme, slots: usize) -> Synthesis<'static>;
    fn post(&self, post: &PoSt, partition: usize) -> Result<Synthesis<'static>>;
    /// What names its parameter files.
    fn snap_identifier(&self, scheme: &snap::Scheme) -> String;
    fn blank_snap(&self, scheme: &snap::Scheme) -> Synthesis<'static>;
    /// The circuit panics on some bad inputs, so the partition must have been checked.
    fn snap(&self, snap: &Snap, partition: usize) -> Synthesis<'static>;
}

/// The circuits of a sector size.
pub fn circuits(size: SectorSize) -> &'static dyn Circuits {
    match size {
        SectorSize::KiB2 | SectorSize::MiB8 | SectorSize::MiB512 => &Shaped::<SectorShapeBase>(PhantomData),
        SectorSize::GiB32 => &Shaped::<SectorShapeSub8>(PhantomData),
        SectorSize::GiB64 => &Shaped::<SectorShapeTop2>(PhantomData),
    }
}

struct Shaped<T>(PhantomData<T>);

fn porep_params<T: MerkleTreeTrait + 'static>(scheme: &porep::Scheme, challenges: usize) -> stacked::PublicParams<T> {
    let params = filecoin_proofs::parameters::public_params::<T>(&scheme.proof_type.as_v1_config());
    let mut params = params.expect("a registered type has valid parameters");
    params.challenges = stacked::Challenges::new_interactive(challenges);
    params
}

/// Each level's siblings and the node's place among them.
fn levels<D>(tree: Tree, path: &Path, convert: fn(Scalar) -> D) -> impl Iterator<Item = (Vec<D>, usize)> {
    tree.levels().map(move |level| {
        let (place, siblings) = path.at(level);
        (siblings.iter().copied().map(convert).collect(), place)
    })
}

fn merkle_proof<H: Hasher, A, B, C>(tree: Tree, path: &Path) -> MerkleProof<H, A, B, C>
where
    A: filecoin_hashers::PoseidonArity,
    B: filecoin_hashers::PoseidonArity,
    C: filecoin_hashers::PoseidonArity,
{
    MerkleProof::from_parts(path.leaf.into(), path.root.into(), levels(tree, path, Into::into).collect())
}

impl<T: MerkleTreeTrait<Hasher = PoseidonHasher> + 'static> Circuits for Shaped<T> {
    fn blank_porep(&self, scheme: &porep::Scheme, challenges: usize) -> Synthesis<'static> {
        erase(StackedCompound::<T, Sha256Hasher>::blank_circuit(&porep_params(scheme, challenges)))
    }

    fn porep(&self, porep: &PoRep, partition: usize) -> Synthesis<'static> {
        let depth = porep.scheme.size.depth();
        let column = |Column { labels, path }: &Column| {
            let labels = labels.iter().map(|&label| label.into()).collect();
            stacked::ColumnProof::new(path.index as u32, labels, merkle_proof(Tree::Replica(depth), path))
        };
        // Of the labeling and encoding proofs, the circuit reads only the first one's node.
        let proofs = porep.partitions[partition].iter().map(|challenge| stacked::Proof::<T, Sha256Hasher> {
            comm_d_proofs: merkle_proof(Tree::Data(depth), &challenge.data),
            comm_r_last_proof: merkle_proof(Tree::Replica(depth), &challenge.replica),
            replica_column_proofs: stacked::ReplicaColumnProof {
                c_x: column(&challenge.columns[PARENTS]),
                drg_parents: challenge.columns[..BASE_PARENTS].iter().map(column).collect(),
                exp_parents: challenge.columns[BASE_PARENTS..PARENTS].iter().map(column).collect(),
            },
            labeling_proofs: vec![stacked::LabelingProof::new(1, challenge.data.index, Vec::new())],
            encoding_proof: stacked::EncodingProof::new(1, challenge.data.index, Vec::new()),
        });
        let proofs: Vec<_> = proofs.collect();
        let params = porep_params(&porep.scheme, proofs.len());
        let circuit = StackedCompound::circuit(&porep.public.stock(), (), &proofs, &params, Some(partition));
        erase(circuit.expect("a decoded C1 output has challenges, all with the same roots"))
    }

    fn blank_post(&self, scheme: &post::Scheme, slots: usize) -> Synthesis<'static> {
        let sectors = vec![fallback::Sector::blank_circuit(&scheme.params); slots];
        erase(FallbackPoStCircuit::<T> { prover_id: None, sectors })
    }

    fn post(&self, post: &PoSt, partition: usize) -> Result<Synthesis<'static>> {
        let tree = Tree::Replica(post.scheme.size.depth());
        let path =
            |path| Vec::from_iter(levels(tree, path, Some).map(|(siblings, place)| (siblings, Some(place)))).into();
        let slots = post.slots(partition)?;
        let sectors = slots.iter().map(|slot| fallback::Sector {
            id: Some(slot.sector.number.into()),
            comm_r: Some(slot.sector.comm_r),
            comm_c: Some(slot.sector.comm_c),
            comm_r_last: Some(slot.sector.comm_r_last),
            leafs: slot.paths().iter().map(|path| Some(path.leaf)).collect(),
            paths: slot.paths().iter().map(path).collect(),
        });
        // The circuit does not use the prover id.
        Ok(erase(FallbackPoStCircuit::<T> { prover_id: None, sectors: sectors.collect() }))
    }

    fn snap_identifier(&self, scheme: &snap::Scheme) -> String {
        EmptySectorUpdateCompound::<T>::cache_identifier(&scheme.params)
    }

    fn blank_snap(&self, scheme: &snap::Scheme) -> Synthesis<'static> {
        erase(EmptySectorUpdateCircuit::<T>::blank(scheme.params.clone()))
    }

    fn snap(&self, snap: &Snap, partition: usize) -> Synthesis<'static> {
        let (depth, snap::Partition { comm_c, apex, challenges }) =
            (snap.scheme.size.depth(), &snap.partitions[partition]);
        let challenge_proofs = challenges.iter().map(|snap::Challenge { old, data, new }| {
            update::ChallengeProof::from_merkle_proofs(
                merkle_proof(Tree::Replica(depth), old),
                merkle_proof(Tree::Data(depth), data),
                merkle_proof(Tree::Replica(depth), new),
            )
        });
        erase(EmptySectorUpdateCircuit::<T> {
            pub_params: snap.scheme.params.clone(),
            pub_inputs: snap.stock_inputs(partition),
            priv_inputs: update::PrivateInputs {
                comm_c: Some(*comm_c),
                root_r_old: Some(challenges[0].old.root),
                root_r_new: Some(challenges[0].new.root),
                apex_leafs: apex.iter().copied().map(Some).collect(),
                challenge_proofs: challenge_proofs.collect(),
            },
        })
    }
}
