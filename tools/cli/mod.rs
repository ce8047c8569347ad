//! The command line.

mod backlog;
mod bench;
mod closed;
mod contention;
mod demo;
mod doctor;
mod failure;
mod files;
mod input;
mod limits;
mod output;
mod params;
mod proof_file;
mod prove;
mod self_test;
mod service;
mod soak;
mod status;
mod terminal;
mod tune;
mod waterfall;
mod witness;

use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};

use crate::host::log_queue;

/// A fast Groth16 prover for Filecoin
#[derive(Parser)]
#[command(
    name = "ringprover",
    version = env!("BUILD_DESCRIPTION"),
    after_help = "Settings are environment variables, which `ringprover doctor` lists.\n\
        Exit codes: 0 done, 2 bad usage or bad input, 1 anything else."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Seal, prove and verify a 2 KiB sector, and show where the time went
    Demo,
    /// Prove an input, or a backlog of them
    Prove(prove::ProveArgs),
    /// Check a proof with Filecoin's own verifier
    Verify(prove::VerifyArgs),
    /// Make a valid input to test with
    Sample(input::SampleArgs),
    /// Make insecure test parameters
    Setup(params::SetupArgs),
    /// Fetch and check parameter files, and manage what is derived from them
    #[command(subcommand)]
    Params(params::Command),
    /// Measure proving, with one set of settings or many
    Bench(Box<bench::Args>),
    /// Run many jobs with cancellations and injected faults, and check that nothing is lost or left over
    Soak(soak::Args),
    /// Draw a timeline, and say what kept the GPU waiting
    Waterfall(waterfall::Args),
    /// Show the machine, the plan for it, and anything wrong
    Doctor {
        /// Print one JSON object instead of tables
        #[arg(long)]
        json: bool,
        /// Exit with 1 for any problem, also one with which an engine would start
        #[arg(long)]
        strict: bool,
    },
    /// Measure what memory traffic costs proving on this machine, and the reverse
    Contention(contention::Args),
    /// Measure this machine, and print `export` lines for it
    Tune(tune::Args),
    /// Prove for a Curio cluster, in place of the cuzk daemon
    Serve(service::serve::Args),
    /// Show a running daemon's cards, circuits and jobs
    Status(status::Args),
    /// Prove one stage for Damocles, as its external processor
    Processor(service::processor::Args),
    /// Join the Lotus miner in MINER_API_INFO, and prove for it
    LotusWorker(service::lotus_worker::Args),
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { dir: std::path::PathBuf },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Check the backend's arithmetic against bellperson's
    SelfTest(self_test::Args),
    /// Time parsing, checking and synthesis on one core
    #[command(hide = true)]
    Witness(witness::Args),
    /// Copy memory, or only compute, until stdin closes; `bench --neighbour` runs this
    #[command(hide = true)]
    Neighbour {
        threads: usize,
        #[arg(long)]
        compute: bool,
    },
}

pub fn main() -> ExitCode {
    let started = Instant::now();
    let command = Cli::parse().command;
    let start = || {
        prepare(&command)?;
        run(command, started)
    };
    // A panic has had its line.
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(start)).unwrap_or(Ok(ExitCode::FAILURE));
    let code = outcome.unwrap_or_else(|error| failure::report(&error));
    log_queue::flush();
    code
}

fn prepare(command: &Command) -> Result<()> {
    limits::prepare()?;
    if matches!(command, Command::Serve(_) | Command::Processor(_) | Command::LotusWorker(_)) {
        terminal::filter_log("error,ringprover=info");
        return log_queue::start().context(limits::NO_THREADS);
    }
    // Each fault that a soak injects would be a warning.
    terminal::filter_log(if matches!(command, Command::Soak(_)) { "error" } else { "error,ringprover=warn" });
    output::tidy_on_signals();
    if matches!(
        command,
        Command::Demo | Command::Verify(_) | Command::Sample(_) | Command::Setup(_) | Command::Params(_)
    ) {
        limits::start_shared_threads()?;
    }
    Ok(())
}

fn run(command: Command, started: Instant) -> Result<ExitCode> {
    match command {
        Command::Demo => demo::run()?,
        Command::Prove(args) => prove::prove(args)?,
        Command::Verify(args) => prove::verify(args)?,
        Command::Sample(args) => input::sample(args)?,
        Command::Setup(args) => params::setup(args)?,
        Command::Params(command) => params::run(command)?,
        Command::Bench(args) => bench::run(&args, started)?,
        Command::Soak(args) => return soak::run(&args),
        Command::Waterfall(args) => waterfall::run(args)?,
        Command::Doctor { json, strict } => return doctor::run(json, strict),
        Command::Contention(args) => contention::run(&args)?,
        Command::Tune(args) => tune::run(args)?,
        Command::Serve(args) => service::serve::run(args)?,
        Command::Status(args) => status::run(&args)?,
        Command::Processor(args) => service::processor::run(args)?,
        Command::LotusWorker(args) => service::lotus_worker::run(args)?,
        Command::ManPages { dir } => clap_mangen::generate_to(Cli::command(), dir)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ringprover", &mut script);
            std::io::stdout().write_all(&script).context("cannot write to stdout")?;
        }
        Command::SelfTest(args) => self_test::run(&args)?,
        Command::Witness(args) => witness::run(&args)?,
        Command::Neighbour { threads, compute } => bench::neighbour::run(threads, compute)?,
    }
    Ok(ExitCode::SUCCESS)
}
