//! Inputs: reading them, and `ringprover sample`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ringprover::Error;
use ringprover::filecoin::{self, Input, Kind, SectorSize};
use ringprover::internal::{Variant, sample_variant, sample_window};

use super::failure::BadUsage;
use super::files;
use super::output::{Output, Spared};
use super::terminal::with_bar;
use crate::curio::messages::{self, SubmitProofRequest};
use crate::curio::{remote, request};
use crate::net::listen::Address;

/// What a C1 output does not say about itself.
#[derive(Clone, Copy, clap::Args)]
pub struct Identity {
    /// The miner of a C1 output, as 1000 or f01000 [default: 1000]
    #[arg(long, value_name = "N", value_parser = parse_miner)]
    miner: Option<u64>,

    /// The sector's number, for a C1 output without lotus-bench's wrapper
    #[arg(long, value_name = "N")]
    sector: Option<u64>,

    /// For a non-interactive PoRep, its partitions' proofs instead of their aggregate
    #[arg(long)]
    unaggregated: bool,
}

fn parse_miner(text: &str) -> Result<u64, &'static str> {
    let number = text.strip_prefix("f0").or_else(|| text.strip_prefix("t0")).unwrap_or(text);
    number.parse().map_err(|_| "write the miner's actor number, as 1000 or f01000")
}

/// An input's bytes.
pub struct InputFile {
    name: String,
    bytes: Vec<u8>,
    identity: Identity,
}

impl InputFile {
    pub fn read(path: &Path, identity: Identity) -> Result<Self> {
        let name = if path == Path::new("-") { "stdin".to_owned() } else { path.display().to_string() };
        Ok(Self { name, bytes: files::read(path)?, identity })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn parse(&self) -> Result<Input> {
        let Identity { miner, sector, unaggregated } = self.identity;
        // The library's advice names no flags, since it has other callers.
        let with_flags = |error| match error {
            Error::Input(text) => Error::Input(
                text.replace("its sector's number", "its sector's number with --sector")
                    .replace("miner and sector", "miner and sector (--miner, --sector)"),
            ),
            other => other,
        };
        let input = Input::parse(&self.bytes, miner, sector).map_err(with_flags).with_context(|| self.name.clone())?;
        Ok(if unaggregated { input.unaggregated() } else { input })
    }

    /// Has the daemon at `address` prove it, as an input of this kind.
    pub fn prove_at(self, address: &Address, kind: Kind) -> Result<Vec<u8>> {
        let Identity { miner, sector, unaggregated } = self.identity;
        let request = SubmitProofRequest {
            request_id: self.name,
            proof_kind: request::number_of(kind),
            vanilla_proof: self.bytes,
            file: Some(messages::InputFile { miner, sector }),
            unaggregated,
            ..Default::default()
        };
        Ok(remote::prove(address, request, Duration::ZERO)?)
    }
}

/// A circuit on the command line.
#[derive(Clone, Copy, clap::Args)]
pub struct Circuit {
    /// porep, snap, window or winning
    pub kind: Kind,
    /// 2KiB, 8MiB, 512MiB, 32GiB or 64GiB
    pub size: SectorSize,
}

#[derive(clap::Args)]
pub struct SampleArgs {
    #[command(flatten)]
    circuit: Circuit,

    /// The same seed gives the same sample
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// A synthetic PoRep, of up to 8MiB
    #[arg(long, conflicts_with = "non_interactive")]
    synthetic: bool,

    /// A non-interactive PoRep, of up to 8MiB
    #[arg(long)]
    non_interactive: bool,

    /// A PoRep of an empty sector (committed capacity)
    #[arg(long, conflicts_with_all = ["synthetic", "non_interactive"])]
    empty: bool,

    /// A WindowPoSt of so many sectors, in place of a full partition
    #[arg(long, value_name = "N")]
    sectors: Option<usize>,

    /// Where to write it; `-` is stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn sample(
    SampleArgs { circuit, seed, synthetic, non_interactive, empty, sectors, output }: SampleArgs,
) -> Result<()> {
    let variants =
        [(synthetic, Variant::Synthetic), (non_interactive, Variant::NonInteractive), (empty, Variant::Empty)];
    let variant = variants.into_iter().find_map(|(is_chosen, variant)| is_chosen.then_some(variant));
    if sectors.is_some() && circuit.kind != Kind::Window {
        bail!(BadUsage("--sectors is only for window".to_owned()));
    }
    if variant.is_some() && circuit.kind != Kind::PoRep {
        bail!(BadUsage("--synthetic, --non-interactive and --empty are only for porep".to_owned()));
    }
    let output = Output::create(&output, &Spared::default())?;
    output.write(&with_bar("making a sample", |report| match (variant, sectors) {
        (_, Some(sectors)) => sample_window(sectors, circuit.size, seed, report),
        (Some(variant), _) => sample_variant(variant, circuit.size, seed, report),
        _ => filecoin::sample(circuit.kind, circuit.size, seed, report),
    })?)
}
