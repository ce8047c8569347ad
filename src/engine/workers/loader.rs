//! A loader: brings one set from its files to its rings and its keys on every device.

use std::sync::{Arc, Once};
use std::time::Instant;

use bytesize::{ByteSize, MIB};
use parking_lot::Mutex;

use super::sizing::Sizing;
use crate::backend::contract::{Key, KeySource, Share, Stop};
use crate::backend::fault::{Fault, Result};
use crate::engine::key_cache::keys::{Keys, NodeRing, RingMemory, Wanted};
use crate::engine::key_cache::set::{Set, SetId, Slots, Stage};
use crate::engine::policy::plan::RingPlan;
use crate::engine::policy::residency::growth_for;
use crate::engine::shared::Shared;
use crate::engine::sync::ring::Ring;
use crate::engine::sync::threads::guarded;
use crate::groth16::cache::{Entry, load_or_compile};
use crate::groth16::params::ParamFile;
use crate::groth16::verify::Verifier;
use crate::groth16::{check, derived};
use crate::numa::bind::bind;
use crate::numa::topology::Source;
use crate::r1cs::compiled::Compiled;
use crate::sys::files::Stamp;
use crate::sys::heap;
use crate::sys::region::Region;
use crate::sys::traffic::Sweep;
use crate::telemetry::outcome::Loading;
use crate::telemetry::record::{During, Record};
use crate::telemetry::timeline::NO_JOB;

/// Slots begin on pages.
const PAGE_WORDS: usize = 512;
/// How often a load is tried again after a card's fault, and after finding that others have taken its memory.
const RETRIES: (u32, u32) = (1, 3);
/// A node's bandwidth is measured on this much of a new ring. Less would stay in the caches.
const MEASURED_WORDS: std::ops::RangeInclusive<usize> = 8 << 20..=64 << 20;

pub fn run(shared: &Shared, id: SetId) {
    let loader = shared.step(|state| {
        let Set { wanted, report, stop, .. } = &state.sets[id];
        Loader { shared, id, wanted: wanted.clone(), report: report.clone(), stop: stop.clone() }
    });
    let Some(result) = guarded(|| loader.load()).transpose() else { return };
    if result.as_ref().is_err_and(|fault| !shared.step(|state| state.sets[id].stays_warm(fault))) {
        shared.change(|state| state.drop_rings(id));
        heap::release();
    }
    let fault = result.as_ref().err().cloned();
    let has_stand_in = shared.change(|state| {
        state.end_load(id, result);
        state.sets.has_stand_in(id)
    });
    if let Some(fault) = fault.filter(|_| has_stand_in) {
        log::warn!("{fault}; until then, the key that was loaded before goes on proving");
    }
}

/// What the keeper says to a set's need.
enum Answer {
    Admitted,
    PlanAgain,
    /// The set is no longer this loader's.
    Refused,
}

struct Loader<'a> {
    shared: &'a Shared,
    id: SetId,
    wanted: Wanted,
    report: Arc<Mutex<Loading>>,
    stop: Arc<Stop>,
}

impl Loader<'_> {
    /// `None` if the keeper refused the set, which is then no longer this loader's.
    fn load(&self) -> Result<Option<Keys>> {
        let (shared, config, source) = (self.shared, &self.shared.config, &*self.wanted.source);
        let start = self.begin("reading the circuit");
        let parameters = source.open()?;
        source.admit(&parameters, config.test_parameters)?;
        let is_same_file = parameters.stamp() == self.wanted.stamp;
        let known = shared.step(|state| state.sets[self.id].warm.as_ref().map(|warm| warm.circuit.clone()));
        let is_warm = known.is_some();
        if is_warm && !is_same_file {
            shared.change(|state| state.drop_rings(self.id));
            return Err(Fault::Cancelled);
        }
        let (circuit, uncached) = known.map_or_else(|| self.rows(&parameters), |circuit| Ok((circuit, None)))?;
        self.ended("compile", circuit.heap_bytes(), start);

        let derived = config.derived_keys.then(|| derived::path(&config.cache_dir, &parameters, &circuit));
        let tries_derived_key = || {
            let (stamped, stamp) = (derived.clone().zip(derived.as_deref().and_then(Stamp::of)), parameters.stamp());
            shared.change(|state| {
                let (is_used, outdated) = state.sets[self.id].tries_derived_key(stamped, stamp);
                state.after.trash.push(Box::new(outdated));
                is_used
            })
        };
        let is_used = tries_derived_key();
        shared.change(|state| state.sets[self.id].shape = Some(circuit.shape));
        let (key_source, slot_words, mut sizing) = loop {
            let Slots { layout, is_single_span } = self.await_set(Set::slots)?;
            let slot_words = layout.words().next_multiple_of(PAGE_WORDS);
            let key_source = KeySource {
                circuit: &circuit,
                parameters: &parameters,
                derived: derived.as_deref().filter(|_| is_used),
                layout,
                lanes: shared.plan.lanes(8 * slot_words as u64),
                room: 0,
                share: Share::default(),
                stop: &self.stop,
            };
            let sizing = Sizing::new(shared, self.id, key_source, 8 * slot_words as u64, is_single_span)?;
            shared.change(|state| state.sets[self.id].ask_for_room(layout, sizing.need.clone()));
            self.begin("waiting for memory");
            match self.await_room() {
                Answer::Admitted => break (key_source, slot_words, sizing),
                Answer::PlanAgain if is_warm && shared.step(|state| state.sets[self.id].warm.is_none()) => {
                    return Err(Fault::Cancelled);
                }
                Answer::PlanAgain => {}
                Answer::Refused => return Ok(None),
            }
        };

        if !is_warm {
            let (start, need) = (self.begin("pinning memory"), &sizing.need);
            let rings = sizing.rings.iter().map(|&plan| self.ring(plan, slot_words, need.devices[0]));
            let rings = rings.collect::<Result<Vec<_>>>()?;
            self.ended("pin", rings.iter().map(|ring| ring.bytes).sum(), start);
            shared.change(|state| state.sets[self.id].rings = rings);
        }

        self.await_set(|_| Some(()))?;
        let start = self.begin("loading parameters");
        // The wait for room may have been long, and the host has no room for copies of two keys.
        tries_derived_key();
        sizing.spare_the_host(shared, self.id);
        let need = &sizing.need;
        self.tell_of_streaming(&sizing.share);
        let on = self.keys(KeySource { share: sizing.share, ..key_source }, &sizing)?;
        self.ended("parameters", need.room.host + need.room.devices.iter().sum::<u64>(), start);
        Ok(Some(Keys {
            derived: on.iter().flatten().any(|key| key.is_derived()),
            on,
            footprints: sizing.footprints,
            share: sizing.share,
            circuit,
            uncached: Mutex::new(uncached),
            verifier: Verifier::new(&parameters.vk),
            vk: parameters.vk,
            pauses: 0.into(),
        }))
    }

    /// The circuit's rows. If they were recorded from a caller's circuit, also where to cache them once they have proved.
    fn rows(&self, parameters: &ParamFile) -> Result<(Arc<Compiled>, Option<Entry>)> {
        let (cache_dir, source) = (&self.shared.config.cache_dir, &*self.wanted.source);
        let report = |stage: &str, done, total| self.tell(stage, done, total);
        let fitted = |circuit: Compiled| check::fit(parameters, &circuit).map(|()| Arc::new(circuit));
        if self.wanted.cache_name.is_some() {
            return Ok((self.shared.wide(|| fitted(load_or_compile(cache_dir, source, &report)?))??, None));
        }
        let entry = Entry::of_key(cache_dir, &parameters.vk_digest);
        let rows =
            self.shared.hosted(|| match self.wanted.rows.is_none().then(|| fitted(entry.read()?).ok()).flatten() {
                Some(cached) => Ok((cached, None)),
                None => Ok((fitted(source.compile(&report)?)?, Some(entry))),
            });
        rows.flatten().map_err(Fault::Circuit)
    }

    /// Waits for something of the set, unless nobody wants the set any more.
    fn await_set<T>(&self, look: impl Fn(&Set) -> Option<T>) -> Result<T> {
        self.shared.until(|state| {
            let set = &state.sets[self.id];
            if set.users().is_empty() { Some(Err(Fault::Cancelled)) } else { look(set).map(Ok) }
        })?
    }

    fn await_room(&self) -> Answer {
        let answer =
            self.shared.until(|state| match state.sets.get(self.id).map(|set| (set.stage(), set.users().is_empty())) {
                Some((Stage::Waiting(_), true)) => {
                    state.end_load(self.id, Err(Fault::Cancelled));
                    state.after.ring = true;
                    Some(Answer::Refused)
                }
                Some((Stage::Waiting(_), false)) => None,
                Some((Stage::Compiling, _)) => Some(Answer::PlanAgain),
                Some((Stage::Loading, _)) => Some(Answer::Admitted),
                _ => Some(Answer::Refused),
            });
        answer.unwrap_or(Answer::Refused)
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
            UNREGISTERED.call_once(|| {
                log::warn!(
                    "rings cannot be pinned ({}), so uploads are slower",
                    crate::error::Error::from(error.clone())
                )
            });
        });
        let bytes = size_of_val(words) as u64;
        let memory = RingMemory { _registration: registration.ok(), region, slot_words };
        Ok(NodeRing { node, bytes, ring: Ring::new(memory, ordinary, kept, shared.bell.clone()) })
    }

    /// Loads on all its devices at once. A card's own failure leaves the set to the others.
    /// [`Fault::Cancelled`] asks for a new plan and another try.
    fn keys(&self, source: KeySource, sizing: &Sizing) -> Result<Vec<Option<Box<dyn Key>>>> {
        let report = |stage: &str, done, total| self.tell(stage, done, total);
        let (devices, on) = (&sizing.need.devices, |device: usize| KeySource { room: sizing.rooms[device], ..source });
        let retries = self.shared.step(|state| state.sets[self.id].failed_loads);
        let load = |device: usize| match self
            .shared
            .wide(|| self.shared.devices[device].backend.load(&on(device), &report))
            .unwrap_or_else(|error| Err(error.into()))
        {
            Err(Fault::Device(reason)) => {
                self.shared.step(|state| state.sets[self.id].failed_loads = retries + 1);
                let (is_crowded, reason) = self.explain(device, reason);
                if is_crowded && retries < RETRIES.1 {
                    // The cards share one copy of what they stream, so the others begin again too.
                    self.stop.raise();
                    return Err(Fault::Cancelled);
                }
                Err(Fault::Device(reason))
            }
            Err(Fault::DerivedKey(_)) if source.share.is_kept => {
                self.stop.raise();
                self.drop_host_copy();
                Err(Fault::Cancelled)
            }
            result => result,
        };
        let results: Vec<_> = std::thread::scope(|scope| {
            let loads: Vec<_> = devices.iter().map(|&device| scope.spawn(move || load(device))).collect();
            loads.into_iter().map(|load| load.join().expect("a load catches its panics")).collect()
        });
        let mut on: Vec<_> = self.shared.devices.iter().map(|_| None).collect();
        let mut failure = None;
        for (&device, result) in devices.iter().zip(results) {
            match result {
                Ok(key) => on[device] = Some(key),
                Err(error @ Fault::Device(_)) => failure = Some(error),
                Err(error) => return Err(error),
            }
        }
        let Some(failure) = failure.filter(|_| on.iter().all(Option::is_none)) else { return Ok(on) };
        let tries_again = retries < RETRIES.0 && self.shared.step(|state| state.devices.in_service().next().is_some());
        Err(if tries_again { Fault::Cancelled } else { failure })
    }

    /// Whether a load failed because others have taken the card's memory, and what to say. If not, it is a fault.
    fn explain(&self, device: usize, reason: String) -> (bool, String) {
        let room = self.shared.devices[device].backend.room();
        let is_crowded =
            room.as_ref().is_ok_and(|&room| self.shared.change(|state| state.sets.is_crowded_out(device, room)));
        let reason = match room {
            Ok(room) if is_crowded => format!("{reason}; other users of the card leave only {}", ByteSize(room)),
            Ok(_) => reason,
            Err(_) => format!("{reason}; the driver has given the card up until this process is restarted"),
        };
        log::warn!("{} could not load {}: {reason}", self.shared.devices[device].backend.info(), self.wanted.name);
        if !is_crowded {
            self.shared.change(|state| state.fault(device, &reason));
            // The damage may lie in the host's copy, which may have come from a card.
            self.drop_host_copy();
        }
        (is_crowded, reason)
    }

    fn drop_host_copy(&self) {
        self.shared.change(|state| {
            let copy = state.sets[self.id].take_host_copy();
            state.after.trash.push(Box::new(copy));
        });
    }

    fn tell_of_streaming(&self, &Share { streamed_bytes, host_bytes, .. }: &Share) {
        let (name, unloaded) = (&self.wanted.name, ByteSize(streamed_bytes.saturating_sub(host_bytes)));
        if host_bytes < streamed_bytes {
            let plan = &self.shared.plan;
            let cap = plan.memory_for(plan.set_bytes() + growth_for(unloaded.as_u64())).div_ceil(MIB);
            log::warn!(
                "{unloaded} of the parameters of {name} fit neither on the card nor in memory, and are read from disk \
                 each time; full speed takes about RINGPROVER_MEMORY={cap}MiB"
            );
        } else if streamed_bytes > 0 {
            log::info!("{} of the parameters of {name} are streamed from memory", ByteSize(streamed_bytes));
        }
    }

    fn tell(&self, stage: &str, done: u64, total: u64) {
        *self.report.lock() = Loading { stage: stage.to_owned(), done, total };
    }

    fn begin(&self, stage: &str) -> Instant {
        self.tell(stage, 0, 0);
        Instant::now()
    }

    fn ended(&self, step: &'static str, bytes: u64, start: Instant) {
        let during = During::since(start);
        self.shared.emit(NO_JOB, Record::Load { circuit: &self.wanted.name, step, bytes, during });
    }
}
