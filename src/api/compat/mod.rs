//! filecoin-proofs-api, with its proving calls answered by a shared [`Engine`].
//!
//! Everything else of that crate is passed through, so one line switches a host over:
//!
//! ```no_run
//! use ringprover::compat as filecoin_proofs_api;
//!
//! use filecoin_proofs_api::seal::{SealCommitPhase1Output, seal_commit_phase2};
//!
//! fn commit(phase1: SealCommitPhase1Output, prover_id: [u8; 32], sector: u64) -> anyhow::Result<Vec<u8>> {
//!     Ok(seal_commit_phase2(phase1, prover_id, sector.into())?.proof)
//! }
//! ```
//!
//! The engine starts on first use, with [`Config::from_env`], and lives as long as the process. Each error
//! downcasts to [`Error`](crate::Error), and one about bad sectors also to `StorageProofsError::FaultySectors`.
//! At 32 and 64 GiB, the calls that verify or aggregate refuse unpublished keys as the engine does.

/// Defines functions that call their namesakes in one of Filecoin's modules, if a check of their keys passes.
macro_rules! guarded {
    ($stock:ident, $(fn $name:ident$(<$tree:ident>)?($($argument:ident: $type:ty),*) -> $result:ty, if $check:expr;)+) => {$(
        /// Filecoin's function of this name.
        ///
        /// # Errors
        /// As that, and for a real sector, if Filecoin has not published a key that it needs.
        #[allow(clippy::too_many_arguments, reason = "the signature is filecoin-proofs-api's")]
        pub fn $name$(<$tree: 'static + MerkleTreeTrait>)?($($argument: $type),*) -> anyhow::Result<$result> {
            $check?;
            $stock::$name$(::<$tree>)?($($argument),*)
        }
    )+};
}

pub mod post;
pub mod seal;
pub(crate) mod sectors;
pub mod update;

use std::sync::OnceLock;

pub use filecoin_proofs_api::*;
use parking_lot::Mutex;
use storage_proofs_core::parameter_cache::parameter_cache_dir;

use super::engine::Engine;
use crate::config::{Config, crates};
use crate::filecoin::{self, Input, Kind, SectorSize, published};

/// The shared engine, for preloading parameters or reading metrics.
///
/// # Errors
/// If it cannot be started. The next call tries again.
pub fn engine() -> crate::error::Result<&'static Engine> {
    static ENGINE: OnceLock<Engine> = OnceLock::new();
    static STARTING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = STARTING.lock();
    if let Some(engine) = ENGINE.get() {
        return Ok(engine);
    }
    let mut config = Config::from_env()?;
    config.beside_host = true;
    let engine = Engine::start(config)?;
    Ok(ENGINE.get_or_init(|| engine))
}

fn prove(input: crate::error::Result<Input>) -> anyhow::Result<Vec<u8>> {
    input.and_then(|input| engine()?.prove(input)).map(crate::telemetry::outcome::Proof::into_bytes).map_err(|error| {
        match &error {
            crate::error::Error::BadSectors { sectors, .. } => {
                let faulty = StorageProofsError::FaultySectors(sectors.iter().map(|&sector| sector.into()).collect());
                anyhow::Error::new(faulty).context(error)
            }
            _ => error.into(),
        }
    })
}

/// Refuses a verifying key for a real sector that Filecoin has not published, before Filecoin's own code uses it.
fn require_key(kind: Kind, size: SectorSize) -> crate::error::Result<()> {
    crates::require_usable()?;
    if size.is_real() {
        let file = filecoin::circuit(kind, size, &parameter_cache_dir()).parameters().with_extension("vk");
        published::verifying_key(&file, size, Config::test_parameters_from_env()?)?;
    }
    Ok(())
}
