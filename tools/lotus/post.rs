//! WindowPoSt and WinningPoSt. The call lasts until the proof is made, and the vanilla proofs come from the storage.

use anyhow::{Context, Result};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
use ringprover::filecoin::Kind;
use ringprover::internal;
use serde::Deserialize;
use serde_json::{Value, json};

use super::miner::Miner;
use super::wire::{Bytes, SectorId};
use crate::curio::messages::SubmitProofRequest;
use crate::curio::request::number_of;
use crate::route::Route;

/// The sectors that are asked for at once.
const READERS: usize = 32;
/// Lotus's file types of a replica with its cache, before and after a Snap.
const SEALED: u32 = 6;
const UPDATED: u32 = 24;

pub struct Poster<'a> {
    pub miner: &'a Miner,
    pub route: &'a Route,
}

#[derive(Deserialize)]
struct Storage {
    #[serde(rename = "BaseURLs")]
    base_urls: Option<Vec<String>>,
}

impl Poster<'_> {
    /// Bad sectors are no failure: the miner asks again without them.
    pub fn window(
        &self,
        (proof_type, miner, sectors, partition, randomness): (u64, u64, Vec<Value>, u32, Bytes),
    ) -> Result<Value> {
        let request = self.request(Kind::Window, proof_type, miner, &sectors, randomness)?;
        match self.route.prove(SubmitProofRequest { partition_index: partition, ..request }) {
            Err(failure) if !failure.bad_sectors.is_empty() => {
                let skipped: Vec<_> = failure.bad_sectors.iter().map(|&number| SectorId { miner, number }).collect();
                Ok(json!({"PoStProofs": {"PoStProof": 0, "ProofBytes": null}, "Skipped": skipped}))
            }
            proved => {
                Ok(json!({"PoStProofs": {"PoStProof": proof_type, "ProofBytes": Bytes(proved?)}, "Skipped": null}))
            }
        }
    }

    pub fn winning(&self, (proof_type, miner, sectors, randomness): (u64, u64, Vec<Value>, Bytes)) -> Result<Value> {
        let proof = self.route.prove(self.request(Kind::Winning, proof_type, miner, &sectors, randomness)?)?;
        Ok(json!([{"PoStProof": proof_type, "ProofBytes": Bytes(proof)}]))
    }

    fn request(
        &self,
        kind: Kind,
        proof_type: u64,
        miner: u64,
        sectors: &[Value],
        randomness: Bytes,
    ) -> Result<SubmitProofRequest> {
        let readers = ThreadPoolBuilder::new().num_threads(sectors.len().clamp(1, READERS)).build()?;
        let fetch = || sectors.par_iter().map(|sector| self.vanilla(proof_type, miner, sector)).collect::<Result<_>>();
        Ok(SubmitProofRequest {
            request_id: format!("{kind}-{miner}"),
            proof_kind: number_of(kind),
            registered_proof: proof_type,
            vanilla_proofs: readers.install(fetch)?,
            randomness: randomness.0,
            miner_id: miner,
            ..Default::default()
        })
    }

    /// A miner that cannot say where a sector is fails the whole call, since that tells nothing of the sector.
    fn vanilla(&self, proof_type: u64, miner: u64, sector: &Value) -> Result<Vec<u8>> {
        let number = sector["SectorNumber"].as_u64().context("a sector has no SectorNumber")?;
        let files = if sector["Update"] == true { UPDATED } else { SEALED };
        let found: Option<Vec<Storage>> =
            self.miner.call("StorageFindSector", json!([SectorId { miner, number }, files, 0, false]))?;
        let (wanted, mut problem) =
            (json!({"Miner": miner, "Sector": sector, "ProofType": proof_type}), "no storage has it".to_owned());
        for base in found.into_iter().flatten().filter_map(|storage| storage.base_urls).flatten() {
            problem = match self.miner.post(&format!("{}/vanilla/single", base.trim_end_matches('/')), &wanted) {
                Ok((200, proof)) if proof.starts_with(&number.to_le_bytes()) => return Ok(proof),
                Ok((200, _)) => format!("{base} gives what is no proof of it"),
                Ok((status, text)) => format!(
                    "{base} answers {status}: {:.300}",
                    self.miner.without_token(&String::from_utf8_lossy(&text))
                ),
                Err(error) => error.to_string(),
            };
        }
        Ok(internal::unreadable(number, &problem))
    }
}
