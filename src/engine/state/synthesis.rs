//! The steps of the synthesis threads.

use std::sync::Arc;
use std::time::Duration;

use super::State;
use crate::engine::jobs::Found;
use crate::engine::jobs::synthesis::{Cut, Piece, SpanTask};
use crate::engine::jobs::work::Work;
use crate::engine::key_cache::keys::RingMemory;
use crate::engine::key_cache::set::Slots;
use crate::engine::policy::order::Rank;
use crate::engine::policy::plan::Seat;
use crate::engine::sync::ring::Writer;
use crate::error::Result;

impl State {
    /// The best piece that a thread may take. `opened` is told of a partition whose synthesis this begins.
    pub fn next_piece(&mut self, seat: &Seat, mut opened: impl FnMut(&Work, usize)) -> Found<(Arc<Work>, Piece)> {
        self.synthesising[seat.number] = None;
        self.serial += 1;
        let neighbours = self.plan.synth.iter().filter(|other| other.node == seat.node);
        let lowest = neighbours.filter_map(|other| self.synthesising[other.number]).min();
        let admits = |rank: Rank| seat.duty.admits(rank.priority(), self.active_synth, lowest);
        let mut cause = None;
        for (rank, entry) in self.jobs.iter_mut().take_while(|&(rank, _)| admits(rank)) {
            let mut opened = |work: &Work, partition| {
                self.after.ring = true;
                opened(work, partition);
            };
            match entry.next_piece(&self.sets[entry.set()], seat.node, self.serial, &mut opened) {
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
        let cut = match cut {
            Ok(cut) => cut,
            Err(error) => {
                self.end(rank, Err(error));
                return;
            }
        };
        let slots = Slots { layout: cut.layout, is_single_span: cut.spans.len() == 1 };
        while let Some(entry) = self.jobs.get_mut(rank) {
            if self.sets[entry.set()].accommodate(slots) {
                return entry.set_cut(cut);
            }
            // The slots are too small for this job, so it moves to a successor with larger ones.
            self.sets[entry.set()].retire();
            self.rehome(rank);
        }
    }

    /// Ends a [`Piece::Check`].
    pub fn checked(&mut self, rank: Rank, result: Result<()>, cpu: Duration) {
        let Some(entry) = self.jobs.get_mut(rank) else { return };
        if let Err(error) = entry.checked(result, cpu) {
            self.end(rank, Err(error));
        } else if entry.has_passed_its_checks() {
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
        let Some(entry) = self.jobs.get_mut(rank).filter(|entry| entry.awaits(task)) else {
            // This may be the last handle on an evicted ring.
            self.after.trash.push(Box::new(result));
            return None;
        };
        let took = entry.written(task, result, cpu).map_err(|error| self.end(rank, Err(error))).ok()??;
        self.after.ring = true;
        Some(took)
    }
}
