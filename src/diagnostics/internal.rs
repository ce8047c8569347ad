//! What this package's own program, benchmarks and tests need. It is no part of the API, and may change
//! in any release.

use std::path::Path;
use std::sync::Arc;

pub use super::example::{Example, share_test_parameters};
pub use super::faulty::{Faults, INJECTED, Injected};
pub use super::probe;
#[cfg(feature = "cuda")]
pub use super::self_test::check_streaming;
pub use super::self_test::{check_backends, self_test};
pub use super::suite::Suite;
pub use super::toy::{Mix, Toy, make_toy_parameters, make_toy_parameters_on};
pub use crate::api::compat::sectors::{read_sectors, unreadable};
pub use crate::api::request::priority_of;
#[cfg(feature = "cuda")]
pub use crate::backend::cuda::measure::{MsmTime, NttTime, Peer, Rig};
pub use crate::engine::covered;
pub use crate::error::{joined, unwinding};
pub use crate::filecoin::kind::{cuzk_name, miner_of};
pub use crate::filecoin::measure::{WitnessTimes, time_witness};
pub use crate::filecoin::published::digest_of;
pub use crate::filecoin::sample::{Variant, non_interactive_stand_in, sample_variant, sample_window};
pub use crate::filecoin::source::parameter_files;
use crate::filecoin::{Input, Kind, SectorSize};
pub use crate::keys::check::{Condition, Finding, check_key_pair, check_parameters};
pub use crate::keys::commands::{derive_key, import_key, is_test_folder, make_test_parameters, published_files};
pub use crate::keys::inventory::{Item, has_parameters, inventory};
pub use crate::sys::files::{Draft, discard_drafts, make_folder, resolved};
pub use crate::sys::heap::keep_no_reserve;
pub use crate::sys::scratch::Scratch;
use crate::{Config, Engine, Error, Job, Priority, Proof, Result};

/// Applies `config`'s bandwidth, synthesis threads and GPU workers to a running engine, which keeps its
/// parameters. It cannot have more threads or workers than it started with.
pub fn retune(engine: &Engine, config: &Config) -> Result<()> {
    engine.0.retune(config)
}

/// Has `RINGPROVER_VRAM=auto` leave room for the GPU tasks of the host that the engine serves.
pub fn beside_host(config: &mut Config) {
    config.beside_host = true;
}

/// [`filecoin::verify`](crate::filecoin::verify) for a measurement, which takes any key.
pub fn verify_measured(input: &Input, proof: &[u8]) -> Result<bool> {
    crate::filecoin::verify_allowing(input, proof, true)
}

/// The environment's settings for a measurement. It hands no proof to a network, and so takes any key.
pub fn measuring_config() -> Result<Config> {
    let mut config = Config::from_env()?;
    config.test_parameters = true;
    Ok(config)
}

/// Whether Filecoin has published a file of this name.
pub fn has_published_name(path: &Path) -> bool {
    crate::filecoin::published::digest_for(path).is_some()
}

/// A size as it stands in a circuit's name, such as `32g`.
pub fn short_name(size: SectorSize) -> &'static str {
    size.short_name()
}

/// Counts a request that could not be read as a failed job, in the engine's status and metrics.
pub fn count_refusal(engine: &Engine, kind: Kind, error: &Error) {
    engine.0.count_refusal(kind.name(), error);
}

/// Whether `submit` would take this input without waiting.
pub fn has_room(engine: &Engine, input: &Input, priority: Priority) -> bool {
    engine.0.has_room(priority, input.bytes())
}

/// Has `watcher` called with a job's result, perhaps on one of the engine's threads. It must not block.
pub fn when_ended(job: &Job, watcher: impl FnOnce(&Result<Proof>) + Send + 'static) {
    job.0.when_ended(Box::new(watcher));
}

/// Whether the driver has given up every card, so that only a new process can prove again.
pub fn has_lost_its_cards(engine: &Engine) -> bool {
    engine.0.has_lost_its_cards()
}

/// Starts an engine whose backends suffer `faults`.
pub fn start_faulty(config: Config, faults: &Arc<Faults>) -> Result<Engine> {
    Engine::start_with(config, |backend| super::faulty::wrap(backend, faults))
}

/// Frees the timeline's events, which grow until there are 65,536 of them.
pub fn shed_history(engine: &Engine) {
    engine.0.timeline().forget();
    crate::sys::heap::release();
}
