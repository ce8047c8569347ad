//! Divides a job's life into loading, working and waiting.

use std::ops::Range;
use std::time::{Duration, Instant};

use itertools::Itertools;

/// The stretches in which something was done for a job. They may overlap.
#[derive(Default)]
pub struct Clock {
    pub loads: Vec<Range<Instant>>,
    pub work: Vec<Range<Instant>>,
}

impl Clock {
    /// The time of `life` with a load, the rest with any work, and what is left.
    pub fn divide(&self, life: &Range<Instant>) -> [Duration; 3] {
        let (loading, busy) = (covered(&self.loads, life), covered(self.loads.iter().chain(&self.work), life));
        [loading, busy - loading, life.end - life.start - busy]
    }
}

/// How much of `within` the stretches cover.
pub fn covered<'a>(stretches: impl IntoIterator<Item = &'a Range<Instant>>, within: &Range<Instant>) -> Duration {
    let (mut reached, mut total) = (within.start, Duration::ZERO);
    for stretch in stretches.into_iter().sorted_unstable_by_key(|stretch| stretch.start) {
        let end = stretch.end.min(within.end);
        total += end.saturating_duration_since(stretch.start.max(reached));
        reached = reached.max(end);
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_moment_counts_once_and_none_outside_the_life() {
        let origin = Instant::now();
        let span = |(from, to)| origin + Duration::from_secs(from)..origin + Duration::from_secs(to);
        let clock = Clock { loads: vec![span((0, 4))], work: [(15, 30), (3, 6), (5, 7), (5, 6)].map(span).to_vec() };
        assert_eq!(clock.divide(&span((2, 20))).map(|time| time.as_secs()), [2, 8, 8]);
    }
}
