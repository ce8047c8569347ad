//! `ringprover demo`: a sector's whole way from sealing to a verified proof.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ringprover::filecoin::{self, Input, Kind, SectorSize};
use ringprover::{Config, internal};

use super::params::derives_by_default;
use super::prove::{prove_with_bar, with_engine};
use super::terminal::with_bar;
use super::waterfall;
use crate::say;

const KIND: Kind = Kind::PoRep;
const SIZE: SectorSize = SectorSize::KiB2;

pub fn run() -> Result<()> {
    let mut config = Config::from_env()?;
    let scratch = internal::Scratch::new()?;
    // Never the operator's folder, where a test key could pass for a real one.
    config.parameter_dir = config.cache_dir.join("demo-parameters");
    if internal::make_folder(&config.parameter_dir).and_then(|()| tempfile::tempfile_in(&config.parameter_dir)).is_err()
    {
        log::warn!("{} cannot be written, so nothing is kept for the next run", config.cache_dir.display());
        (config.parameter_dir, config.cache_dir) = (scratch.path().join("parameters"), scratch.path().join("cache"));
    }
    let dir = config.parameter_dir.clone();

    let sample = step(|| {
        let sample = with_bar("sealing", |report| filecoin::sample(KIND, SIZE, rand::random(), report))?;
        Ok((sample, format!("Sealed a {SIZE} sector of random data")))
    })?;
    step(|| Ok(((), format!("{} insecure test parameters in {}", provide_parameters(&config)?, dir.display()))))?;
    let (proof, events) = step(|| {
        with_engine(config, |engine| {
            let proof = prove_with_bar(engine, Input::parse(&sample, None, None)?)?;
            let devices: Vec<_> = engine.status().devices.into_iter().map(|device| device.name).collect();
            let done = format!("Made a proof of {} bytes on {}", proof.bytes().len(), devices.join(" and "));
            Ok(((proof, engine.timeline()), done))
        })
    })?;
    step(|| {
        let input = scratch.path().join("sector.json");
        fs::write(&input, &sample).with_context(|| format!("cannot write {}", input.display()))?;
        verify_in_child(&dir, &input, proof.bytes())?;
        Ok(((), "Verified it with Filecoin's own verifier".to_owned()))
    })?;
    say!()?;
    waterfall::print_events(&events)
}

/// Runs one step, and prints its time and what it says that it did.
fn step<T>(work: impl FnOnce() -> Result<(T, String)>) -> Result<T> {
    let start = Instant::now();
    let (result, done) = work()?;
    say!("{:6.1} s  {done}", start.elapsed().as_secs_f64())?;
    Ok(result)
}

fn provide_parameters(config: &Config) -> Result<&'static str> {
    let dir = &config.parameter_dir;
    // Another demo may be making them.
    let lock = internal::make_folder(dir).and_then(|()| fs::File::open(dir));
    let lock = lock.and_then(|folder| folder.lock().map(|()| folder));
    let _lock = lock.with_context(|| format!("cannot lock {}", dir.display()))?;

    let files = internal::parameter_files(KIND, SIZE, dir);
    let findings = internal::check_parameters(dir, false, &|_, _, _| ())?;
    let whole = findings.iter().filter(|found| found.condition == internal::Condition::Unpublished);
    if whole.filter(|found| files.contains(&found.path)).count() == files.len() {
        return Ok("Found");
    }
    for path in files.iter().filter(|path| path.exists()) {
        fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    let derived = derives_by_default(config);
    with_bar("setting up", |report| internal::make_test_parameters(config, (KIND, SIZE), dir, derived, report))?;
    Ok("Made")
}

/// Filecoin's verifier takes its parameter folder from the environment, so it gets a process of its own.
fn verify_in_child(parameter_dir: &Path, input: &Path, proof: &[u8]) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("verify").arg(input).arg("-").env("FIL_PROOFS_PARAMETER_CACHE", parameter_dir);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().context("cannot start the verifier")?;
    let sent = child.stdin.take().expect("stdin is piped").write_all(proof);
    ensure!(child.wait()?.success(), "Filecoin's verifier did not accept the proof");
    Ok(sent?)
}
