//! Queues a run's kernels piece by piece. It times the pieces by the card's own clock, and collects their results.

pub mod results;

use std::sync::Arc;
use std::time::Instant;

use self::results::{Pending, Results};
use super::driver::{Card, DevicePtr, Event, Stream};
use super::kernels::curve::{Curve, Point};
use crate::backend::contract::PhaseTime;
use crate::backend::fault::Result;
use crate::telemetry::phase::Phase;

/// What one run leaves. Its events and its buffer are kept for the next.
pub struct Ledger {
    events: Vec<[Event; 2]>,
    phases: Vec<Phase>,
    began: Option<Instant>,
    pub results: Results,
}

impl Ledger {
    pub fn new(card: &Arc<Card>) -> Result<Self> {
        Ok(Self { events: Vec::new(), phases: Vec::new(), began: None, results: Results::new(card)? })
    }

    /// The times of a run that has ended.
    pub fn times(&self) -> Result<Vec<PhaseTime>> {
        let Some(began) = self.began else { return Ok(Vec::new()) };
        let time = |(&phase, [start, end]): (&Phase, &[Event; 2])| {
            Ok(PhaseTime { phase, start: began + start.since(&self.events[0][0])?, duration: end.since(start)? })
        };
        self.phases.iter().zip(&self.events).map(time).collect()
    }
}

/// A run in progress.
pub struct Queue<'a> {
    stream: &'a Stream,
    ledger: &'a mut Ledger,
    pause: &'a mut dyn FnMut() -> Result<()>,
}

impl<'a> Queue<'a> {
    pub fn start(stream: &'a Stream, ledger: &'a mut Ledger, pause: &'a mut dyn FnMut() -> Result<()>) -> Self {
        ledger.phases.clear();
        ledger.began = None;
        ledger.results.clear();
        Self { stream, ledger, pause }
    }

    pub fn stream(&self) -> &'a Stream {
        self.stream
    }

    /// Queues a piece, then waits for the one before it and pauses. So the card always has work queued,
    /// and at most one piece of it when an urgent job is let in.
    pub fn piece<T>(&mut self, phase: Phase, launch: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        let launched = self.brief(phase, launch)?;
        if let Some(previous) = self.ledger.phases.len().checked_sub(2) {
            self.ledger.events[previous][1].wait()?;
        }
        (self.pause)().map(|()| launched)
    }

    /// Queues a piece that is over sooner than a thread wakes, and so waits for nothing.
    pub fn brief<T>(&mut self, phase: Phase, launch: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        let (index, card) = (self.ledger.phases.len(), self.stream.card());
        if index == self.ledger.events.len() {
            self.ledger.events.push([Event::new(card)?, Event::new(card)?]);
        }
        self.ledger.began.get_or_insert_with(Instant::now);
        self.ledger.phases.push(phase);
        self.stream.record(&self.ledger.events[index][0])?;
        let launched = launch(self.stream)?;
        self.stream.record(&self.ledger.events[index][1]).map(|()| launched)
    }

    /// Queues the collecting of `count` points, and tells where the first will be among the results.
    pub fn collect<G: Curve>(&mut self, points: DevicePtr<Point<G>>, count: usize) -> Result<Pending<G>> {
        self.ledger.results.collect(self.stream, points, count)
    }
}
