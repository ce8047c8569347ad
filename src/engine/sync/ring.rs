//! Slot ownership. A slot is free, then written by several threads at once, then read by one.
//!
//! The types allow no other order: [`Ring::reserve`] gives a [`Writer`] for each piece, the last of them to
//! [`commit`](Writer::commit) gets the [`Filled`] slot, and dropping every handle frees it.

use super::bell::Bell;
use super::locks::{Arc, Mutex};

/// A fixed number of equal slots in `M`, which are taken and given back in any order.
pub struct Ring<M>(Arc<Slots<M>>);

struct Slots<M> {
    memory: M,
    /// How many slots ordinary work must leave alone.
    kept: usize,
    count: usize,
    free: Mutex<Free>,
    freed: Arc<Bell>,
}

struct Free {
    /// The latest freed is last, and is used first, while it may still be in a cache.
    slots: Vec<usize>,
    /// The slots that ordinary work holds.
    ordinary: usize,
}

impl<M> Ring<M> {
    /// `ordinary` slots for any work and `kept` more for urgent work. `freed` rings when one comes back.
    pub fn new(memory: M, ordinary: usize, kept: usize, freed: Arc<Bell>) -> Self {
        let count = ordinary + kept;
        let free = Mutex::new(Free { slots: (0..count).rev().collect(), ordinary: 0 });
        Self(Arc::new(Slots { memory, kept, count, free, freed }))
    }

    /// Takes a slot that is to be written in `pieces` pieces, at least one, unless the ring is full.
    pub fn reserve(&self, urgent: bool, pieces: usize) -> Option<Vec<Writer<M>>> {
        let mut free = self.0.free.lock();
        if !urgent && free.ordinary + self.0.kept == self.0.count {
            return None;
        }
        let index = free.slots.pop()?;
        free.ordinary += usize::from(!urgent);
        drop(free);
        let lease = Arc::new(Lease { slots: self.0.clone(), index, urgent, unwritten: Mutex::new(pieces) });
        Some((0..pieces).map(|_| Writer(lease.clone())).collect())
    }

    /// The free slots, and all of them.
    pub fn occupancy(&self) -> (usize, usize) {
        (self.0.free.lock().slots.len(), self.0.count)
    }
}

struct Lease<M> {
    slots: Arc<Slots<M>>,
    index: usize,
    urgent: bool,
    /// Taking this lock also publishes each writer's stores to the last of them.
    unwritten: Mutex<usize>,
}

impl<M> Drop for Lease<M> {
    fn drop(&mut self) {
        let mut free = self.slots.free.lock();
        free.slots.push(self.index);
        free.ordinary -= usize::from(!self.urgent);
        drop(free);
        self.slots.freed.ring();
    }
}

/// The right to write one piece of a slot. If it is dropped, the slot is never read.
pub struct Writer<M>(Arc<Lease<M>>);

impl<M> Writer<M> {
    /// The ring's memory, and this slot's position in it.
    pub fn slot(&self) -> (&M, usize) {
        (&self.0.slots.memory, self.0.index)
    }

    /// Declares the piece written. The last piece gives the slot to its reader.
    pub fn commit(self) -> Option<Filled<M>> {
        let mut unwritten = self.0.unwritten.lock();
        *unwritten -= 1;
        let last = *unwritten == 0;
        drop(unwritten);
        last.then(|| Filled(self.0))
    }
}

/// A slot of which every piece has been written.
pub struct Filled<M>(Arc<Lease<M>>);

impl<M> Filled<M> {
    /// The ring's memory, and this slot's position in it.
    pub fn slot(&self) -> (&M, usize) {
        (&self.0.slots.memory, self.0.index)
    }
}
