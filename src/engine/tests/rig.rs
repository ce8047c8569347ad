//! An engine on fake cards, and jobs whose every step a test can hold or break.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use blstrs::{Bls12, Scalar};
use tempfile::TempDir;

use super::fake::{At, CARD_BYTES, Card, Cues, PATIENCE, eventually};
use crate::backend::contract::Backend;
use crate::backend::{Device, cpu};
use crate::config::Config;
use crate::diagnostics::toy::{Mix, Toy};
use crate::engine::policy::priority::Priority;
use crate::engine::{Core, Job, Order};
use crate::error::{Error, Result};
use crate::groth16::custom;
use crate::groth16::job::{CircuitSource, Statement};
use crate::groth16::params::ParamFile;
use crate::keys::setup;
use crate::numa::topology::Topology;
use crate::r1cs::compiled::Shape;
use crate::r1cs::witness::{Sink, Span, WitnessWriter};
use crate::sys::limit::Limits;
use crate::sys::progress::silent;
use crate::sys::region::Region;
use crate::telemetry::status::Status;
use crate::telemetry::timeline::Event;

/// A job of toy partitions, each written in three spans.
#[derive(Clone)]
pub struct Script {
    pub label: String,
    pub toys: Vec<Toy>,
    pub priority: Priority,
    pub kept: bool,
    pub deadline: Option<std::time::Instant>,
    pub bytes: usize,
    /// Memory that it holds as an input would.
    pub payload: Vec<Vec<u8>>,
    /// The result of each piece of its check.
    pub checks: Vec<Result<()>>,
    /// The spans that find a bad sector, which has their number.
    pub bad_spans: Vec<usize>,
    /// Added to the bound on the last span's values.
    pub slack: usize,
    source: Arc<dyn CircuitSource>,
    cues: Arc<Cues>,
}

impl Script {
    pub fn at(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn pass(&self, at: At) -> Result<()> {
        Ok(self.cues.pass(at, &[&self.label], &mut || Ok(())).map(drop)?)
    }

    /// Whether bellperson accepts `bytes` as this job's proofs.
    pub fn accepts(&self, bytes: &[u8]) -> bool {
        let key = bellperson::groth16::prepare_verifying_key(&ParamFile::open(&self.source.parameters()).unwrap().vk);
        let holds = |(bytes, toy): (&[u8], &Toy)| {
            let proof = bellperson::groth16::Proof::<Bls12>::read(bytes).unwrap();
            bellperson::groth16::verify_proof(&key, &proof, &toy.public_inputs()).unwrap()
        };
        bytes.len() == 192 * self.toys.len() && bytes.chunks(192).zip(&self.toys).all(holds)
    }
}

impl Statement for Script {
    fn circuit(&self) -> Arc<dyn CircuitSource> {
        self.source.clone()
    }

    fn partitions(&self) -> usize {
        self.toys.len()
    }

    fn bytes(&self) -> usize {
        self.bytes + self.payload.iter().map(Vec::len).sum::<usize>()
    }

    fn checks(&self) -> usize {
        self.checks.len()
    }

    fn check(&self, piece: usize) -> Result<()> {
        self.pass(At::Check).and(self.checks[piece].clone())
    }

    fn spans(&self, shape: Shape) -> Vec<Span> {
        let (third, rest) = (shape.aux / 3, shape.aux - shape.aux / 3 * 2);
        let span = |inputs, aux, slack| Span { inputs, aux, values: aux + slack };
        vec![span(shape.inputs - 1, third, 0), span(0, third, 0), span(0, rest, self.slack)]
    }

    fn synthesize(&self, partition: usize, span: usize, writer: &mut WitnessWriter) -> Result<()> {
        self.pass(At::Span)?;
        if self.bad_spans.contains(&span) {
            return Err(Error::BadSectors { sectors: vec![span as u64], reason: String::new(), remedy: "" });
        }
        let (toy, witness) = (self.toys[partition].span(), self.toys[partition].witness()?);
        let mut values = witness.view().unpacked().skip(1);
        values.by_ref().take(toy.inputs).filter(|_| span == 0).for_each(|value| writer.input(value));
        let count = if span == 2 { toy.aux } else { toy.aux / 3 };
        values.skip(span * (toy.aux / 3)).take(count).for_each(|value| writer.value(value));
        Ok(())
    }

    fn public_inputs(&self, partition: usize) -> Result<Option<Vec<Scalar>>> {
        Ok(Some(self.toys[partition].public_inputs()))
    }

    fn finish(&self, proofs: &[bellperson::groth16::Proof<Bls12>]) -> Result<Vec<u8>> {
        self.pass(At::Finish).map(|()| crate::groth16::job::concatenate(proofs))
    }
}

/// A submitted [`Script`].
pub struct Running(pub Job, Script);

impl Running {
    pub fn proves(&self) {
        let proof = self.0.wait_timeout(PATIENCE).expect("the job hangs").unwrap();
        assert!(self.1.accepts(proof.bytes()), "{} gave a false proof", self.1.label);
    }

    pub fn error(&self) -> Error {
        self.0.wait_timeout(PATIENCE).expect("the job hangs").unwrap_err()
    }

    pub fn is_finished(&self) -> bool {
        self.0.progress().finished
    }
}

/// Lets every stalled thread go, so that a failing test ends.
struct Unstall(Arc<Cues>);

impl Drop for Unstall {
    fn drop(&mut self) {
        self.0.release_all();
    }
}

pub struct Rig {
    _unstall: Unstall,
    pub core: Core,
    pub cues: Arc<Cues>,
    cpu: Arc<dyn Device>,
    seeds: AtomicU64,
    dir: TempDir,
}

pub fn toy() -> Toy {
    Toy::new(Mix::Fields, 12, 1)
}

impl Rig {
    /// `settings` lack their `RINGPROVER_`. There are two synthesis threads unless they say otherwise, and
    /// with `VRAM` at `auto` the cards are borrowed.
    pub fn new(cards: u32, settings: &[(&str, &str)]) -> Self {
        Self::on(Topology::of_process(false), cards, settings)
    }

    pub fn on(topology: Topology, cards: u32, settings: &[(&str, &str)]) -> Self {
        Self::within(Limits::default(), topology, cards, settings)
    }

    pub fn within(limits: Limits, topology: Topology, cards: u32, settings: &[(&str, &str)]) -> Self {
        let (dir, cues, cpu) = (TempDir::new().unwrap(), Arc::<Cues>::default(), cpu::open(1).unwrap());
        let mut config = Config { cache_dir: dir.path().join("cache"), ..Config::default() };
        for (name, value) in [("SYNTH_THREADS", "2"), ("MEMORY", "1GiB")].iter().chain(settings) {
            config.set(&format!("RINGPROVER_{name}"), value).unwrap();
        }
        let is_borrowed = settings.contains(&("VRAM", "auto"));
        let card =
            |ordinal| -> Arc<dyn Backend> { Arc::new(Card::new(cpu.clone(), ordinal, is_borrowed, cues.clone())) };
        let gauge = cues.clone();
        let core = Core::start(
            config,
            topology,
            Box::new(move || {
                gauge.system_free.lock().map_or(limits, |free| Limits { system_free: Some(free), ..limits })
            }),
            (0..cards).map(card).collect(),
        )
        .unwrap();
        Self { _unstall: Unstall(cues.clone()), core, cues, cpu, seeds: 0.into(), dir }
    }

    /// The parameter file of a circuit.
    pub fn path(&self, circuit: &str) -> PathBuf {
        self.dir.path().join(circuit).with_extension("params")
    }

    /// A job on a circuit whose parameters are made when it is first named.
    pub fn job(&self, label: &str, circuit: &str, partitions: usize) -> Script {
        self.job_of(toy(), label, circuit, partitions)
    }

    pub fn job_of(&self, toy: Toy, label: &str, circuit: &str, partitions: usize) -> Script {
        let (path, key) = (self.path(circuit), self.path(circuit).with_extension("vk"));
        if !key.exists() {
            setup::generate(&setup::Trapdoor::secret(), &*self.cpu, &toy.compiled().unwrap(), &path, None, &silent)
                .unwrap();
        }
        Script {
            label: label.to_owned(),
            toys: (0..partitions).map(|_| toy.with_values(self.seeds.fetch_add(1, SeqCst))).collect(),
            priority: Priority::Normal,
            kept: false,
            deadline: None,
            bytes: 0,
            payload: Vec::new(),
            checks: vec![Ok(()); 2],
            bad_spans: Vec::new(),
            slack: 0,
            source: custom::source(toy, path),
            cues: self.cues.clone(),
        }
    }

    pub fn try_submit(&self, mut script: Script) -> Result<Running> {
        let Script { priority, kept, .. } = script;
        let payload = std::mem::take(&mut script.payload);
        let order = Order {
            statement: Arc::new(Script { payload, ..script.clone() }),
            priority,
            kind: "custom",
            label: Some(script.label.clone()),
            kept,
            heap_bytes: 0,
            deadline: script.deadline,
        };
        Ok(Running(self.core.submit(order)?, script))
    }

    pub fn submit(&self, script: Script) -> Running {
        self.try_submit(script).unwrap()
    }

    /// Submits a plain job.
    pub fn start(&self, label: &str, circuit: &str, partitions: usize) -> Running {
        self.submit(self.job(label, circuit, partitions))
    }

    pub fn events(&self, name: &str) -> Vec<Event> {
        self.core.timeline().events().into_iter().filter(|event| event.name == name).collect()
    }

    /// The labels of the jobs that had an event, in order.
    pub fn order_of(&self, name: &str) -> Vec<String> {
        self.events(name).iter().map(|event| event.job.split('#').next().unwrap().to_owned()).collect()
    }

    pub fn await_events(&self, name: &str, count: usize) {
        eventually(&format!("there are {count} of {name}"), || self.events(name).len() >= count);
    }

    pub fn waited_for(&self, cause: &str) -> bool {
        self.events("WAIT").iter().any(|event| event.field("cause") == Some(cause))
    }

    /// The names of the loaded circuits.
    pub fn loaded(&self) -> Vec<String> {
        self.core.status().circuits.into_iter().filter(|set| set.loaded).map(|set| set.name).collect()
    }

    /// The rings that are still mapped.
    pub fn regions(&self) -> Vec<Arc<Region>> {
        self.cues.registered.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Checks that every slot and every byte comes back, and that the cards were never overfull.
    pub fn settles(&self) -> Status {
        eventually("every slot and queued byte is back", || {
            let status = self.core.status();
            let idle = status.queued_bytes == 0 && status.devices.iter().all(|device| device.job.is_none());
            idle && status.circuits.iter().all(|set| set.loaded && set.free_slots == set.slots)
        });
        self.core.status().circuits.iter().for_each(|set| _ = self.core.evict(&set.parameters));
        eventually("all memory is back", || {
            let status = self.core.status();
            status.memory_used_bytes == 0
                && status.devices.iter().all(|device| device.used_bytes == 0)
                && self.regions().is_empty()
        });
        let status = self.core.status();
        assert!(status.devices.iter().all(|device| device.peak_bytes <= CARD_BYTES));
        status
    }
}
