//! `ringprover self-test`: the backend suite, on a machine that has a card but no cargo.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::Result;
use ringprover::internal::{self, Suite};
use ringprover::{Config, Error};

use super::terminal;
use crate::say;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the checks whose names contain this
    #[arg(value_name = "TEXT")]
    only: Option<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let (start, only, has_run) = (Instant::now(), args.only.as_deref().unwrap_or_default(), AtomicBool::new(false));
    let report = |check: &str, done, _| {
        if done == 0 {
            has_run.store(true, Relaxed);
            terminal::message(&format!("{:6.1} s  {check}", start.elapsed().as_secs_f64()));
        }
    };
    let devices = internal::self_test(&Config::from_env()?, &Suite { only, report: &report })?;
    if !has_run.into_inner() {
        return Err(Error::Input(format!("no check has {only:?} in its name; without it, self-test names all")).into());
    }
    let which = if only.is_empty() { String::new() } else { format!(" with {only:?} in its name") };
    say!("Every check{which} passed on {} in {:.1} s", devices.join(" and "), start.elapsed().as_secs_f64())
}
