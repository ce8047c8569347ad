//! Sweeps over memory by several threads at once: to fault it in, and to measure it.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crate::numa::pin::pin;

const PAGE_WORDS: usize = 512;
/// Threads part the memory on huge pages' borders, and a thread is not worth starting for less.
const HUGE_PAGE_WORDS: usize = 512 * PAGE_WORDS;

/// What a sweep does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    /// Writes a zero to each page.
    Touch,
    /// Reads every word.
    Read,
    /// Writes every word, one at a time as a witness is written.
    Write,
    /// Copies the first half to the second.
    Copy,
}

impl Sweep {
    /// Sweeps on the calling thread.
    pub fn over(self, words: &[AtomicU64]) {
        match self {
            Self::Touch => words.iter().step_by(PAGE_WORDS).for_each(|word| word.store(0, Relaxed)),
            Self::Read => _ = black_box(words.iter().fold(0, |sum, word| sum ^ word.load(Relaxed))),
            Self::Write => words.iter().for_each(|word| word.store(0, Relaxed)),
            Self::Copy => {
                let (from, to) = words.split_at(words.len() / 2);
                from.iter().zip(to).for_each(|(from, to)| to.store(from.load(Relaxed), Relaxed));
            }
        }
    }

    /// Sweeps with up to one new thread for each set of CPUs, and tells the time from the first start to
    /// the last end. A thread with an empty set, or one that cannot be pinned, runs anywhere.
    pub fn across(self, words: &[AtomicU64], threads: &[Vec<usize>]) -> Duration {
        let share = words.len().div_ceil(threads.len().max(1)).next_multiple_of(HUGE_PAGE_WORDS).max(1);
        let timed = |part| {
            let start = Instant::now();
            self.over(part);
            (start, Instant::now())
        };
        let times: Vec<_> = thread::scope(|scope| {
            let sweepers: Vec<_> = (words.chunks(share).enumerate())
                .map(|(index, part)| {
                    let sweeper = thread::Builder::new().spawn_scoped(scope, move || {
                        let _ = threads.get(index).map(|cpus| pin(cpus));
                        timed(part)
                    });
                    sweeper.map_err(|_| part)
                })
                .collect();
            sweepers
                .into_iter()
                .filter_map(|sweeper| sweeper.map_or_else(|part| Some(timed(part)), |s| s.join().ok()))
                .collect()
        });
        let (first, last) = (times.iter().map(|time| time.0).min(), times.iter().map(|time| time.1).max());
        first.zip(last).map_or(Duration::ZERO, |(first, last)| last - first)
    }
}
