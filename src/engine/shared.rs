//! What all the engine's threads share, and the two ways in which they reach its state.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;

use super::jobs::Found;
use super::policy::plan::{Seat, ThreadPlan};
use super::state::State;
use super::sync::bell::Bell;
use super::sync::interlock::Interlock;
use super::sync::threads::{caught, hosted, wide};
use super::sync::throttle::Throttle;
use crate::backend::contract::Backend;
use crate::config::Config;
use crate::error::Error;
use crate::sys::limit::Limits;
use crate::telemetry::record::{During, Record, Telemetry};
use crate::telemetry::timeline::{Cause, NO_JOB};

/// A card, or the CPU.
pub struct Device {
    pub backend: Arc<dyn Backend>,
    pub interlock: Interlock,
    /// Whether it has memory of its own, which witnesses are uploaded to.
    pub is_card: bool,
}

/// Tells what memory the system has free now.
pub type Gauge = Box<dyn Fn() -> Limits + Send + Sync>;

pub struct Shared {
    /// First, so that keys are dropped before their backends.
    state: Mutex<State>,
    pub config: Config,
    pub plan: Arc<ThreadPlan>,
    /// The CPUs of the threads that have no seat.
    pub anywhere: Vec<usize>,
    pub limits: Gauge,
    pub devices: Vec<Device>,
    /// One for each node of the plan.
    pub throttles: Vec<Throttle>,
    /// The last answer of [`State::hungry`], for threads that must not queue for the lock.
    pub hungry: AtomicBool,
    pub bell: Arc<Bell>,
    pub telemetry: Telemetry,
}

impl Shared {
    pub fn new(
        config: Config,
        plan: ThreadPlan,
        limits: Gauge,
        backends: Vec<Arc<dyn Backend>>,
    ) -> Result<Self, Error> {
        let plan = Arc::new(plan);
        let device = |backend: Arc<dyn Backend>| Device {
            is_card: backend.info().ordinal.is_some(),
            backend,
            interlock: Interlock::default(),
        };
        Ok(Self {
            anywhere: config.cpu_mask()?,
            state: Mutex::new(State::new(plan.clone(), &backends.iter().map(|b| b.info()).collect::<Vec<_>>())),
            devices: backends.into_iter().map(device).collect(),
            throttles: plan.nodes.iter().map(|_| Throttle::new(config.bandwidth)).collect(),
            hungry: AtomicBool::new(true),
            bell: Arc::default(),
            telemetry: Telemetry::default(),
            config,
            plan,
            limits,
        })
    }

    /// Runs a step that says for itself whether others should be woken, and then what it left to be done.
    pub fn step<T>(&self, step: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = step(&mut state);
        let after = std::mem::take(&mut state.after);
        let ring = after.ring || !after.ended.is_empty();
        if ring {
            self.hungry.store(state.hungry(), Relaxed);
        }
        drop(state);
        if ring {
            self.bell.ring();
        }
        for (entry, result) in after.ended {
            let ticket = entry.work.ticket.clone();
            let record =
                Record::JobEnd { kind: ticket.kind, error: result.as_ref().err(), took: ticket.submitted.elapsed() };
            self.emit(&ticket.id, record);
            discard(entry);
            ticket.resolve(result);
        }
        discard(after.trash);
        result
    }

    /// Runs a step that changes something, and wakes everyone to look.
    pub fn change<T>(&self, step: impl FnOnce(&mut State) -> T) -> T {
        self.step(|state| {
            state.after.ring = true;
            step(state)
        })
    }

    /// Sleeps until a step finds something. Fails once the engine has stopped.
    pub fn until<T>(&self, mut step: impl FnMut(&mut State) -> Option<T>) -> Result<T, Error> {
        self.bell.until(|| self.step(|state| state.require_open().map(|()| step(state)).transpose()))
    }

    /// Records an event of a job, or of [`NO_JOB`].
    pub fn emit(&self, job: &str, record: Record) {
        self.telemetry.emit(job, record);
    }

    /// Runs `work` in a pool of its own on all the engine's CPUs.
    pub fn wide<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T, Error> {
        wide(&self.anywhere, work)
    }

    /// The same, for work that runs a caller's circuit.
    pub fn hosted<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T, Error> {
        hosted(&self.anywhere, work)
    }

    /// Runs one of the engine's threads. A panic that no job has caught may have lost a partition or left the state
    /// half changed. So it fails every job and every later call, where callers would otherwise wait for ever.
    pub fn supervise(&self, work: impl FnOnce()) {
        let Err(error) = caught(work) else { return };
        log::error!("the engine has stopped: {error}");
        self.change(|state| state.close(&error));
    }

    /// Sleeps until there is work for a thread, recording what it waits for. `None` when the engine closes.
    pub fn next<T>(&self, seat: &Seat, mut find: impl FnMut(&mut State) -> Found<T>) -> Option<T> {
        let mut waiting: Option<(Cause, Instant)> = None;
        self.bell.until(|| {
            let found = self.step(|state| if state.require_open().is_err() { Ok(None) } else { find(state).map(Some) });
            let cause = found.as_ref().err().copied().flatten();
            if let Some((ended, since)) = waiting.take_if(|(earlier, _)| Some(*earlier) != cause) {
                self.emit(NO_JOB, Record::Wait { cause: ended, thread: &seat.name, during: During::since(since) });
            }
            waiting = waiting.or(cause.map(|cause| (cause, Instant::now())));
            found.ok()
        })
    }

    /// The CPUs to confine one of the engine's threads to.
    pub fn cpus(&self, planned: &[usize]) -> Vec<usize> {
        if self.config.pin { planned.to_vec() } else { self.anywhere.clone() }
    }
}

/// Drops something that may hold the caller's circuits or a backend's memory, whose destructors could panic.
pub fn discard<T>(value: T) {
    caught(|| drop(value)).unwrap_or_else(|error| log::error!("{error}"));
}
