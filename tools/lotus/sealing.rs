//! C2 and Snap. A call is answered at once with an id, and its result goes to the miner later.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use parking_lot::Mutex;
use ringprover::filecoin::{Kind, SectorSize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::miner::Miner;
use super::store::{Header, Store, Stored};
use super::wire::{Bytes, CallId, Commitment, SectorId, SectorRef, new_uuid};
use crate::curio::messages::SubmitProofRequest;
use crate::curio::request::number_of;
use crate::net::limits::Lease;
use crate::route::{Proved, Route};

/// How soon a result that the miner did not take is offered again.
const RETRY: Duration = Duration::from_secs(2);
/// How often the store is searched for calls that no worker is proving.
const SEARCH: Duration = Duration::from_secs(10);
/// How long a call is tried again after the prover's own faults. It holds one of the miner's slots meanwhile.
const PATIENCE: Duration = Duration::from_secs(3600);
/// The miner's methods that take each kind's result.
pub const RETURN_C2: &str = "ReturnSealCommit2";
pub const RETURN_SNAP: &str = "ReturnProveReplicaUpdate2";
/// Lotus's code for a call that a restart has cut off.
const WORKER_RESTARTED: u32 = 101;

pub struct Sealing {
    route: Arc<Route>,
    store: Store,
    results: Sender<Return>,
    open: Arc<AtomicUsize>,
    /// When each call that waits in the store for another try first failed.
    failing: Arc<Mutex<HashMap<Uuid, Instant>>>,
    is_leaving: AtomicBool,
}

/// A result for the miner.
struct Return {
    header: Header,
    stored: Option<Stored>,
    proof: Option<Bytes>,
    error: Option<Value>,
}

impl Sealing {
    /// Goes on with the calls that other workers have left, now or later, if their results go to one of `methods`.
    pub fn start(
        route: Arc<Route>,
        miner: Arc<Miner>,
        cache: &std::path::Path,
        methods: Vec<&'static str>,
    ) -> std::io::Result<Arc<Self>> {
        let ((results, unsent), store) = (unbounded(), Store::new(cache, &miner.url.to_string()));
        let sealing = Arc::new(Self {
            route,
            store,
            results,
            open: Arc::default(),
            failing: Arc::default(),
            is_leaving: false.into(),
        });
        let (open, own) = (Arc::clone(&sealing.open), Arc::clone(&sealing));
        thread::Builder::new().name("returns".to_owned()).spawn(move || deliver(&miner, &unsent, &open))?;
        thread::Builder::new().name("resume".to_owned()).spawn(move || own.adopt_orphans(&methods))?;
        Ok(sealing)
    }

    fn adopt_orphans(&self, methods: &[&str]) {
        while !self.is_leaving.load(SeqCst) {
            let mut orphans = self.store.orphans();
            orphans.retain(|(header, _)| methods.contains(&header.method.as_str()));
            self.open.fetch_add(orphans.len(), SeqCst);
            orphans.into_iter().for_each(|(header, stored)| self.resume(header, stored));
            thread::sleep(SEARCH);
        }
    }

    /// Takes no more calls from the store.
    pub fn leave(&self) {
        self.is_leaving.store(true, SeqCst);
    }

    /// The calls whose results the miner does not have yet.
    pub fn open_calls(&self) -> usize {
        self.open.load(SeqCst)
    }

    /// The calls that have failed here, and that no worker has returned since.
    pub fn failed_calls(&self) -> usize {
        self.failing.lock().keys().filter(|&&id| self.store.has(id)).count()
    }

    pub fn commit(&self, (sector, c1): (SectorRef, Bytes), room: Lease) -> CallId {
        let request =
            SubmitProofRequest { registered_proof: sector.proof_type, vanilla_proof: c1.0, ..Default::default() };
        self.take(RETURN_C2, Kind::PoRep, sector.id, request, room)
    }

    pub fn snap(&self, params: (SectorRef, Commitment, Commitment, Commitment, Vec<Bytes>), room: Lease) -> CallId {
        let (sector, Commitment(comm_r_old), Commitment(comm_r_new), Commitment(comm_d_new), proofs) = params;
        let request = SubmitProofRequest {
            registered_proof: sector.proof_type % SectorSize::ALL.len() as u64,
            vanilla_proofs: proofs.into_iter().map(|proof| proof.0).collect(),
            comm_r_old,
            comm_r_new,
            comm_d_new,
            ..Default::default()
        };
        self.take(RETURN_SNAP, Kind::Snap, sector.id, request, room)
    }

    /// Never refuses, since a sector's third failure sends it back to PreCommit1.
    fn take(&self, method: &str, kind: Kind, sector: SectorId, mut request: SubmitProofRequest, room: Lease) -> CallId {
        (request.proof_kind, request.miner_id, request.sector_number) = (number_of(kind), sector.miner, sector.number);
        request.request_id = format!("{kind}-{}-{}", sector.miner, sector.number);
        let call = CallId { sector, id: new_uuid() };
        let header = Header::new(method, call);
        let stored = self.store.put(&header, Some(&request)).or_else(|_| self.store.put(&header, None));
        let stored =
            stored.inspect_err(|error| log::warn!("a crash would lose the call for sector {}: {error}", sector.number));
        self.open.fetch_add(1, SeqCst);
        self.prove(header, stored.ok(), request, room);
        call
    }

    fn resume(&self, header: Header, mut stored: Stored) {
        log::info!("going on with the call for sector {}", header.call.sector.number);
        let room = self.route.room_for(stored.bytes());
        match stored.request() {
            Some(request) => self.prove(header, Some(stored), request, room),
            None => {
                let error = Some(json!({"Code": WORKER_RESTARTED, "Message": "the worker was restarted"}));
                let _ = self.results.send(Return { header, stored: Some(stored), proof: None, error });
            }
        }
    }

    fn prove(&self, header: Header, stored: Option<Stored>, request: SubmitProofRequest, room: Lease) {
        let (results, open, failing) = (self.results.clone(), Arc::clone(&self.open), Arc::clone(&self.failing));
        let since = failing.lock().remove(&header.call.id);
        self.route.submit(request, room, move |proved: Proved| {
            let since = since.unwrap_or_else(Instant::now);
            let (proof, error) = match proved {
                Ok(proof) => (Some(Bytes(proof)), None),
                // The miner would count the prover's own fault against the sector. So the file stays, as an orphan.
                Err(failure) if !failure.is_bad_input && stored.is_some() && since.elapsed() < PATIENCE => {
                    log::warn!(
                        "the call for sector {} stays open, to be tried again: {failure}",
                        header.call.sector.number
                    );
                    failing.lock().insert(header.call.id, since);
                    open.fetch_sub(1, SeqCst);
                    return;
                }
                Err(failure) => (None, Some(json!({"Code": 0, "Message": failure.message}))),
            };
            let _ = results.send(Return { header, stored, proof, error });
        });
    }
}

/// Offers each result until the miner has taken it.
fn deliver(miner: &Miner, results: &Receiver<Return>, open: &AtomicUsize) {
    let (mut unsent, mut has_warned) = (VecDeque::new(), false);
    loop {
        match results.recv_timeout(RETRY) {
            Err(RecvTimeoutError::Disconnected) => return,
            result => unsent.extend(result),
        }
        unsent.retain_mut(|Return { header, stored, proof, error }| {
            let sent: Result<Value> = miner.call(&header.method, json!([header.call, proof, error]));
            match &sent {
                Ok(_) => {
                    stored.take().into_iter().for_each(Stored::close);
                    open.fetch_sub(1, SeqCst);
                }
                Err(error) if !has_warned => log::warn!("a result waits for the miner: {error}"),
                Err(_) => {}
            }
            sent.is_err()
        });
        has_warned = !unsent.is_empty();
    }
}
