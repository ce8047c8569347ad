//! `ringprover prove` and `ringprover verify`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use ringprover::filecoin::{self, Input};
use ringprover::{Config, Engine, Proof, internal};

use super::backlog::Backlog;
use super::failure::BadUsage;
use super::input::{Identity, InputFile};
use super::output::{Output, Spared};
use super::proof_file;
use super::terminal::Bar;
use crate::host::prover::stop;
use crate::net::listen::Address;
use crate::say;

#[derive(clap::Args)]
pub struct ProveArgs {
    /// A C1 output, or a SubmitProofRequest in JSON; `-` reads stdin. With --out, several of them, or folders
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// Write a.json's proof to DIR/a.proof, unless a valid one is there, and go on past a bad input
    #[arg(long, value_name = "DIR", value_parser = super::output::folder, conflicts_with = "output")]
    out: Option<PathBuf>,

    /// Have the daemon at this address make the proofs
    #[arg(long, value_name = "ADDR")]
    connect: Option<Address>,

    /// Write the raw proof to FILE, instead of hex to stdout; `-` is stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    identity: Identity,
}

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// The input that was proved; `-` reads stdin
    input: PathBuf,

    /// The proof: raw, hex, base64, or Lotus's JSON; `-` reads stdin
    proof: PathBuf,

    #[command(flatten)]
    identity: Identity,
}

pub fn prove(args: ProveArgs) -> Result<()> {
    let config = Config::from_env()?;
    if let Some(dir) = &args.out {
        return Backlog::new(&args.inputs, dir, args.identity, &config)?.prove(config, args.connect.as_ref());
    }
    let [path] = &args.inputs[..] else {
        bail!(BadUsage("several inputs need a folder for their proofs; name one with --out".to_owned()))
    };
    let spared = Spared::inputs([path]).and_timeline(&config)?;
    let output = Output::create(args.output.as_deref().unwrap_or(Path::new("-")), &spared)?;
    let file = InputFile::read(path, args.identity)?;
    let input = file.parse()?;
    let save = |proof: &[u8]| output.write_proof(proof, args.output.is_none());
    match &args.connect {
        Some(address) => save(&file.prove_at(address, input.kind())?),
        None => {
            drop(file);
            with_engine(config, |engine| save(prove_with_bar(engine, input)?.bytes()))
        }
    }
}

/// Runs `work` on a new engine.
pub fn with_engine<T>(config: Config, work: impl FnOnce(&Engine) -> Result<T>) -> Result<T> {
    let engine = Engine::start(config)?;
    let outcome = work(&engine);
    stop(engine.into());
    outcome
}

pub fn prove_with_bar(engine: &Engine, input: Input) -> Result<Proof> {
    let bar = Bar::new("proving");
    let job = engine.submit(input)?;
    loop {
        if let Some(outcome) = job.wait_timeout(Duration::from_millis(100)) {
            return Ok(outcome?);
        }
        let progress = job.progress();
        match progress.loading {
            Some(loading) => bar.report(&loading.stage, loading.done, loading.total),
            None if progress.partitions == 1 => bar.report("proving", 0, 0),
            None => bar.report("proving", progress.proved as u64, progress.partitions as u64),
        }
    }
}

pub fn verify(args: VerifyArgs) -> Result<()> {
    if args.input == Path::new("-") && args.proof == args.input {
        bail!(BadUsage("only one of INPUT and PROOF can be stdin".to_owned()));
    }
    let input = InputFile::read(&args.input, args.identity)?.parse()?;
    if !filecoin::verify(&input, &proof_file::read(&args.proof)?)? {
        internal::check_key_pair(input.kind(), input.size(), &Config::from_env()?.parameter_dir)?;
        bail!("the proof is invalid: Filecoin's verifier rejects it for this input and these parameters");
    }
    say!("valid")
}
