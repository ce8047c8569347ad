//! `ringprover setup` and `ringprover params`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use ringprover::internal::{self, Condition};
use ringprover::{BackendKind, Config};

use super::input::Circuit;
use super::terminal::with_bar;
use crate::say;

#[derive(clap::Args)]
pub struct SetupArgs {
    #[command(flatten)]
    circuit: Circuit,

    /// The folder for the files, which FIL_PROOFS_PARAMETER_CACHE can then name
    #[arg(long, value_parser = crate::cli::output::folder)]
    dir: PathBuf,

    /// Also write the derived key into the cache [default on a GPU]
    #[arg(long, conflicts_with = "no_derived")]
    derived: bool,

    /// Write no derived key [default on the CPU]
    #[arg(long)]
    no_derived: bool,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Tell whether each parameter file is whole, and whether it is the published one
    Check {
        /// Read every byte, and compare with Filecoin's published digests
        #[arg(long)]
        digests: bool,
    },
    /// Do a circuit's one-time work ahead of the first proof. If interrupted, it goes on where it was
    Derive(Circuit),
}

pub fn setup(args: SetupArgs) -> Result<()> {
    let config = Config::from_env()?;
    let derived = args.derived || (!args.no_derived && derives_by_default(&config));
    let circuit = (args.circuit.kind, args.circuit.size);
    let files =
        with_bar("setting up", |report| internal::make_test_parameters(&config, circuit, &args.dir, derived, report))?;
    log::warn!("these parameters are for tests only: the Filecoin network accepts no proof that is made with them");
    files.iter().try_for_each(|path| say!("{}", path.display()))
}

/// Whether test parameters come with their derived key unasked.
pub fn derives_by_default(config: &Config) -> bool {
    config.backend == BackendKind::Cuda && config.derived_keys
}

pub fn run(command: Command) -> Result<()> {
    let config = Config::from_env()?;
    match command {
        Command::Check { digests } => check(&config, digests),
        Command::Derive(Circuit { kind, size }) => {
            let key = with_bar("deriving", |report| internal::derive_key(&config, (kind, size), report))?;
            say!("{}", key.display())
        }
    }
}

fn check(config: &Config, digests: bool) -> Result<()> {
    let dir = &config.parameter_dir;
    let findings = with_bar("checking", |report| internal::check_parameters(dir, digests, report))?;
    if findings.is_empty() {
        return say!("{} has no parameter files; `lotus fetch-params` downloads them", dir.display());
    }
    let mut damaged = 0;
    for finding in &findings {
        let condition = match &finding.condition {
            Condition::Published => "whole, published",
            Condition::PublishedKey => "whole, published key",
            Condition::Unpublished => "whole, not published",
            Condition::Damaged(_) => "DAMAGED",
        };
        let circuit = finding.circuit.map_or("-".to_owned(), |(kind, size)| format!("{kind} {size}"));
        let name = finding.path.file_name().unwrap_or_default().display();
        say!("{circuit:14} {condition:20} {:>9}  {name}", ByteSize(finding.bytes).to_string())?;
        if let Condition::Damaged(problem) = &finding.condition {
            say!("{:14} {problem}", "")?;
            damaged += 1;
        }
    }
    if damaged > 0 {
        bail!("damaged files in {}: {damaged} of {}; download them again", dir.display(), findings.len());
    }
    Ok(())
}
