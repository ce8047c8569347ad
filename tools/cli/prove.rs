//! `ringprover prove` and `ringprover verify`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use ringprover::filecoin::{self, Input};
use ringprover::{Config, Engine, Proof, internal};
use serde_json::Value;

use super::backlog::Backlog;
use super::failure::BadUsage;
use super::files;
use super::input::{Identity, InputFile};
use super::output::{Output, Spared};
use super::terminal::Bar;
use crate::host::prover::stop;
use crate::net::listen::Address;
use crate::say;

/// Far more than any proof takes, however it is spelt.
const PROOF_BYTES: u64 = 32 << 20;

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
    let too_long = || BadUsage(format!("{} is far longer than any proof", args.proof.display()));
    let proof = files::read_up_to(&args.proof, PROOF_BYTES)?.ok_or_else(too_long)?;
    if !filecoin::verify(&input, &spelt_in(&proof).unwrap_or(proof))? {
        internal::check_key_pair(input.kind(), input.size(), &Config::from_env()?.parameter_dir)?;
        bail!("the proof is invalid: Filecoin's verifier rejects it for this input and these parameters");
    }
    say!("valid")
}

/// The bytes that a file of text spells. A raw proof is never such a file.
fn spelt_in(file: &[u8]) -> Option<Vec<u8>> {
    let text = encoding_rs::UTF_8.decode(file).0;
    let in_json = serde_json::from_str(&text).ok().and_then(|value| from_json(&value));
    in_json.or_else(|| from_digits(&text)).filter(|bytes| !bytes.is_empty())
}

/// Hex, or else base64.
fn from_digits(text: &str) -> Option<Vec<u8>> {
    let digits: String = text.split_ascii_whitespace().collect();
    let hex = hex::decode(digits.strip_prefix("0x").unwrap_or(&digits)).ok();
    hex.or_else(|| BASE64_STANDARD_NO_PAD.decode(digits.trim_end_matches('=')).ok())
}

/// A string, a list of bytes or of partitions, or an object with one of those under a name that the hosts use.
fn from_json(value: &Value) -> Option<Vec<u8>> {
    const NAMES: [&str; 6] = ["ProofBytes", "PoStProofs", "Proofs", "Proof", "proofs", "proof"];
    match value {
        Value::String(text) => from_digits(text),
        Value::Number(byte) => Some(vec![byte.as_u64()?.try_into().ok()?]),
        Value::Array(parts) => Some(parts.iter().map(from_json).collect::<Option<Vec<_>>>()?.concat()),
        _ => from_json(NAMES.iter().find_map(|name| value.get(name))?),
    }
}

#[cfg(test)]
mod tests {
    use super::spelt_in;

    #[test]
    fn a_proof_is_read_as_people_and_hosts_save_it() {
        let hex = [&b"8aFF"[..], b"0x8aff\r\n", b"8a\nff\n", b"\xef\xbb\xbf8aff", b"\xff\xfe8\0a\0f\0f\0\r\0\n\0"];
        let others = [
            &b"iv\n8=\n"[..],
            b"\"iv8=\"",
            b"[138,255]",
            br#"[{"PoStProof":10,"ProofBytes":"iv8="}]"#,
            br#"{"proofs":["ig==","/w=="]}"#,
        ];
        for file in hex.into_iter().chain(others) {
            assert_eq!(spelt_in(file), Some(vec![0x8a, 0xff]), "{file:?}");
        }
        assert_eq!((spelt_in(&[0x8a, 0xff]), spelt_in(&[0; 192])), (None, None));
    }
}
