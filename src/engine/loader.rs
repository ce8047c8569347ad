//! A loader: brings one set from its files to its rings and its keys on every device.

use std::collections::BTreeSet;
use std::sync::{Arc, Once};
use std::time::Instant;

use parking_lot::Mutex;

use super::policy::plan::RingPlan;
use super::policy::residency::Room;
use super::shared::Shared;
use super::state::{Keys, Need, NodeRing, RingMemory, Set, SetId, Stage, Wanted};
use super::threads::{guarded, wide};
use crate::backend::contract::{Key, KeySource};
use crate::circuit::cache::load_or_compile;
use crate::circuit::compiled::{Codes, Compiled};
use crate::error::{Error, Result};
use crate::flow::ring::Ring;
use crate::groth16::params::ParamFile;
use crate::groth16::verify::Verifier;
use crate::groth16::{check, derived};
use crate::memory::region::Region;
use crate::memory::traffic::Sweep;
use crate::numa::bind::bind;
use crate::numa::topology::Source;
use crate::outcome::Loading;
use crate::timeline::{NO_JOB, Text};

/// Slots begin on pages.
const PAGE_WORDS: usize = 512;
/// A node's bandwidth is measured on this much of a new ring. Less would stay in the caches.
const MEASURED_WORDS: std::ops::RangeInclusive<usize> = 8 << 20..=64 << 20;

pub fn run(shared: &Shared, id: SetId) {
    let (wanted, report) = shared.step(|state| (state.set(id).wanted.clone(), state.set(id).report.clone()));
    let loader = Loader { shared, id, wanted, report };
    match guarded(|| loader.load()) {
        Ok(Some(keys)) => shared.change(|state| state.loaded(id, keys)),
        Ok(None) => {}
        Err(error) => shared.change(|state| state.not_loaded(id, error)),
    }
}

struct Loader<'a> {
    shared: &'a Shared,
    id: SetId,
    wanted: Wanted,
    report: Arc<Mutex<Loading>>,
}

impl Loader<'_> {
    /// `None` if the keeper refused the set, which is then no longer this loader's.
    fn load(&self) -> Result<Option<Keys>> {
        let (shared, config, source) = (self.shared, &self.shared.config, &*self.wanted.source);
        let start = self.begin("reading the circuit");
        let parameters = ParamFile::open(&self.wanted.path)?;
        let circuit = wide(|| {
            let report = |stage: &str, done, total| self.tell(stage, done, total);
            let circuit = load_or_compile(&config.cache_dir, source, Some(&parameters.vk_digest), &report)?;
            check::fit(&parameters, &circuit).map(|()| circuit)
        })?;
        self.ended("compile", heap_bytes(&circuit), start);
        self.warn_if_unpublished(&parameters);

        shared.change(|state| state.set(self.id).shape = Some(circuit.shape));
        let mut layout = self.await_set(|set| set.layout)?;
        let derived = config.derived_keys.then(|| derived::path(&config.cache_dir, &parameters, &circuit));
        let (key_source, slot_words, need, rings) = loop {
            let slot_words = layout.words().next_multiple_of(PAGE_WORDS);
            let lanes = shared.plan.lanes(8 * slot_words as u64);
            let key_source =
                KeySource { circuit: &circuit, parameters: &parameters, derived: derived.as_deref(), layout, lanes };
            let (need, rings) = self.need(&key_source, 8 * slot_words as u64)?;
            // A job with a larger witness may have come meanwhile.
            let larger = shared.change(|state| {
                let set = state.set(self.id);
                let larger = set.layout.filter(|&latest| latest != layout);
                set.stage = if larger.is_none() { Stage::Waiting(need.clone()) } else { Stage::Compiling };
                larger
            });
            match larger {
                Some(larger) => layout = larger,
                None => break (key_source, slot_words, need, rings),
            }
        };
        self.begin("waiting for memory");
        if !self.await_room() {
            return Ok(None);
        }

        let start = self.begin("pinning memory");
        let rings =
            rings.iter().map(|&plan| self.ring(plan, slot_words, need.devices[0])).collect::<Result<Vec<_>>>()?;
        self.ended("pin", rings.iter().map(|ring| ring.bytes).sum(), start);
        shared.change(|state| state.set(self.id).rings = rings);

        self.await_set(|_| Some(()))?;
        let start = self.begin("loading parameters");
        let on = self.keys(&key_source, &need.devices)?;
        self.ended("parameters", need.room.host + need.room.devices.iter().sum::<u64>(), start);
        let (lanes, derived) = (key_source.lanes, on.iter().flatten().any(|key| key.is_derived()));
        let (verifier, source) = (Verifier::new(&parameters.vk), self.wanted.source.clone());
        Ok(Some(Keys {
            on,
            lanes,
            derived,
            circuit,
            source,
            verifier,
            vk_digest: parameters.vk_digest,
            vk: parameters.vk,
        }))
    }

    /// Waits for something of the set, unless nobody wants the set any more.
    fn await_set<T>(&self, look: impl Fn(&Set) -> Option<T>) -> Result<T> {
        self.shared.until(|state| {
            let set = state.set(self.id);
            if set.users.is_empty() { Some(Err(Error::Cancelled)) } else { look(set).map(Ok) }
        })
    }

    /// Waits for the keeper's verdict, and tells whether the set has its room.
    fn await_room(&self) -> bool {
        self.shared.until(|state| {
            let Some(set) = state.has_set(self.id).then(|| state.set(self.id)) else { return Some(false) };
            match set.stage {
                Stage::Waiting(_) if set.users.is_empty() => {
                    state.not_loaded(self.id, Error::Cancelled);
                    state.after.ring = true;
                    Some(false)
                }
                Stage::Waiting(_) => None,
                _ => Some(matches!(set.stage, Stage::Loading)),
            }
        })
    }

    /// The memory that the set takes, on the devices that it fits. If it fits none, the keeper says so.
    fn need(&self, source: &KeySource, slot_bytes: u64) -> Result<(Need, Vec<RingPlan>)> {
        let (all, plan) = (&self.shared.devices, &self.shared.plan);
        let footprints: Vec<_> = all.iter().map(|device| device.backend.footprint(source)).collect();
        let fits = |&device: &usize| footprints[device].device_bytes <= all[device].backend.info().budget_bytes;
        let (mut devices, single_span) = self.shared.step(|state| (state.in_service(), state.set(self.id).single_span));
        if devices.is_empty() {
            return Err(Error::Device(
                "every card is out of service after repeated faults; check them with nvidia-smi".to_owned(),
            ));
        }
        if devices.iter().any(fits) {
            devices.retain(fits);
        }
        // One copy on the host serves all cards.
        let host =
            heap_bytes(source.circuit) + devices.iter().map(|&device| footprints[device].host_bytes).max().unwrap_or(0);
        let rings = plan.rings(slot_bytes, !single_span, plan.set_bytes().saturating_sub(host));
        let room = Room {
            host: host + slot_bytes * rings.iter().map(|ring| (ring.ordinary + ring.kept) as u64).sum::<u64>(),
            devices: (0..all.len())
                .map(|device| if devices.contains(&device) { footprints[device].device_bytes } else { 0 })
                .collect(),
        };
        Ok((Need { room, devices }, rings))
    }

    /// Maps, binds, touches and registers one ring.
    fn ring(&self, RingPlan { node, ordinary, kept }: RingPlan, slot_words: usize, device: usize) -> Result<NodeRing> {
        static UNBOUND: Once = Once::new();
        static UNREGISTERED: Once = Once::new();
        let (shared, home) = (self.shared, &self.shared.plan.nodes[node]);
        let region = Arc::new(Region::new((ordinary + kept) * slot_words)?);
        let words = region.words();
        let is_placed = shared.config.pin && shared.plan.source == Source::Hwloc && home.has_memory;
        if is_placed && let Err(error) = bind(words, home.id) {
            UNBOUND.call_once(|| log::warn!("rings cannot be bound to their nodes ({error}), and rely on first touch"));
        }
        let threads = vec![shared.cpus(&home.cpus()); home.cores.len()];
        Sweep::Touch.across(words, &threads);
        if shared.devices[device].is_card && words.len() >= *MEASURED_WORDS.start() {
            let sample = &words[..words.len().min(*MEASURED_WORDS.end())];
            let rate = size_of_val(sample) as f64 / Sweep::Write.across(sample, &threads).as_secs_f64();
            shared.throttles[node].governor().measure(rate);
        }
        let registration = shared.devices[device].backend.register(&region).inspect_err(|error| {
            UNREGISTERED
                .call_once(|| log::warn!("rings cannot be pinned ({error}), so uploads are slower; check `ulimit -l`"));
        });
        let bytes = size_of_val(words) as u64;
        let memory = RingMemory { _registration: registration.ok(), region, slot_words };
        Ok(NodeRing { node, bytes, ring: Ring::new(memory, ordinary, kept, shared.bell.clone()) })
    }

    /// Loads on all `devices` at once. A card's own failure leaves the set to the others.
    fn keys(&self, source: &KeySource, devices: &[usize]) -> Result<Vec<Option<Box<dyn Key>>>> {
        let report = |stage: &str, done, total| self.tell(stage, done, total);
        let load = |device: usize| wide(|| self.shared.devices[device].backend.load(source, &report));
        let results: Vec<_> = std::thread::scope(|scope| {
            let loads: Vec<_> = devices.iter().map(|&device| scope.spawn(move || load(device))).collect();
            loads.into_iter().map(|load| load.join().expect("a load catches its panics")).collect()
        });
        let mut on: Vec<_> = self.shared.devices.iter().map(|_| None).collect();
        let mut failure = None;
        for (&device, result) in devices.iter().zip(results) {
            match result {
                Ok(key) => on[device] = Some(key),
                Err(Error::Device(reason)) => {
                    log::warn!("device {device} could not load {}: {reason}", self.wanted.name);
                    self.shared.change(|state| state.fault(device, &reason));
                    failure = Some(Error::Device(reason));
                }
                Err(error) => return Err(error),
            }
        }
        failure.filter(|_| on.iter().all(Option::is_none)).map_or(Ok(on), Err)
    }

    fn warn_if_unpublished(&self, parameters: &ParamFile) {
        static WARNED: Mutex<BTreeSet<[u8; 64]>> = Mutex::new(BTreeSet::new());
        let digest = parameters.vk_digest;
        if self.wanted.source.published_digest().is_some_and(|published| published != digest[..16])
            && WARNED.lock().insert(digest)
        {
            log::warn!(
                "{} is not Filecoin's published key for {}: its proofs are for testing, and the network will reject them",
                parameters.path().display(),
                self.wanted.name
            );
        }
    }

    fn tell(&self, stage: &str, done: u64, total: u64) {
        *self.report.lock() = Loading { stage: stage.to_owned(), done, total };
    }

    fn begin(&self, stage: &str) -> Instant {
        self.tell(stage, 0, 0);
        Instant::now()
    }

    fn ended(&self, step: &str, bytes: u64, start: Instant) {
        let detail = format_args!("circuit={},step={step},bytes={bytes}", Text(&self.wanted.name));
        self.shared.timeline.interval("LOAD", NO_JOB, detail, start, start.elapsed());
    }
}

fn heap_bytes(circuit: &Compiled) -> u64 {
    let matrices = circuit.blocks.iter().flat_map(|block| &block.matrices).map(|matrix| {
        let code_bytes = if matches!(matrix.codes, Codes::Narrow(_)) { 2 } else { 4 };
        4 * matrix.starts.len() + (4 + code_bytes) * matrix.columns.len()
    });
    let imports = circuit.instances.iter().map(|instance| 4 * instance.imports.len());
    (matrices.chain(imports).sum::<usize>() + size_of_val(&circuit.coefficients[..])) as u64
}
