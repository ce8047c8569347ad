//! The memory of a key that its runs take in turn: a lane for each witness, and one working space.

use crossbeam::channel::Sender;
use memmap2::MmapMut;

use super::driver::queue::Marks;
use super::driver::{Buffer, Pinned, Space, Stream};
use super::kernels::witness::Room;
use super::msm::results::Results;
use super::padding::KnownSums;
use super::plan::memory::MemoryPlan;
use super::postponed::Debt;
use super::quotient::Vectors;
use super::stream::courier::Courier;

/// What one staged witness holds.
pub struct Lane {
    pub room: Room,
    pub results: Results,
    pub copies: Stream,
    pub marks: Marks,
}

/// A partition that waits for a sweep, perhaps with its quotient.
pub struct Parked {
    pub held: Borrowed,
    pub debt: Option<Debt>,
}

/// A lane, until it is dropped.
pub struct Borrowed(pub Option<Lane>, pub Sender<Lane>);

impl Borrowed {
    pub fn lane(&mut self) -> &mut Lane {
        self.0.as_mut().expect("the lane is there until the drop")
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if let Some(lane) = self.0.take() {
            let _ = self.1.send(lane);
        }
    }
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
