//! Calls to a running daemon.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use prost::Message;

use super::messages::await_proof_response::Status as Ending;
use super::messages::{GetStatusResponse, ProveRequest, ProveResponse, SubmitProofRequest};
use super::service::{GET_STATUS, PROVE};
use crate::host::job::Failure;
use crate::host::report::Report;
use crate::net::client;
use crate::net::listen::Address;

/// A status never waits for the engine.
const STATUS_PATIENCE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(500);
/// An attempt that lasts longer has waited in a daemon, which was not away meanwhile.
const LONGEST_FAILURE: Duration = Duration::from_secs(10);

/// A daemon that cannot be reached, or that cancels the job as it stops, is asked again until it has been away for `patience`.
pub fn prove(daemon: &Address, submit: SubmitProofRequest, patience: Duration) -> Result<Vec<u8>, Failure> {
    let (message, mut away) = (ProveRequest { submit: Some(submit) }.encode_to_vec(), Duration::ZERO);
    loop {
        let start = Instant::now();
        let failure = match prove_once(daemon, &message) {
            Err(failure) if failure.is_shutdown && !patience.is_zero() => failure,
            proved => return proved,
        };
        if away.is_zero() {
            log::warn!("{failure}; trying again for {} s", patience.as_secs());
        } else {
            away += start.elapsed().min(LONGEST_FAILURE);
        }
        away += RETRY;
        if away > patience {
            return Err(Failure { is_shutdown: false, ..failure });
        }
        std::thread::sleep(RETRY);
    }
}

fn prove_once(daemon: &Address, message: &[u8]) -> Result<Vec<u8>, Failure> {
    let unanswered = |error: anyhow::Error| Failure { is_shutdown: error.is::<std::io::Error>(), ..Failure::of(error) };
    let answer = client::call(daemon, PROVE, message, None).map_err(unanswered)?;
    let result = ProveResponse::decode(&answer[..]).map_err(Failure::of)?.result.unwrap_or_default();
    match result.status() {
        Ending::Completed => Ok(result.proof),
        ending => Err(Failure {
            message: result.error_message,
            bad_sectors: result.bad_sectors,
            is_bad_input: result.is_bad_input,
            is_cancelled: ending == Ending::Cancelled,
            is_shutdown: ending == Ending::Cancelled,
        }),
    }
}

pub fn status(daemon: &Address) -> Result<Report> {
    let status = GetStatusResponse::decode(&client::call(daemon, GET_STATUS, &[], Some(STATUS_PATIENCE))?[..])?;
    serde_json::from_str(&status.report_json)
        .with_context(|| format!("the daemon at {daemon} is not this version of ringprover"))
}
