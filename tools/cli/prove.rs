//! `ringprover prove` and `ringprover verify`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use ringprover::filecoin::{self, Input};
use ringprover::{Config, Engine, Proof, internal};

use super::failure::BadUsage;
use super::files;
use super::input::{Identity, InputFile};
use super::output::{Output, Spared};
use super::terminal::Bar;
use crate::host::prover::stop;
use crate::say;

#[derive(clap::Args)]
pub struct ProveArgs {
    /// A C1 output, or a SubmitProofRequest in JSON; `-` reads stdin
    input: PathBuf,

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

    /// The proof, raw or in hex; `-` reads stdin
    proof: PathBuf,

    #[command(flatten)]
    identity: Identity,
}

pub fn prove(args: ProveArgs) -> Result<()> {
    let config = Config::from_env()?;
    let spared = Spared::inputs([&args.input]).and_timeline(&config)?;
    let output = Output::create(args.output.as_deref().unwrap_or(Path::new("-")), &spared)?;
    let input = InputFile::read(&args.input, args.identity)?.parse()?;
    with_engine(config, |engine| {
        let proof = prove_with_bar(engine, input)?;
        let hex = format!("{}\n", hex::encode(proof.bytes()));
        // A proof that cannot be saved is still a proof.
        let written = output.write(if args.output.is_some() { proof.bytes() } else { hex.as_bytes() });
        written.inspect_err(|_| log::warn!("the proof in hex: {}", hex.trim_end()))
    })
}

/// Runs `work` on a new engine.
pub fn with_engine<T>(config: Config, work: impl FnOnce(&Engine) -> Result<T>) -> Result<T> {
    let engine = Engine::start(config)?;
    let outcome = work(&engine);
    stop(engine);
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
    let proof = files::read(&args.proof)?;
    if !filecoin::verify(&input, &from_hex(&proof).unwrap_or(proof))? {
        internal::check_key_pair(input.kind(), input.size(), &Config::from_env()?.parameter_dir)?;
        bail!("the proof is invalid: Filecoin's verifier rejects it for this input and these parameters");
    }
    say!("valid")
}

/// The bytes that a file of hex spells. A raw proof is never such a file.
fn from_hex(file: &[u8]) -> Option<Vec<u8>> {
    let digits: String = encoding_rs::UTF_8.decode(file).0.split_ascii_whitespace().collect();
    hex::decode(digits.strip_prefix("0x").unwrap_or(&digits)).ok().filter(|bytes| !bytes.is_empty())
}

#[cfg(test)]
mod tests {
    use super::from_hex;

    #[test]
    fn hex_is_read_as_people_save_it() {
        for file in [&b"8aFF"[..], b"0x8aff\r\n", b"8a\nff\n", b"\xef\xbb\xbf8aff", b"\xff\xfe8\0a\0f\0f\0\r\0\n\0"] {
            assert_eq!(from_hex(file), Some(vec![0x8a, 0xff]), "{file:?}");
        }
        assert_eq!((from_hex(&[0x8a, 0xff]), from_hex(&[0; 192])), (None, None));
    }
}
