//! SnapDeals: new data, encoded into a sector that was sealed empty.
//!
//! Each partition covers one part of the data tree. It hashes the top of that part, the *apex*, once,
//! and its challenges' paths in that tree end at the apex's leaves.

use std::ops::Range;

use blstrs::Scalar;
use ff::Field;
use storage_proofs_update::constants::{h_default, h_select, hs};
use storage_proofs_update::{PublicParams, circuit};

use super::gadgets::merkle::{self, ASTRAY, Climber, JOIN, Path, Position, Tree};
use super::gadgets::poseidon::{BINARY, RANDOMNESS};
use super::gadgets::{Discard, UNPACKED, bits, inputs, unpack, values};
use super::kind::SectorSize;
use super::vanilla::Vanilla;
use super::wire::{self, MerkleProof, Node, UpdateProof};
use crate::error::{Error, Result};
use crate::r1cs::witness::{Sink, Span, WitnessWriter};

/// Their paths in the two replicas fill eight lanes.
const CHALLENGES_PER_SPAN: usize = 4;
/// The numbers of high bits that the circuit can choose from.
const CHOICES: usize = 6;

/// A sector size's partitions and challenges.
#[derive(Clone, Debug)]
pub struct Scheme {
    pub size: SectorSize,
    pub params: PublicParams,
}

impl Scheme {
    pub fn new(size: SectorSize) -> Self {
        Self { size, params: PublicParams::from_sector_size(size.bytes()) }
    }

    /// The high bits of a node's position that choose its encoding factor.
    pub fn high_bits(&self) -> usize {
        h_default(self.params.sector_nodes)
    }

    /// The bits of a position within a partition's part of the tree.
    pub fn part_bits(&self) -> usize {
        self.size.depth() - self.params.partition_bit_len
    }

    /// The levels below the apex.
    pub fn apex_level(&self) -> usize {
        self.part_bits() - self.params.apex_leaf_bit_len
    }

    /// The digests from which a partition cuts its challenges.
    fn digests(&self) -> usize {
        self.params.challenge_count.div_ceil(254 / self.part_bits())
    }

    /// The nodes that a partition must open.
    pub fn challenged(&self, comm_r_new: Scalar, partition: usize) -> Vec<u64> {
        let nodes = storage_proofs_update::Challenges::new(self.params.sector_nodes, comm_r_new.into(), partition);
        nodes.map(u64::from).collect()
    }

    /// The head, and then the challenges.
    pub fn spans(&self) -> Vec<Span> {
        let PublicParams { challenge_count, partition_bit_len, apex_leaf_count, .. } = self.params;
        let public = inputs(4) + values(5) + bits(partition_bit_len + CHOICES) + RANDOMNESS.size();
        let apex = values(apex_leaf_count) + *JOIN * (apex_leaf_count - 1);
        let top = Tree::Data(partition_bit_len).path_size(Position::Given);
        let digest = values(1) + RANDOMNESS.size() + UNPACKED;
        let head = public + values(3) + BINARY.size() * 2 + apex + top + digest * self.digests();

        let encoding = values(2 * CHOICES + 1) + RANDOMNESS.size() + values(4);
        let replicas = Tree::Replica(self.size.depth()).path_size(Position::Given) * 2;
        let data = values(apex_leaf_count - 1) + Tree::Data(self.apex_level()).path_size(Position::Given);
        let challenge = encoding + replicas + data;
        let groups = (0..challenge_count).step_by(CHALLENGES_PER_SPAN);
        std::iter::once(head)
            .chain(groups.map(|first| challenge * CHALLENGES_PER_SPAN.min(challenge_count - first)))
            .collect()
    }
}

/// One node in the old replica, the new data and the new replica.
#[derive(Clone)]
pub struct Challenge {
    pub old: Path,
    pub data: Path,
    pub new: Path,
}

/// One partition. Its paths have the right shapes, open the right nodes and name the right roots.
#[derive(Clone)]
pub struct Partition {
    pub comm_c: Scalar,
    pub apex: Vec<Scalar>,
    pub challenges: Vec<Challenge>,
}

/// A Snap request.
#[derive(Clone)]
pub struct Snap {
    pub scheme: Scheme,
    pub comm_r_old: Scalar,
    pub comm_r_new: Scalar,
    pub comm_d_new: Scalar,
    pub partitions: Vec<Partition>,
}

fn bad(partition: usize, problem: &str) -> Error {
    Error::Input(format!("partition {partition}{problem}; generate the vanilla proofs again"))
}

impl Snap {
    /// The commitments are comm_r_old, comm_r_new and comm_d_new.
    pub fn new(size: SectorSize, proofs: &[Vec<u8>], commitments: [Node; 3]) -> Result<Self> {
        let scheme = Scheme::new(size);
        let (found, expected) = (proofs.len(), scheme.params.partition_count);
        if found != expected {
            return Err(Error::Input(format!(
                "the Snap has {found} vanilla proofs; send one for each of the {expected} partitions of a {size} sector"
            )));
        }
        let [old, new, data] = [(0, "comm_r_old"), (1, "comm_r_new"), (2, "comm_d_new")].map(|(index, name)| {
            wire::scalar(&commitments[index])
                .map_err(|problem| Error::Input(format!("{name} {problem}; send its 32 raw bytes")))
        });
        let mut snap = Self { scheme, comm_r_old: old?, comm_r_new: new?, comm_d_new: data?, partitions: Vec::new() };
        for (index, proof) in proofs.iter().enumerate() {
            snap.partitions.push(snap.decode(index, proof)?);
        }
        Ok(snap)
    }

    /// Takes the size and the commitments from the vanilla proofs themselves.
    pub fn from_proofs(proofs: &[Vec<u8>]) -> Result<Self> {
        let describe = || {
            let proof: UpdateProof = wire::from_bincode(proofs.first().ok_or("is missing")?)?;
            let first = proof.challenges.0.first().ok_or("has no challenges")?;
            let size = SectorSize::of_depth(first.data.depth()).ok_or("has no paths of a known sector size")?;
            let comm_r = |path: &MerkleProof| {
                Ok::<_, String>(BINARY.hash(&[wire::scalar(&proof.comm_c)?, wire::scalar(&path.root())?]).to_bytes_le())
            };
            Ok((size, [comm_r(&first.old)?, comm_r(&first.new)?, first.data.root()]))
        };
        let (size, commitments) = describe().map_err(|problem: String| bad(0, &format!(" of the Snap {problem}")))?;
        Self::new(size, proofs, commitments)
    }

    fn decode(&self, partition: usize, encoded: &[u8]) -> Result<Partition> {
        let whole = |problem: String| bad(partition, &format!(" {problem}"));
        let proof: UpdateProof = wire::from_bincode(encoded).map_err(whole)?;
        let (params, depth) = (&self.scheme.params, self.scheme.size.depth());
        let (found, expected) =
            ((proof.apex.0.len(), proof.challenges.0.len()), (params.apex_leaf_count, params.challenge_count));
        if found != expected {
            return Err(whole(format!("has {found:?} apex leaves and challenges where this size has {expected:?}")));
        }
        let element = |node: &Node| wire::scalar(node).map_err(whole);
        let (comm_c, first) = (element(&proof.comm_c)?, &proof.challenges.0[0]);
        let (old_root, new_root) = (element(&first.old.root())?, element(&first.new.root())?);
        let commitments = [old_root, new_root].map(|root| BINARY.hash(&[comm_c, root]));
        if commitments != [self.comm_r_old, self.comm_r_new] {
            return Err(Error::Input(if commitments == [self.comm_r_new, self.comm_r_old] {
                "comm_r_old and comm_r_new are swapped; exchange them".to_owned()
            } else {
                let name = if commitments[0] == self.comm_r_old { "comm_r_new" } else { "comm_r_old" };
                format!("partition {partition} is not a proof for this {name}; check it against the vanilla proofs")
            }));
        }

        let nodes = self.scheme.challenged(self.comm_r_new, partition);
        let challenges = proof.challenges.0.iter().zip(nodes).enumerate().map(|(index, (paths, node))| {
            let open = |name: &str, proof: &MerkleProof, tree, root| {
                (proof.path(tree).and_then(|path| path.expect(node, root).map(|()| path))).map_err(|problem| {
                    bad(partition, &format!(", challenge {index}: the path in the {name} {problem}"))
                })
            };
            Ok(Challenge {
                old: open("old replica", &paths.old, Tree::Replica(depth), old_root)?,
                data: open("new data (comm_d_new)", &paths.data, Tree::Data(depth), self.comm_d_new)?,
                new: open("new replica", &paths.new, Tree::Replica(depth), new_root)?,
            })
        });
        let apex = proof.apex.0.iter().map(element).collect::<Result<_>>()?;
        Ok(Partition { comm_c, apex, challenges: challenges.collect::<Result<_>>()? })
    }

    /// A partition's public inputs in the form of Filecoin's crates.
    pub fn stock_inputs(&self, partition: usize) -> circuit::PublicInputs {
        let (old, data, new) = (self.comm_r_old.into(), self.comm_d_new.into(), self.comm_r_new.into());
        circuit::PublicInputs::new(self.scheme.params.sector_nodes, partition, self.scheme.high_bits(), old, data, new)
    }

    /// The variables of `EmptySectorUpdateCircuit` before its first challenge.
    fn write_head(&self, sink: &mut impl Sink, partition: usize) -> Result<()> {
        let (scheme, Partition { comm_c, apex, challenges }) = (&self.scheme, &self.partitions[partition]);
        let (Challenge { old, data, new }, top_levels) = (&challenges[0], scheme.params.partition_bit_len);
        let selectors = partition as u64 | h_select(scheme.params.sector_nodes, scheme.high_bits()) << top_levels;
        sink.public(selectors.into());
        sink.bits(selectors, (top_levels + CHOICES) as u32);
        sink.value((partition as u64).into());
        for commitment in [self.comm_r_old, self.comm_d_new, self.comm_r_new] {
            sink.public(commitment);
        }
        RANDOMNESS.write(sink, &[self.comm_d_new, self.comm_r_old]);

        let top = &data.siblings[scheme.part_bits()..];
        sink.values(&[*comm_c, old.root, new.root]);
        sink.values(apex);
        sink.values(top);
        BINARY.write(sink, &[*comm_c, old.root]);
        BINARY.write(sink, &[*comm_c, new.root]);
        let mut row = apex.clone();
        while row.len() > 1 {
            row = row.chunks(2).map(|pair| merkle::join(sink, pair[0], pair[1])).collect();
        }
        let top = Path { index: partition as u64, leaf: row[0], root: self.comm_d_new, siblings: top.to_vec() };
        if top.write_data(sink, top_levels, Position::GivenWithSiblings) != top.root {
            return Err(bad(
                partition,
                ": its apex leaves and the top of challenge 0's path do not hash to comm_d_new",
            ));
        }

        for digest in partition * scheme.digests()..(partition + 1) * scheme.digests() {
            sink.value((digest as u64).into());
            let digest = RANDOMNESS.write(sink, &[self.comm_r_new, (digest as u64).into()]);
            unpack(sink, digest);
        }
        Ok(())
    }

    fn write_challenges<S: Sink>(&self, sink: &mut S, partition: usize, range: Range<usize>) -> Result<()> {
        let (scheme, Partition { apex, challenges, .. }) = (&self.scheme, &self.partitions[partition]);
        let (depth, challenges) = (scheme.size.depth(), &challenges[range.clone()]);
        let high = |node: u64, bits: usize| Scalar::from(node >> (depth - bits));
        let phi = RANDOMNESS.hash(&[self.comm_d_new, self.comm_r_old]);
        let preimages: Vec<_> = challenges.iter().flat_map(|c| [phi, high(c.old.index, scheme.high_bits())]).collect();
        let factors = RANDOMNESS.batch::<S>(&preimages);
        let mut climber = Climber::default();
        climber.climb::<S>(depth, &challenges.iter().flat_map(|c| [&c.old, &c.new]).collect::<Vec<_>>());
        let chosen = h_select(scheme.params.sector_nodes, scheme.high_bits());

        for (nth, (index, Challenge { old, data, new })) in range.zip(challenges).enumerate() {
            let bad = |problem: &str| bad(partition, &format!(", challenge {index}: {problem}"));
            for (choice, bits) in hs(scheme.params.sector_nodes).into_iter().enumerate() {
                let high = high(old.index, bits);
                sink.values(&[high, if chosen >> choice & 1 == 1 { high } else { Scalar::ZERO }]);
            }
            sink.value(preimages[2 * nth + 1]);
            let scaled = data.leaf * factors.write(sink, nth);
            sink.values(&[old.leaf, data.leaf, scaled, new.leaf]);
            if old.leaf + scaled != new.leaf {
                return Err(bad("the new replica's node does not encode the data"));
            }
            for (offset, name, path) in [(0, "old", old), (1, "new", new)] {
                (climber.write(sink, 2 * nth + offset, path, Position::Given))
                    .map_err(|problem| bad(&format!("the path in the {name} replica {problem}")))?;
            }

            // The apex is halved until the challenge's leaf is left.
            let mut candidates = &apex[..];
            while candidates.len() > 1 {
                let (low, high) = candidates.split_at(candidates.len() / 2);
                candidates = if (data.index >> scheme.apex_level()) as usize & low.len() == 0 { low } else { high };
                sink.values(candidates);
            }
            // The circuit ignores the rest of the path, but wants its top to be the same in every challenge.
            if data.write_data(sink, scheme.apex_level(), Position::Given) != candidates[0]
                || !S::RECORDS && data.write_data(&mut Discard, depth, Position::Given) != data.root
            {
                return Err(bad(&format!("the path in the new data {ASTRAY} by way of its apex leaf")));
            }
        }
        Ok(())
    }
}

impl Vanilla for Snap {
    fn partitions(&self) -> usize {
        self.partitions.len()
    }

    fn bytes(&self) -> usize {
        let challenge = |c: &Challenge| c.old.bytes() + c.data.bytes() + c.new.bytes();
        self.partitions
            .iter()
            .map(|p| size_of_val(&p.apex[..]) + p.challenges.iter().map(challenge).sum::<usize>())
            .sum()
    }

    fn checks(&self) -> usize {
        self.partitions.len()
    }

    fn check(&self, partition: usize) -> Result<()> {
        self.write_challenges(&mut Discard, partition, 0..self.scheme.params.challenge_count)?;
        self.write_head(&mut Discard, partition)
    }

    fn spans(&self) -> Vec<Span> {
        self.scheme.spans()
    }

    fn write(&self, partition: usize, span: usize, writer: &mut WitnessWriter) -> Result<()> {
        let Some(group) = span.checked_sub(1) else { return self.write_head(writer, partition) };
        let end = self.scheme.params.challenge_count.min(span * CHALLENGES_PER_SPAN);
        self.write_challenges(writer, partition, group * CHALLENGES_PER_SPAN..end)
    }

    fn public_inputs(&self, partition: usize) -> Result<Vec<Scalar>> {
        Ok(self.stock_inputs(partition).to_vec())
    }
}
