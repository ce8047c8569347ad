//! Proof of replication.

pub mod aggregate;
mod decode;
pub mod labels;
mod witness;

use blstrs::Scalar;
use filecoin_hashers::poseidon::{PoseidonDomain, PoseidonHasher};
use filecoin_hashers::sha256::{Sha256Domain, Sha256Hasher};
use filecoin_proofs::SectorShapeBase;
use filecoin_proofs_api::{ApiFeature, RegisteredSealProof};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_core::drgraph::Graph;
use storage_proofs_porep::stacked::{
    Challenges, PublicInputs, PublicParams, StackedCompound, Tau, generate_replica_id,
};

pub use self::decode::Owner;
use self::labels::PARENTS;
pub use self::witness::{empty_sector, spans};
use super::gadgets::Discard;
use super::gadgets::merkle::Path;
use super::kind::SectorSize;
use super::vanilla::Vanilla;
use super::wire::Node;
use crate::error::{Error, Result};
use crate::r1cs::witness::{Span, WitnessWriter};

/// A seal type's graph and challenges.
#[derive(Clone, Debug)]
pub struct Scheme {
    pub proof_type: RegisteredSealProof,
    pub size: SectorSize,
    /// Nothing that is used here depends on the tree's shape, so one serves for all.
    params: PublicParams<SectorShapeBase>,
}

impl Scheme {
    pub fn new(proof_type: RegisteredSealProof) -> Self {
        let params = filecoin_proofs::parameters::public_params(&proof_type.as_v1_config());
        let params = params.expect("a registered type has valid parameters");
        Self { proof_type, size: SectorSize::of_type(proof_type as usize), params }
    }

    /// A stand-in for measurements, which draws its challenges from the seed where the network takes them from comm_r.
    pub fn challenged_by_seed(mut self) -> Self {
        self.params.challenges = Challenges::new_interactive(self.challenges());
        self
    }

    pub fn layers(&self) -> usize {
        self.params.num_layers
    }

    pub fn partitions(&self) -> usize {
        self.proof_type.partitions().into()
    }

    /// In each partition.
    pub fn challenges(&self) -> usize {
        self.params.challenges.num_challenges_per_partition()
    }

    pub fn is_non_interactive(&self) -> bool {
        self.proof_type.feature_enabled(ApiFeature::NonInteractivePoRep)
    }

    /// A node's parents: those in its own layer, then those in the layer before. No cache is read.
    pub fn parents(&self, node: u64) -> [u64; PARENTS] {
        let mut parents = [0; PARENTS];
        self.params.graph.parents(node as usize, &mut parents).expect("parents are computed, not read");
        parents.map(u64::from)
    }

    pub fn replica_id(&self, prover: &Node, sector: u64, ticket: &Node, comm_d: &Node) -> Scalar {
        let porep_id = self.proof_type.as_v1_config().porep_id;
        generate_replica_id::<PoseidonHasher, _>(prover, sector, ticket, comm_d, &porep_id).into()
    }

    /// The nodes that a partition must open.
    pub fn challenged(&self, public: &Public, partition: usize) -> Vec<u64> {
        let nodes = public.stock().challenges(&self.params.challenges, self.params.graph.size(), Some(partition));
        nodes.into_iter().map(|node| node as u64).collect()
    }
}

/// What a verifier knows of a sealed sector.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Public {
    pub replica_id: Scalar,
    pub comm_d: Scalar,
    pub comm_r: Scalar,
    pub seed: Node,
    pub ticket: Node,
}

impl Public {
    /// In the form of Filecoin's crates.
    pub fn stock(&self) -> PublicInputs<PoseidonDomain, Sha256Domain> {
        let tau = Tau { comm_d: self.comm_d.into(), comm_r: self.comm_r.into() };
        PublicInputs { replica_id: self.replica_id.into(), seed: Some(self.seed), tau: Some(tau), k: None }
    }
}

/// A node's label in every layer, and the path of their hash in tree C.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub labels: Vec<Scalar>,
    pub path: Path,
}

/// What answers one challenge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Challenge {
    /// The node in tree D.
    pub data: Path,
    /// The node in tree R.
    pub replica: Path,
    /// The columns of its [`PARENTS`] parents, and then its own.
    pub columns: Vec<Column>,
}

/// A C1 output. Its paths have the right shapes, open the right nodes and name the right roots.
#[derive(Clone, Debug)]
pub struct PoRep {
    pub scheme: Scheme,
    /// The prover id and the sector's number, where the caller gave them.
    pub owner: Option<(Node, u64)>,
    pub public: Public,
    pub comm_c: Scalar,
    pub comm_r_last: Scalar,
    pub partitions: Vec<Vec<Challenge>>,
}

impl Vanilla for PoRep {
    fn partitions(&self) -> usize {
        self.partitions.len()
    }

    fn bytes(&self) -> usize {
        let column = |column: &Column| column.path.bytes() + size_of_val(&column.labels[..]);
        let challenge =
            |c: &Challenge| c.data.bytes() + c.replica.bytes() + c.columns.iter().map(column).sum::<usize>();
        self.partitions.iter().flatten().map(challenge).sum()
    }

    fn checks(&self) -> usize {
        self.partitions.len()
    }

    fn check(&self, partition: usize) -> Result<()> {
        self.write_challenges(&mut Discard, partition, 0..self.partitions[partition].len())
    }

    fn spans(&self) -> Vec<Span> {
        spans(&self.scheme, self.partitions[0].len())
    }

    fn write(&self, partition: usize, span: usize, writer: &mut WitnessWriter) -> Result<()> {
        if span > 0 {
            return self.write_challenges(writer, partition, span - 1..span);
        }
        self.write_head(writer);
        Ok(())
    }

    fn public_inputs(&self, partition: usize) -> Result<Vec<Scalar>> {
        type Compound = StackedCompound<SectorShapeBase, Sha256Hasher>;
        Compound::generate_public_inputs(&self.public.stock(), &self.scheme.params, Some(partition))
            .map_err(|error| Error::Internal(format!("no public inputs for partition {partition}: {error:#}")))
    }
}

/// The name in messages of one of [`Challenge::columns`].
fn column_name(index: usize) -> String {
    if index == PARENTS { "the node's column".to_owned() } else { format!("the column of parent {index}") }
}

fn bad_challenge(partition: usize, challenge: usize, problem: &str) -> Error {
    Error::Input(format!(
        "partition {partition}, challenge {challenge}: {problem}; run C1 again, and if it repeats, seal the sector again"
    ))
}
