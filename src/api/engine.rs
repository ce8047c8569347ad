//! The blocking API.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bellperson::Circuit;
use blstrs::Scalar;

use super::request::{Request, priority_of};
use crate::backend::contract::Backend;
use crate::config::Config;
use crate::engine::policy::priority::Priority;
use crate::engine::{Core, Job, wide};
use crate::error::Result;
use crate::filecoin::{self, Kind, SectorSize};
use crate::groth16::custom;
use crate::numa::topology::Topology;
use crate::r1cs::witness::Layout;
use crate::sys::limit::Limits;
use crate::sys::progress::Report;
use crate::telemetry::outcome::Proof;
use crate::telemetry::status::Status;
use crate::telemetry::timeline::{Event, Subscription};

/// A prover, with its threads and the parameters that it has loaded. Any number of threads may call it.
///
/// Dropping it is a [`shutdown`](Self::shutdown) without grace. Either waits for a circuit that is being compiled.
///
/// ```no_run
/// use ringprover::filecoin::Input;
/// use ringprover::{Config, Engine};
///
/// let engine = Engine::start(Config::from_env()?)?;
/// let input = Input::parse(&std::fs::read("c1.json")?, Some(1000), None)?;
/// std::fs::write("c2.proof", engine.prove(input)?.bytes())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Engine {{ config: {:?}, .. }}", _0.config())]
pub struct Engine(pub(crate) Core);

impl Engine {
    /// Opens the backend and starts the threads. Parameters are loaded when they are first needed.
    ///
    /// # Errors
    /// If a setting cannot be used, or the backend that was asked for is not there.
    pub fn start(config: Config) -> Result<Self> {
        Self::start_with(config, |backend| backend)
    }

    /// As [`start`](Self::start), with each backend passed through `wrap`.
    pub(crate) fn start_with(config: Config, wrap: impl Fn(Arc<dyn Backend>) -> Arc<dyn Backend>) -> Result<Self> {
        config.validate()?;
        // On other threads than the caller's, whose CPU mask and CUDA context are not ours to use or change.
        let cpus = &config.cpu_mask()?;
        let (topology, backends) =
            wide(cpus, || (Topology::of_cpus(cpus, config.synthetic), crate::backend::open(&config)))?;
        Core::start(config, topology, Box::new(Limits::of_process), backends?.into_iter().map(|it| wrap(it)).collect())
            .map(Self)
    }

    /// Makes a proof and verifies it.
    ///
    /// # Errors
    /// As [`submit`](Self::submit) and [`Job::wait`].
    pub fn prove(&self, request: impl Into<Request>) -> Result<Proof> {
        self.submit(request)?.wait()
    }

    /// Queues a job. Blocks while the queue is full, but an urgent job never waits for a lesser one's room.
    ///
    /// # Errors
    /// If the request is malformed or can never fit in memory, if its deadline passes, or if the engine shuts down.
    pub fn submit(&self, request: impl Into<Request>) -> Result<Job> {
        let request = request.into();
        let kind = request.kind();
        let order = request.into_order(self.0.config()).inspect_err(|error| self.0.count_refusal(kind, error))?;
        self.0.submit(order)
    }

    /// Loads a circuit's parameters ahead of its first job, and tells whether they were loaded already.
    ///
    /// # Errors
    /// If the parameter file is missing or damaged, or can never fit in memory.
    pub fn preload(&self, kind: Kind, size: SectorSize, report: Report) -> Result<bool> {
        let source = filecoin::circuit(kind, size, &self.0.config().parameter_dir);
        self.0.preload(source, priority_of(kind), |shape| filecoin::layout(kind, size, shape), report)
    }

    /// Unloads a circuit's parameters, and tells the bytes that this freed on the host and the cards.
    /// `None` if they are not loaded, or if a job needs them.
    pub fn evict(&self, kind: Kind, size: SectorSize) -> Option<u64> {
        self.0.evict(&filecoin::circuit(kind, size, &self.0.config().parameter_dir).parameters())
    }

    /// [`preload`](Self::preload), for a circuit of one's own. Its values are not asked for.
    ///
    /// # Errors
    /// Also if the circuit cannot be recorded, or the file was made for another.
    pub fn preload_circuit<C>(&self, circuit: C, parameters: impl Into<PathBuf>, report: Report) -> Result<bool>
    where
        C: Circuit<Scalar> + Clone + Send + 'static,
    {
        let layout = |shape| Layout::of(&[custom::span(shape)]);
        self.0.preload(custom::source(circuit, parameters.into()), Priority::Normal, layout, report)
    }

    /// [`evict`](Self::evict), for the circuit of any parameter file, named as its requests name it.
    pub fn evict_circuit(&self, parameters: impl AsRef<Path>) -> Option<u64> {
        self.0.evict(parameters.as_ref())
    }

    /// Stops the engine, and tells whether all its jobs ended within `grace`.
    ///
    /// Calls that wait for room in the queue, and all later ones, get [`Error::Cancelled`](crate::Error::Cancelled) at
    /// once, and unfinished jobs when the time is up. It returns when the threads have ended and the parameters are freed.
    pub fn shutdown(&self, grace: Duration) -> bool {
        self.0.shutdown(grace)
    }

    /// What the engine is doing and holding. Answers at once.
    pub fn status(&self) -> Status {
        self.0.status()
    }

    /// The metrics, in Prometheus's text format.
    pub fn metrics(&self) -> String {
        self.0.metrics()
    }

    /// The timeline's events from now on.
    pub fn subscribe(&self) -> Subscription {
        self.0.timeline().subscribe()
    }

    /// The timeline's latest events, up to 65,536.
    pub fn timeline(&self) -> Vec<Event> {
        self.0.timeline().events()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::BackendKind;
    use crate::diagnostics::toy::{Mix, Toy};

    #[test]
    fn each_refused_request_is_counted_once() {
        let engine = Engine::start(Config { backend: BackendKind::Cpu, ..Config::default() }).unwrap();
        let request = |count| Request::circuits(vec![Toy::new(Mix::Bits, 1, 1); count], "absent");
        assert!(engine.submit(request(0)).is_err() && engine.submit(request(1).heap_bytes(1 << 60)).is_err());
        engine.shutdown(Duration::ZERO);
        assert!(engine.submit(request(1)).is_err());
        assert_eq!((engine.status().failed, engine.status().cancelled), (2, 1));
    }
}
