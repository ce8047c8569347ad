//! What kept the GPU waiting.
//!
//! Each gap between kernels ends when some partition's kernel starts. The gap is charged to whatever that
//! partition was doing or waiting for meanwhile, which is the critical path.

use std::collections::BTreeMap;

use itertools::Itertools;

use self::Cause::*;
use super::trace::{Bar, Class, Role, Trace, duration};

/// From this share of busy time on, only the GPU itself is worth changing.
const SATURATED: f64 = 0.95;
const GAPS_SHOWN: usize = 3;
/// Shorter gaps count as idle time, but are not listed.
const LONG_GAP: u64 = 1000;

/// Why the GPU had nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Cause {
    #[strum(to_string = "no job queued")]
    NoJob,
    #[strum(to_string = "loading parameters")]
    Parameters,
    #[strum(to_string = "waiting for memory")]
    Memory,
    #[strum(to_string = "checking input")]
    Checking,
    #[strum(to_string = "ring full")]
    RingFull,
    #[strum(to_string = "bandwidth governor")]
    Governor,
    #[strum(to_string = "synthesis")]
    Synthesis,
    #[strum(to_string = "workers busy on the host")]
    Workers,
    #[strum(to_string = "streaming parameters")]
    Streaming,
    #[strum(to_string = "between a partition's kernels")]
    Launches,
}

impl Cause {
    fn advice(self) -> &'static str {
        match self {
            Self::NoJob => "keep more jobs in flight (bench -j, or MaxPending in Curio)",
            Self::Parameters => "load circuits ahead (serve --preload), or raise RINGPROVER_VRAM so that they stay",
            Self::Memory => "raise RINGPROVER_MEMORY",
            Self::Checking | Self::Synthesis => "raise RINGPROVER_SYNTH_THREADS, or give the process more cores",
            Self::RingFull => "raise RINGPROVER_RING_SLOTS",
            Self::Governor => "raise RINGPROVER_BANDWIDTH, or set it to off",
            Self::Workers => "raise RINGPROVER_GPU_WORKERS",
            Self::Streaming => "raise RINGPROVER_VRAM or RINGPROVER_MEMORY, or check the PCIe link",
            Self::Launches => "lower RINGPROVER_SYNTH_THREADS, so that the workers have a core",
        }
    }
}

/// Sorted intervals that do not overlap.
#[derive(Default)]
struct Cover {
    intervals: Vec<(u64, u64)>,
    /// The length of all intervals before each.
    before: Vec<u64>,
}

impl Cover {
    fn of<'a>(bars: impl Iterator<Item = &'a Bar>) -> Self {
        let mut cover = Self::default();
        for (start, end) in bars.map(|bar| (bar.start, bar.end)).sorted_unstable() {
            match cover.intervals.last_mut() {
                Some(last) if start <= last.1 => last.1 = last.1.max(end),
                _ => {
                    cover.before.push(cover.until(start));
                    cover.intervals.push((start, end));
                }
            }
        }
        cover
    }

    fn until(&self, time: u64) -> u64 {
        let Some(last) = self.intervals.partition_point(|&(start, _)| start < time).checked_sub(1) else { return 0 };
        let (start, end) = self.intervals[last];
        self.before[last] + end.min(time) - start
    }

    fn within(&self, from: u64, to: u64) -> u64 {
        self.until(to) - self.until(from)
    }
}

/// When anything was held up by each cause that the log names.
struct Holdups(BTreeMap<Cause, Cover>);

/// Idle time by its cause.
type Shares = BTreeMap<Cause, u64>;

impl Holdups {
    fn of(trace: &Trace) -> Self {
        let bars = || trace.lanes.iter().flat_map(|lane| &lane.bars);
        let names = ["parameters", "memory", "check", "ring_full", "governor", "stream"];
        let covers = names.map(|name| Cover::of(bars().filter(|bar| trace.name(bar) == name)));
        Self([Parameters, Memory, Checking, RingFull, Governor, Streaming].into_iter().zip(covers).collect())
    }

    /// Shares the idle time from `from` to the start of `next` among causes.
    fn explain(&self, trace: &Trace, from: u64, next: &Bar, is_under_way: bool) -> Shares {
        let to = next.start;
        let passage = next.job.and_then(|job| trace.passages.get(&(job, next.partition)));
        let Some(passage) = passage.filter(|_| !is_under_way) else {
            let streaming = self.0[&Streaming].within(from, to);
            return Shares::from([(Streaming, streaming), (Launches, to - from - streaming)]);
        };
        // A station that the log lacks takes no time.
        let queued = passage.queued.or(passage.picked_up).unwrap_or(to).clamp(from, to);
        let started = passage.synth_start.unwrap_or(queued).clamp(from, queued);
        let submitted = next.job.and_then(|job| trace.jobs[job as usize].submitted);
        let submitted = submitted.unwrap_or(started).clamp(from, started);

        // Each stage's time goes to the waits that can prolong it, and the rest to its own work.
        let stages: [(u64, u64, &[_], Cause); 4] = [
            (from, submitted, &[Memory], NoJob),
            (submitted, started, &[Memory, Parameters, RingFull, Checking, Governor], Synthesis),
            (started, queued, &[Governor], Synthesis),
            (queued, to, &[Streaming, Memory, Parameters], Workers),
        ];
        let mut shares = Shares::new();
        for (start, end, waits, work) in stages.into_iter().filter(|(start, end, ..)| start < end) {
            let mut rest = end - start;
            for cause in waits {
                let share = self.0[cause].within(start, end).min(rest);
                rest -= share;
                *shares.entry(*cause).or_default() += share;
            }
            *shares.entry(work).or_default() += rest;
        }
        shares
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub start: u64,
    pub length: u64,
    pub cause: Cause,
}

/// The findings on one log. Times are sums over its cards and runs.
#[derive(Debug, Default)]
pub struct Verdict {
    /// From each run's first kernel to its last.
    pub window: u64,
    pub busy: u64,
    /// The time in which some worker had a partition in hand, which is all that cuzk's timeline tells.
    pub held: u64,
    /// Whether the log has the kernels' own times. If not, `busy` is `held`.
    pub has_kernels: bool,
    pub idle: Shares,
    /// The longest first.
    pub gaps: Vec<Gap>,
    /// What came before the first kernel.
    pub lead_in: Option<Gap>,
}

impl Verdict {
    pub fn of(trace: &Trace) -> Self {
        let holdups = Holdups::of(trace);
        let mut held: Vec<_> = trace.bars(Role::Worker).filter(|bar| bar.class == Class::Held).collect();
        held.sort_by_key(|bar| bar.start);
        let held_cover = Cover::of(held.iter().copied());
        let mut cards: Vec<Vec<&Bar>> = (trace.lanes.iter().filter(|lane| lane.role == Role::Card))
            .map(|lane| lane.bars.iter().collect())
            .collect();
        let mut verdict = Self { has_kernels: !cards.is_empty(), ..Self::default() };
        if cards.is_empty() {
            cards.push(held);
        }
        let run_of = |bar: &Bar| trace.restarts.partition_point(|&restart| restart <= bar.start);
        for run in cards.iter().flat_map(|card| card.chunk_by(|a, b| run_of(a) == run_of(b))) {
            let mut last = run[0];
            for &bar in &run[1..] {
                if bar.start > last.end {
                    let is_under_way = (bar.job, bar.partition) == (last.job, last.partition);
                    let shares = holdups.explain(trace, last.end, bar, is_under_way);
                    verdict.gaps.push(gap(last.end, &shares));
                    shares.into_iter().for_each(|(cause, share)| *verdict.idle.entry(cause).or_default() += share);
                }
                last = if bar.end >= last.end { bar } else { last };
            }
            verdict.window += last.end - run[0].start;
            verdict.held += held_cover.within(run[0].start, last.end);
        }
        let first = cards.iter().filter_map(|card| card.first()).min_by_key(|bar| bar.start);
        verdict.lead_in = first.map(|first| gap(0, &holdups.explain(trace, 0, first, false)));
        verdict.busy = verdict.window - verdict.idle.values().sum::<u64>();
        verdict.gaps.retain(|gap| gap.length >= LONG_GAP);
        verdict.gaps.sort_by_key(|gap| std::cmp::Reverse(gap.length));
        verdict.gaps.truncate(GAPS_SHOWN);
        verdict
    }

    /// What starved the GPU most, or `None` if it was busy enough.
    pub fn bottleneck(&self) -> Option<Cause> {
        let (&cause, _) = self.idle.iter().max_by_key(|(_, share)| **share)?;
        ((self.busy as f64) < SATURATED * self.window as f64).then_some(cause)
    }

    /// The findings in words: a heading and a sentence for each.
    pub fn lines(&self, trace: &Trace) -> Vec<(&'static str, String)> {
        if trace.is_mixed {
            let problem =
                "none: two provers wrote to this log at once, and their lines cannot be told apart; give each its own";
            return vec![("Verdict", problem.to_owned())];
        }
        let mut lines = self.findings(trace);
        lines.extend(trace.emulated.iter().map(|model| ("Emulated", format!("as an {}", model.escape_debug()))));
        lines.extend(trace.unproved.iter().map(|(outcome, count)| ("Jobs", format!("{count} {outcome}"))));
        lines.extend((trace.skipped > 0).then(|| ("Not read", format!("{} damaged or unknown events", trace.skipped))));
        lines
    }

    fn findings(&self, trace: &Trace) -> Vec<(&'static str, String)> {
        let (busy, in_hand, saturated) = match trace.is_cpu {
            _ if trace.has_unknown_device => {
                ("Busy", "with a partition in hand", "the arithmetic is the limit, so try `params derive`")
            }
            true => (
                "CPU busy",
                "with a partition in hand",
                "the arithmetic is the limit, so try `params derive`, more cores or a GPU",
            ),
            false => (
                "GPU busy",
                "from GPU_START to GPU_END",
                "nothing on the host: the kernels are the limit, so try `params derive` or another GPU",
            ),
        };
        if self.window == 0 {
            return vec![(busy, "never: no partition reached a worker in this log".to_owned())];
        }
        let percent = |part: u64| format!("{:.1}%", 100.0 * part as f64 / self.window as f64);
        let kernel_time: u64 = trace.phases.values().filter(|total| total.is_kernel).map(|total| total.micros).sum();
        let by_kernels = match (self.has_kernels, kernel_time) {
            (true, _) => format!("{} by kernel time", percent(self.busy)),
            (false, 0) => "kernel time not in the log".to_owned(),
            (false, _) => format!("{} by kernel time (cuzk's timers)", percent(kernel_time)),
        };
        let (held, window) = (percent(self.held), duration(self.window));
        let mut lines = vec![(busy, format!("{by_kernels}, {held} {in_hand}, over {window}"))];

        if let Some(gap) = self.lead_in.filter(|gap| gap.length > 0) {
            lines.push(("First kernel", format!("after {}, mostly {}", duration(gap.length), gap.cause)));
        }
        let idle = self.idle.iter().filter(|(_, share)| **share > self.window / 2000);
        let idle = idle.k_largest_by_key(GAPS_SHOWN, |(_, share)| **share);
        let causes = idle.map(|(cause, share)| format!("{cause} {}", percent(*share))).join(", ");
        lines.extend((!causes.is_empty()).then_some(("Idle", causes)));
        lines.extend(self.gaps.is_empty().then(|| ("Longest gaps", "none reaches 1 ms".to_owned())));
        for (index, gap) in self.gaps.iter().enumerate() {
            let text = format!("{} at {}: {}", duration(gap.length), duration(gap.start), gap.cause);
            lines.push((if index == 0 { "Longest gaps" } else { "" }, text));
        }
        if let Some((name, total)) = trace.phases.iter().max_by_key(|(_, total)| total.micros) {
            let each = duration(total.micros / trace.partitions.max(1));
            lines.push(("Slowest phase", format!("{name}, {each} a partition")));
        }
        lines.push(("Try next", self.bottleneck().map_or(saturated, Cause::advice).to_owned()));
        lines
    }
}

fn gap(start: u64, shares: &Shares) -> Gap {
    let cause = shares.iter().max_by_key(|(_, share)| **share).map_or(NoJob, |(&cause, _)| cause);
    Gap { start, length: shares.values().sum(), cause }
}
