//! Keeps an engine fed, as a host would.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringprover::{Engine, Proof};

use crate::cli::input::InputFile;
use crate::cli::terminal::Bar;

/// One proof, timed from its input's bytes to the result.
pub struct Sample<'a> {
    pub input: &'a InputFile,
    pub is_urgent: bool,
    pub start: Instant,
    /// The part of the latency in which the bytes were parsed.
    pub parsing: Duration,
    pub latency: Duration,
    pub proof: Proof,
}

impl<'a> Sample<'a> {
    fn take(engine: &Engine, input: &'a InputFile, is_urgent: bool) -> Result<Self> {
        let start = Instant::now();
        let parsed = input.parse()?;
        let parsing = start.elapsed();
        let proof = engine.prove(parsed).with_context(|| format!("cannot prove {}", input.name()))?;
        Ok(Self { input, is_urgent, start, parsing, latency: start.elapsed(), proof })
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
        (0..self.count).map(|_| Sample::take(engine, self.input, true)).collect()
    }

    /// At random moments, whether or not the last one has been proved.
    fn at_random(self, engine: &Engine) -> Result<Vec<Sample<'a>>> {
        thread::scope(|scope| {
            let submit = |_| {
                thread::sleep(self.gap.mul_f64(2.0 * rand::random::<f64>()));
                scope.spawn(move || Sample::take(engine, self.input, true))
            };
            let calls: Vec<_> = (0..self.count).map(submit).collect();
            calls.into_iter().map(join).collect()
        })
    }
}

/// The work of one run.
pub struct Load<'a> {
    pub inputs: &'a [InputFile],
    pub proofs: usize,
    pub urgent: Option<Urgent<'a>>,
}

impl<'a> Load<'a> {
    /// The counted proofs in the order of their inputs, and then the urgent ones.
    pub fn run(&self, engine: &Engine, in_flight: usize, label: &str) -> Result<Vec<Sample<'a>>> {
        let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let (has_failed, awaits_urgent) = (AtomicBool::new(false), AtomicBool::new(self.urgent.is_some()));
        let bar = Bar::new(label);
        let claim = || {
            let wanted = |index| index < self.proofs || awaits_urgent.load(SeqCst);
            next.fetch_update(SeqCst, SeqCst, |index| (wanted(index) && !has_failed.load(SeqCst)).then_some(index + 1))
                .ok()
        };
        let prove = |index: usize| {
            let sample = Sample::take(engine, &self.inputs[index % self.inputs.len()], false);
            has_failed.fetch_or(sample.is_err(), SeqCst);
            bar.report(label, done.fetch_add(1, SeqCst) as u64 + 1, self.proofs as u64);
            Ok((index, sample?))
        };
        thread::scope(|scope| {
            let caller = || std::iter::from_fn(claim).map(prove).collect::<Result<Vec<_>>>();
            let callers: Vec<_> = (0..in_flight).map(|_| scope.spawn(caller)).collect();
            let is_under_way =
                || done.load(SeqCst) > 0 || engine.status().devices.iter().any(|device| device.job.is_some());
            while self.urgent.is_some() && !is_under_way() {
                thread::sleep(Duration::from_millis(10));
            }
            let urgent = self.urgent.map(|urgent| urgent.at_random(engine)).transpose();
            awaits_urgent.store(false, SeqCst);

            let counted: Vec<_> = callers.into_iter().map(join).collect::<Result<_>>()?;
            let mut counted: Vec<_> = counted.into_iter().flatten().collect();
            counted.sort_by_key(|(index, _)| *index);
            Ok(counted.into_iter().map(|(_, sample)| sample).chain(urgent?.unwrap_or_default()).collect())
        })
    }
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
