//! Vanilla proofs as Filecoin's crates serialise them, in JSON and in bincode.
//!
//! The crates' own types are generic over the tree, hide their fields, and panic on a node that is no
//! field element. These have the same encodings, and a bound on every list.

use std::fmt;
use std::marker::PhantomData;

use blstrs::Scalar;
use filecoin_proofs_api::RegisteredSealProof;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::gadgets::merkle::{Path, Tree};

/// A little-endian field element, or a digest.
pub type Node = [u8; 32];

/// The field element that a node encodes.
pub fn scalar(node: &Node) -> Result<Scalar, String> {
    Option::from(Scalar::from_bytes_le(node)).ok_or_else(|| "holds a value that is no field element".to_owned())
}

/// Decodes bincode, with the crates' options.
pub fn from_bincode<T: de::DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    bincode::deserialize(bytes).map_err(|error| match *error {
        bincode::ErrorKind::Io(_) => format!("is cut short at {} bytes", bytes.len()),
        error => format!("cannot be decoded ({error})"),
    })
}

/// At most `MAX` items.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct List<T, const MAX: usize>(pub Vec<T>);

impl<T, const MAX: usize> FromIterator<T> for List<T, MAX> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().collect())
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for List<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T, const MAX: usize>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for Items<T, MAX> {
            type Value = List<T, MAX>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "a list of at most {MAX} items")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
                let mut items = Vec::with_capacity(list.size_hint().unwrap_or(0).min(MAX));
                while let Some(item) = list.next_element()? {
                    if items.len() == MAX {
                        return Err(de::Error::custom(format_args!(
                            "a list has more than the {MAX} items it may have"
                        )));
                    }
                    items.push(item);
                }
                Ok(List(items))
            }
        }

        deserializer.deserialize_seq(Items(PhantomData))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MerkleProof {
    data: Shaped,
}

/// The levels of a tree that is stored in parts are listed apart.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Shaped {
    Single { root: Node, leaf: Node, path: Levels },
    Sub { base_proof: Levels, sub_proof: Levels, root: Node, leaf: Node },
    Top { base_proof: Levels, sub_proof: Levels, top_proof: Levels, root: Node, leaf: Node },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Levels {
    path: List<Level, 31>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Level {
    hashes: List<Node, 7>,
    index: u64,
}

impl MerkleProof {
    /// Encodes a path.
    pub fn new(tree: Tree, path: &Path) -> Self {
        let (root, leaf) = (path.root.to_bytes_le(), path.leaf.to_bytes_le());
        let mut levels = tree.levels().map(|level| {
            let (place, siblings) = path.at(level);
            Level { hashes: siblings.iter().map(Scalar::to_bytes_le).collect(), index: place as u64 }
        });
        let mut take = |count| Levels { path: levels.by_ref().take(count).collect() };
        let data = match tree {
            Tree::Replica(30) => Shaped::Sub { base_proof: take(9), sub_proof: take(1), root, leaf },
            Tree::Replica(31) => {
                Shaped::Top { base_proof: take(9), sub_proof: take(1), top_proof: take(1), root, leaf }
            }
            _ => Shaped::Single { root, leaf, path: take(usize::MAX) },
        };
        Self { data }
    }

    fn parts(&self) -> (&Node, &Node, impl Iterator<Item = &Level> + Clone) {
        let (root, leaf, parts) = match &self.data {
            Shaped::Single { root, leaf, path } => (root, leaf, [Some(path), None, None]),
            Shaped::Sub { base_proof, sub_proof, root, leaf } => {
                (root, leaf, [Some(base_proof), Some(sub_proof), None])
            }
            Shaped::Top { base_proof, sub_proof, top_proof, root, leaf } => {
                (root, leaf, [base_proof, sub_proof, top_proof].map(Some))
            }
        };
        (root, leaf, parts.into_iter().flatten().flat_map(|part| &part.path.0))
    }

    /// The number of levels.
    pub fn depth(&self) -> usize {
        self.parts().2.count()
    }

    /// The root that it names.
    pub fn root(&self) -> Node {
        *self.parts().0
    }

    /// Decodes a path, which must have the tree's shape.
    pub fn path(&self, tree: Tree) -> Result<Path, String> {
        let (root, leaf, levels) = self.parts();
        let (found, expected) = (self.depth(), tree.levels().count());
        if found != expected {
            return Err(format!("has {found} levels where this sector size has {expected}"));
        }
        let siblings = Vec::with_capacity(tree.levels().map(|level| level.arity() - 1).sum());
        let mut path = Path { index: 0, leaf: scalar(leaf)?, root: scalar(root)?, siblings };
        for (Level { hashes, index }, level) in levels.zip(tree.levels()) {
            if hashes.0.len() + 1 != level.arity() || *index >= level.arity() as u64 {
                return Err(format!("has a level that does not fit a node of {} children", level.arity()));
            }
            path.index |= index << level.shift;
            for hash in &hashes.0 {
                path.siblings.push(scalar(hash)?);
            }
        }
        Ok(path)
    }
}

/// The output of `seal_commit_phase1` in filecoin-proofs-api.
#[derive(Debug, Serialize, Deserialize)]
pub struct Commit {
    pub registered_proof: RegisteredSealProof,
    pub vanilla_proofs: SizedProofs,
    pub comm_r: Node,
    pub comm_d: Node,
    pub replica_id: Node,
    pub seed: Node,
    pub ticket: Node,
}

/// The same in the crate below it, which names no proof type.
#[derive(Debug, Serialize, Deserialize)]
pub struct UntypedCommit {
    pub vanilla_proofs: SealProofs,
    pub comm_r: Node,
    pub comm_d: Node,
    pub replica_id: Node,
    pub seed: Node,
    pub ticket: Node,
}

/// By partition and challenge.
pub type SealProofs = List<List<SealProof, 18>, 126>;

#[derive(Debug, Serialize, Deserialize)]
pub enum SizedProofs {
    #[serde(rename = "StackedDrg2KiBV1")]
    KiB2(SealProofs),
    #[serde(rename = "StackedDrg8MiBV1")]
    MiB8(SealProofs),
    #[serde(rename = "StackedDrg512MiBV1")]
    MiB512(SealProofs),
    #[serde(rename = "StackedDrg32GiBV1")]
    GiB32(SealProofs),
    #[serde(rename = "StackedDrg64GiBV1")]
    GiB64(SealProofs),
}

impl SizedProofs {
    /// In the order of the sector sizes.
    pub const BY_SIZE: [fn(SealProofs) -> Self; 5] = [Self::KiB2, Self::MiB8, Self::MiB512, Self::GiB32, Self::GiB64];

    /// Drops the size, which the proof type and the paths' lengths also give.
    pub fn into_proofs(self) -> SealProofs {
        let (Self::KiB2(proofs)
        | Self::MiB8(proofs)
        | Self::MiB512(proofs)
        | Self::GiB32(proofs)
        | Self::GiB64(proofs)) = self;
        proofs
    }
}

/// What answers one challenge of a PoRep.
#[derive(Debug, Serialize, Deserialize)]
pub struct SealProof {
    pub comm_d_proofs: MerkleProof,
    pub comm_r_last_proof: MerkleProof,
    pub replica_column_proofs: ColumnProofs,
    pub labeling_proofs: List<LabelProof, 11>,
    pub encoding_proof: LabelProof,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ColumnProofs {
    pub c_x: ColumnProof,
    pub drg_parents: List<ColumnProof, 6>,
    pub exp_parents: List<ColumnProof, 8>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ColumnProof {
    pub column: Column,
    pub inclusion_proof: MerkleProof,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Column {
    pub index: u32,
    pub rows: List<Node, 11>,
    #[serde(default, rename = "_h")]
    pub hasher: (),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LabelProof {
    pub parents: List<Node, 37>,
    pub layer_index: u32,
    pub node: u64,
}

/// One sector's answer to a PoSt.
#[derive(Debug, Serialize, Deserialize)]
pub struct SectorProof {
    pub number: u64,
    pub comm_r: Node,
    pub openings: List<Openings, 1>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Openings {
    pub paths: List<MerkleProof, 66>,
    pub comm_c: Node,
    pub comm_r_last: Node,
}

/// One partition of a Snap.
#[derive(Debug, Serialize, Deserialize)]
pub struct UpdateProof {
    pub comm_c: Node,
    pub apex: List<Node, 128>,
    pub challenges: List<UpdatePaths, 86>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UpdatePaths {
    pub old: MerkleProof,
    pub data: MerkleProof,
    pub new: MerkleProof,
}
