//! The command line.

mod bench;
mod closed;
mod demo;
mod doctor;
mod failure;
mod files;
mod input;
mod output;
mod params;
mod prove;
mod self_test;
mod serve;
mod soak;
mod terminal;
mod tune;
mod waterfall;
mod witness;

use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// A fast Groth16 prover for Filecoin
#[derive(Parser)]
#[command(
    name = "ringprover",
    version,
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
    /// Prove an input
    Prove(prove::ProveArgs),
    /// Check a proof with Filecoin's own verifier
    Verify(prove::VerifyArgs),
    /// Make a valid input to test with
    Sample(input::SampleArgs),
    /// Make insecure test parameters
    Setup(params::SetupArgs),
    /// Check parameter files, or prepare them for proving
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
    },
    /// Measure this machine, and print `export` lines for it
    Tune(tune::Args),
    /// Prove for a Curio cluster, in place of the cuzk daemon
    Serve(serve::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Check the backend's arithmetic against bellperson's
    SelfTest(self_test::Args),
    /// Time parsing, checking and synthesis on one core
    #[command(hide = true)]
    Witness(witness::Args),
    /// Copy memory until stdin closes; `bench --neighbour` runs this
    #[command(hide = true)]
    Neighbour { threads: usize },
}

pub fn main() -> ExitCode {
    let started = Instant::now();
    let command = Cli::parse().command;
    terminal::start_log(match command {
        Command::Serve(_) => "error,ringprover=info",
        // Each injected fault would be a warning.
        Command::Soak(_) => "error",
        _ => "error,ringprover=warn",
    });
    if !matches!(command, Command::Serve(_)) {
        output::tidy_on_signals();
    }
    run(command, started).unwrap_or_else(|error| failure::report(&error))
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
        Command::Doctor { json } => return doctor::run(json),
        Command::Tune(args) => tune::run(args)?,
        Command::Serve(args) => serve::run(args)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ringprover", &mut script);
            std::io::stdout().write_all(&script)?;
        }
        Command::SelfTest(args) => self_test::run(&args)?,
        Command::Witness(args) => witness::run(&args)?,
        Command::Neighbour { threads } => bench::neighbour::run(threads)?,
    }
    Ok(ExitCode::SUCCESS)
}
