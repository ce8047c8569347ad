//! Whole inputs: their witnesses, their forms, and what is refused.

mod diagnoses;
mod folding;
mod forms;
mod fuzz;
mod refusals;
mod witnesses;

use super::Kind;
use super::input::Input;
use super::kind::SectorSize;
use super::porep::{self, PoRep};
use super::request::SubmitRequest;
use super::sample::{self, Sealed, Source};
use crate::error::{Error, Result};
use crate::r1cs::witness::OwnedWitness;
use crate::sys::progress::silent;

/// Only 2 KiB sectors are sealed whole here.
fn source(size: SectorSize) -> Source {
    Source::new(7, size == SectorSize::KiB2)
}

fn commit(size: SectorSize) -> PoRep {
    Sealed::new(porep::Scheme::new(size.seal_type()), &mut source(size), &silent).commit()
}

fn snap(size: SectorSize) -> SubmitRequest {
    sample::snap(size, &mut source(size), &silent)
}

fn window(size: SectorSize, sectors: usize) -> SubmitRequest {
    sample::post(size.post_type(Kind::Window), sectors, &mut source(size), &silent)
}

fn winning(size: SectorSize) -> SubmitRequest {
    sample::post(size.post_type(Kind::Winning), 1, &mut source(size), &silent)
}

/// Runs every check, as the engine does.
fn check(input: &Input) -> Result<()> {
    let failures = (0..input.vanilla().checks()).filter_map(|piece| input.vanilla().check(piece).err());
    failures.reduce(Error::merge).map_or(Ok(()), Err)
}

fn native(input: &Input, partition: usize) -> Result<OwnedWitness> {
    OwnedWitness::build(&input.vanilla().spans(), |span, writer| input.vanilla().write(partition, span, writer))
}
