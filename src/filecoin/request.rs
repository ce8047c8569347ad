//! A request as Curio sends it to a proving daemon.

use super::kind::Kind;

/// The names of `ProofKind`'s values, by number.
pub(super) const KIND_NAMES: [&str; 5] =
    ["PROOF_KIND_UNSPECIFIED", "POREP_SEAL_COMMIT", "SNAP_DEALS_UPDATE", "WINDOW_POST_PARTITION", "WINNING_POST"];

/// The payload of Curio's `SubmitProofRequest`. Start from `default()` and set what the kind needs.
///
/// As in proto3, a field that was not sent is zero or empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SubmitRequest {
    /// 1 for PoRep, 2 for Snap, 3 for WindowPoSt, 4 for WinningPoSt.
    pub proof_kind: i32,
    /// The sector's bytes. Unless it is 0, it must agree with the proof's type.
    pub sector_size: u64,
    /// The proof type's number on the chain. A C1 output names its own type.
    pub registered_proof: u64,
    /// PoRep: the C1 output, in any form.
    pub vanilla_proof: Vec<u8>,
    /// Snap: one for each partition. PoSt: one for each sector.
    pub vanilla_proofs: Vec<Vec<u8>>,
    /// PoRep: the sector's number.
    pub sector_number: u64,
    /// PoRep and PoSt: the miner's actor number.
    pub miner_id: u64,
    /// PoSt: 32 bytes.
    pub randomness: Vec<u8>,
    /// WindowPoSt: the partition that the sectors make up.
    pub partition_index: u32,
    /// Snap: the sector key's commitment, 32 bytes.
    pub comm_r_old: Vec<u8>,
    /// Snap: the new replica's commitment, 32 bytes.
    pub comm_r_new: Vec<u8>,
    /// Snap: the new data's commitment, 32 bytes.
    pub comm_d_new: Vec<u8>,
}

impl SubmitRequest {
    /// The kind that `proof_kind` names, if it names one.
    pub fn kind(&self) -> Option<Kind> {
        Kind::ALL.get(usize::try_from(self.proof_kind).ok()?.checked_sub(1)?).copied()
    }
}
