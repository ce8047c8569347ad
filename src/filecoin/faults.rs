//! What is wrong with a PoSt request, and whose fault that is.
//!
//! Skipping a healthy sector costs its power and a fee. So a sector is bad only if its own proof is inconsistent. One
//! whose hashes hold, but which answers other challenges or is of another type, points to the request.

use std::collections::BTreeMap;

use super::kind::{Kind, SectorSize};
use crate::error::{Error, Result};

pub struct Faults {
    kind: Kind,
    /// The first problem of each bad sector.
    bad: BTreeMap<u64, String>,
    /// What is wrong with the request.
    request: Option<String>,
}

impl Faults {
    pub fn new(kind: Kind) -> Self {
        Self { kind, bad: BTreeMap::new(), request: None }
    }

    pub fn bad(&mut self, sector: u64, problem: String) {
        self.bad.entry(sector).or_insert(problem);
    }

    pub fn is_bad(&self, sector: u64) -> bool {
        self.bad.contains_key(&sector)
    }

    /// Notes that some proofs open other leaves than the challenged ones. That only counts if no sector is bad.
    pub fn misled(&mut self, answers: &[Option<bool>]) {
        self.request.get_or_insert_with(|| {
            let strays: Vec<_> = (0..answers.len()).filter(|&position| answers[position] == Some(false)).collect();
            // The first sector has the same challenges in both versions of WindowPoSt, so it vouches for no field.
            if answers.iter().skip(1).any(|&answers| answers == Some(true)) {
                return format!(
                    "the vanilla proofs at positions {strays:?} answer other challenges than this request's, unlike the \
                     rest; generate those again"
                );
            }
            format!(
                "the vanilla proof at position {} holds, but answers other challenges than this request's; check that \
                 randomness, registered_proof and partition_index are those that the proofs were made for, or generate \
                 them again",
                strays[0]
            )
        });
    }

    /// Clears each bad sector whose proof `holds_as` another type.
    pub fn acquit(&mut self, holds_as: impl Fn(u64) -> Option<(Kind, SectorSize)>) {
        self.bad.retain(|&sector, _| {
            let other = holds_as(sector).map(|(kind, size)| {
                format!("a vanilla proof holds, but is for {kind} at {size}; check proof_kind and registered_proof")
            });
            other.map(|other| self.request = Some(other)).is_none()
        });
    }

    pub fn verdict(self) -> Result<()> {
        let Some((number, problem)) = self.bad.first_key_value() else {
            return self.request.map_or(Ok(()), |problem| Err(Error::Input(problem)));
        };
        let (sectors, reason) = (self.bad.keys().copied().collect(), format!("sector {number}: {problem}"));
        Err(Error::BadSectors { sectors, reason, remedy: self.remedy() })
    }

    /// The bad sectors if there are any, and otherwise a fault of the request.
    pub fn or(self, error: Error) -> Error {
        self.verdict().err().filter(|found| matches!(found, Error::BadSectors { .. })).unwrap_or(error)
    }

    /// The error of a request that also has proofs which name no sector, at these positions.
    pub fn with_nameless(self, positions: &[usize]) -> Error {
        let nameless =
            format!("the vanilla proofs at positions {positions:?} have lost their first bytes, and name no sector");
        let remedy = self.remedy();
        match self.verdict() {
            Err(Error::BadSectors { sectors, reason, remedy }) => {
                Error::BadSectors { sectors, reason: format!("{reason}; also, {nameless}"), remedy }
            }
            _ => Error::Input(format!("{nameless}; generate them again, or else {remedy}")),
        }
    }

    fn remedy(&self) -> &'static str {
        match self.kind {
            Kind::Winning => {
                "check that the replica and its cache are whole and are those of the sealed CID on the chain, which \
                 after a Snap are the update's"
            }
            _ => "declare those sectors skipped and prove the rest",
        }
    }
}
