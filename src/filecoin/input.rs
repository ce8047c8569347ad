//! What is to be proved, whatever form it came in.

use std::sync::Arc;

use blstrs::Scalar;
use filecoin_proofs_api::seal::SealCommitPhase1Output;
use filecoin_proofs_api::{RegisteredPoStProof, RegisteredUpdateProof};

use super::document::{self, Document};
use super::kind::{Kind, POST_TYPES, SEAL_TYPES, SectorSize, UPDATE_TYPES, prover_id};
use super::porep::{Owner, PoRep};
use super::post::PoSt;
use super::request::SubmitRequest;
use super::snap::Snap;
use super::vanilla::Vanilla;
use super::wire::{self, Node};
use crate::error::{Error, Result};

/// The miner of a file that names none, as in lotus-bench.
pub const DEFAULT_MINER: u64 = 1000;

/// The vanilla proofs of one Filecoin proof of any kind. Clones share them.
///
/// Making one checks its form, and for a PoRep that the miner and the sector are the right ones.
/// The engine checks its hashes before any partition reaches a GPU.
#[derive(Clone, derive_more::Debug)]
#[debug("Input {{ kind: {:?}, size: {:?}, partitions: {}, .. }}", self.kind(), self.size(), self.partitions())]
pub struct Input {
    pub(super) proofs: Arc<Proofs>,
    /// Whether the result is a SnarkPack aggregate.
    pub(super) aggregated: bool,
}

pub(super) enum Proofs {
    PoRep(Box<PoRep>),
    Snap(Snap),
    PoSt(PoSt),
}

impl Input {
    /// The longest input that is read.
    pub const MAX_BYTES: usize = document::MAX_BYTES;

    /// Reads a file's content: a C1 output as JSON, in its wrapper or as bincode; a `SubmitProofRequest` in
    /// protobuf's JSON mapping; a job of Curio's snark market; or the JSON list of a Snap's vanilla proofs.
    ///
    /// `miner` and `sector` replace what the file says. A file without a miner is taken to be miner 1000's.
    pub fn parse(bytes: &[u8], miner: Option<u64>, sector: Option<u64>) -> Result<Self> {
        match Document::parse(bytes)? {
            Document::Request { mut request, has_miner } => {
                request.miner_id = miner.unwrap_or(if has_miner { request.miner_id } else { DEFAULT_MINER });
                Self::from_fields(*request, sector)
            }
            Document::Market { commit, miner: own, sector: number } => Self::from_commit(
                Document::Commit(commit),
                miner.or(own).unwrap_or(DEFAULT_MINER),
                sector.or(number),
                None,
            ),
            Document::SnapProofs(proofs) => Ok(Snap::from_proofs(&proofs)?.into()),
            document => Self::from_commit(document, miner.unwrap_or(DEFAULT_MINER), sector, None),
        }
    }

    /// Reads the fields that Curio sends. A WindowPoSt with more sectors than a partition holds is proved whole.
    pub fn from_request(request: SubmitRequest) -> Result<Self> {
        Self::from_fields(request, None)
    }

    /// A PoRep, from the output of `seal_commit_phase1`. See [`prover_id`].
    pub fn porep(commit: &SealCommitPhase1Output, prover_id: [u8; 32], sector: u64) -> Result<Self> {
        Self::porep_of(commit, Some((prover_id, sector)))
    }

    /// A Snap, from the output of `generate_partition_proofs`.
    pub fn snap(
        proof_type: RegisteredUpdateProof,
        vanilla_proofs: &[Vec<u8>],
        comm_r_old: [u8; 32],
        comm_r_new: [u8; 32],
        comm_d_new: [u8; 32],
    ) -> Result<Self> {
        let size = SectorSize::of_type(proof_type as usize);
        Ok(Snap::new(size, vanilla_proofs, [comm_r_old, comm_r_new, comm_d_new])?.into())
    }

    /// A WinningPoSt or a whole WindowPoSt, from each sector's `generate_single_vanilla_proof`, in ascending order.
    /// The top two bits of `randomness` are cleared, as Lotus does.
    pub fn post(
        proof_type: RegisteredPoStProof,
        randomness: [u8; 32],
        prover_id: [u8; 32],
        vanilla_proofs: Vec<Vec<u8>>,
    ) -> Result<Self> {
        Self::post_for(proof_type, masked(randomness), prover_id, vanilla_proofs, None)
    }

    /// One partition of a WindowPoSt, from the vanilla proofs of its sectors alone.
    pub fn window_partition(
        proof_type: RegisteredPoStProof,
        randomness: [u8; 32],
        prover_id: [u8; 32],
        vanilla_proofs: Vec<Vec<u8>>,
        partition: u32,
    ) -> Result<Self> {
        Self::post_for(proof_type, masked(randomness), prover_id, vanilla_proofs, Some(partition))
    }

    /// A PoSt, or one partition of it, for exactly this randomness.
    pub(crate) fn post_for(
        proof_type: RegisteredPoStProof,
        randomness: Scalar,
        prover_id: [u8; 32],
        vanilla_proofs: Vec<Vec<u8>>,
        partition: Option<u32>,
    ) -> Result<Self> {
        if partition.is_some() && proof_type.typ() != filecoin_proofs_api::PoStType::Window {
            return Err(Error::Input(format!(
                "{proof_type:?} has no partitions to choose from; use a WindowPoSt type"
            )));
        }
        Ok(PoSt::new(proof_type, randomness, prover_id, vanilla_proofs, partition)?.into())
    }

    /// Asks for a non-interactive PoRep's partition proofs, to be aggregated later with those of other
    /// sectors, instead of their aggregate. Other inputs are unchanged.
    #[must_use]
    pub fn unaggregated(self) -> Self {
        Self { aggregated: false, ..self }
    }

    /// The kind of proof.
    pub fn kind(&self) -> Kind {
        match &*self.proofs {
            Proofs::PoRep(_) => Kind::PoRep,
            Proofs::Snap(_) => Kind::Snap,
            Proofs::PoSt(post) => post.scheme.kind,
        }
    }

    /// The sector size.
    pub fn size(&self) -> SectorSize {
        match &*self.proofs {
            Proofs::PoRep(porep) => porep.scheme.size,
            Proofs::Snap(snap) => snap.scheme.size,
            Proofs::PoSt(post) => post.scheme.size,
        }
    }

    /// The number of Groth16 proofs that it takes.
    pub fn partitions(&self) -> usize {
        self.vanilla().partitions()
    }

    /// The memory that it holds.
    pub(crate) fn bytes(&self) -> usize {
        self.vanilla().bytes()
    }

    pub(super) fn vanilla(&self) -> &dyn Vanilla {
        match &*self.proofs {
            Proofs::PoRep(porep) => &**porep,
            Proofs::Snap(snap) => snap,
            Proofs::PoSt(post) => post,
        }
    }

    /// Without an owner, the replica id is taken on trust.
    pub(crate) fn porep_of(commit: &SealCommitPhase1Output, owner: Option<Owner>) -> Result<Self> {
        // Its fields are private, so its encoding is the only way in.
        let encoded = bincode::serialize(commit).map_err(|error| format!("cannot be encoded ({error})"));
        let commit = (encoded.and_then(|bytes| wire::from_bincode(&bytes)))
            .map_err(|problem| Error::Input(format!("the C1 output {problem}; run C1 again")))?;
        Ok(PoRep::new(commit, owner)?.into())
    }

    /// The sector is `sector`, or else the wrapper's, or else `fallback`.
    fn from_commit(document: Document, miner: u64, sector: Option<u64>, fallback: Option<u64>) -> Result<Self> {
        let owner = || {
            let missing = || Error::Input("the C1 output comes without a SectorNum; give its sector's number".into());
            sector.or(fallback).map(|sector| (prover_id(miner), sector)).ok_or_else(missing)
        };
        match document {
            Document::Commit(commit) => Ok(PoRep::new(*commit, Some(owner()?))?.into()),
            Document::Untyped(commit) => Ok(PoRep::untyped(*commit, owner()?)?.into()),
            Document::Wrapper { content, sector: number, size } => {
                let inner = Document::parse(&content)?;
                drop(content);
                if matches!(inner, Document::Wrapper { .. }) {
                    return Err(Error::Input("Phase1Out holds another wrapper; wrap the C1 output once".to_owned()));
                }
                Self::from_commit(inner, miner, sector.or(number), fallback)?.of_size("SectorSize", size)
            }
            Document::Request { .. } | Document::Market { .. } | Document::SnapProofs(_) => {
                Err(Error::Input("what should be a C1 output is another kind of input; send C1's result".to_owned()))
            }
        }
    }

    fn from_fields(request: SubmitRequest, sector: Option<u64>) -> Result<Self> {
        let kind = request.kind().ok_or_else(|| {
            let number = request.proof_kind;
            Error::Input(format!("proof_kind is {number}; use 1 (PoRep), 2 (Snap), 3 (WindowPoSt) or 4 (WinningPoSt)"))
        })?;
        let numbers = match kind {
            Kind::PoRep => 0..SEAL_TYPES.len(),
            Kind::Snap => 0..UPDATE_TYPES.len(),
            Kind::Window => 5..POST_TYPES.len(),
            Kind::Winning => 0..5,
        };
        let number = usize::try_from(request.registered_proof).unwrap_or(usize::MAX);
        if !numbers.contains(&number) {
            let (first, last) = (numbers.start, numbers.end - 1);
            return Err(Error::Input(format!("registered_proof is {number}; for {kind} use {first} to {last}")));
        }
        let node = |name: &str, bytes: &[u8]| {
            Node::try_from(bytes)
                .map_err(|_| Error::Input(format!("{name} has {} bytes; send its 32 raw bytes", bytes.len())))
        };

        let input = match kind {
            Kind::PoRep => {
                // A field of 0 may be one that was not sent, so the C1 output's own word counts for more.
                let sector = sector.or((request.sector_number != 0).then_some(request.sector_number));
                let input =
                    Self::from_commit(Document::parse(&request.vanilla_proof)?, request.miner_id, sector, Some(0))?;
                input.of_size("registered_proof", if number == 0 { 0 } else { SectorSize::of_type(number).bytes() })?
            }
            Kind::Snap => Self::snap(
                UPDATE_TYPES[number],
                &request.vanilla_proofs,
                node("comm_r_old", &request.comm_r_old)?,
                node("comm_r_new", &request.comm_r_new)?,
                node("comm_d_new", &request.comm_d_new)?,
            )?,
            Kind::Window | Kind::Winning => {
                let partition =
                    (kind == Kind::Window && request.partition_index != 0).then_some(request.partition_index);
                let (randomness, prover) = (node("randomness", &request.randomness)?, prover_id(request.miner_id));
                PoSt::new(POST_TYPES[number], masked(randomness), prover, request.vanilla_proofs, partition)?.into()
            }
        };
        input.of_size("sector_size", request.sector_size)
    }

    /// Fails if `field` gives another size. 0 gives none.
    fn of_size(self, field: &str, bytes: u64) -> Result<Self> {
        if bytes == 0 || bytes == self.size().bytes() {
            return Ok(self);
        }
        let size = self.size();
        Err(Error::Input(format!(
            "{field} is for sectors of {bytes} bytes, but the proof's type is for {size}; correct one"
        )))
    }
}

/// Randomness without its top two bits. Lotus and Curio clear those, and doing it again changes nothing.
fn masked(randomness: Node) -> Scalar {
    super::gadgets::pack(randomness)
}

impl From<PoRep> for Input {
    fn from(porep: PoRep) -> Self {
        Self { aggregated: porep.scheme.is_non_interactive(), proofs: Arc::new(Proofs::PoRep(Box::new(porep))) }
    }
}

impl From<Snap> for Input {
    fn from(snap: Snap) -> Self {
        Self { proofs: Arc::new(Proofs::Snap(snap)), aggregated: false }
    }
}

impl From<PoSt> for Input {
    fn from(post: PoSt) -> Self {
        Self { proofs: Arc::new(Proofs::PoSt(post)), aggregated: false }
    }
}
