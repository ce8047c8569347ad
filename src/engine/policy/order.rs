//! Which job is next, and which thread may take it.

use std::cmp::Reverse;

use super::priority::Priority;

/// A job's place in line. The least is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(Reverse<Priority>, u64);

impl Rank {
    /// The place of the engine's `serial`th request.
    pub fn new(priority: Priority, serial: u64) -> Self {
        Self(Reverse(priority), serial)
    }

    pub fn priority(self) -> Priority {
        self.0.0
    }
}

/// What a thread is there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// Any work. The number is its place among its peers, of which the first few are active.
    Ordinary(usize),
    /// Kept free for work of this priority or above, so that such work never waits for a thread. Each
    /// urgent priority has its own, or a WindowPoSt could occupy the one that a WinningPoSt needs.
    Spare(Priority),
}

impl Duty {
    /// Whether the thread may take work of `priority`, given how many of its peers are `active`, and the
    /// lowest priority that is holding them all up, if they are all busy.
    pub fn admits(self, priority: Priority, active: usize, blocked_by: Option<Priority>) -> bool {
        match self {
            Self::Ordinary(place) => place < active,
            Self::Spare(floor) => priority >= floor && blocked_by.is_some_and(|lowest| lowest < priority),
        }
    }
}

/// Whether a device that holds `own` partitions should leave the next to one of `others` that could run it.
/// This spreads a proof over all cards before any card takes a second partition.
pub fn defers(own: usize, others: impl IntoIterator<Item = usize>, workers: usize) -> bool {
    others.into_iter().any(|held| held < own.min(workers))
}

#[cfg(test)]
mod tests {
    use super::Duty::{Ordinary, Spare};
    use super::Priority::{Critical, High, Low, Normal};
    use super::*;

    #[test]
    fn priority_comes_first_and_then_arrival() {
        let sorted = [(Critical, 9), (High, 3), (High, 4), (Normal, 0), (Low, 1)];
        assert!(sorted.map(|(priority, serial)| Rank::new(priority, serial)).is_sorted());
    }

    #[test]
    fn a_spare_thread_only_takes_what_lesser_work_holds_up() {
        assert!(Spare(High).admits(High, 2, Some(Normal)) && Spare(Critical).admits(Critical, 2, Some(High)));
        assert!(!Spare(High).admits(High, 2, Some(High)) && !Spare(High).admits(Critical, 2, None));
        assert!(!Spare(Critical).admits(High, 2, Some(Low)) && !Spare(High).admits(Normal, 2, Some(Low)));
        assert!(Ordinary(1).admits(Low, 2, None) && !Ordinary(1).admits(Critical, 1, Some(Low)));
    }

    #[test]
    fn a_device_defers_only_to_one_that_is_less_busy_and_has_a_free_worker() {
        assert!(defers(1, [2, 0], 2) && !defers(1, [1], 2) && !defers(0, [0], 2) && !defers(3, [2], 2));
    }
}
