//! What the process holds while it has no work and no circuit.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use procfs::process::Process;
use ringprover::{Engine, internal};

pub const HEADER: &str = "Round     Jobs  Seconds      Memory   On cards  Threads  Descriptors";
/// What the allocator's own bookkeeping and the cached stacks of ended threads may add to the baseline.
const MEMORY_SLACK: u64 = 16 << 20;
/// A thread that has been joined, or left to end by itself, is listed for a moment longer.
const THREAD_GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct Gauge {
    /// Resident and anonymous, so without the program's own pages.
    memory: u64,
    on_cards: u64,
    threads: u64,
    descriptors: u64,
}

impl Gauge {
    /// Waits for every slot and queued byte to come back, evicts all circuits, and reads the gauges.
    pub fn at_rest(engine: &Engine, patience: Duration, baseline: Option<Self>) -> Result<Self> {
        let start = Instant::now();
        loop {
            let status = engine.status();
            if status.circuits.is_empty() && status.memory_used_bytes == 0 {
                break;
            }
            ensure!(start.elapsed() < patience, "the engine has no jobs, and still holds slots or bytes: {status:?}");
            for circuit in status.circuits.iter().filter(|circuit| circuit.free_slots == circuit.slots) {
                engine.evict_circuit(&circuit.parameters);
            }
            std::thread::sleep(POLL);
        }
        let start = Instant::now();
        loop {
            std::thread::sleep(POLL);
            let gauge = Self::read(engine).context("cannot read /proc/self, which a soak needs")?;
            if baseline.is_none_or(|baseline| gauge.threads <= baseline.threads) || start.elapsed() > THREAD_GRACE {
                return Ok(gauge);
            }
        }
    }

    fn read(engine: &Engine) -> Option<Self> {
        internal::shed_history(engine);
        let process = Process::myself().ok()?;
        let status = process.status().ok()?;
        // Some sandboxes tell only the whole.
        let kib = status.rssanon.or(status.vmrss)?;
        Some(Self {
            memory: kib << 10,
            on_cards: engine.status().devices.iter().map(|device| device.used_bytes).sum(),
            threads: status.threads,
            descriptors: process.fd_count().ok()? as u64,
        })
    }

    /// Its line under [`HEADER`].
    pub fn row(self, round: u32, jobs: u64, time: Duration) -> String {
        let Self { threads, descriptors, .. } = self;
        let [memory, on_cards] = [self.memory, self.on_cards].map(|bytes| ByteSize(bytes).to_string());
        format!(
            "{round:5} {jobs:8} {:8.1} {memory:>11} {on_cards:>10} {threads:8} {descriptors:12}",
            time.as_secs_f64()
        )
    }

    pub fn is_level_with(self, baseline: Self) -> Result<()> {
        for (name, before, now, slack) in [
            ("bytes of memory", baseline.memory, self.memory, MEMORY_SLACK + baseline.memory / 10),
            ("bytes on the cards", baseline.on_cards, self.on_cards, 0),
            ("threads", baseline.threads, self.threads, 0),
            ("descriptors", baseline.descriptors, self.descriptors, 0),
        ] {
            ensure!(now <= before + slack, "the process has grown from {before} {name} to {now}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_of_any_gauge_fails() {
        let level = Gauge { memory: 20 << 20, on_cards: 0, threads: 9, descriptors: 4 };
        assert!(Gauge { memory: 30 << 20, threads: 8, ..level }.is_level_with(level).is_ok());
        for grown in [
            Gauge { memory: 40 << 20, ..level },
            Gauge { on_cards: 1, ..level },
            Gauge { threads: 10, ..level },
            Gauge { descriptors: 5, ..level },
        ] {
            assert!(grown.is_level_with(level).is_err());
        }
    }
}
