//! Turns on one card.
//!
//! One partition's kernels run at a time. Between its phases, the holder offers the card to a waiter of a
//! higher priority. A key has one working space, so while a partition is paused, no other of its key runs.
//! It has the priority of the best that it so holds up.

use std::cmp::Reverse;

use super::locks::{Condvar, Mutex, MutexGuard, wait};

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
    /// Those that lent the card. Of equals, the last resumes first.
    paused: Vec<Entry>,
    tickets: u64,
}

impl Turns {
    /// A paused partition's own priority, or that of the best which waits for its working space.
    fn inherited(&self, paused: Claim) -> u8 {
        let held_up = self.waiting.iter().filter(|entry| entry.claim.key == paused.key);
        held_up.map(|entry| entry.claim.priority).fold(paused.priority, u8::max)
    }

    /// Names the next holder. The choice is made here, and not by whichever thread wakes first.
    fn pass_on(&mut self) {
        let paused = self.paused.iter().enumerate().map(|(at, entry)| (self.inherited(entry.claim), at)).max();
        // No waiter is above a paused partition of its own key.
        let best = (self.waiting.iter().enumerate())
            .filter(|(_, entry)| paused.is_none_or(|(priority, _)| entry.claim.priority > priority))
            .max_by_key(|(_, entry)| (entry.claim.priority, Reverse(entry.ticket)));
        let next = match best {
            Some((at, _)) => Some(self.waiting.swap_remove(at)),
            None => paused.map(|(_, at)| self.paused.remove(at)),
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
            turns = wait(&self.passed, turns, None);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_urgent_waiter_resumes_the_partition_that_holds_it_up() {
        let entry = |(priority, key)| Entry { claim: Claim { priority, key }, ticket: priority.into() };
        let (paused, waiting) = ([(0, 7), (1, 8)].map(entry).into(), [(2, 9), (3, 7)].map(entry).into());
        let mut turns = Turns { paused, waiting, ..Turns::default() };
        let mut next = || {
            turns.pass_on();
            turns.holder
        };
        assert_eq!([(); 5].map(|()| next()), [Some(0), Some(3), Some(2), Some(1), None]);
    }
}
