//! Queues a partition's kernels piece by piece, and times the pieces by the card's own clock.

use std::time::Instant;

use super::{Event, Stream};
use crate::backend::contract::PhaseTime;
use crate::backend::fault::Result;
use crate::telemetry::phase::Phase;

/// The pieces of one run. The events are kept for the next.
#[derive(Default)]
pub struct Marks {
    events: Vec<[Event; 2]>,
    phases: Vec<Phase>,
    began: Option<Instant>,
}

impl Marks {
    /// The times of a run that has ended.
    pub fn times(&self) -> Result<Vec<PhaseTime>> {
        let Some(began) = self.began else { return Ok(Vec::new()) };
        let mut times: Vec<PhaseTime> = Vec::new();
        for (&phase, [start, end]) in self.phases.iter().zip(&self.events) {
            times.push(PhaseTime {
                phase,
                start: began + start.since(&self.events[0][0])?,
                duration: end.since(start)?,
            });
        }
        Ok(times)
    }
}

/// A run in progress.
pub struct Queue<'a> {
    stream: &'a Stream,
    marks: &'a mut Marks,
    pause: &'a mut dyn FnMut() -> Result<()>,
}

impl<'a> Queue<'a> {
    pub fn start(stream: &'a Stream, marks: &'a mut Marks, pause: &'a mut dyn FnMut() -> Result<()>) -> Self {
        marks.phases.clear();
        marks.began = None;
        Self { stream, marks, pause }
    }

    pub fn stream(&self) -> &'a Stream {
        self.stream
    }

    /// Queues a piece, then waits for the one before it and pauses. So the card always has work queued,
    /// and at most one piece of it when an urgent job is let in.
    pub fn piece<T>(&mut self, phase: Phase, launch: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        let launched = self.brief(phase, launch)?;
        if let Some(previous) = self.marks.phases.len().checked_sub(2) {
            self.marks.events[previous][1].wait()?;
        }
        (self.pause)().map(|()| launched)
    }

    /// Queues a piece that is over sooner than a thread wakes, and so waits for nothing.
    pub fn brief<T>(&mut self, phase: Phase, launch: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        let (index, card) = (self.marks.phases.len(), self.stream.card());
        if index == self.marks.events.len() {
            self.marks.events.push([Event::new(card)?, Event::new(card)?]);
        }
        self.marks.began.get_or_insert_with(Instant::now);
        self.marks.phases.push(phase);
        self.stream.record(&self.marks.events[index][0])?;
        let launched = launch(self.stream)?;
        self.stream.record(&self.marks.events[index][1]).map(|()| launched)
    }
}
