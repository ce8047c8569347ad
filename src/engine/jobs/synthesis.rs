//! A job's way through the synthesis threads: its checks, and then its partitions, span by span.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::work::Work;
use super::{Entry, Found};
use crate::engine::key_cache::keys::{NodeRing, RingMemory};
use crate::engine::key_cache::set::Set;
use crate::engine::sync::ring::{Filled, Writer};
use crate::error::{Error, Result};
use crate::r1cs::compiled::Shape;
use crate::r1cs::witness::{Layout, Span};
use crate::telemetry::timeline::Cause;

/// How a job's witnesses are cut for threads.
pub struct Cut {
    pub spans: Vec<Span>,
    pub layout: Layout,
}

pub(super) enum Cutting {
    Due,
    Begun,
    Done(Arc<Cut>),
}

/// Pieces that run side by side. What is wrong with the input is gathered from all of them before it is reported.
#[derive(Default)]
struct Tally {
    unfinished: usize,
    error: Option<Error>,
}

impl Tally {
    /// Counts a piece, and gives the error to fail with, once that is known.
    fn count(&mut self, error: Option<Error>) -> Option<Error> {
        self.unfinished -= 1;
        self.error = self.error.take().into_iter().chain(error).reduce(Error::merge);
        self.error.take_if(|error| self.unfinished == 0 || !error.is_bad_input())
    }
}

pub(super) struct Checks {
    untaken: Range<usize>,
    tally: Tally,
}

impl Checks {
    pub(super) fn new(pieces: usize) -> Self {
        Self { untaken: 0..pieces, tally: Tally { unfinished: pieces, error: None } }
    }

    pub(super) fn passed(&self) -> bool {
        self.tally.unfinished == 0
    }
}

/// A partition that is being written.
pub(super) struct Open {
    partition: usize,
    /// Tells it from an earlier attempt whose spans are still running.
    serial: u64,
    node: usize,
    began: Instant,
    untaken: VecDeque<(usize, Writer<RingMemory>)>,
    tally: Tally,
}

/// A partition that waits for a worker.
pub struct Ready {
    pub partition: usize,
    pub node: usize,
    pub slot: Filled<RingMemory>,
}

/// What a synthesis thread is to do for a job.
pub enum Piece {
    Cut(Shape),
    Check(usize),
    Span(SpanTask, Writer<RingMemory>),
}

pub struct SpanTask {
    pub partition: usize,
    pub span: usize,
    pub cut: Arc<Cut>,
    /// The node of the ring.
    pub node: usize,
    serial: u64,
}

impl Entry {
    /// The job's next piece for a thread on `node`. `serial` is for a partition that this may open.
    pub fn next_piece(
        &mut self,
        set: &Set,
        node: usize,
        serial: u64,
        opened: &mut dyn FnMut(&Work, usize),
    ) -> Found<Piece> {
        if let (Cutting::Due, Some(shape)) = (&self.cut, set.shape) {
            self.cut = Cutting::Begun;
            return Ok(Piece::Cut(shape));
        }
        if let Some(piece) = self.checks.untaken.next() {
            return Ok(Piece::Check(piece));
        }
        if !self.checks.passed() || (self.todo.is_empty() && self.open.is_empty()) {
            return Err(None);
        }
        let (Cutting::Done(cut), false) = (&self.cut, set.rings.is_empty() || set.is_draining()) else {
            return Err(set.obstacle());
        };
        let homeless = set.rings.iter().all(|ring| ring.node != node);
        let near = |ring_node: usize| homeless || ring_node == node;

        if !self.open.iter().any(|open| near(open.node) && !open.untaken.is_empty()) {
            let &partition = self.todo.first().ok_or(None)?;
            let (urgent, spans) = (self.work.ticket.rank.priority().is_urgent(), cut.spans.len());
            let reserve = |ring: &NodeRing| Some((ring.node, ring.ring.reserve(urgent, spans)?));
            let (node, writers) =
                set.rings.iter().filter(|ring| near(ring.node)).find_map(reserve).ok_or(Cause::RingFull)?;
            let (untaken, tally) =
                (writers.into_iter().enumerate().collect(), Tally { unfinished: spans, error: None });
            self.todo.remove(&partition);
            self.open.push(Open { partition, serial, node, began: Instant::now(), untaken, tally });
            self.started = true;
            opened(&self.work, partition);
        }
        let take = |open: &mut Open| {
            let (span, writer) = open.untaken.pop_front()?;
            let Open { partition, node, serial, .. } = *open;
            Some(Piece::Span(SpanTask { partition, span, cut: cut.clone(), node, serial }, writer))
        };
        self.open.iter_mut().filter(|open| near(open.node)).find_map(take).ok_or(None)
    }

    /// Ends a [`Piece::Cut`].
    pub fn set_cut(&mut self, cut: Cut) {
        self.cut = Cutting::Done(Arc::new(cut));
    }

    pub fn layout(&self) -> Option<Layout> {
        if let Cutting::Done(cut) = &self.cut { Some(cut.layout) } else { None }
    }

    pub fn has_passed_its_checks(&self) -> bool {
        self.checks.passed()
    }

    /// Ends a [`Piece::Check`]. The error is the job's.
    pub fn checked(&mut self, result: Result<()>, cpu: Duration) -> Result<()> {
        self.timings.synthesis_cpu += cpu;
        let now = Instant::now();
        self.clock.work.push(now - cpu..now);
        self.checks.tally.count(result.err()).map_or(Ok(()), Err)
    }

    /// Whether a span belongs to a partition that is still being written.
    pub fn awaits(&self, task: &SpanTask) -> bool {
        self.open.iter().any(|open| open.serial == task.serial)
    }

    /// Ends a [`Piece::Span`] that it awaits. If that completes its partition, tells how long all its spans took.
    pub fn written(
        &mut self,
        task: &SpanTask,
        result: Result<Writer<RingMemory>>,
        cpu: Duration,
    ) -> Result<Option<Duration>> {
        let Some(at) = self.open.iter().position(|open| open.serial == task.serial) else { return Ok(None) };
        self.timings.synthesis_cpu += cpu;
        self.open[at].tally.count(result.as_ref().err().cloned()).map_or(Ok(()), Err)?;
        let Some(slot) = result.ok().and_then(Writer::commit) else { return Ok(None) };
        let Open { partition, node, began, .. } = self.open.remove(at);
        self.ready.push(Ready { partition, node, slot });
        self.timings.synthesis += began.elapsed();
        self.clock.work.push(began..Instant::now());
        Ok(Some(began.elapsed()))
    }

    /// Takes the job's witnesses out of the rings, to be written again later. They may be slow to drop.
    pub fn recall(&mut self) -> Box<dyn Send> {
        self.todo.extend(self.open.iter().map(|open| open.partition));
        self.todo.extend(self.ready.iter().map(|ready| ready.partition));
        Box::new((std::mem::take(&mut self.open), std::mem::take(&mut self.ready)))
    }
}
