//! One node's budget of memory traffic. It is pure: every call is told the time.
//!
//! The budget is a line on which each transfer books `bytes / rate` of time. An upload books its time
//! before it starts and never waits. Synthesis books what it has just written, and parks while the line
//! is booked too far ahead.

use std::time::Duration;

use crate::config::Bandwidth;

/// A writer parks when the line is booked further ahead than this, and goes on when it is clear. The gap
/// keeps it from sleeping for microseconds.
const PARK_AT: Duration = Duration::from_millis(1);
/// Unused time is credited this far back, which makes up for oversleeping.
const CREDIT: Duration = Duration::from_millis(5);
/// The time of a smaller upload says more about latency than about the memory bus.
const TELLING_UPLOAD_BYTES: u64 = 8 << 20;
/// Against the best rate seen, an upload below the first is slow, and one above the second is well.
const SLOW: f64 = 0.92;
const WELL: f64 = 0.96;
/// The best rate fades by this with each upload, so that a lasting change becomes the new normal.
const FADE: f64 = 0.999;
/// `auto` goes no lower than this part of the best upload rate. An upload then books four times its own
/// length, and parking any longer could not help it.
const FLOOR: f64 = 0.25;

/// One upload in so many runs with synthesis parked throughout, by booking at this part of the node's rate.
/// Otherwise, uploads that are always slowed would never show what they can do.
const PROBE_EVERY: u64 = 8;
const PROBE_RATE: f64 = 0.125;

/// Synthesis that writes at this part of the best upload rate slows uploads, and can afford to sit each one out: it makes
/// a witness in four uploads' time, and the kernels need several times that.
const BRISK: f64 = 0.25;
/// The time over which its rate is averaged.
const RECENT: Duration = Duration::from_millis(20);

/// The budget of one node.
#[derive(Clone, Debug, Default)]
pub struct Governor {
    mode: Bandwidth,
    /// The time up to which the line is booked.
    booked: Duration,
    /// What the node can move, once that has been measured.
    measured: Option<f64>,
    /// The present budget of `auto`.
    allowed: Option<f64>,
    best_upload: f64,
    /// The telling uploads so far.
    uploads: u64,
    /// What synthesis has written, fading over [`RECENT`], and when it last did.
    written: (f64, Duration),
    /// The uploads under way, and whether synthesis must keep out of their way even for a hungry GPU, which after all
    /// waits for them.
    running: usize,
    is_shielded: bool,
}

impl Governor {
    /// A governor with a clear line.
    pub fn new(mode: Bandwidth) -> Self {
        Self { mode, ..Self::default() }
    }

    /// Changes the mode, and forgets all but the measurements.
    pub fn set_mode(&mut self, mode: Bandwidth) {
        *self = Self { mode, booked: Duration::ZERO, allowed: self.measured, ..*self };
    }

    /// Gives `auto` a measured figure to start from, in bytes a second. Until then it holds nothing back.
    pub fn measure(&mut self, rate: f64) {
        self.measured = Some(self.measured.map_or(rate, |earlier| earlier.max(rate)));
        self.allowed = self.allowed.or(self.measured);
    }

    /// The budget in bytes a second, if there is one.
    pub fn rate(&self) -> Option<f64> {
        match self.mode {
            Bandwidth::Auto => self.allowed,
            Bandwidth::Off => None,
            Bandwidth::Fixed(rate) => Some(rate as f64),
        }
    }

    fn book(&mut self, now: Duration, bytes: u64, rate: Option<f64>) {
        if let Some(rate) = rate {
            self.booked = self.booked.max(now.saturating_sub(CREDIT)) + Duration::from_secs_f64(bytes as f64 / rate);
        }
    }

    fn recently_written(&self, now: Duration) -> f64 {
        let (bytes, last) = self.written;
        bytes * (-now.saturating_sub(last).div_duration_f64(RECENT)).exp()
    }

    /// Books an upload that is about to start.
    pub fn upload(&mut self, now: Duration, bytes: u64) {
        let mut rate = self.rate();
        self.running += 1;
        if self.mode == Bandwidth::Auto && bytes >= TELLING_UPLOAD_BYTES {
            if self.uploads.is_multiple_of(PROBE_EVERY) {
                rate = rate.zip(self.measured).map(|(rate, measured)| rate.min(PROBE_RATE * measured));
            }
            self.uploads += 1;
            self.is_shielded |= rate < self.measured;
            if self.best_upload > 0.0 && self.recently_written(now) / RECENT.as_secs_f64() >= BRISK * self.best_upload {
                (rate, self.is_shielded) = (rate.map(|rate| rate.min(self.best_upload)), true);
            }
            // Credit from before must not let synthesis run into the upload.
            self.booked = self.booked.max(now);
        }
        self.book(now, bytes, rate);
    }

    /// Books points that a card has streamed, against a hard limit only. They flow for most of a proof, so in
    /// `auto` they would keep the line full, and starve a WindowPoSt's synthesis.
    pub fn streamed(&mut self, now: Duration, bytes: u64) {
        self.book(now, bytes, self.rate().filter(|_| self.mode != Bandwidth::Auto));
    }

    /// Books what a synthesis thread has written, and tells until when it should park.
    pub fn write(&mut self, now: Duration, bytes: u64) -> Option<Duration> {
        self.written = (self.recently_written(now) + bytes as f64, now.max(self.written.1));
        self.book(now, bytes, self.rate());
        (self.booked > now + PARK_AT).then_some(self.booked)
    }

    /// Whether a writer that was told to park must stay so. `hungry` says that a GPU is about to run dry,
    /// for which `auto` wipes the line, though not during an upload that is a probe, follows slow ones, or meets brisk synthesis.
    pub fn holds(&mut self, now: Duration, hungry: bool) -> bool {
        if hungry && self.mode == Bandwidth::Auto && !self.is_shielded {
            self.booked = self.booked.min(now);
        }
        self.booked > now
    }

    /// Learns from a finished upload. `auto` halves its budget after a slow one, whoever slowed it, and
    /// wins it back by a sixteenth after each that went well.
    pub fn uploaded(&mut self, bytes: u64, took: Duration) {
        self.running = self.running.saturating_sub(1);
        self.is_shielded &= self.running > 0;
        if bytes < TELLING_UPLOAD_BYTES || took.is_zero() {
            return;
        }
        let rate = bytes as f64 / took.as_secs_f64();
        self.best_upload = rate.max(self.best_upload * FADE);
        let (Some(allowed), Some(measured)) = (&mut self.allowed, self.measured) else { return };
        if rate < SLOW * self.best_upload {
            *allowed = (*allowed / 2.0).max(FLOOR * self.best_upload).min(measured);
        } else if rate > WELL * self.best_upload {
            *allowed = (*allowed * 17.0 / 16.0).min(measured);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: u64 = 1_000_000_000;
    const STEP: u64 = 128 << 10;

    /// The bytes that `threads` writers of 2 GB/s each get through in one simulated second. Every sleep runs over.
    fn one_second(governor: &mut Governor, threads: usize, hungry: bool) -> u64 {
        let (mut clocks, mut written) = (vec![Duration::ZERO; threads], 0);
        while let Some(clock) = clocks.iter_mut().filter(|clock| clock.as_secs() < 1).min() {
            written += STEP;
            if let Some(until) = governor.write(*clock, STEP)
                && governor.holds(*clock, hungry)
            {
                *clock = until + Duration::from_micros(300);
            }
            *clock += Duration::from_nanos(STEP / 2);
        }
        written
    }

    fn near(found: u64, wanted: u64) -> bool {
        found.abs_diff(wanted) < wanted / 20
    }

    #[test]
    fn a_set_budget_is_held_whatever_the_threads_and_the_gpu_want() {
        for (threads, budget) in [(1, GB / 10), (4, GB), (32, 10 * GB), (64, GB)] {
            let written = one_second(&mut Governor::new(Bandwidth::Fixed(budget)), threads, true);
            assert!(near(written, budget), "{threads} threads wrote {written} of {budget}");
        }
    }

    #[test]
    fn a_budget_that_is_not_reached_costs_nothing() {
        let free = one_second(&mut Governor::new(Bandwidth::Off), 4, false);
        assert!(near(free, 8 * GB));
        assert_eq!(one_second(&mut Governor::new(Bandwidth::Fixed(9 * GB)), 4, false), free);
        assert_eq!(one_second(&mut Governor::new(Bandwidth::Auto), 4, false), free);
    }

    #[test]
    fn uploads_draw_first() {
        let mut governor = Governor::new(Bandwidth::Fixed(4 * GB));
        governor.upload(Duration::ZERO, 3 * GB);
        assert!(near(one_second(&mut governor, 8, false), GB));
    }

    #[test]
    fn auto_backs_off_while_uploads_are_slow_and_then_recovers() {
        let mut governor = Governor::new(Bandwidth::Auto);
        governor.measure(80e9);
        let mut upload = |rate: u64, times: usize| {
            (0..times).for_each(|_| governor.uploaded(rate, Duration::from_secs(1)));
            governor.rate().unwrap()
        };
        assert_eq!(upload(44 * GB, 3), 80e9);
        assert_eq!(upload(38 * GB, 1), 40e9);
        assert!((10e9..11e9).contains(&upload(38 * GB, 10)));
        assert_eq!(upload(1 << 20, 10), upload(0, 0));
        assert_eq!(upload(44 * GB, 40), 80e9);
    }

    #[test]
    fn auto_wins_back_uploads_that_synthesis_has_slowed_from_the_start() {
        // An upload of 4 GB runs at 44 GB/s while synthesis is parked, and at 30 GB/s beside it.
        let mean_rate = |mode| {
            let mut governor = Governor::new(mode);
            governor.measure(200e9);
            let upload = |second| {
                let now = Duration::from_secs(second);
                governor.upload(now, 4 * GB);
                let parked = governor.write(now, STEP).map_or(0.0, |until| (until - now).as_secs_f64()).min(4.0 / 44.0);
                let took = parked + (4.0 - 44.0 * parked) / 30.0;
                governor.uploaded(4 * GB, Duration::from_secs_f64(took));
                4.0 / took
            };
            (1..=100).map(upload).sum::<f64>() / 100.0
        };
        assert!(mean_rate(Bandwidth::Off) < 30.1 && mean_rate(Bandwidth::Auto) > 41.0);
    }

    #[test]
    fn auto_yields_to_a_hungry_gpu() {
        let mut governor = Governor::new(Bandwidth::Auto);
        governor.measure(1e9);
        assert!(near(one_second(&mut governor.clone(), 4, false), GB));
        assert!(near(one_second(&mut governor, 4, true), 8 * GB));
    }

    #[test]
    fn a_hungry_gpu_gets_its_upload_undisturbed_unless_uploads_go_well() {
        let (mut governor, took) = (Governor::new(Bandwidth::Auto), Duration::from_millis(100));
        governor.measure(80e9);
        let holds = |(second, slowness)| {
            let now = Duration::from_secs(second);
            governor.upload(now, 4 * GB);
            governor.upload(now, 100);
            governor.uploaded(100, took);
            let during = governor.holds(now, true);
            governor.uploaded(4 * GB, took * slowness);
            assert!(!governor.holds(now + took, true));
            during
        };
        assert_eq!([(1, 1), (2, 1), (3, 2), (4, 1)].map(holds), [true, false, false, true]);
    }

    #[test]
    fn brisk_synthesis_sits_out_an_upload_before_any_has_been_slow() {
        let parked_after = |threads, rest: u64| {
            let mut governor = Governor::new(Bandwidth::Auto);
            governor.measure(100e9);
            governor.upload(Duration::ZERO, 4 * GB);
            governor.uploaded(4 * GB, Duration::from_millis(100));
            one_second(&mut governor, threads, true);
            let start = Duration::from_millis(1000 + rest);
            governor.upload(start, 4 * GB);
            (0..200).take_while(|&passed| governor.holds(start + Duration::from_millis(passed), true)).count()
        };
        assert_eq!([parked_after(8, 0), parked_after(4, 0), parked_after(8, 50)], [100, 0, 0]);
    }

    #[test]
    fn streamed_points_draw_on_a_hard_limit_and_not_on_auto() {
        let parked_until = |mode| {
            let mut governor = Governor::new(mode);
            governor.measure(1000.0);
            governor.streamed(Duration::ZERO, 2000);
            governor.write(Duration::ZERO, 0)
        };
        assert_eq!([Bandwidth::Fixed(1000), Bandwidth::Auto].map(parked_until), [Some(Duration::from_secs(2)), None]);
    }
}
