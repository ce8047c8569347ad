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

/// While the daemon cannot be reached, it is tried again for as long as `patience`.
pub fn prove(daemon: &Address, submit: SubmitProofRequest, patience: Duration) -> Result<Vec<u8>, Failure> {
    let message = ProveRequest { submit: Some(submit) }.encode_to_vec();
    let mut away_since = None;
    let answer = loop {
        match client::call(daemon, PROVE, &message) {
            Err(error) if error.is::<std::io::Error>() && !patience.is_zero() => {
                let since = away_since.get_or_insert_with(|| {
                    log::warn!("{error:#}; trying again for {} s", patience.as_secs());
                    Instant::now()
                });
                if since.elapsed() >= patience {
                    return Err(Failure::of(error));
                }
                std::thread::sleep(Duration::from_millis(500));
            }
            answer => break answer.map_err(Failure::of)?,
        }
    };
    let result = ProveResponse::decode(&answer[..]).map_err(Failure::of)?.result.unwrap_or_default();
    match result.status() {
        Ending::Completed => Ok(result.proof),
        ending => Err(Failure {
            message: result.error_message,
            bad_sectors: result.bad_sectors,
            is_bad_input: result.is_bad_input,
            is_cancelled: ending == Ending::Cancelled,
            is_shutdown: false,
        }),
    }
}

pub fn status(daemon: &Address) -> Result<Report> {
    let status = GetStatusResponse::decode(&client::call(daemon, GET_STATUS, &[])?[..])?;
    serde_json::from_str(&status.report_json)
        .with_context(|| format!("the daemon at {daemon} is not this version of ringprover"))
}
