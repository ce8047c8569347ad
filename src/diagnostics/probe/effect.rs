//! Tells an effect from noise.

use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::Serialize;

/// Fewer rounds say nothing about their spread.
const LEAST_ROUNDS: u32 = 3;
/// A smaller effect does not matter, however sure it is.
const LEAST_EFFECT: f64 = 1.03;
/// An interval that reaches this far could hide an effect that matters.
const BLUR: f64 = 1.15;
/// Student's t for a 95% interval, by the degrees of freedom from 1 on. The last serves for any more.
const T: [f64; 9] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26];

/// A ratio of two times, with its 95% interval.
#[derive(Clone, Copy, Debug, Serialize, derive_more::Display)]
#[display("{ratio:.2} times ({low:.2} to {high:.2})")]
pub struct Effect {
    /// The geometric mean.
    pub ratio: f64,
    /// The interval's lower end.
    pub low: f64,
    /// Its upper end.
    pub high: f64,
}

impl Effect {
    /// From at least two pairs of samples, each taken close in time, so that the machine's drift cancels.
    pub fn of(times: &[f64], bases: &[f64]) -> Self {
        let logs: Vec<_> = times.iter().zip(bases).map(|(time, base)| (time / base).ln()).collect();
        let count = logs.len() as f64;
        let mean = logs.iter().sum::<f64>() / count;
        let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let margin = T[(logs.len() - 2).min(T.len() - 1)] * (variance / count).sqrt();
        Self { ratio: mean.exp(), low: (mean - margin).exp(), high: (mean + margin).exp() }
    }

    /// Surely, and by enough to matter.
    pub fn is_slower(self) -> bool {
        self.low > 1.0 && self.ratio >= LEAST_EFFECT
    }

    /// The same the other way.
    pub fn is_faster(self) -> bool {
        self.high < 1.0 && self.ratio <= 1.0 / LEAST_EFFECT
    }

    /// Whether a slowdown is neither shown nor ruled out.
    pub fn is_unclear(self) -> bool {
        !self.is_slower() && self.high > BLUR
    }
}

/// Runs `round` three times, and again while another fits in `time`. Each round should visit every case, so that a
/// drift of the machine touches all alike.
pub fn rounds<E>(time: Duration, mut round: impl FnMut() -> Result<(), E>) -> Result<(), E> {
    let (start, mut done) = (Instant::now(), 0);
    while done < LEAST_ROUNDS || start.elapsed() / done * (done + 1) < time {
        round()?;
        done += 1;
    }
    Ok(())
}

/// The least, the middle and the greatest of some figures, or zeros if there are none.
pub fn spread(figures: &[f64]) -> [f64; 3] {
    let sorted = figures.iter().copied().sorted_by(f64::total_cmp).collect_vec();
    let Some(last) = sorted.len().checked_sub(1) else { return [0.0; 3] };
    [sorted[0], sorted[last / 2].midpoint(sorted[last.div_ceil(2)]), sorted[last]]
}

/// The middle one alone.
pub fn median(figures: &[f64]) -> f64 {
    spread(figures)[1]
}
