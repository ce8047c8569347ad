//! WindowPoSt and WinningPoSt.
//!
//! Both circuits are a row of *slots*, each of which opens some leaves of a sector. Window gives a slot
//! to each sector, and repeats the last one to fill the partition. Winning gives each of its one sector's
//! leaves a slot.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use blstrs::Scalar;
use filecoin_hashers::poseidon::PoseidonDomain;
use filecoin_proofs::parameters::{window_post_public_params, winning_post_public_params};
use filecoin_proofs::{PoStType, SectorShapeBase};
use filecoin_proofs_api::RegisteredPoStProof;
use storage_proofs_post::fallback::{PublicParams, generate_leaf_challenge, get_challenge_index};

use super::faults::Faults;
use super::gadgets::merkle::{Climber, Path, Position, Tree};
use super::gadgets::poseidon::BINARY;
use super::gadgets::{Discard, inputs, values};
use super::kind::{Kind, SectorSize};
use super::vanilla::Vanilla;
use super::wire::{self, Node, SectorProof};
use crate::error::{Error, Result};
use crate::r1cs::witness::{OwnedWitness, Sink, Span, WitnessWriter};

/// The most sectors in a request.
pub const MAX_SECTORS: usize = 1 << 16;

const PADDING_LENGTHS: usize = 64;

/// A PoSt type's slots and challenges.
#[derive(Clone, Debug)]
pub struct Scheme {
    pub proof_type: RegisteredPoStProof,
    pub kind: Kind,
    pub size: SectorSize,
    pub params: PublicParams,
}

impl Scheme {
    pub fn new(proof_type: RegisteredPoStProof) -> Self {
        let config = proof_type.as_v1_config();
        // The parameters do not depend on the tree's shape.
        let (kind, params) = match proof_type.typ() {
            PoStType::Window => (Kind::Window, window_post_public_params::<SectorShapeBase>(&config)),
            PoStType::Winning => (Kind::Winning, winning_post_public_params::<SectorShapeBase>(&config)),
        };
        let params = params.expect("a registered type has valid parameters");
        Self { proof_type, kind, size: SectorSize::of_type(proof_type as usize), params }
    }

    /// In each partition.
    pub fn slots(&self) -> usize {
        self.params.sector_count
    }

    /// The slots that one sector has to itself.
    fn slots_per_sector(&self) -> usize {
        if self.kind == Kind::Winning { self.slots() } else { 1 }
    }

    /// The slots that are hashed together, so that their paths fill eight lanes, and those in a span.
    fn grouping(&self) -> (usize, usize) {
        if self.kind == Kind::Winning { (8, 8) } else { (4, 16) }
    }

    /// The leaves that a sector must open, given its position among all those of the proof.
    pub fn challenged(&self, randomness: Scalar, number: u64, position: usize) -> Vec<u64> {
        let (params, slots) = (&self.params, self.slots_per_sector());
        let indexes = (position * slots..(position + 1) * slots).flat_map(|slot| {
            (0..params.challenge_count)
                .map(move |n| get_challenge_index(params.api_version, slot, params.challenge_count, n))
        });
        let randomness = PoseidonDomain::from(randomness);
        indexes.map(|index| generate_leaf_challenge(params, randomness, number, index)).collect()
    }

    fn slot(&self) -> Span {
        let path = values(1) + Tree::Replica(self.size.depth()).path_size(Position::Own);
        inputs(1) + values(3) + BINARY.size() + path * self.params.challenge_count
    }

    pub fn spans(&self) -> Vec<Span> {
        let (slot, step) = (self.slot(), self.grouping().1);
        (0..self.slots()).step_by(step).map(|first| slot * step.min(self.slots() - first)).collect()
    }
}

/// One sector's vanilla proof. It is decoded by the thread that hashes it.
#[derive(Clone)]
pub struct Sector {
    pub number: u64,
    pub comm_r: Node,
    encoded: Vec<u8>,
}

/// A decoded [`Sector`], whose paths have the right shape and name its root.
pub struct Opened {
    pub number: u64,
    pub comm_r: Scalar,
    pub comm_c: Scalar,
    pub comm_r_last: Scalar,
    paths: Vec<Path>,
}

/// A sector, and those of its paths that one slot holds.
pub struct Slot {
    pub sector: Arc<Opened>,
    range: Range<usize>,
}

impl Slot {
    pub fn paths(&self) -> &[Path] {
        &self.sector.paths[self.range.clone()]
    }
}

/// A PoSt request.
#[derive(Clone)]
pub struct PoSt {
    pub scheme: Scheme,
    pub randomness: Scalar,
    pub prover: Node,
    /// The partitions of the whole proof that come before these sectors.
    pub first_partition: usize,
    pub sectors: Vec<Sector>,
    found: Arc<Found>,
}

/// What the first thread to need it works out for all.
#[derive(Default)]
struct Found {
    /// The last sector's slot, which pads the last partition.
    last_slot: OnceLock<Result<OwnedWitness>>,
    /// For each proof that can be decoded, whether it opens the challenged leaves.
    answers: OnceLock<Vec<Option<bool>>>,
}

/// Whether a proof's first bytes are lost, so that the number there may be that of a healthy sector. A proof begins with
/// its sector's number, comm_r, and a count of one.
fn is_nameless(proof: &[u8]) -> bool {
    match wire::from_bincode::<(u64, Node, u64)>(proof) {
        Ok((_, comm_r, count)) => comm_r == [0; 32] || count > 1,
        Err(_) => proof.len() < size_of::<u64>() || proof.iter().all(|&byte| byte == 0),
    }
}

impl PoSt {
    /// Takes the sectors of one partition, or without one, those of a whole proof.
    pub fn new(
        proof_type: RegisteredPoStProof,
        randomness: Scalar,
        prover: Node,
        proofs: Vec<Vec<u8>>,
        partition: Option<u32>,
    ) -> Result<Self> {
        let (scheme, count) = (Scheme::new(proof_type), proofs.len());
        let most =
            if scheme.kind == Kind::Winning || partition.is_some() { proof_type.sector_count() } else { MAX_SECTORS };
        if count == 0 {
            return Err(Error::Input("the PoSt has no sectors; send at least one vanilla proof".to_owned()));
        }
        if count > most {
            return Err(Error::Input(format!(
                "the PoSt has {count} vanilla proofs; send at most {most} in this request"
            )));
        }
        let nameless: Vec<_> = (0..count).filter(|&index| is_nameless(&proofs[index])).collect();
        // One that is cut inside its commitment fails its check, with the other bad sectors.
        let sector = |encoded: Vec<u8>| {
            let head = wire::from_bincode(&encoded).or_else(|_| wire::from_bincode(&encoded).map(|n| (n, [0; 32])));
            head.map(|(number, comm_r)| Sector { number, comm_r, encoded }).map_err(Error::Internal)
        };
        let sectors: Vec<_> =
            proofs.into_iter().filter(|proof| !is_nameless(proof)).map(sector).collect::<Result<_>>()?;
        let disorder = sectors.array_windows().find(|[before, after]| before.number >= after.number).map(|[before, after]| {
            Error::Input(format!(
                "sector {} follows sector {}, and no verifier would accept that; send each sector once, in ascending order",
                after.number, before.number
            ))
        });
        let first_partition = partition.unwrap_or(0) as usize;
        let post = Self { scheme, randomness, prover, first_partition, sectors, found: Arc::default() };
        if nameless.is_empty() && disorder.is_none() {
            return Ok(post);
        }
        // It cannot be proved, so its other sectors are checked now, and one error lists them all.
        let mut faults = Faults::new(post.scheme.kind);
        post.write_slots_noting(&mut Discard, 0..post.filled(), &mut faults)?;
        post.acquit(&mut faults);
        match disorder.filter(|_| nameless.is_empty()) {
            Some(disorder) => Err(faults.or(disorder)),
            None => Err(faults.with_nameless(&nameless)),
        }
    }

    /// A slot's sector, and its place among that sector's slots. Slots count across this request's partitions.
    fn locate(&self, slot: usize) -> (usize, usize) {
        let slots = self.scheme.slots_per_sector();
        ((slot / slots).min(self.sectors.len() - 1), slot % slots)
    }

    fn challenged(&self, sector: usize) -> Vec<u64> {
        let position = self.first_partition * self.scheme.slots() + sector;
        self.scheme.challenged(self.randomness, self.sectors[sector].number, position)
    }

    /// Also tells whether it opens the challenged leaves. That is no fault of the sector's, so it comes apart.
    fn open(&self, sector: usize) -> Result<(Opened, bool), String> {
        let named = |problem| format!("its proof {problem}");
        let proof: SectorProof = wire::from_bincode(&self.sectors[sector].encoded).map_err(named)?;
        let (leaves, Some(openings)) = (self.challenged(sector), proof.openings.0.first()) else {
            return Err("its proof is empty".to_owned());
        };
        if openings.paths.0.len() != leaves.len() {
            return Err(format!("it has {} paths instead of {}", openings.paths.0.len(), leaves.len()));
        }
        let [comm_r, comm_c, comm_r_last] =
            [proof.comm_r, openings.comm_c, openings.comm_r_last].map(|node| wire::scalar(&node).map_err(named));
        let comm_r_last = comm_r_last?;
        let paths = openings.paths.0.iter().enumerate().map(|(index, path)| {
            let path = path.path(Tree::Replica(self.scheme.size.depth()));
            (path.and_then(|path| path.expect(path.index, comm_r_last).map(|()| path)))
                .map_err(|problem| format!("path {index} {problem}"))
        });
        let paths: Vec<_> = paths.collect::<Result<_, _>>()?;
        let is_challenged = paths.iter().map(|path| path.index).eq(leaves);
        Ok((Opened { number: proof.number, comm_r: comm_r?, comm_c: comm_c?, comm_r_last, paths }, is_challenged))
    }

    fn answers(&self) -> &[Option<bool>] {
        let answers = |sector| self.open(sector).ok().map(|(_, is_challenged)| is_challenged);
        self.found.answers.get_or_init(|| (0..self.sectors.len()).map(answers).collect())
    }

    /// Decodes some slots, and leaves out those whose sectors it adds to `faults`.
    fn decode(&self, slots: Range<usize>, faults: &mut Faults) -> Vec<Slot> {
        let (mut decoded, paths) = (Vec::<Slot>::new(), self.scheme.params.challenge_count);
        for (index, place) in slots.map(|slot| self.locate(slot)) {
            let number = self.sectors[index].number;
            let sector = match decoded.last() {
                _ if faults.is_bad(number) => continue,
                Some(last) if last.sector.number == number => Ok(last.sector.clone()),
                _ => self.open(index).map(|(opened, is_challenged)| {
                    if !is_challenged {
                        faults.misled(self.answers());
                    }
                    Arc::new(opened)
                }),
            };
            match sector {
                Ok(sector) => decoded.push(Slot { sector, range: place * paths..(place + 1) * paths }),
                Err(problem) => faults.bad(number, problem),
            }
        }
        decoded
    }

    /// All the slots of a partition.
    pub fn slots(&self, partition: usize) -> Result<Vec<Slot>> {
        let (mut faults, count) = (Faults::new(self.scheme.kind), self.scheme.slots());
        let slots = self.decode(partition * count..(partition + 1) * count, &mut faults);
        faults.verdict().map(|()| slots)
    }

    /// The variables of `FallbackPoStCircuit` for some slots. It goes on after a bad sector, to find them all.
    fn write_slots<S: Sink>(&self, sink: &mut S, slots: Range<usize>) -> Result<()> {
        let mut faults = Faults::new(self.scheme.kind);
        self.write_slots_noting(sink, slots, &mut faults)?;
        self.acquit(&mut faults);
        faults.verdict()
    }

    /// Clears each bad sector whose proof holds as one of another size or kind.
    fn acquit(&self, faults: &mut Faults) {
        let Self { scheme: Scheme { kind, size, .. }, randomness, prover, .. } = *self;
        faults.acquit(|number| {
            let sector = self.sectors.iter().find(|sector| sector.number == number)?;
            let holds_as = |&(kind, size): &(Kind, SectorSize)| {
                let (scheme, sectors) = (Scheme::new(size.post_type(kind)), vec![sector.clone()]);
                let alone = Self { scheme, randomness, prover, first_partition: 0, sectors, found: Arc::default() };
                let mut faults = Faults::new(kind);
                alone.write_slots_noting(&mut Discard, 0..alone.filled(), &mut faults).is_ok() && !faults.is_bad(number)
            };
            let all = SectorSize::ALL.iter().flat_map(|&size| [(Kind::Winning, size), (Kind::Window, size)]);
            all.filter(|&other| other != (kind, size)).find(holds_as)
        });
    }

    fn write_slots_noting<S: Sink>(&self, sink: &mut S, slots: Range<usize>, faults: &mut Faults) -> Result<()> {
        let mut climber = Climber::default();
        for group in self.decode(slots, faults).chunks(self.scheme.grouping().0) {
            if sink.stopped() {
                return Err(Error::Cancelled);
            }
            let roots: Vec<_> = group.iter().flat_map(|slot| [slot.sector.comm_c, slot.sector.comm_r_last]).collect();
            let commitments = BINARY.batch::<S>(&roots);
            climber.climb::<S>(self.scheme.size.depth(), &group.iter().flat_map(Slot::paths).collect::<Vec<_>>());
            for (nth, slot) in group.iter().enumerate() {
                let Opened { number, comm_r, comm_c, comm_r_last, .. } = *slot.sector;
                sink.values(&[comm_r_last, comm_c]);
                sink.public(comm_r);
                if commitments.write(sink, nth) != comm_r {
                    faults.bad(number, "its comm_r is not the hash of its roots".to_owned());
                }
                for (index, path) in slot.paths().iter().enumerate() {
                    sink.value(path.leaf);
                    if let Err(problem) = climber.write(sink, nth * slot.range.len() + index, path, Position::Own) {
                        faults.bad(number, format!("path {} {problem}", slot.range.start + index));
                    }
                }
            }
        }
        Ok(())
    }

    /// The slots that are not padding.
    fn filled(&self) -> usize {
        self.sectors.len() * self.scheme.slots_per_sector()
    }
}

impl Vanilla for PoSt {
    fn partitions(&self) -> usize {
        self.filled().div_ceil(self.scheme.slots())
    }

    fn bytes(&self) -> usize {
        self.sectors.iter().map(|sector| size_of::<Sector>() + sector.encoded.capacity()).sum()
    }

    fn checks(&self) -> usize {
        self.filled().div_ceil(self.scheme.grouping().1)
    }

    fn check(&self, piece: usize) -> Result<()> {
        let step = self.scheme.grouping().1;
        self.write_slots(&mut Discard, piece * step..self.filled().min((piece + 1) * step))
    }

    fn spans(&self) -> Vec<Span> {
        self.scheme.spans()
    }

    fn write(&self, partition: usize, span: usize, writer: &mut WitnessWriter) -> Result<()> {
        let (step, slots) = (self.scheme.grouping().1, self.scheme.slots());
        let first = partition * slots;
        let (start, end) = (first + span * step, first + slots.min((span + 1) * step));
        // A backend adds up the padding's points once for each length that it has, so there are few lengths.
        let written = first + (self.filled() - first).next_multiple_of(slots.div_ceil(PADDING_LENGTHS)).min(slots);
        self.write_slots(writer, start..written.clamp(start, end))?;
        for _ in written.max(start)..end {
            let write = |_, writer: &mut WitnessWriter| self.write_slots(writer, written - 1..written);
            let last_slot = self.found.last_slot.get_or_init(|| OwnedWitness::build(&[self.scheme.slot()], write));
            writer.pad(last_slot.as_ref().map_err(Error::clone)?.view(), first + slots - written);
        }
        Ok(())
    }

    fn public_inputs(&self, partition: usize) -> Result<Vec<Scalar>> {
        let (slots, paths) = (self.scheme.slots(), self.scheme.params.challenge_count);
        let (mut inputs, mut leaves) = (Vec::with_capacity(slots * (1 + paths)), Vec::new());
        for (index, place) in (partition * slots..(partition + 1) * slots).map(|slot| self.locate(slot)) {
            let Sector { number, comm_r, .. } = &self.sectors[index];
            let bad = |problem| Error::Input(format!("the comm_r of sector {number} {problem}"));
            if place == 0 {
                leaves = self.challenged(index);
            }
            inputs.push(wire::scalar(comm_r).map_err(bad)?);
            inputs.extend(leaves[place * paths..][..paths].iter().map(|&leaf| Scalar::from(leaf)));
        }
        Ok(inputs)
    }
}
