//! From a request's bytes to an order.

use std::sync::Once;
use std::time::Instant;

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use ringprover::filecoin::{Input, Kind, SubmitRequest};
use ringprover::internal::priority_of;
use ringprover::{Error, Priority};
use sha2::{Digest, Sha256};

use super::messages::{self as wire, SubmitProofRequest};
use crate::host::jobs::Order;
use crate::net::grpc::{Call, Code, Status};

/// More than a whole deadline's sectors. Decoding an empty entry takes twelve times its bytes, so they are counted first.
const MAX_FIELDS: usize = 1 << 17;
/// The numbers of `proof_kind` and `priority`.
const KIND_FIELD: u32 = 2;
const PRIORITY_FIELD: u32 = 5;

pub fn undecodable(error: prost::DecodeError) -> Status {
    Code::InvalidArgument.because(error)
}

/// The order in a `SubmitProofRequest`, or if it `is_wrapped`, in a `ProveRequest`.
///
/// Curio sends different requests under one id, so only one that is identical in every byte is a job's twin.
pub fn read(Call { message, lease, .. }: Call, is_wrapped: bool) -> Result<Order, Status> {
    let arrived = Instant::now();
    check_field_count(&message, is_wrapped)?;
    let inner =
        first_field(&message).filter(|inner| is_wrapped && inner.as_ptr_range().end == message.as_ptr_range().end);
    let digest = Sha256::digest(inner.unwrap_or(&message)).into();
    let submit = match is_wrapped {
        true => wire::ProveRequest::decode(message).map(|request| request.submit),
        false => SubmitProofRequest::decode(message).map(Some),
    };
    let submit =
        submit.map_err(undecodable)?.ok_or_else(|| Code::InvalidArgument.because("the request has no `submit`"))?;
    Ok(Order { digest, arrived, ..order(submit, Box::new(lease))? })
}

/// An order that is no other's twin.
pub fn order(mut submit: SubmitProofRequest, held: Box<dyn Send>) -> Result<Order, Status> {
    let unknown = || Code::InvalidArgument.because(format!("proof_kind is {}, and must be 1 to 4", submit.proof_kind));
    let kind = kind(submit.proof_kind).ok_or_else(unknown)?;
    let (label, priority) = (std::mem::take(&mut submit.request_id), priority(submit.priority, kind));
    Ok(Order { label, kind, priority, digest: rand::random(), arrived: Instant::now(), input: input(submit), held })
}

/// A kind's number in a request.
pub fn number_of(kind: Kind) -> i32 {
    kind as i32 + 1
}

fn kind(number: i32) -> Option<Kind> {
    Kind::ALL.iter().copied().find(|&kind| number_of(kind) == number)
}

fn priority(number: i32, kind: Kind) -> Priority {
    match wire::Priority::try_from(number) {
        Ok(wire::Priority::Unspecified) => priority_of(kind),
        Ok(wire::Priority::Critical) => Priority::Critical,
        Ok(wire::Priority::High) => Priority::High,
        Ok(wire::Priority::Low) => Priority::Low,
        _ => Priority::Normal,
    }
}

/// How urgent a message is, from its start. A PoSt never counts as less urgent than its kind.
pub fn urgency(start: &[u8], is_wrapped: bool) -> Priority {
    let submit = if is_wrapped { first_field(start).unwrap_or_default() } else { start };
    let [kind_number, given] = [KIND_FIELD, PRIORITY_FIELD].map(|field| peek(submit, field).unwrap_or(0) as i32);
    let kind = kind(kind_number).unwrap_or(Kind::PoRep);
    priority(given, kind).max(if priority_of(kind) >= Priority::High { priority_of(kind) } else { Priority::Low })
}

fn input(submit: SubmitProofRequest) -> Result<Input, Error> {
    static SIZE_WARNING: Once = Once::new();
    let (size, is_unaggregated) = (submit.sector_size, submit.unaggregated);
    let input = match submit.file {
        Some(file) => Input::parse(&submit.vanilla_proof, file.miner, file.sector)?,
        None => Input::from_request(payload(submit))?,
    };
    if ![0, input.size().bytes()].contains(&size) {
        SIZE_WARNING.call_once(|| {
            log::warn!("a request's sector_size is {size}, but its proof's type decides: {}", input.size())
        });
    }
    Ok(if is_unaggregated { input.unaggregated() } else { input })
}

/// Without `sector_size`, for which cuzk's client always sends 32 GiB.
fn payload(submit: SubmitProofRequest) -> SubmitRequest {
    let mut payload = SubmitRequest::default();
    payload.proof_kind = submit.proof_kind;
    payload.registered_proof = submit.registered_proof;
    payload.vanilla_proof = submit.vanilla_proof;
    payload.vanilla_proofs = submit.vanilla_proofs;
    payload.sector_number = submit.sector_number;
    payload.miner_id = submit.miner_id;
    payload.randomness = submit.randomness;
    payload.partition_index = submit.partition_index;
    payload.comm_r_old = submit.comm_r_old;
    payload.comm_r_new = submit.comm_r_new;
    payload.comm_d_new = submit.comm_d_new;

    payload
}

/// What there is of field 1, if the message starts with it.
fn first_field(mut message: &[u8]) -> Option<&[u8]> {
    decode_key(&mut message).ok().filter(|key| *key == (1, WireType::LengthDelimited))?;
    let length = decode_varint(&mut message).ok()?;
    Some(&message[..message.len().min(length as usize)])
}

/// A number, from the start of a message.
fn peek(mut start: &[u8], field: u32) -> Option<u64> {
    loop {
        match decode_key(&mut start).ok()? {
            (tag, WireType::Varint) if tag == field => return decode_varint(&mut start).ok(),
            (tag, wire_type) => skip_field(wire_type, tag, &mut start, DecodeContext::default()).ok()?,
        }
    }
}

fn check_field_count(message: &[u8], is_wrapped: bool) -> Result<(), Status> {
    fn count(mut message: &[u8], is_wrapped: bool) -> Result<usize, prost::DecodeError> {
        let mut fields = 0;
        while !message.is_empty() && fields <= MAX_FIELDS {
            fields += 1 + first_field(message).filter(|_| is_wrapped).map_or(Ok(0), |inner| count(inner, false))?;
            let (tag, wire_type) = decode_key(&mut message)?;
            skip_field(wire_type, tag, &mut message, DecodeContext::default())?;
        }
        Ok(fields)
    }
    match count(message, is_wrapped).map_err(undecodable)? {
        ..=MAX_FIELDS => Ok(()),
        _ => Err(Code::InvalidArgument.because(format!("the request has more than {MAX_FIELDS} vanilla proofs"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::curio::messages::ProofKind;

    fn request(kind: ProofKind, proofs: usize) -> wire::ProveRequest {
        let (request_id, vanilla_proofs) = ("wdpost-1000-0-[1 2]".to_owned(), vec![vec![7]; proofs]);
        let submit =
            wire::SubmitProofRequest { request_id, proof_kind: kind.into(), vanilla_proofs, ..Default::default() };
        wire::ProveRequest { submit: Some(submit) }
    }

    #[test]
    fn the_start_of_a_message_tells_its_kind() {
        let message = request(ProofKind::WindowPostPartition, 1000).encode_to_vec();
        assert_eq!(urgency(&message[..64], true), Priority::High);
        assert_eq!(urgency(&message[..10], true), Priority::Normal);
    }

    #[test]
    fn entries_are_counted_before_they_are_decoded() {
        let check = |proofs| check_field_count(&request(ProofKind::WinningPost, proofs).encode_to_vec(), true);
        assert_eq!((check(100_000), check(MAX_FIELDS).unwrap_err().code), (Ok(()), Code::InvalidArgument));
    }
}
