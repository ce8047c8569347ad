//! A neighbour that is hungry for memory bandwidth, as sealing is. It is a process of its own, so that its
//! memory and CPU time stay out of the benchmark's figures, and it ends when its stdin closes.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::say;

/// Each thread copies one half of this to the other. It is larger than any cache.
const BUFFER_BYTES: usize = 512 << 20;

/// The running process.
pub struct Neighbour {
    child: Child,
    lines: io::Lines<BufReader<ChildStdout>>,
}

impl Neighbour {
    /// Returns once it is copying. No threads means no neighbour.
    pub fn start(threads: usize) -> Result<Option<Self>> {
        if threads == 0 {
            return Ok(None);
        }
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["neighbour", &threads.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().context("cannot start the neighbour")?;
        let lines = BufReader::new(child.stdout.take().expect("stdout is piped")).lines();
        let mut neighbour = Self { child, lines };
        neighbour.line()?;
        Ok(Some(neighbour))
    }

    /// Ends it, and tells the bytes a second that it read and wrote.
    pub fn stop(mut self) -> Result<f64> {
        drop(self.child.stdin.take());
        let rate = self.line()?.parse()?;
        self.child.wait()?;
        Ok(rate)
    }

    fn line(&mut self) -> Result<String> {
        Ok(self.lines.next().context("the neighbour died; it needs 512 MiB for each thread")??)
    }
}

/// The neighbour's own side.
pub fn run(threads: usize) -> Result<()> {
    let (ready, stopped, moved) = (Barrier::new(threads + 1), AtomicBool::new(false), AtomicU64::new(0));
    let copy = || {
        let mut buffer = vec![1u8; BUFFER_BYTES];
        ready.wait();
        while !stopped.load(Relaxed) {
            std::hint::black_box(&mut buffer).copy_within(..BUFFER_BYTES / 2, BUFFER_BYTES / 2);
            moved.fetch_add(BUFFER_BYTES as u64, Relaxed);
        }
    };
    thread::scope(|scope| {
        (0..threads).for_each(|_| drop(scope.spawn(copy)));
        ready.wait();
        let start = Instant::now();
        let waited = say!("ready").and_then(|()| Ok(io::copy(&mut io::stdin(), &mut io::sink())?));
        stopped.store(true, Relaxed);
        waited.and_then(|_| say!("{}", moved.load(Relaxed) as f64 / start.elapsed().as_secs_f64()))
    })
}
