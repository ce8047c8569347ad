//! A neighbour that is hungry for memory bandwidth, as sealing is. It is a process of its own, so that its
//! memory and CPU time stay out of the benchmark's figures, and it ends when its stdin closes.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};
use ringprover::internal::probe::{self, Crowd, Node, Topology, table};

use crate::say;

/// 1 GiB, which is larger than any cache.
const TABLE_WORDS: usize = 128 << 20;

/// The running process.
pub struct Neighbour {
    child: Child,
    lines: io::Lines<BufReader<ChildStdout>>,
}

impl Neighbour {
    /// Returns once it is busy. No threads means no neighbour.
    pub fn start(threads: usize, only_computes: bool) -> Result<Option<Self>> {
        if threads == 0 {
            return Ok(None);
        }
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["neighbour", &threads.to_string()])
            .args(only_computes.then_some("--compute"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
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
        Ok(self.lines.next().context("the neighbour died; it needs 1 GiB")??)
    }
}

/// The neighbour's own side.
pub fn run(threads: usize, only_computes: bool) -> Result<()> {
    let nodes = Topology::of_process(false).nodes;
    let cpus: Vec<_> = nodes.iter().flat_map(Node::cpus).rev().collect();
    let cpus: Vec<_> = cpus.into_iter().cycle().take(threads).collect();
    let kind = if only_computes { probe::Neighbour::Compute } else { probe::Neighbour::Stream };
    let crowd = Crowd::of(kind, &table(TABLE_WORDS, &nodes[0])?, &cpus);
    say!("ready")?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    say!("{}", crowd.rate())
}
