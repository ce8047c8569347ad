//! The twenty circuits, and the names of their parameter files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use storage_proofs_core::parameter_cache::parameter_id;

use super::kind::{CircuitId, Kind, SectorSize};
use super::{porep, post, published, snap, stock};
use crate::error::Result;
use crate::groth16::check::key_beside;
use crate::groth16::job::CircuitSource;
use crate::groth16::params::ParamFile;
use crate::r1cs::compile::{compile, compile_repeated};
use crate::r1cs::compiled::{Compiled, Shape};
use crate::r1cs::offsets::Steady;
use crate::r1cs::witness::{Layout, Span};
use crate::sys::progress::Report;

/// The circuit of a kind and size, whose parameters are in `parameter_dir`.
pub fn circuit(kind: Kind, size: SectorSize, parameter_dir: &Path) -> Arc<dyn CircuitSource> {
    // Unlike the crates' paths, their identifiers do not involve their process-wide folder.
    let identifier = match kind {
        Kind::PoRep => size.seal_type().circuit_identifier(),
        // The update types answer with PoRep's identifier.
        Kind::Snap => Ok(stock::circuits(size).snap_identifier(&snap::Scheme::new(size))),
        Kind::Window | Kind::Winning => size.post_type(kind).circuit_identifier(),
    };
    let identifier = identifier.expect("a registered type has a circuit");
    Arc::new(Source { kind, size, parameters: parameter_dir.join(parameter_id(&identifier)) })
}

/// Where a circuit's parameters and its verifying key are in a folder.
pub fn parameter_files(kind: Kind, size: SectorSize, dir: &Path) -> [PathBuf; 2] {
    let parameters = circuit(kind, size, dir).parameters();
    let key = parameters.with_extension("vk");
    [parameters, key]
}

/// The size of a circuit's witnesses. The stock gadgets never write more values than the native generator.
pub fn layout(kind: Kind, size: SectorSize, shape: Shape) -> Layout {
    let spans = match kind {
        Kind::PoRep => {
            let scheme = porep::Scheme::new(size.seal_type());
            porep::spans(&scheme, scheme.challenges())
        }
        Kind::Snap => snap::Scheme::new(size).spans(),
        Kind::Window | Kind::Winning => post::Scheme::new(size.post_type(kind)).spans(),
    };
    Layout::of(&[whole(&spans, shape)])
}

/// One span for all of a circuit, with room for the values of `spans`.
pub(super) fn whole(spans: &[Span], shape: Shape) -> Span {
    Span { inputs: shape.inputs - 1, aux: shape.aux, values: spans.iter().map(|span| span.values).sum() }
}

struct Source {
    kind: Kind,
    size: SectorSize,
    parameters: PathBuf,
}

impl CircuitSource for Source {
    fn name(&self) -> String {
        CircuitId(self.kind, self.size).to_string()
    }

    fn parameters(&self) -> PathBuf {
        self.parameters.clone()
    }

    /// A release that changes a circuit has to publish a new key for it, so the key's digest stands for the circuit.
    fn cache_name(&self) -> Option<String> {
        let digest = published::digest_for(&self.parameters.with_extension("vk"))?;
        Some(format!("{}-{}", self.name(), hex::encode(digest)))
    }

    fn open(&self) -> Result<ParamFile> {
        ParamFile::of(published::open(&self.parameters, self.size)?, &self.parameters)
    }

    /// Holds the key against the published one, and against the `.vk` file.
    fn admit(&self, parameters: &ParamFile, test_parameters: bool) -> Result<()> {
        let key_file = self.parameters.with_extension("vk");
        let pair = key_beside(parameters, published::digest_for(&key_file));
        if published::matches(&key_file, &parameters.vk_digest) {
            // The network takes these proofs whatever the `.vk` file holds, and a missed one costs collateral.
            pair.unwrap_or_else(|error| log::warn!("{error}"));
            return Ok(());
        }
        published::admit_test_key(&self.parameters, self.size, test_parameters).and(pair)
    }

    fn steady(&self, shape: Shape) -> Result<Vec<Steady>> {
        if self.kind == Kind::PoRep {
            porep::empty_sector(&porep::Scheme::new(self.size.seal_type()), shape)
        } else {
            Ok(Vec::new())
        }
    }

    fn compile(&self, report: Report) -> Result<Compiled> {
        let circuits = || stock::circuits(self.size);
        match self.kind {
            Kind::PoRep => {
                let scheme = porep::Scheme::new(self.size.seal_type());
                compile_repeated(&|count| circuits().blank_porep(&scheme, count), scheme.challenges(), report)
            }
            // Its challenges take their bits from digests whose number depends on theirs, so it is recorded whole.
            Kind::Snap => compile(circuits().blank_snap(&snap::Scheme::new(self.size)), report),
            Kind::Window | Kind::Winning => {
                let scheme = post::Scheme::new(self.size.post_type(self.kind));
                compile_repeated(&|slots| circuits().blank_post(&scheme, slots), scheme.slots(), report)
            }
        }
    }
}
