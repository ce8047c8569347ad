//! From a C1 output to a [`PoRep`] and back, with every comparison that needs no tree to be hashed.

use blstrs::Scalar;

use super::labels::{self, BASE_PARENTS, HASHED_PARENTS, PARENTS};
use super::{Challenge, Column, PoRep, Public, Scheme, bad_challenge, column_name};
use crate::error::{Error, Result};
use crate::filecoin::gadgets::merkle::Tree;
use crate::filecoin::gadgets::poseidon::BINARY;
use crate::filecoin::kind::{SectorSize, miner_of};
use crate::filecoin::wire::{self, Commit, LabelProof, MerkleProof, Node, SealProof, SizedProofs, UntypedCommit};

/// A prover id and a sector's number.
pub type Owner = (Node, u64);

impl PoRep {
    /// Reads a C1 output. With an owner, the replica id must be that owner's.
    pub fn new(commit: Commit, owner: Option<Owner>) -> Result<Self> {
        let Commit { registered_proof, vanilla_proofs, comm_r, comm_d, replica_id, seed, ticket } = commit;
        let (scheme, proofs) = (Scheme::new(registered_proof), vanilla_proofs.into_proofs().0);
        let bad = |problem: String| Error::Input(format!("the C1 output {problem}; run C1 again"));
        let element =
            |name: &str, node: &Node| wire::scalar(node).map_err(|problem| bad(format!("{problem}, as {name}")));
        for (name, value) in [("comm_r", comm_r), ("comm_d", comm_d), ("seed", seed)] {
            if value == [0; 32] {
                return Err(bad(format!("has a {name} of all zeros")));
            }
        }
        let public = Public {
            replica_id: element("replica_id", &replica_id)?,
            comm_d: element("comm_d", &comm_d)?,
            comm_r: element("comm_r", &comm_r)?,
            seed,
            ticket,
        };
        let fits = |scheme: &Scheme, (prover, sector): &Owner| {
            scheme.replica_id(prover, *sector, &ticket, &comm_d) == public.replica_id
        };
        let stranger = owner.filter(|owner| !fits(&scheme, owner));
        let own_type = stranger
            .and_then(|owner| scheme.size.seal_types().into_iter().find(|&seal| fits(&Scheme::new(seal), &owner)));
        if let Some(own_type) = own_type {
            return Err(Error::Input(format!(
                "the C1 output was sealed as {own_type:?}, and not {registered_proof:?}; correct its registered_proof"
            )));
        }

        let (partitions, challenges) = (scheme.partitions(), scheme.challenges());
        if proofs.len() != partitions {
            return Err(bad(format!("has {} partitions where {registered_proof:?} has {partitions}", proofs.len())));
        }
        if let Some(index) = proofs.iter().position(|partition| partition.0.len() != challenges) {
            let found = proofs[index].0.len();
            return Err(bad(format!("has {found} challenges in partition {index} instead of {challenges}")));
        }

        // Any challenge's roots will do if they give comm_r, and then a damaged one is named, even the first.
        let roots = |proof: &SealProof| {
            let comm_c = wire::scalar(&proof.replica_column_proofs.c_x.inclusion_proof.root()).ok()?;
            let comm_r_last = wire::scalar(&proof.comm_r_last_proof.root()).ok()?;
            (BINARY.hash(&[comm_c, comm_r_last]) == public.comm_r).then_some((comm_c, comm_r_last))
        };
        let (comm_c, comm_r_last) = (proofs[0].0.iter().find_map(roots))
            .ok_or_else(|| bad("has a comm_r that is not the hash of the roots in partition 0".to_owned()))?;

        let mut porep = Self { scheme, owner, public, comm_c, comm_r_last, partitions: Vec::new() };
        for (partition, proofs) in proofs.into_iter().enumerate() {
            let nodes = porep.scheme.challenged(&porep.public, partition);
            let challenges = proofs.0.iter().zip(nodes).enumerate().map(|(index, (proof, node))| {
                porep.decode(proof, node).map_err(|problem| bad_challenge(partition, index, &problem))
            });
            porep.partitions.push(challenges.collect::<Result<_>>()?);
        }
        // Only now: the paths have shown that the replica id and comm_d are the sector's own.
        stranger.map_or(Ok(porep), |owner| Err(wrong_owner(owner)))
    }

    /// Reads a C1 output that names no type. Its paths give the size, and its replica id the rest.
    pub fn untyped(commit: UntypedCommit, owner: Owner) -> Result<Self> {
        let UntypedCommit { vanilla_proofs, comm_r, comm_d, replica_id, seed, ticket } = commit;
        let first = vanilla_proofs.0.first().and_then(|partition| partition.0.first());
        let size = (first.and_then(|proof| SectorSize::of_depth(proof.comm_d_proofs.depth())))
            .ok_or_else(|| Error::Input("the C1 output has no paths of a known sector size; run C1 again".into()))?;
        let fits =
            |&seal: &_| Scheme::new(seal).replica_id(&owner.0, owner.1, &ticket, &comm_d).to_bytes_le() == replica_id;
        let registered_proof = size.seal_types().into_iter().find(fits).ok_or_else(|| wrong_owner(owner))?;
        let vanilla_proofs = SizedProofs::BY_SIZE[size as usize](vanilla_proofs);
        Self::new(Commit { registered_proof, vanilla_proofs, comm_r, comm_d, replica_id, seed, ticket }, Some(owner))
    }

    fn decode(&self, proof: &SealProof, node: u64) -> Result<Challenge, String> {
        let (depth, layers) = (self.scheme.size.depth(), self.scheme.layers());
        let open = |proof: &MerkleProof, tree, node, root| {
            let path = proof.path(tree)?;
            path.expect(node, root).map(|()| path)
        };
        let data = open(&proof.comm_d_proofs, Tree::Data(depth), node, self.public.comm_d)
            .map_err(|problem| format!("the path in tree D {problem}"))?;
        let replica = open(&proof.comm_r_last_proof, Tree::Replica(depth), node, self.comm_r_last)
            .map_err(|problem| format!("the path in tree R {problem}"))?;

        let wire::ColumnProofs { c_x, drg_parents, exp_parents } = &proof.replica_column_proofs;
        let given: Vec<_> = drg_parents.0.iter().chain(&exp_parents.0).chain([c_x]).collect();
        if given.len() != PARENTS + 1 {
            return Err(format!("there are {} parents instead of {PARENTS}", given.len() - 1));
        }
        let column = |wire::ColumnProof { column, inclusion_proof }: &wire::ColumnProof, node: u64| {
            let path = open(inclusion_proof, Tree::Replica(depth), node, self.comm_c)?;
            if (u64::from(column.index), column.rows.0.len()) != (node, layers) {
                return Err(format!("is not one of {layers} labels for node {node}"));
            }
            Ok(Column { labels: column.rows.0.iter().map(wire::scalar).collect::<Result<_, _>>()?, path })
        };
        let nodes = self.scheme.parents(node).into_iter().chain([node]);
        let columns = given.iter().zip(nodes).enumerate().map(|(index, (proof, node))| {
            column(proof, node).map_err(|problem| format!("{} {problem}", column_name(index)))
        });
        let columns = columns.collect::<Result<_, _>>()?;

        // These repeat the columns' labels. The circuit has no use for them, but a difference shows damage.
        if proof.labeling_proofs.0.len() != layers {
            return Err(format!("there are {} labeling proofs instead of {layers}", proof.labeling_proofs.0.len()));
        }
        for (layer, labeling) in proof.labeling_proofs.0.iter().enumerate().chain([(layers - 1, &proof.encoding_proof)])
        {
            let parents = labels::sources(layer).map(|(parent, layer)| &given[parent].column.rows.0[layer]);
            if (labeling.node, labeling.layer_index as usize) != (node, layer + 1)
                || !labeling.parents.0.iter().eq(parents.cycle().take(HASHED_PARENTS))
            {
                return Err(format!("the labeling proof of layer {} disagrees with the columns", layer + 1));
            }
        }
        Ok(Challenge { data, replica, columns })
    }

    /// The C1 output that this was, or could have been, read from.
    pub fn encode(&self) -> Commit {
        let partitions =
            self.partitions.iter().map(|challenges| challenges.iter().map(|c| self.encode_one(c)).collect());
        Commit {
            registered_proof: self.scheme.proof_type,
            vanilla_proofs: SizedProofs::BY_SIZE[self.scheme.size as usize](partitions.collect()),
            comm_r: self.public.comm_r.to_bytes_le(),
            comm_d: self.public.comm_d.to_bytes_le(),
            replica_id: self.public.replica_id.to_bytes_le(),
            seed: self.public.seed,
            ticket: self.public.ticket,
        }
    }

    fn encode_one(&self, Challenge { data, replica, columns }: &Challenge) -> SealProof {
        let (depth, layers) = (self.scheme.size.depth(), self.scheme.layers());
        let column = |Column { labels, path }: &Column| wire::ColumnProof {
            column: wire::Column {
                index: path.index as u32,
                rows: labels.iter().map(Scalar::to_bytes_le).collect(),
                hasher: (),
            },
            inclusion_proof: MerkleProof::new(Tree::Replica(depth), path),
        };
        let labeling = |layer: usize| {
            let parents = labels::sources(layer).map(|(parent, layer)| columns[parent].labels[layer].to_bytes_le());
            let parents = parents.cycle().take(HASHED_PARENTS).collect();
            LabelProof { parents, layer_index: layer as u32 + 1, node: data.index }
        };
        SealProof {
            comm_d_proofs: MerkleProof::new(Tree::Data(depth), data),
            comm_r_last_proof: MerkleProof::new(Tree::Replica(depth), replica),
            replica_column_proofs: wire::ColumnProofs {
                c_x: column(&columns[PARENTS]),
                drg_parents: columns[..BASE_PARENTS].iter().map(column).collect(),
                exp_parents: columns[BASE_PARENTS..PARENTS].iter().map(column).collect(),
            },
            labeling_proofs: (0..layers).map(labeling).collect(),
            encoding_proof: labeling(layers - 1),
        }
    }
}

fn wrong_owner((prover, sector): Owner) -> Error {
    let miner =
        miner_of(&prover).map_or_else(|| format!("prover {}", hex::encode(prover)), |miner| format!("miner {miner}"));
    Error::Input(format!(
        "the C1 output was not sealed by {miner} as sector {sector}: its replica id differs; \
         give the right miner and sector, or if those are right, check its ticket"
    ))
}
