//! `ringprover witness`: what an input costs one core before the prover gets it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use ringprover::internal::time_witness;

use super::input::{Identity, InputFile};
use crate::say;

#[derive(clap::Args)]
pub struct Args {
    /// Inputs of any kind; no parameters are needed
    #[arg(required = true)]
    inputs: Vec<PathBuf>,

    /// Also make each one's last partition with Filecoin's gadgets, and compare every variable
    #[arg(long)]
    stock: bool,

    #[command(flatten)]
    identity: Identity,
}

pub fn run(args: &Args) -> Result<()> {
    let row = |name: &str, time: Duration| say!("  {name:<34}{time:>12.2?}");
    for path in &args.inputs {
        let file = InputFile::read(path, args.identity)?;
        let times = time_witness(|| file.parse(), args.stock)?;
        say!("{}", file.name())?;
        row("parsing", times.parse)?;
        row("public inputs, a partition", times.public_inputs)?;
        row("check, a partition", times.check)?;
        row("native witness, a partition", times.native)?;
        times.stock.map_or(Ok(()), |time| row("stock witness, found equal", time))?;
        row("one Poseidon, scalar", times.scalar_hash)?;
        times.vector_hash.map_or(Ok(()), |time| row("one Poseidon, IFMA, found equal", time))?;
    }
    Ok(())
}
