//! Proves circuits of one's own with the engine and with bellperson's prover, in turns: `circuits --log-rows 18`.

use std::fs::File;
use std::time::Instant;

use anyhow::{Result, ensure};
use bellperson::groth16::{Parameters, Proof, VerifyingKey, create_random_proof, prepare_verifying_key, verify_proof};
use blstrs::Bls12;
use clap::Parser;
use rand::rngs::OsRng;
use ringprover::internal::probe::median;
use ringprover::internal::{Mix, Toy, make_toy_parameters_on};
use ringprover::{Config, Engine, Request};

/// The rows of a block, with the one for its input.
const BLOCK_ROWS: usize = 1 << 12;

#[derive(Parser)]
struct Options {
    /// Each circuit fills a domain of 2 to this power.
    #[arg(long, default_value_t = 18, value_parser = clap::value_parser!(u8).range(12..=26))]
    log_rows: u8,
    /// Timed proofs of each, after one that loads.
    #[arg(short = 'n', long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
    /// Leaves bellperson's prover out.
    #[arg(long)]
    alone: bool,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let (options, folder, mut config) = (Options::parse(), tempfile::tempdir()?, Config::from_env()?);
    config.cache_dir = folder.path().join("cache");
    for (name, mix) in [("boolean", Mix::Bits), ("arithmetic", Mix::Fields)] {
        let toy = Toy::new(mix, BLOCK_ROWS - 4, 1).repeated((1 << options.log_rows) / BLOCK_ROWS);
        let [path, key] = make_toy_parameters_on(&config, toy, &folder.path().join(name))?;
        let key = prepare_verifying_key(&VerifyingKey::<Bls12>::read(File::open(key)?)?);
        let read = || Parameters::<Bls12>::read(std::io::BufReader::new(File::open(&path)?), false);
        let (peer, engine) = ((!options.alone).then(read).transpose()?, Engine::start(config.clone())?);
        let timed = |prove: &dyn Fn(Toy) -> Result<Proof<Bls12>>| {
            let (toy, start) = (toy.with_values(rand::random()), Instant::now());
            let (proof, seconds) = (prove(toy)?, start.elapsed().as_secs_f64());
            ensure!(verify_proof(&key, &proof, &toy.public_inputs())?, "a proof does not verify");
            Ok(seconds)
        };
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..=options.repeats {
            ours.push(timed(&|toy| Ok(Proof::read(engine.prove(Request::circuits(vec![toy], &path))?.bytes())?))?);
            if let Some(parameters) = &peer {
                theirs.push(timed(&|toy| Ok(create_random_proof(toy, parameters, &mut OsRng)?))?);
            }
        }
        let ours = median(&ours[1..]);
        let against =
            theirs.get(1..).map(median).map(|theirs| format!(", bellperson {theirs:.3} s: {:.2} times", theirs / ours));
        println!("{name}, 2^{} rows: {ours:.3} s{}", options.log_rows, against.unwrap_or_default());
    }
    Ok(())
}
