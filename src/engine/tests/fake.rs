//! Fake cards, and the cues on which they and the test jobs stall, fail or panic.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use blstrs::{G1Projective, G2Projective};
use group::Group;
use parking_lot::Mutex;

use crate::backend::contract::{
    Backend, DeviceInfo, Footprint, Key, KeySizes, KeySource, Partial, PhaseTime, Staged, Stop, Sums,
};
use crate::backend::deferred::{Deferred, Shelf};
use crate::backend::fault::{Fault, Result};
use crate::numa::pin::cpus_of;
use crate::r1cs::witness::Witness;
use crate::sys::progress::Report;
use crate::sys::region::Region;
use crate::telemetry::phase::Phase;

/// Each fake key takes this much of a card of [`CARD_BYTES`], so that two fit and three do not.
pub const KEY_BYTES: u64 = 40 << 20;
pub const CARD_BYTES: u64 = 100 << 20;
pub const POINT_BYTES: u64 = 30 << 20;
pub const BATCH: usize = 6;
/// Only a test that would otherwise hang waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Where a cue takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum At {
    Check,
    Span,
    /// For `ring`.
    Register,
    Load,
    /// When a card is asked for its room.
    Room,
    Stage,
    /// Under the interlock. A stall here goes on offering pauses.
    Run,
    /// After the kernels.
    Collect,
    /// Under the interlock, for a batch.
    Sweep,
    Finish,
    /// When a leaving key copies its points to the host.
    Unload,
}

#[derive(Clone, Debug)]
pub enum Act {
    /// Until it is released.
    Stall,
    Fail(Fault),
    Panic,
    /// At [`At::Collect`] and [`At::Sweep`], one result, each time in another way. At [`At::Load`], all of that
    /// key's results in the same way.
    Corrupt,
}

/// A thread's passing of a point.
struct Visit {
    at: At,
    names: Vec<String>,
    thread: String,
    cpus: Vec<usize>,
}

/// What is done at a point, to a circuit, a job or a `device<n>`, and at which of its next passings.
#[derive(Default)]
pub struct Cues {
    planned: Mutex<HashMap<(At, String), Cue>>,
    seen: Mutex<Vec<Visit>>,
    pub registered: Mutex<Vec<Weak<Region>>>,
    /// What another process holds of card 0.
    pub taken: AtomicU64,
    /// What the system has free, if that has changed since the start.
    pub system_free: Mutex<Option<u64>>,
}

impl Cues {
    pub fn times(&self, times: usize, at: At, whom: &str, act: Act) {
        self.planned.lock().insert((at, whom.to_owned()), (act, 0..times));
    }

    /// Always, once the point has been passed so many more times.
    pub fn after(&self, passes: usize, at: At, whom: &str, act: Act) {
        self.planned.lock().insert((at, whom.to_owned()), (act, passes..usize::MAX));
    }

    pub fn always(&self, at: At, whom: &str, act: Act) {
        self.times(usize::MAX, at, whom, act);
    }

    pub fn release(&self, at: At, whom: &str) {
        self.planned.lock().remove(&(at, whom.to_owned()));
    }

    pub fn release_all(&self) {
        self.planned.lock().clear();
    }

    /// How often a point has been reached.
    pub fn count(&self, at: At, whom: &str) -> usize {
        self.seen.lock().iter().filter(|visit| visit.at == at && visit.names.iter().any(|name| name == whom)).count()
    }

    /// The threads that have reached a point, with the CPUs that the kernel allowed them.
    pub fn masks(&self, at: At) -> Vec<(String, Vec<usize>)> {
        self.seen
            .lock()
            .iter()
            .filter(|visit| visit.at == at)
            .map(|visit| (visit.thread.clone(), visit.cpus.clone()))
            .collect()
    }

    pub fn await_count(&self, at: At, whom: &str, count: usize) {
        eventually(&format!("{whom} reaches {at:?} {count} times"), || self.count(at, whom) >= count);
    }

    /// Acts, and tells whether the result is to be corrupted.
    pub fn pass(&self, at: At, names: &[&str], stalled: &mut dyn FnMut() -> Result<()>) -> Result<bool> {
        let (thread, cpus) = (std::thread::current().name().unwrap_or_default().to_owned(), cpus_of(0).unwrap());
        self.seen.lock().push(Visit { at, names: names.iter().map(|&name| name.to_owned()).collect(), thread, cpus });
        loop {
            let act = names.iter().find_map(|&name| {
                let mut planned = self.planned.lock();
                let (act, left) = planned.get_mut(&(at, name.to_owned()))?;
                let is_due = left.start == 0 && left.end > 0;
                *left = left.start.saturating_sub(1)..left.end.saturating_sub(1);
                is_due.then(|| act.clone())
            });
            match act {
                None => return Ok(false),
                Some(Act::Corrupt) => return Ok(true),
                Some(Act::Fail(error)) => return Err(error),
                Some(Act::Panic) => std::panic::resume_unwind(Box::new("on cue")),
                Some(Act::Stall) => stalled().map(|()| std::thread::sleep(Duration::from_millis(1)))?,
            }
        }
    }
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The CPU backend, dressed as a card.
pub struct Card {
    cpu: Arc<dyn Backend>,
    ordinal: u32,
    is_borrowed: bool,
    cues: Arc<Cues>,
    used: Arc<AtomicU64>,
    peak: AtomicU64,
}

impl Card {
    pub fn new(cpu: Arc<dyn Backend>, ordinal: u32, is_borrowed: bool, cues: Arc<Cues>) -> Self {
        Self { cpu, ordinal, is_borrowed, cues, used: Arc::default(), peak: 0.into() }
    }

    fn left(&self) -> u64 {
        CARD_BYTES - if self.ordinal == 0 { self.cues.taken.load(SeqCst) } else { 0 }
    }
}

impl Backend for Card {
    fn info(&self) -> DeviceInfo {
        let (used_bytes, peak_bytes) = (self.used.load(SeqCst), self.peak.load(SeqCst));
        DeviceInfo {
            ordinal: Some(self.ordinal),
            budget_bytes: CARD_BYTES,
            is_borrowed: self.is_borrowed,
            used_bytes,
            peak_bytes,
            ..DeviceInfo::default()
        }
    }

    fn room(&self) -> Result<u64> {
        self.cues.pass(At::Room, &[&format!("device{}", self.ordinal)], &mut || Ok(())).map(|_| self.left())
    }

    /// A circuit's name ends in one `+` for each further [`KEY_BYTES`], or in `-` if it is tiny. One that
    /// begins with `batched` is swept in batches of up to [`BATCH`], over a slow bus if it goes on with `_slowly`.
    /// One that begins with `greedy` takes all the room that it is offered, and one with `streamed` streams 500 MiB.
    /// One with `warm` has [`POINT_BYTES`] of points, which the host can keep.
    fn plan(&self, sizes: &KeySizes, room: u64) -> Footprint {
        self.cpu.plan(sizes, room)
    }

    fn footprint(&self, source: &KeySource) -> Footprint {
        let name = stem(source.parameters.path());
        let device_bytes =
            if name.ends_with('-') { 1 << 20 } else { KEY_BYTES * (1 + name.matches('+').count() as u64) };
        let device_bytes = if name.starts_with("greedy") { source.room } else { device_bytes };
        let (lanes, batch) = if name.starts_with("batched") { (BATCH + 1, BATCH) } else { (source.lanes, 1) };
        let streamed_bytes = if name.contains("streamed") { 500 << 20 } else { 0 };
        let point_bytes = if name.contains("warm") { POINT_BYTES } else { 0 };
        Footprint { device_bytes, point_bytes, streamed_bytes, lanes, batch, ..Footprint::default() }
    }

    fn load(&self, source: &KeySource, report: Report) -> Result<Box<dyn Key>> {
        let names = [stem(source.parameters.path()), format!("device{}", self.ordinal)];
        let is_spoilt = self.cues.pass(At::Load, &[&names[0], &names[1]], &mut || source.stop.check())?;
        let (inner, Footprint { device_bytes: bytes, lanes, .. }) =
            (self.cpu.load(source, report)?, self.footprint(source));
        if self.left() < CARD_BYTES && self.used.load(SeqCst) + bytes > self.left() {
            return Err(Fault::Device("out of memory".to_owned()));
        }
        self.peak.fetch_max(self.used.fetch_add(bytes, SeqCst) + bytes, SeqCst);
        Ok(Box::new(CardKey {
            inner,
            is_spoilt,
            names,
            bytes,
            lanes: (lanes, Arc::default()),
            cues: self.cues.clone(),
            used: self.used.clone(),
            deferred: Shelf::default(),
        }))
    }

    fn register(&self, region: &Arc<Region>) -> Result<Box<dyn Send + Sync>> {
        self.cues.registered.lock().push(Arc::downgrade(region));
        self.cues.pass(At::Register, &["ring"], &mut || Ok(()))?;
        Ok(Box::new(()))
    }
}

struct CardKey {
    inner: Box<dyn Key>,
    is_spoilt: bool,
    names: [String; 2],
    bytes: u64,
    /// How many there are, and a token that each staged or parked witness holds.
    lanes: (usize, Arc<()>),
    cues: Arc<Cues>,
    used: Arc<AtomicU64>,
    deferred: Shelf<Left>,
}

impl CardKey {
    fn pass(&self, at: At, stalled: &mut dyn FnMut() -> Result<()>) -> Result<bool> {
        self.cues.pass(at, &[&self.names[0], &self.names[1]], stalled)
    }
}

impl Drop for CardKey {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, SeqCst);
    }
}

impl Key for CardKey {
    fn is_derived(&self) -> bool {
        self.inner.is_derived()
    }

    fn host_copy(&self) -> Option<Box<dyn Send + Sync>> {
        self.names[0].contains("warm").then(|| Box::new(()) as _)
    }

    fn whole_host_copy(&self, stop: &Stop) -> Result<Box<dyn Send + Sync>> {
        self.pass(At::Unload, &mut || stop.check()).map(|_| Box::new(()) as _)
    }

    fn stage(&self, witness: Witness) -> Result<Box<dyn Staged + '_>> {
        self.pass(At::Stage, &mut || Ok(()))?;
        // A cancelled job's lanes come back a moment after the state has counted them free.
        eventually("a lane is free", || Arc::strong_count(&self.lanes.1) <= self.lanes.0);
        Ok(Box::new((self, self.inner.stage(witness)?, self.lanes.1.clone())))
    }

    fn sweep(&self, deferred: Vec<Deferred>) -> Result<Box<dyn Staged<Vec<Sums>> + '_>> {
        assert!((1..=BATCH).contains(&deferred.len()));
        let deferred = deferred.into_iter().map(|claim| self.deferred.take(claim).unwrap()).collect();
        Ok(Box::new(Sweep { key: self, deferred, corrupt: false }))
    }
}

/// What a fake partition leaves: all its sums, and its lane.
type Left = (Sums, Arc<()>);

struct Sweep<'a> {
    key: &'a CardKey,
    deferred: Vec<Left>,
    corrupt: bool,
}

impl Staged<Vec<Sums>> for Sweep<'_> {
    fn run(&mut self, pause: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.key.pass(At::Sweep, pause).map(|corrupt| self.corrupt = corrupt)
    }

    fn finish(self: Box<Self>) -> Result<(Vec<Sums>, Vec<PhaseTime>)> {
        let sums = self.deferred.iter().map(|rest| spoilt(rest.0, self.corrupt));
        let duration = if self.key.names[0].starts_with("batched_slowly") { PATIENCE } else { Duration::ZERO };
        Ok((sums.collect(), vec![PhaseTime { phase: Phase::Stream, start: Instant::now(), duration }]))
    }
}

fn spoilt(sums: Sums, corrupt: bool) -> Sums {
    Sums { c: if corrupt { G1Projective::random(rand::thread_rng()) } else { sums.c }, ..sums }
}

impl Staged for (&CardKey, Box<dyn Staged + '_>, Arc<()>) {
    fn run(&mut self, pause: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.0.pass(At::Run, pause)?;
        self.1.run(pause)
    }

    fn finish(self: Box<Self>) -> Result<(Partial, Vec<PhaseTime>)> {
        let corrupt = self.0.pass(At::Collect, &mut || Ok(()))?;
        let (Partial { sums, .. }, times) = self.1.finish()?;
        let sums = spoilt(if self.0.is_spoilt { Sums { a: -sums.a, ..sums } } else { sums }, corrupt);
        if !self.0.names[0].starts_with("batched") {
            return Ok((Partial { sums, deferred: None }, times));
        }
        let (left, none): (Left, _) = ((sums, self.2), G1Projective::identity());
        Ok((
            Partial {
                sums: Sums { a: none, b: G2Projective::identity(), c: none },
                deferred: Some(self.0.deferred.put(left)),
            },
            times,
        ))
    }
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap().to_string_lossy().into_owned()
}

/// An act, and the visits at which it happens.
type Cue = (Act, Range<usize>);
