//! The memory of a key that its runs take in turn: a lane for each witness, and one working space.

use memmap2::MmapMut;

use super::driver::{Buffer, Pinned, Space, Stream};
use super::kernels::witness::Room;
use super::padding::KnownSums;
use super::plan::memory::MemoryPlan;
use super::postponed::Debt;
use super::queue::Ledger;
use super::quotient::Vectors;
use super::stream::courier::Courier;
use crate::backend::lanes::Lent;

/// What one staged witness holds.
pub struct Lane {
    pub room: Room,
    pub copies: Stream,
    pub ledger: Ledger,
}

/// A partition that waits for a sweep, perhaps with its quotient.
pub struct Parked {
    pub held: Lent<Lane>,
    pub debt: Option<Debt>,
}

/// What one run at a time has.
pub struct Working {
    pub buffer: Buffer,
    /// If some points are streamed.
    pub courier: Option<Courier>,
    /// The second vector, if the card has no room for it.
    pub spill: Option<Pinned<MmapMut>>,
    pub padding_sums: KnownSums,
}

impl Working {
    pub fn vectors(&mut self, plan: &MemoryPlan) -> Vectors<'_> {
        match &mut self.spill {
            Some(host) => Vectors::One(self.buffer.at(0), host.bytes(), self.buffer.rest(plan.vector)),
            None => vectors_in(*self.buffer, plan),
        }
    }
}

/// For a plan that has two or three on the card.
pub fn vectors_in(space: Space, plan: &MemoryPlan) -> Vectors<'static> {
    let vector = |index: usize| space.at(index * plan.vector);
    if plan.choice.vectors == 2 {
        return Vectors::Two([0, 1].map(vector));
    }
    Vectors::Three([0, 1, 2].map(vector), [0, 1].map(|index| vector(3).cast().after(index * plan.vector / 32)))
}
