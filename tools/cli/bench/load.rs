//! Keeps an engine fed, as a host would.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use itertools::Itertools;
use parking_lot::Mutex;
use ringprover::internal::joined;
use ringprover::{Engine, Proof};

use crate::cli::input::InputFile;
use crate::cli::terminal::Bar;

/// Why a proof is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Counted,
    Urgent,
    Deadline,
}

/// One proof, timed from its input's bytes to the result.
pub struct Sample<'a> {
    pub input: &'a InputFile,
    pub role: Role,
    pub start: Instant,
    /// The part of the latency in which the bytes were parsed.
    pub parsing: Duration,
    pub latency: Duration,
    pub proof: Proof,
}

impl<'a> Sample<'a> {
    fn take(engine: &Engine, input: &'a InputFile, role: Role) -> Result<Self> {
        let start = Instant::now();
        let parsed = input.parse()?;
        let parsing = start.elapsed();
        let proof = engine.prove(parsed).with_context(|| format!("cannot prove {}", input.name()))?;
        Ok(Self { input, role, start, parsing, latency: start.elapsed(), proof })
    }
}

/// Work that must not wait for the rest.
#[derive(Clone, Copy)]
pub struct Urgent<'a> {
    pub input: &'a InputFile,
    pub count: usize,
    pub gap: Duration,
}

impl<'a> Urgent<'a> {
    /// One after the other, with nothing else to do. The first is counted too: an operator's would be.
    pub fn on_idle(self, engine: &Engine) -> Result<Vec<Sample<'a>>> {
        (0..self.count).map(|_| Sample::take(engine, self.input, Role::Urgent)).collect()
    }

    /// At random moments, whether or not the last one has been proved.
    fn at_random(self, engine: &Engine) -> Result<Vec<Sample<'a>>> {
        thread::scope(|scope| {
            let submit = |_| {
                thread::sleep(self.gap.mul_f64(2.0 * rand::random::<f64>()));
                scope.spawn(move || Sample::take(engine, self.input, Role::Urgent))
            };
            let calls: Vec<_> = (0..self.count).map(submit).collect();
            calls.into_iter().map(|thread| joined(thread.join())).collect()
        })
    }
}

/// WindowPoSt's deadlines: several partitions that arrive together.
#[derive(Clone, Copy)]
pub struct Deadlines<'a> {
    pub input: &'a InputFile,
    pub count: usize,
    pub partitions: usize,
    /// Before each one, from the end of the last.
    pub gap: Duration,
}

impl<'a> Deadlines<'a> {
    pub fn one(self, engine: &Engine) -> Result<Vec<Sample<'a>>> {
        thread::scope(|scope| {
            let submit = |_| scope.spawn(move || Sample::take(engine, self.input, Role::Deadline));
            let calls: Vec<_> = (0..self.partitions).map(submit).collect();
            calls.into_iter().map(|thread| joined(thread.join())).collect()
        })
    }

    fn all(self, engine: &Engine) -> Result<Vec<Sample<'a>>> {
        let mut samples = Vec::new();
        for _ in 0..self.count {
            thread::sleep(self.gap);
            samples.extend(self.one(engine)?);
        }
        Ok(samples)
    }
}

/// The work of one run.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub inputs: &'a [InputFile],
    pub proofs: usize,
    pub urgent: Option<Urgent<'a>>,
    pub deadlines: Option<Deadlines<'a>>,
    /// The counted proofs of all runs by their numbers, as they end, so that a failure loses none.
    pub finished: &'a Mutex<BTreeMap<usize, Vec<u8>>>,
}

impl<'a> Load<'a> {
    /// The counted proofs in the order of their inputs, and then the others.
    pub fn run(&self, engine: &Engine, in_flight: usize, label: &str) -> Result<Vec<Sample<'a>>> {
        let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let has_others = self.urgent.is_some() || self.deadlines.is_some();
        let (has_failed, awaits_others) = (AtomicBool::new(false), AtomicBool::new(has_others));
        let (bar, earlier) = (Bar::new(label), self.finished.lock().len());
        let claim = || {
            let wanted = |index| index < self.proofs || awaits_others.load(SeqCst);
            next.fetch_update(SeqCst, SeqCst, |index| (wanted(index) && !has_failed.load(SeqCst)).then_some(index + 1))
                .ok()
        };
        let prove = |index: usize| {
            let sample = Sample::take(engine, &self.inputs[index % self.inputs.len()], Role::Counted);
            has_failed.fetch_or(sample.is_err(), SeqCst);
            bar.report(label, done.fetch_add(1, SeqCst) as u64 + 1, self.proofs as u64);
            let sample = sample?;
            self.finished.lock().insert(earlier + index, sample.proof.bytes().to_vec());
            Ok((index, sample))
        };
        thread::scope(|scope| {
            let caller = || std::iter::from_fn(claim).map(prove).collect::<Result<Vec<_>>>();
            let callers: Vec<_> = (0..in_flight).map(|_| scope.spawn(caller)).collect();
            let is_under_way =
                || done.load(SeqCst) > 0 || engine.status().devices.iter().any(|device| device.job.is_some());
            while has_others && !is_under_way() {
                thread::sleep(Duration::from_millis(10));
            }
            let deadlines = self.deadlines.map(|deadlines| scope.spawn(move || deadlines.all(engine)));
            let urgent = self.urgent.map(|urgent| urgent.at_random(engine)).transpose();
            let deadlines = deadlines.map(|thread| joined(thread.join())).transpose();
            awaits_others.store(false, SeqCst);

            let counted: Vec<_> = callers.into_iter().map(|thread| joined(thread.join())).collect::<Result<_>>()?;
            let counted = counted.into_iter().flatten().sorted_by_key(|(index, _)| *index);
            let others = [urgent?, deadlines?].into_iter().flatten().flatten();
            Ok(counted.map(|(_, sample)| sample).chain(others).collect())
        })
    }
}
