//! Valid inputs for tests and benchmarks.
//!
//! Sectors of 2 KiB and 8 MiB are really sealed. Larger ones would take hours, so only what their
//! challenges open is computed, and the rest of each tree is random.

mod seal;
mod tree;
mod update;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use blstrs::Scalar;
use filecoin_proofs_api::RegisteredPoStProof;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde_json::json;

pub(super) use self::seal::Sealed;
use self::tree::Nodes;
pub(super) use self::update::snap;
use super::gadgets::merkle::Tree;
use super::gadgets::pack;
use super::gadgets::poseidon::BINARY;
use super::input::{DEFAULT_MINER, Input};
use super::kind::{Kind, SectorSize};
use super::request::{KIND_NAMES, SubmitRequest};
use super::wire::{List, MerkleProof, Openings, SectorProof};
use super::{porep, post};
use crate::error::{Error, Result};
use crate::sys::progress::{Report, silent};

/// The largest sector that is really sealed.
const WHOLE: SectorSize = SectorSize::MiB8;

/// Makes the content of a valid input file for miner 1000. The same seed gives the same bytes.
///
/// A PoRep is a wrapped C1 output, and the other kinds are requests in JSON. A WindowPoSt is one full
/// partition of distinct sectors. The work runs in the caller's rayon pool.
pub fn sample(kind: Kind, size: SectorSize, seed: u64, report: Report) -> Result<Vec<u8>> {
    let mut source = Source::new(seed, size <= WHOLE);
    let file = match kind {
        Kind::PoRep => {
            return wrapped(&Sealed::new(porep::Scheme::new(size.seal_type()), &mut source, report).commit());
        }
        Kind::Snap => to_json(&snap(size, &mut source, report)),
        Kind::Window | Kind::Winning => {
            let proof_type = size.post_type(kind);
            to_json(&post(proof_type, proof_type.sector_count(), &mut source, report))
        }
    };
    encode(&file)
}

/// Other PoReps than the interactive one of random data.
#[derive(Clone, Copy, Debug)]
pub enum Variant {
    /// Synthetic PoRep.
    Synthetic,
    /// Non-interactive PoRep. The chain takes it only for empty sectors.
    NonInteractive,
    /// Interactive PoRep of an empty sector.
    Empty,
}

/// As [`sample`], for a PoRep of that variant.
pub fn sample_variant(variant: Variant, size: SectorSize, seed: u64, report: Report) -> Result<Vec<u8>> {
    if size > WHOLE && !matches!(variant, Variant::Empty) {
        return Err(Error::Input(format!(
            "this variant's challenges depend on the whole sealed sector, and a sample is only sealed whole up to \
             {WHOLE}; an interactive sample has the same circuit"
        )));
    }
    let [.., synthetic, non_interactive] = size.seal_types();
    let proof_type = match variant {
        Variant::Synthetic => synthetic,
        Variant::NonInteractive => non_interactive,
        Variant::Empty => size.seal_type(),
    };
    let mut source = Source { is_empty: !matches!(variant, Variant::Synthetic), ..Source::new(seed, size <= WHOLE) };
    wrapped(&Sealed::new(porep::Scheme::new(proof_type), &mut source, report).commit())
}

/// A non-interactive PoRep of any size, for measurements. It is the same work as a real one, but its challenges come from
/// the seed, so that the sector need not be sealed whole. No file can hold it, and the network would refuse its proof.
pub fn non_interactive_stand_in(size: SectorSize, seed: u64, report: Report) -> Input {
    let [.., non_interactive] = size.seal_types();
    let mut source = Source { is_empty: true, ..Source::new(seed, size <= WHOLE) };
    Sealed::new(porep::Scheme::new(non_interactive).challenged_by_seed(), &mut source, report).commit().into()
}

/// As [`sample`], for a WindowPoSt of one partition with so many sectors.
pub fn sample_window(sectors: usize, size: SectorSize, seed: u64, report: Report) -> Result<Vec<u8>> {
    let most = size.post_type(Kind::Window).sector_count();
    if !(1..=most).contains(&sectors) {
        return Err(Error::Input(format!("a partition of {size} sectors has 1 to {most} of them")));
    }
    encode(&to_json(&post(size.post_type(Kind::Window), sectors, &mut Source::new(seed, size <= WHOLE), report)))
}

/// Where a sample's content comes from.
pub(super) struct Source {
    rng: ChaCha8Rng,
    /// Whether sectors are computed whole.
    whole: bool,
    /// Whether their data is all zero.
    is_empty: bool,
}

impl Source {
    pub fn new(seed: u64, whole: bool) -> Self {
        Self { rng: ChaCha8Rng::seed_from_u64(seed), whole, is_empty: false }
    }

    /// An independent source, for another thread.
    fn fork(&mut self) -> Self {
        Self { rng: ChaCha8Rng::from_seed(self.rng.r#gen()), ..*self }
    }

    /// 254 random bits, which is what padded data and labels are.
    fn node(&mut self) -> Scalar {
        pack(bytemuck::cast(self.rng.r#gen::<[u64; 4]>().map(u64::to_le_bytes)))
    }

    fn nodes(&mut self, count: usize) -> Vec<Scalar> {
        if self.is_empty { vec![ff::Field::ZERO; count] } else { (0..count).map(|_| self.node()).collect() }
    }

    fn sector_number(&mut self) -> u64 {
        self.rng.gen_range(1..100_000)
    }
}

/// A request for a PoSt over `count` sectors.
pub(super) fn post(
    proof_type: RegisteredPoStProof,
    count: usize,
    source: &mut Source,
    report: Report,
) -> SubmitRequest {
    let (scheme, randomness, first) = (post::Scheme::new(proof_type), source.node(), source.sector_number());
    let (tree, done) = (Tree::Replica(scheme.size.depth()), AtomicU64::new(0));
    let sources: Vec<_> = (0..count).map(|_| source.fork()).collect();
    let sectors = sources.into_par_iter().enumerate().map(|(position, mut source)| {
        let number = first + position as u64;
        let leaves = scheme.challenged(randomness, number, position);
        let (comm_c, replica) = if source.whole {
            let scheme = porep::Scheme::new(scheme.size.seal_type());
            let sealed = Sealed::numbered(scheme, number, &mut source, if count == 1 { report } else { &silent });
            (sealed.columns.root(), sealed.replica)
        } else {
            let opened = leaves.iter().map(|&leaf| (leaf, source.node())).collect();
            (source.node(), Nodes::sparse(tree, opened, &mut source))
        };
        let openings = Openings {
            paths: leaves.iter().map(|&leaf| MerkleProof::new(tree, &replica.path(leaf))).collect(),
            comm_c: comm_c.to_bytes_le(),
            comm_r_last: replica.root().to_bytes_le(),
        };
        let comm_r = BINARY.hash(&[comm_c, replica.root()]).to_bytes_le();
        report("making sectors", done.fetch_add(1, Relaxed) + 1, count as u64);
        to_bincode(&SectorProof { number, comm_r, openings: List(vec![openings]) })
    });
    SubmitRequest {
        proof_kind: scheme.kind as i32 + 1,
        sector_size: scheme.size.bytes(),
        registered_proof: proof_type as u64,
        vanilla_proofs: sectors.collect(),
        miner_id: DEFAULT_MINER,
        randomness: randomness.to_bytes_le().to_vec(),
        ..SubmitRequest::default()
    }
}

fn to_bincode(value: &impl serde::Serialize) -> Vec<u8> {
    bincode::serialize(value).expect("lists know their lengths")
}

fn encode(value: &impl serde::Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::Internal(format!("a sample cannot be encoded: {error}")))
}

/// A C1 output in lotus-bench's wrapper.
pub(super) fn wrapped(porep: &porep::PoRep) -> Result<Vec<u8>> {
    encode(&json!({
        "SectorNum": porep.owner.map(|(_, sector)| sector),
        "Phase1Out": STANDARD.encode(encode(&porep.encode())?),
        "SectorSize": porep.scheme.size.bytes(),
    }))
}

/// A Snap or PoSt request in protobuf's JSON mapping.
pub(super) fn to_json(request: &SubmitRequest) -> serde_json::Value {
    let mut fields = json!({
        "proof_kind": KIND_NAMES[request.proof_kind as usize],
        "sector_size": request.sector_size.to_string(),
        "registered_proof": request.registered_proof.to_string(),
        "miner_id": request.miner_id.to_string(),
        "vanilla_proofs": request.vanilla_proofs.iter().map(|proof| STANDARD.encode(proof)).collect::<Vec<_>>(),
    });
    for (key, bytes) in [
        ("randomness", &request.randomness),
        ("comm_r_old", &request.comm_r_old),
        ("comm_r_new", &request.comm_r_new),
        ("comm_d_new", &request.comm_d_new),
    ] {
        if !bytes.is_empty() {
            fields[key] = STANDARD.encode(bytes).into();
        }
    }
    fields
}
