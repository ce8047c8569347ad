//! Turns on one card.
//!
//! One partition's kernels run at a time. Between its phases, the holder offers the card to a waiter of a
//! higher priority. A key has one working space, so while a partition is paused, no other of its key runs.
//! It has the priority of the best that it so holds up.

use std::cmp::Reverse;

use crate::sync::{Condvar, Mutex, MutexGuard, wait};

/// What a partition brings to the interlock.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// Higher goes first. Equals go in the order of their arrival.
    pub priority: u8,
    /// Names the working space.
    pub key: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    claim: Claim,
    ticket: u64,
}

#[derive(Default)]
struct Turns {
    holder: Option<u64>,
    waiting: Vec<Entry>,
    /// Those that lent the card, by ascending priority.
    paused: Vec<Entry>,
    tickets: u64,
}

impl Turns {
    /// Names the next holder. The choice is made here, and not by whichever thread wakes first.
    fn pass_on(&mut self) {
        // A waiter of the paused key is among those held up, so it never passes.
        let passes = |claim: Claim, paused: Claim| {
            let held_up = self.waiting.iter().map(|entry| entry.claim).filter(|other| other.key == paused.key);
            held_up.chain([paused]).all(|other| claim.priority > other.priority)
        };
        let may_run = |claim: Claim| self.paused.iter().all(|paused| passes(claim, paused.claim));
        let best = (self.waiting.iter().enumerate())
            .filter(|(_, entry)| may_run(entry.claim))
            .max_by_key(|(_, entry)| (entry.claim.priority, Reverse(entry.ticket)));
        let next = match best {
            Some((at, _)) => Some(self.waiting.swap_remove(at)),
            None => self.paused.pop(),
        };
        self.holder = next.map(|entry| entry.ticket);
    }
}

/// Admits one worker's kernels at a time.
#[derive(Default)]
pub struct Interlock {
    turns: Mutex<Turns>,
    passed: Condvar,
}

impl Interlock {
    /// Waits for a turn.
    pub fn acquire(&self, claim: Claim) -> Turn<'_> {
        let mut turns = self.turns.lock();
        turns.tickets += 1;
        let entry = Entry { claim, ticket: turns.tickets };
        turns.waiting.push(entry);
        if turns.holder.is_none() {
            turns.pass_on();
        }
        self.await_turn(turns, entry);
        Turn { interlock: self, entry }
    }

    /// How many wait for their first turn.
    #[cfg(test)]
    pub fn waiting(&self) -> usize {
        self.turns.lock().waiting.len()
    }

    fn await_turn(&self, mut turns: MutexGuard<'_, Turns>, entry: Entry) {
        while turns.holder != Some(entry.ticket) {
            turns = wait(&self.passed, turns);
        }
    }
}

/// The right to run kernels, until it is dropped.
pub struct Turn<'a> {
    interlock: &'a Interlock,
    entry: Entry,
}

impl Turn<'_> {
    /// What it was acquired with.
    pub fn claim(&self) -> Claim {
        self.entry.claim
    }

    /// Lets more urgent partitions of other keys run first. Tells whether there were any.
    pub fn offer(&mut self) -> bool {
        let mut turns = self.interlock.turns.lock();
        turns.paused.push(self.entry);
        turns.pass_on();
        let lent = turns.holder != Some(self.entry.ticket);
        if lent {
            self.interlock.passed.notify_all();
            self.interlock.await_turn(turns, self.entry);
        }
        lent
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.interlock.turns.lock().pass_on();
        self.interlock.passed.notify_all();
    }
}
