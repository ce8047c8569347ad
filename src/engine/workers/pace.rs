//! Estimates how far a partition's arithmetic has come, from how often it has paused.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::jobs::work::{Ticket, WITNESS_SHARE};
use crate::error::Result;

/// Until a key has run once, this many more pauses are always expected.
const GUESS: u32 = 16;

pub struct Pace<'a> {
    ticket: &'a Ticket,
    /// The pauses of the key's last whole run, or 0.
    usual: &'a AtomicU32,
    pauses: Cell<u32>,
    share: Cell<f64>,
}

impl<'a> Pace<'a> {
    pub fn new(ticket: &'a Ticket, usual: &'a AtomicU32) -> Self {
        Self { ticket, usual, pauses: Cell::new(0), share: Cell::new(0.0) }
    }

    /// Counts a pause, and fails if the job has ended.
    pub fn pause(&self) -> Result<()> {
        let pauses = self.pauses.replace(self.pauses.get() + 1);
        let expected = Some(self.usual.load(Relaxed)).filter(|&usual| usual > 0).unwrap_or(pauses + GUESS);
        self.reach(f64::from(pauses) / f64::from(expected));
        self.ticket.still_wanted()
    }

    pub fn end(self) {
        self.reach(1.0);
        if self.pauses.get() > 0 {
            self.usual.store(self.pauses.get(), Relaxed);
        }
    }

    fn reach(&self, share: f64) {
        let share = share.clamp(self.share.get(), 1.0);
        self.ticket.advance((share - self.share.replace(share)) * (1.0 - WITNESS_SHARE));
    }
}
