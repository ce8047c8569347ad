//! The steps of the synthesis threads: a job's checks, and then its partitions, span by span.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{After, Entry, Found, NodeRing, RingMemory, Set, State};
use crate::engine::jobs::work::Work;
use crate::engine::policy::order::Rank;
use crate::engine::policy::plan::Seat;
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

/// Pieces that run side by side. Bad sectors are gathered from all of them before any is reported.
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
        self.error.take_if(|error| self.unfinished == 0 || !matches!(error, Error::BadSectors { .. }))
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
    pub partition: usize,
    /// Tells it from an earlier attempt whose spans are still running.
    serial: u64,
    node: usize,
    began: Instant,
    untaken: VecDeque<(usize, Writer<RingMemory>)>,
    tally: Tally,
}

/// A partition that waits for a worker.
pub(super) struct Ready {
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
    /// Takes the job's witnesses out of the rings, to be written again later.
    pub(super) fn recall(&mut self, after: &mut After) {
        let (open, ready) = (std::mem::take(&mut self.open), std::mem::take(&mut self.ready));
        self.todo.extend(open.iter().map(|open| open.partition).chain(ready.iter().map(|ready| ready.partition)));
        after.trash.push(Box::new((open, ready)));
    }

    /// Forgets all that ties the job to its set.
    pub(super) fn restart(&mut self, after: &mut After) {
        self.recall(after);
        self.failures.clear();
        self.cut = Cutting::Due;
    }

    /// The job's next piece for a thread on `node`. `serial` is for a partition that this may open.
    fn next_piece(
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
        let (Cutting::Done(cut), false) = (&self.cut, set.rings.is_empty() || set.draining) else {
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
            if !std::mem::replace(&mut self.started, true) {
                self.timings.queued = self.work.ticket.submitted.elapsed();
            }
            opened(&self.work, partition);
        }
        let take = |open: &mut Open| {
            let (span, writer) = open.untaken.pop_front()?;
            let Open { partition, node, serial, .. } = *open;
            Some(Piece::Span(SpanTask { partition, span, cut: cut.clone(), node, serial }, writer))
        };
        self.open.iter_mut().filter(|open| near(open.node)).find_map(take).ok_or(None)
    }
}

impl State {
    /// The best piece that a thread may take. `opened` is told of a partition whose synthesis this begins.
    pub fn next_piece(&mut self, seat: &Seat, mut opened: impl FnMut(&Work, usize)) -> Found<(Arc<Work>, Piece)> {
        self.synthesising[seat.number] = None;
        let serial = self.next_serial();
        let neighbours = self.plan.synth.iter().filter(|other| other.node == seat.node);
        let lowest = neighbours.filter_map(|other| self.synthesising[other.number]).min();
        let mut cause = None;
        for (rank, entry) in &mut self.jobs {
            if !seat.duty.admits(rank.priority(), self.active_synth, lowest) {
                break;
            }
            let mut opened = |work: &Work, partition| {
                self.after.ring = true;
                opened(work, partition);
            };
            match entry.next_piece(&self.sets[&entry.set], seat.node, serial, &mut opened) {
                Ok(piece) => {
                    self.synthesising[seat.number] = Some(rank.priority());
                    return Ok((entry.work.clone(), piece));
                }
                Err(found) => cause = cause.or(found),
            }
        }
        Err(cause)
    }

    /// Ends a [`Piece::Cut`].
    pub fn cut(&mut self, rank: Rank, cut: Result<Cut>) {
        let Some(id) = self.jobs.get(&rank).map(|entry| entry.set) else { return };
        let cut = match cut {
            Ok(cut) => Arc::new(cut),
            Err(error) => {
                self.end(rank, Err(error));
                return;
            }
        };
        let mut home = id;
        while !self.set(home).accommodate(cut.layout) {
            // The slots are too small for this job, so it moves to a successor with larger ones.
            let set = self.set(home);
            set.current = false;
            let wanted = set.wanted.clone();
            self.leave(home, rank, false);
            home = self.join(wanted, rank);
        }
        self.set(home).single_span = cut.spans.len() == 1;
        self.jobs.entry(rank).and_modify(|entry| (entry.set, entry.cut) = (home, Cutting::Done(cut)));
    }

    /// Ends a [`Piece::Check`].
    pub fn checked(&mut self, rank: Rank, result: Result<()>, cpu: Duration) {
        let Some(entry) = self.jobs.get_mut(&rank) else { return };
        entry.timings.synthesis_cpu += cpu;
        if let Some(error) = entry.checks.tally.count(result.err()) {
            self.end(rank, Err(error));
        } else if entry.checks.passed() {
            self.after.ring = true;
            self.fail_if_doomed(rank);
        }
    }

    /// Ends a [`Piece::Span`]. If that completes its partition, tells how long all its spans took.
    pub fn written(
        &mut self,
        rank: Rank,
        task: &SpanTask,
        result: Result<Writer<RingMemory>>,
        cpu: Duration,
    ) -> Option<Duration> {
        let entry = self.jobs.get_mut(&rank);
        let found =
            entry.and_then(|entry| Some((entry.open.iter().position(|open| open.serial == task.serial)?, entry)));
        let Some((at, entry)) = found else {
            // This may be the last handle on an evicted ring.
            self.after.trash.push(Box::new(result));
            return None;
        };
        entry.timings.synthesis_cpu += cpu;
        if let Some(error) = entry.open[at].tally.count(result.as_ref().err().cloned()) {
            self.end(rank, Err(error));
            return None;
        }
        let slot = result.ok()?.commit()?;
        let Open { partition, node, began, .. } = entry.open.remove(at);
        entry.ready.push(Ready { partition, node, slot });
        let took = began.elapsed();
        entry.timings.synthesis += took;
        self.after.ring = true;
        Some(took)
    }
}
