//! How a soak's jobs ended, by its clients' count and by the engine's.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use ringprover::Status;
use ringprover::internal::Injected;

/// The ends that a job may come to.
#[derive(Clone, Copy)]
pub enum Fate {
    Proved,
    Cancelled,
    /// Its client let go of it, and never learnt its result.
    Dropped,
    /// Its witness was false, and the error said so.
    Refused,
    /// An injected fault failed it.
    Faulted,
}

pub struct Ending {
    pub subject: String,
    pub fate: Fate,
    pub latency: Duration,
}

#[derive(Default)]
struct Row {
    fates: [u64; 5],
    slowest: Duration,
}

#[derive(Default)]
pub struct Tally(BTreeMap<String, Row>);

impl Tally {
    pub fn count(&mut self, Ending { subject, fate, latency }: Ending) {
        let row = self.0.entry(subject).or_default();
        row.fates[fate as usize] += 1;
        row.slowest = row.slowest.max(latency);
    }

    pub fn jobs(&self) -> u64 {
        self.totals().iter().sum()
    }

    fn totals(&self) -> [u64; 5] {
        std::array::from_fn(|fate| self.0.values().map(|row| row.fates[fate]).sum())
    }

    /// A dropped job may have come to any end just before.
    pub fn agrees_with(&self, status: &Status, injected: Injected) -> Result<()> {
        let [proved, cancelled, dropped, refused, faulted] = self.totals();
        let (seen, counted) =
            ([proved, refused + faulted, cancelled], [status.completed, status.failed, status.cancelled]);
        ensure!(
            counted.iter().sum::<u64>() == self.jobs() && (0..3).all(|end| seen[end] <= counted[end]),
            "jobs were lost: the engine has {counted:?} proved, failed and cancelled, and its callers {seen:?} and {dropped} dropped"
        );
        let (faults, caused) = (
            status.devices.iter().map(|device| device.faults).sum::<u64>(),
            injected.device_errors + injected.wrong_results,
        );
        ensure!(faults <= caused, "the devices have had {faults} faults, and only {caused} were injected");
        Ok(())
    }

    pub fn report(&self, injected: Injected, status: &Status) -> String {
        let line = |name: &str, fates: [u64; 5], slowest: Duration| {
            format!("{name:16}{}{:11.2}", fates.map(|count| format!("{count:10}")).concat(), slowest.as_secs_f64())
        };
        let mut lines = vec![format!("{:16}    Proved Cancelled   Dropped   Refused   Faulted  Slowest s", "")];
        lines.extend(self.0.iter().map(|(name, row)| line(name, row.fates, row.slowest)));
        lines.push(line("all", self.totals(), self.0.values().map(|row| row.slowest).max().unwrap_or_default()));
        let Injected { panics, allocations, device_errors, wrong_results } = injected;
        lines.push(format!("\nInjected: {panics} panics, {allocations} failed allocations, {device_errors} device errors, {wrong_results} wrong results"));
        lines.extend(status.devices.iter().map(|device| {
            let peak = device.ordinal.map_or(String::new(), |_| format!(", {} at most", ByteSize(device.peak_bytes)));
            format!("{}: {} faults counted{peak}", device.name, device.faults)
        }));
        lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_or_miscounted_job_is_noticed() {
        let mut tally = Tally::default();
        for fate in [Fate::Proved, Fate::Dropped, Fate::Faulted] {
            tally.count(Ending { subject: String::new(), fate, latency: Duration::ZERO });
        }
        let agrees = |counts| {
            let mut status = Status::default();
            [status.completed, status.failed, status.cancelled] = counts;
            tally.agrees_with(&status, Injected::default()).is_ok()
        };
        assert_eq!([[1, 1, 1], [2, 1, 0], [1, 1, 0], [0, 1, 2]].map(agrees), [true, true, false, false]);
    }
}
