//! When a card sweeps the lists for the partitions that are parked on it.
//!
//! A partition's own work runs as soon as its witness is there, unless its key postpones that to the sweep, which
//! alone is shared. That comes when a job has nothing more to add, so a lone or an urgent proof waits for nothing.

use std::time::Duration;

use super::order::Rank;
use super::priority::Priority;

/// One job of a set, as one card sees it.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub rank: Rank,
    pub parked: usize,
    /// The partitions that may yet be parked there.
    pub coming: usize,
}

/// One key on one card.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The most partitions in a sweep.
    pub batch: usize,
    /// Whether parked partitions hold every lane.
    pub is_full: bool,
    /// Whether a sweep has been [bound by the bus](is_bus_bound).
    pub is_bus_bound: bool,
}

/// Whether a sweep waited so long for its points that sharing it among two jobs pays for delaying the first.
/// `kernels` is all the card's work on the batch.
pub fn is_bus_bound(waited: Duration, kernels: Duration) -> bool {
    waited > kernels / 10
}

/// When a key that streams its lists must leave the card, so many parked partitions are rather run again later, since
/// their sweep would take longer. Postponed ones have cost nothing, and do not count.
pub const MOST_GIVEN_UP: usize = 2;

/// The priority whose partitions are to be swept now, and the rank at which that competes for a worker.
/// Priorities never share a sweep. `members` are in the order of their ranks.
pub fn due(members: &[Member], capacity: Capacity) -> Option<(Priority, Rank)> {
    let groups = || members.chunk_by(|a, b| a.rank.priority() == b.rank.priority());
    let parked = |group: &[Member]| group.iter().map(|member| member.parked).sum::<usize>();
    let is_due = |group: &&[Member]| {
        let complete = group.iter().filter(|member| member.parked > 0 && member.coming == 0).count();
        let second = group.iter().find(|member| member.coming > 0);
        let joins =
            |second: &Member| !second.rank.priority().is_urgent() && parked(group) + second.coming <= capacity.batch;
        let waits = complete == 1 && capacity.is_bus_bound && second.is_some_and(joins);
        parked(group) >= capacity.batch || (complete > 0 && !waits)
    };
    if let Some(group) = groups().find(is_due) {
        return Some((group[0].rank.priority(), group[0].rank));
    }
    // The lanes are freed on behalf of whichever job needs them most.
    let fullest = groups().max_by_key(|group| parked(group)).filter(|_| capacity.is_full)?;
    Some((fullest[0].rank.priority(), members[0].rank))
}

#[cfg(test)]
mod tests {
    use super::Priority::{High, Normal};
    use super::*;

    fn swept(members: &[(Priority, usize, usize)], is_full: bool, is_bus_bound: bool) -> Option<Priority> {
        let member =
            |(serial, &(priority, parked, coming))| Member { rank: Rank::new(priority, serial), parked, coming };
        let members: Vec<_> = (0..).zip(members).map(member).collect();
        due(&members, Capacity { batch: 20, is_full, is_bus_bound }).map(|(priority, _)| priority)
    }

    #[test]
    fn a_sweep_comes_when_a_job_or_a_batch_is_complete() {
        assert_eq!(swept(&[(Normal, 9, 1)], false, false), None);
        assert_eq!(swept(&[(Normal, 10, 0), (Normal, 0, 10)], false, false), Some(Normal));
        assert_eq!(swept(&[(Normal, 20, 106)], false, true), Some(Normal));
        assert_eq!(swept(&[(High, 1, 0), (Normal, 10, 0)], false, false), Some(High));
        assert_eq!(swept(&[(High, 3, 7), (Normal, 18, 1)], true, false), Some(Normal));
    }

    #[test]
    fn a_slow_bus_makes_a_job_wait_only_for_one_ordinary_job_that_is_queued_and_fits() {
        let on_slow_bus = |members: &[_]| swept(members, false, true);
        assert_eq!(on_slow_bus(&[(Normal, 10, 0), (Normal, 4, 6)]), None);
        assert_eq!(on_slow_bus(&[(Normal, 10, 0)]), Some(Normal));
        assert_eq!(on_slow_bus(&[(Normal, 16, 0), (Normal, 0, 16)]), Some(Normal));
        assert_eq!(on_slow_bus(&[(Normal, 2, 0), (Normal, 2, 0), (Normal, 0, 2)]), Some(Normal));
        assert_eq!(on_slow_bus(&[(High, 10, 0), (High, 0, 10)]), Some(High));
    }
}
