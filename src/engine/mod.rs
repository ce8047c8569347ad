//! The engine: its threads, and the calls that feed them. It knows jobs only as [`Statement`]s.
//!
//! From the bottom up: `policy` decides, `sync` waits, `key_cache`, `jobs` and `devices` keep the books, `state` holds
//! those three under one lock, and `workers` are the threads.
//!
//! [`Statement`]: crate::groth16::job::Statement

mod devices;
mod handle;
mod jobs;
mod key_cache;
pub mod policy;
mod shared;
mod state;
pub mod sync;
#[cfg(test)]
mod tests;
mod workers;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::handle::Job;
pub use self::jobs::clock::covered;
pub use self::jobs::work::Order;
use self::jobs::work::{Ticket, Work};
use self::key_cache::keys::Wanted;
use self::key_cache::set::{Slots, Stage};
use self::policy::order::Rank;
use self::policy::plan::{Attachment, Seat, ThreadPlan};
use self::policy::priority::Priority;
use self::shared::{Gauge, Shared, discard};
use self::state::State;
use self::sync::threads;
pub use self::sync::threads::wide;
use self::workers::{gpu, keeper, synthesis};
use crate::backend::contract::{Backend, DeviceInfo};
use crate::backend::fault::Fault;
use crate::config::{Bandwidth, Config};
use crate::error::{Error, Result};
use crate::groth16::job::CircuitSource;

use crate::numa::topology::{Topology, node_of_pci_device};
use crate::r1cs::compiled::Shape;
use crate::r1cs::witness::Layout;
use crate::sys::budget::Budget;
use crate::sys::limit::Limits;
use crate::sys::progress::Report;
use crate::telemetry::outcome::Loading;
use crate::telemetry::record::{During, Record, Settings};
use crate::telemetry::status::{DeviceStatus, Status};
use crate::telemetry::timeline::{Cause, NO_JOB, Text, Timeline};

/// What a job counts for in the queue beside its input, so that tiny jobs are bounded too.
const JOB_BYTES: u64 = 1 << 10;
/// How often a preload passes on its loader's report.
const REPORT_EVERY: Duration = Duration::from_millis(20);
/// How long a shutdown waits for the timeline's last lines to be written.
const LAST_LINES: Duration = Duration::from_secs(2);

/// The plan for a machine with these devices.
pub fn plan(topology: Topology, devices: &[DeviceInfo], config: &Config, limits: Limits) -> Result<ThreadPlan> {
    let attachment = |device: &DeviceInfo| match device.ordinal {
        Some(_) => Attachment::Card(device.pci_address.as_deref().and_then(node_of_pci_device)),
        None => Attachment::Host,
    };
    let devices: Vec<_> = devices.iter().map(attachment).collect();
    ThreadPlan::new(topology, &devices, config, limits.default_budget())
}

/// A running engine.
pub struct Core {
    shared: Arc<Shared>,
    /// The queue's bytes, for ordinary jobs and for each urgent priority.
    queues: [Arc<Budget>; 3],
    requests: AtomicU64,
    threads: Mutex<Threads>,
}

#[derive(Default)]
struct Threads {
    workers: Vec<JoinHandle<()>>,
    timeline_writer: Option<JoinHandle<()>>,
}

impl Core {
    /// Starts the threads for at least one backend.
    pub fn start(config: Config, topology: Topology, limits: Gauge, backends: Vec<Arc<dyn Backend>>) -> Result<Self> {
        let devices: Vec<_> = backends.iter().map(|backend| backend.info()).collect();
        let plan = plan(topology, &devices, &config, limits())?;
        for device in devices.iter().filter(|device| device.is_borrowed) {
            log::warn!(
                "{device} is too small to prove and leave room for the host's own GPU tasks, which may fail while proofs run; \
                 its memory is given back whenever no job is left, so the next one loads its parameters again. If the card \
                 is the prover's alone, set RINGPROVER_VRAM=all"
            );
        }
        let queues = plan.queue_limits().map(Budget::new);
        let shared = Arc::new(Shared::new(config, plan, limits, backends)?);
        // From here on, an error drops `core`, which stops the threads that did start.
        let mut core = Self { shared: shared.clone(), queues, requests: AtomicU64::new(0), threads: Mutex::default() };
        let Threads { workers, timeline_writer } = core.threads.get_mut();
        if let Some(sink) = &shared.config.timeline {
            *timeline_writer =
                Some(threads::spawn("timeline", shared.anywhere.clone(), shared.telemetry.timeline.writer(sink)?)?);
        }
        let settings = settings(&shared, shared.plan.gpu_workers, shared.plan.synth_threads, shared.config.bandwidth);
        shared.emit(NO_JOB, Record::EngineStart(settings));

        let mut seat = |seat: &Seat, run: fn(&Shared, &Seat)| {
            let (name, cpus, shared, seat) = (&seat.name, shared.cpus(&seat.cpus), shared.clone(), seat.clone());
            threads::spawn(name, cpus, move || shared.supervise(|| run(&shared, &seat)))
                .map(|thread| workers.push(thread))
        };
        shared.plan.synth.iter().try_for_each(|synth| seat(synth, synthesis::run))?;
        shared.plan.workers.iter().try_for_each(|worker| seat(worker, gpu::run))?;
        workers.push(threads::spawn("keeper", shared.anywhere.clone(), move || keeper::run(&shared))?);
        Ok(core)
    }

    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    pub fn plan(&self) -> &ThreadPlan {
        &self.shared.plan
    }

    pub fn timeline(&self) -> &Timeline {
        &self.shared.telemetry.timeline
    }

    /// Queues a job, first waiting for room in its priority's part of the queue.
    pub fn submit(&self, order: Order) -> Result<Job> {
        let kind = order.kind;
        self.enqueue(order).inspect_err(|error| self.count_refusal(kind, error))
    }

    fn enqueue(&self, order: Order) -> Result<Job> {
        let Order { statement, priority, kind, label, kept, heap_bytes, deadline } = order;
        let (shared, submitted) = (&self.shared, Instant::now());
        shared.step(|state| state.require_open())?;
        let (bytes, available) =
            (heap_bytes.saturating_add(statement.bytes() as u64 + JOB_BYTES), shared.plan.memory_bytes);
        if bytes > available {
            return Err(Error::memory("the request's input", bytes, available, "raise RINGPROVER_MEMORY"));
        }
        let (queued, waited) = self.queue(priority).reserve(bytes, priority as u8, deadline)?;
        if waited {
            let during = During::since(submitted);
            shared.emit(NO_JOB, Record::Wait { cause: Cause::Memory, thread: "caller", during });
        }

        let serial = self.requests.fetch_add(1, Relaxed);
        let id = format!("{}#{serial}", Text(label.as_deref().unwrap_or(kind)));
        let (wanted, partitions, checks) =
            (Wanted::new(statement.circuit(), kept, priority), statement.partitions(), statement.checks());
        shared.emit(&id, Record::JobStart { kind, circuit: &wanted.name, priority: priority.into(), partitions });
        let ticket = Arc::new(Ticket::new(id, Rank::new(priority, serial), kind, partitions, submitted));
        let work =
            Work { ticket: ticket.clone(), statement, paced: !kept && priority < Priority::Critical, queued, deadline };
        shared.change(|state| state.enqueue(work, wanted, checks));
        Ok(Job { ticket, shared: Arc::downgrade(shared) })
    }

    fn queue(&self, priority: Priority) -> &Arc<Budget> {
        &self.queues[Priority::URGENT.iter().filter(|&&urgent| priority >= urgent).count()]
    }

    /// Whether a job of so many bytes would be queued without waiting.
    pub fn has_room(&self, priority: Priority, bytes: usize) -> bool {
        self.queue(priority).has_room(bytes as u64 + JOB_BYTES)
    }

    /// Counts a request that never became a job as one that failed.
    pub fn count_refusal(&self, kind: &'static str, error: &Error) {
        self.shared.step(|state| state.jobs.count(Some(error)));
        self.shared.telemetry.metrics.job_ended(kind, Err(error));
    }

    /// Loads a set without a job, for jobs of this priority. Tells whether it was loaded already.
    pub fn preload(
        &self,
        source: Arc<dyn CircuitSource>,
        priority: Priority,
        layout: impl Fn(Shape) -> Layout,
        report: Report,
    ) -> Result<bool> {
        let kept = priority == Priority::Critical;
        let rank = Rank::new(if kept { priority } else { Priority::Normal }, self.requests.fetch_add(1, Relaxed));
        let wanted = Wanted::new(source.clone(), kept, priority);
        let is_single_span = wanted.cache_name.is_none();
        let id = self.shared.change(|state| state.join(wanted, rank));
        // Also if the caller's `report` panics.
        let leave = |state: &mut State| state.require_open().map(|()| state.sets.leave(id, rank, false));
        let visit = scopeguard::guard((), |()| _ = self.shared.change(leave));
        let (mut sized, mut told) = (false, None::<Loading>);
        loop {
            let found = self.shared.until(|state| {
                let set = &state.sets[id];
                Some(match set.stage() {
                    Stage::Failed(Fault::Circuit(_)) if !Arc::ptr_eq(&set.wanted.source, &source) => Ok(None),
                    Stage::Failed(fault) => Err(fault.clone()),
                    _ => Ok(Some((set.shape, set.loading()))),
                })
            })??;
            // Another caller's circuit has failed, which says nothing of this one.
            let Some((shape, loading)) = found else {
                drop(visit);
                return self.preload(source, priority, layout, report);
            };
            let Some(loading) = loading else { return Ok(told.is_none()) };
            if let Some(layout) = shape.filter(|_| !sized).map(&layout) {
                self.shared.change(|state| {
                    state.require_open().map(|()| state.sets[id].accommodate(Slots { layout, is_single_span }))
                })?;
                sized = true;
            }
            if told.as_ref() != Some(&loading) && !loading.stage.is_empty() {
                report(&loading.stage, loading.done, loading.total);
            }
            told = Some(loading);
            std::thread::sleep(REPORT_EVERY);
        }
    }

    /// Evicts a parameter file's set if it is loaded and idle. Tells the bytes that have been freed.
    pub fn evict(&self, parameters: &Path) -> Option<u64> {
        let (id, bytes) = self.shared.change(|state| state.sets.dismiss(parameters))?;
        self.shared.until(|state| state.sets.get(id).is_none().then_some(bytes)).ok()
    }

    /// Applies the settings that can change while the engine runs: the bandwidth, and how many of the
    /// synthesis threads and workers that it started with take work.
    pub fn retune(&self, config: &Config) -> Result<()> {
        config.validate()?;
        let plan = &self.shared.plan;
        let (threads, workers) = (config.synth_threads.unwrap_or(plan.synth_threads), config.gpu_workers);
        for (variable, asked, started) in [
            ("RINGPROVER_SYNTH_THREADS", threads, plan.synth_threads),
            ("RINGPROVER_GPU_WORKERS", workers, plan.gpu_workers),
        ] {
            if asked > started {
                let problem = format!("the engine was started with {started}, and cannot grow to {asked}");
                return Err(Error::config(variable, problem));
            }
        }
        self.shared.throttles.iter().for_each(|throttle| throttle.governor().set_mode(config.bandwidth));
        self.shared.change(|state| (state.active_synth, state.active_workers) = (threads, workers));
        self.shared.emit(NO_JOB, Record::Retune(settings(&self.shared, workers, threads, config.bandwidth)));
        Ok(())
    }

    /// Whether every card has failed, and the driver has given it up for the rest of the process's life.
    pub fn has_lost_its_cards(&self) -> bool {
        let have_failed = self.status().devices.iter().all(|device| device.faults > 0);
        have_failed && self.shared.devices.iter().all(|device| device.backend.room().is_err())
    }

    pub fn status(&self) -> Status {
        let device = |device: &shared::Device| {
            let DeviceInfo { ordinal, name, pci_address, total_bytes, used_bytes, peak_bytes, uploaded_bytes, .. } =
                device.backend.info();
            DeviceStatus {
                ordinal,
                name,
                pci_address,
                total_bytes,
                used_bytes,
                peak_bytes,
                uploaded_bytes,
                ..DeviceStatus::default()
            }
        };
        let queued_bytes = self.queues.iter().map(|queue| queue.used()).sum();
        let mut status = Status {
            uptime: self.timeline().time_of(Instant::now()),
            devices: self.shared.devices.iter().map(device).collect(),
            memory_budget_bytes: self.shared.plan.memory_bytes,
            memory_used_bytes: queued_bytes,
            queued_bytes,
            ..Status::default()
        };
        self.shared.step(|state| state.describe(&mut status));
        status
    }

    /// Takes no more jobs, gives those that it has some time, and then stops. Tells whether that time was enough.
    pub fn shutdown(&self, grace: Duration) -> bool {
        self.queues.iter().for_each(|queue| queue.close());
        let (shared, end) = (&self.shared, Instant::now().checked_add(grace));
        let has_drained = shared.bell.until_or(|| match shared.step(|state| state.jobs.iter().next().is_none()) {
            false if end.is_none_or(|end| Instant::now() < end) => Err(end),
            is_idle => Ok(is_idle),
        });
        shared.change(|state| state.close(&Error::Cancelled));
        let mut threads = self.threads.lock();
        // A thread's panic has been logged.
        threads.workers.drain(..).for_each(|thread| _ = thread.join());
        discard(shared.step(|state| state.sets.take_all()));
        self.timeline().close();
        if let Some(writer) = threads.timeline_writer.take() {
            // Its lines may go to a pipe that nobody reads.
            let patience = Instant::now() + LAST_LINES;
            while !writer.is_finished() && Instant::now() < patience {
                std::thread::sleep(Duration::from_millis(1));
            }
            let _ = writer.is_finished().then(|| writer.join());
        }
        has_drained
    }

    pub fn metrics(&self) -> String {
        let budgets: Vec<_> = (self.shared.plan.nodes.iter().zip(&self.shared.throttles))
            .filter_map(|(node, throttle)| Some((node.id, throttle.governor().rate()?)))
            .collect();
        self.shared.telemetry.metrics.encode(&self.status(), &budgets, self.timeline().dropped())
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.shutdown(Duration::ZERO);
    }
}

fn settings(shared: &Shared, gpu_workers: usize, synth_threads: usize, bandwidth: Bandwidth) -> Settings {
    let has_cards = shared.devices[0].is_card;
    let like = shared.config.like.filter(|_| has_cards).map(|like| like.name);
    Settings { has_cards, like, devices: shared.devices.len(), gpu_workers, synth_threads, bandwidth }
}
