//! What is to be proved.

use std::ffi::c_char;

use super::boundary::{RingproverBytes, RingproverStatus, guard, output, release, required, slice};
use crate::filecoin::{self, Input, Kind, SubmitRequest};
use crate::{Error, Result};

/// The second phase of sealing.
pub const RINGPROVER_KIND_POREP: i32 = 1;
/// A SnapDeals update.
pub const RINGPROVER_KIND_SNAP: i32 = 2;
/// One partition of a WindowPoSt.
pub const RINGPROVER_KIND_WINDOW: i32 = 3;
/// A WinningPoSt.
pub const RINGPROVER_KIND_WINNING: i32 = 4;

pub(super) fn kind(number: i32) -> Result<Kind> {
    match number {
        RINGPROVER_KIND_POREP => Ok(Kind::PoRep),
        RINGPROVER_KIND_SNAP => Ok(Kind::Snap),
        RINGPROVER_KIND_WINDOW => Ok(Kind::Window),
        RINGPROVER_KIND_WINNING => Ok(Kind::Winning),
        _ => Err(Error::Input(format!("{number} is no kind of proof; use one of RINGPROVER_KIND_*"))),
    }
}

/// A parsed input, with its own copy of the data. It may be proved and verified any number of times.
pub struct RingproverInput(pub(super) Input);

/// An input by its parts. Zero it, and then set what the kind needs.
#[repr(C)]
pub struct RingproverRequest {
    /// One of RINGPROVER_KIND_*.
    pub kind: i32,
    /// WindowPoSt: the partition that the sectors make up.
    pub partition_index: u32,
    /// The proof type's number on the chain. A C1 output names its own type.
    pub registered_proof: u64,
    /// PoRep and PoSt: the miner's actor number.
    pub miner_id: u64,
    /// PoRep: the sector's number.
    pub sector_number: u64,
    /// PoRep: the C1 output, in any form.
    pub commit1_output: RingproverBytes,
    /// Snap: a vanilla proof for each partition. PoSt: one for each sector.
    pub vanilla_proofs: *const RingproverBytes,
    /// The number of those.
    pub vanilla_proof_count: usize,
    /// PoSt: 32 bytes.
    pub randomness: RingproverBytes,
    /// Snap: the sector key's commitment, 32 bytes.
    pub comm_r_old: RingproverBytes,
    /// Snap: the new replica's commitment, 32 bytes.
    pub comm_r_new: RingproverBytes,
    /// Snap: the new data's commitment, 32 bytes.
    pub comm_d_new: RingproverBytes,
}

impl RingproverRequest {
    /// # Safety
    /// Each pointer is null or has its stated length.
    unsafe fn copied(&self) -> Result<SubmitRequest> {
        // SAFETY: the caller vouches for the pointers.
        let copy = |bytes: &RingproverBytes, name| unsafe { slice(bytes.data, bytes.length, name) }.map(<[u8]>::to_vec);
        // SAFETY: likewise.
        let proofs = unsafe { slice(self.vanilla_proofs, self.vanilla_proof_count, "vanilla_proofs") }?;
        Ok(SubmitRequest {
            // The numbers are those of Curio's protocol.
            proof_kind: kind(self.kind).map(|_| self.kind)?,
            sector_size: 0,
            registered_proof: self.registered_proof,
            vanilla_proof: copy(&self.commit1_output, "commit1_output")?,
            vanilla_proofs: proofs.iter().map(|proof| copy(proof, "vanilla_proofs")).collect::<Result<_>>()?,
            sector_number: self.sector_number,
            miner_id: self.miner_id,
            randomness: copy(&self.randomness, "randomness")?,
            partition_index: self.partition_index,
            comm_r_old: copy(&self.comm_r_old, "comm_r_old")?,
            comm_r_new: copy(&self.comm_r_new, "comm_r_new")?,
            comm_d_new: copy(&self.comm_d_new, "comm_d_new")?,
        })
    }
}

/// Makes an input from its parts. Free it with `ringprover_input_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_input_new(
    request: *const RingproverRequest,
    input: *mut *mut RingproverInput,
    message: *mut *mut c_char,
) -> RingproverStatus {
    // SAFETY: the header's rules for pointers.
    unsafe {
        guard(message, || {
            let input = output(input, "input")?;
            let parsed = Input::from_request(required(request, "request")?.copied()?)?;
            *input = Box::into_raw(Box::new(RingproverInput(parsed)));
            Ok(())
        })
    }
}

/// Makes an input from the content of any file that `ringprover prove` reads. `miner` and `sector` stand
/// for its `--miner` and `--sector`, and may be NULL. Free the input with `ringprover_input_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_input_parse(
    file: RingproverBytes,
    miner: *const u64,
    sector: *const u64,
    input: *mut *mut RingproverInput,
    message: *mut *mut c_char,
) -> RingproverStatus {
    // SAFETY: the header's rules for pointers.
    unsafe {
        guard(message, || {
            let input = output(input, "input")?;
            let bytes = slice(file.data, file.length, "file")?;
            let parsed = Input::parse(bytes, miner.as_ref().copied(), sector.as_ref().copied())?;
            *input = Box::into_raw(Box::new(RingproverInput(parsed)));
            Ok(())
        })
    }
}

/// Frees an input. Jobs that were made from it go on. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_input_free(input: *mut RingproverInput) {
    // SAFETY: the header's rules for handles.
    unsafe { release(input) }
}

/// Asks Filecoin's own verifier, which takes its keys from the folder in the environment's
/// FIL_PROOFS_PARAMETER_CACHE. A proof that does not hold gives RINGPROVER_STATUS_UNVERIFIED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_verify(
    input: *const RingproverInput,
    proof: RingproverBytes,
    message: *mut *mut c_char,
) -> RingproverStatus {
    // SAFETY: the header's rules for pointers.
    unsafe {
        guard(message, || {
            verdict(filecoin::verify(&required(input, "input")?.0, slice(proof.data, proof.length, "proof")?)?)
        })
    }
}

pub(super) fn verdict(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Unverified("Filecoin's verifier refuses it".to_owned())) }
}
