//! The way from a front end to a prover: an engine of its own, or a daemon that several share.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use crossbeam::channel::{Sender, bounded, unbounded};
use ringprover::filecoin::Kind;

use crate::curio::messages::SubmitProofRequest;
use crate::curio::{remote, request};
use crate::host::Host;
use crate::host::job::Failure;
use crate::host::report::Report;
use crate::net::limits::{Lease, Pool};
use crate::net::listen::Address;

/// What a front end's waiting requests may hold, beside one more.
const WAITING_BYTES: usize = 1 << 30;
/// A request counts as at least this, so that the host never has too many to take one.
const LEAST_BYTES: usize = 1 << 20;
/// The calls that are open at a daemon. That keeps four cards busy.
const REMOTE_CALLS: usize = 8;

pub type Proved = Result<Vec<u8>, Failure>;
type Call = Box<dyn FnOnce() + Send>;

pub struct Route {
    prover: Prover,
    waiting: Arc<Pool>,
}

enum Prover {
    /// With the reason why its engine is gone, once it is.
    Own(Arc<Host>, Arc<OnceLock<Failure>>),
    Daemon(Address, Sender<Call>),
}

impl Route {
    pub fn own(host: Arc<Host>) -> Self {
        Self { prover: Prover::Own(host, Arc::default()), waiting: Pool::new(WAITING_BYTES) }
    }

    pub fn to_daemon(address: Address) -> std::io::Result<Self> {
        let (calls, queue) = unbounded::<Call>();
        for queue in std::iter::repeat_n(queue, REMOTE_CALLS) {
            thread::Builder::new()
                .name("caller".to_owned())
                .spawn(move || queue.into_iter().for_each(|call| call()))?;
        }
        Ok(Self { prover: Prover::Daemon(address, calls), waiting: Pool::new(WAITING_BYTES) })
    }

    /// Waits until a request of this length may be held.
    pub fn room_for(&self, bytes: usize) -> Lease {
        self.waiting.lease().wait_for(bytes.max(LEAST_BYTES))
    }

    /// Calls `done` once, on any thread. That must not block.
    pub fn submit(&self, submit: SubmitProofRequest, room: Lease, done: impl FnOnce(Proved) + Send + 'static) {
        match &self.prover {
            Prover::Own(host, lost) => admit(host, lost, submit, Box::new(room), done),
            Prover::Daemon(address, calls) => {
                let address = address.clone();
                let call = move || {
                    done(call_daemon(&address, submit));
                    drop(room);
                };
                calls.send(Box::new(call)).expect("the callers outlive the route");
            }
        }
    }

    /// Proves on this thread's time, so that a PoSt waits for none of the requests that were submitted.
    pub fn prove(&self, submit: SubmitProofRequest) -> Proved {
        match &self.prover {
            Prover::Own(host, lost) => {
                let (sender, result) = bounded(1);
                admit(host, lost, submit, Box::new(()), move |proved| _ = sender.send(proved));
                result.recv().map_err(Failure::of)?
            }
            Prover::Daemon(address, _) => call_daemon(address, submit),
        }
    }

    /// `None` if the daemon does not answer.
    pub fn report(&self) -> Option<Report> {
        match &self.prover {
            Prover::Own(host, _) => Some(host.report()),
            Prover::Daemon(address, _) => remote::status(address).ok(),
        }
    }

    /// Ends its own engine. Every unfinished and every later request then fails with `reason`.
    pub fn stop(&self, reason: impl std::fmt::Display) {
        if let Prover::Own(host, lost) = &self.prover {
            lost.get_or_init(|| Failure { is_shutdown: true, ..Failure::of(reason) });
            host.stop();
        }
    }
}

fn admit(
    host: &Host,
    lost: &Arc<OnceLock<Failure>>,
    submit: SubmitProofRequest,
    held: Box<dyn Send>,
    done: impl FnOnce(Proved) + Send + 'static,
) {
    let lost = Arc::clone(lost);
    let done = move |proved: Proved| done(proved.map_err(|own| lost.get().cloned().unwrap_or(own)));
    let order = request::order(submit, held).map_err(|status| Failure::of(status.message));
    match order.and_then(|order| host.jobs.admit(order).map_err(Failure::of)) {
        Ok(caller) => {
            caller.job.watch(|outcome| done(outcome.result.clone())).detach();
            caller.stay();
        }
        Err(failure) => done(Err(failure)),
    }
}

/// A failure costs the host more than a wait for the daemon's restart, unless a block is due.
fn call_daemon(address: &Address, submit: SubmitProofRequest) -> Proved {
    let seconds = if submit.proof_kind == request::number_of(Kind::Winning) { 10 } else { 600 };
    remote::prove(address, submit, Duration::from_secs(seconds))
}
