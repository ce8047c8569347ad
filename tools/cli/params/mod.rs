//! `ringprover setup` and `ringprover params`.

mod cache;
mod fetch;

use std::path::PathBuf;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use ringprover::internal::{self, Condition};
use ringprover::{BackendKind, Config};

use super::input::Circuit;
use super::terminal::{one_line, with_bar, with_progress};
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
    /// Download the published files that a circuit needs, from IPFS_GATEWAY or the usual gateway
    Fetch(fetch::Args),
    /// Check a derived key from anyone against the parameter file, and put it in the cache
    Import {
        #[command(flatten)]
        circuit: Circuit,
        file: PathBuf,
    },
    /// Show what the cache holds
    List {
        /// Print a JSON list
        #[arg(long)]
        json: bool,
    },
    /// Remove from the cache what no parameter file uses
    Prune {
        /// Only say what would go
        #[arg(long)]
        dry_run: bool,
    },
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
        Command::Fetch(args) => fetch::run(&args, &config),
        Command::List { json } => cache::list(&config, json),
        Command::Prune { dry_run } => cache::prune(&config, dry_run),
        Command::Import { circuit: Circuit { kind, size }, file } => {
            super::files::open(&file)?;
            let key = with_progress("checking", |report| internal::import_key(&config, (kind, size), &file, report))?;
            say!("{}", key.display())
        }
        Command::Derive(Circuit { kind, size }) => {
            let key = with_progress("deriving", |report| internal::derive_key(&config, (kind, size), report))?;
            say!("{}", key.display())
        }
    }
}

fn check(config: &Config, digests: bool) -> Result<()> {
    let dir = &config.parameter_dir;
    let findings = with_bar("checking", |report| internal::check_parameters(dir, digests, report))?;
    let (is_for_tests, mut wrong) = (internal::is_test_folder(dir), Vec::new());
    for finding in &findings {
        let (condition, problem) = match &finding.condition {
            Condition::Published => ("whole, published", None),
            Condition::PublishedKey => ("whole, published key", None),
            Condition::Unpublished if is_for_tests || !internal::has_published_name(&finding.path) => {
                ("whole, not published", None)
            }
            Condition::Unpublished => {
                ("WRONG", Some("it is not published under this name; the network rejects its proofs"))
            }
            Condition::Damaged(problem) => ("DAMAGED", Some(problem.as_str())),
            Condition::Unreadable => ("UNREADABLE", None),
        };
        let circuit = finding.circuit.map_or("-".to_owned(), |(kind, size)| format!("{kind} {size}"));
        let name = one_line(&finding.path.file_name().unwrap_or_default().to_string_lossy());
        say!("{circuit:14} {condition:20} {:>9}  {name}", ByteSize(finding.bytes).to_string())?;
        if let Some(problem) = problem {
            say!("{:14} {}", "", one_line(problem))?;
            wrong.push(name);
        }
    }
    if let Some(first) = wrong.first() {
        let (dir, count, all) = (dir.display(), wrong.len(), findings.len());
        bail!(
            "damaged or wrong files in {dir}: {count} of {all}, first {first}; download them again with `ringprover params fetch KIND SIZE`"
        );
    }
    if let Some(file) = findings.iter().find(|file| file.condition == Condition::Unreadable) {
        bail!("this user may not read {}; change its mode or its group", file.path.display());
    }
    if !internal::has_parameters(dir) {
        bail!(
            "{} has no parameter files, so nothing can be proved; `ringprover params fetch KIND SIZE` downloads them",
            dir.display()
        );
    }
    Ok(())
}
