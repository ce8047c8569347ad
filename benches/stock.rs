//! A whole run of `ringprover prove` beside a whole run of Filecoin's `seal_commit_phase2`, at 2 KiB on the CPU.
//!
//! Both are fresh processes that read the same input and parameter file and check their own proof. Run it as
//! `taskset -c 0,1 cargo bench --bench stock`.

use std::env;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use filecoin_proofs_api::seal::seal_commit_phase2;
use ringprover::filecoin::{Kind, SectorSize, prover_id};

const ROUNDS: usize = 3;
/// The first argument of this program's own run as the stock prover.
const STOCK: &str = "stock-prove";

fn main() -> Result<()> {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [mode, input, output] if mode == STOCK => stock_prove(input, output),
        _ => compare(),
    }
}

fn stock_prove(input: &str, output: &str) -> Result<()> {
    let wrapper: serde_json::Value = serde_json::from_slice(&fs::read(input)?)?;
    let c1 = BASE64_STANDARD.decode(wrapper["Phase1Out"].as_str().context("the input has no Phase1Out")?)?;
    let sector = wrapper["SectorNum"].as_u64().context("the input has no SectorNum")?;
    let proof = seal_commit_phase2(serde_json::from_slice(&c1)?, prover_id(1000), sector.into())?.proof;
    Ok(fs::write(output, proof)?)
}

fn compare() -> Result<()> {
    let ours = env::var_os("PROGRAM_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_ringprover").into());
    let (stock, scratch) = (env::current_exe()?.into_os_string(), tempfile::tempdir()?);
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join("filecoin");
    let (parameters, cache, empty_cache) = (kept.join("parameters"), kept.join("cache"), scratch.path().join("cache"));
    let run = |program, arguments: &[&str], cache: &Path| {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(scratch.path()).stdout(Stdio::null());
        command.env("FIL_PROOFS_PARAMETER_CACHE", &parameters).env("RINGPROVER_CACHE", cache);
        // The stock prover has no derived key either.
        command.env("RINGPROVER_BACKEND", "cpu").env("RINGPROVER_DERIVED_KEYS", "off").env("RUST_LOG", "error");
        let start = Instant::now();
        ensure!(command.status()?.success(), "{command:?} failed");
        Ok(start.elapsed().as_secs_f64())
    };

    if !ringprover::internal::parameter_files(Kind::PoRep, SectorSize::KiB2, &parameters)[0].exists() {
        run(&ours, &["setup", "porep", "2KiB", "--dir", &parameters.to_string_lossy()], &cache)?;
        // The tests share this folder, and know finished parameters by this mark.
        fs::write(parameters.join("porep.done"), "")?;
    }
    run(&ours, &["sample", "porep", "2KiB", "-o", "input"], &cache)?;
    let timed = |program, arguments: &[&str]| {
        let seconds = run(program, arguments, &empty_cache)?;
        run(&ours, &["verify", "input", "proof"], &cache)?;
        fs::remove_file(scratch.path().join("proof"))?;
        anyhow::Ok(seconds)
    };
    let prove = ["prove", "input", "-o", "proof"];

    println!(
        "Seconds for a whole run on {} cores. Filecoin's verifier accepts each proof.\n",
        std::thread::available_parallelism()?
    );
    println!("| Run | seal_commit_phase2 | ringprover prove | Ratio |\n|---|---:|---:|---:|");
    for round in 1..=ROUNDS {
        let (theirs, ours) = (timed(&stock, &[STOCK, "input", "proof"])?, timed(&ours, &prove)?);
        let note = if round == 1 { ", compiling the circuit" } else { "" };
        println!("| {round}{note} | {theirs:.2} | {ours:.2} | {:.1} |", theirs / ours);
    }
    Ok(())
}
