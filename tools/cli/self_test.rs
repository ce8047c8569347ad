//! `ringprover self-test`: the backend suite, on a machine that has a card but no cargo.

use std::time::Instant;

use anyhow::Result;
use ringprover::{Config, internal};

use crate::{say, terminal};

pub fn run() -> Result<()> {
    let start = Instant::now();
    let report = |check: &str, done, _| {
        if done == 0 {
            terminal::message(&format!("{:6.1} s  {check}", start.elapsed().as_secs_f64()));
        }
    };
    let devices = internal::self_test(&Config::from_env()?, &report)?;
    say!("Every check passed on {} in {:.1} s", devices.join(" and "), start.elapsed().as_secs_f64())
}
