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
use crate::engine::Core;
pub use crate::engine::covered;
pub use crate::error::{joined, unwinding};
use crate::filecoin::Input;
pub use crate::filecoin::kind::{CircuitId, miner_of};
pub use crate::filecoin::measure::{WitnessTimes, time_witness};
pub use crate::filecoin::published::digest_of;
pub use crate::filecoin::sample::{Variant, non_interactive_stand_in, sample_variant, sample_window};
pub use crate::filecoin::source::parameter_files;
pub use crate::keys::check::{Condition, Finding, check_key_pair, check_parameters};
pub use crate::keys::commands::{derive_key, import_key, is_test_folder, make_test_parameters, published_files};
pub use crate::keys::inventory::{Item, has_parameters, inventory};
pub use crate::sys::files::{Draft, discard_drafts, make_folder, resolved};
pub use crate::sys::heap::keep_no_reserve;
pub use crate::sys::scratch::Scratch;
use crate::{Config, Engine, Job, Priority, Proof, Result};

/// What runs an engine, which can do more than the API shows.
pub fn core(engine: &Engine) -> &Core {
    &engine.0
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

/// Whether `submit` would take this input without waiting.
pub fn has_room(engine: &Engine, input: &Input, priority: Priority) -> bool {
    engine.0.has_room(priority, input.bytes())
}

/// Has `watcher` called with a job's result, perhaps on one of the engine's threads. It must not block.
pub fn when_ended(job: &Job, watcher: impl FnOnce(&Result<Proof>) + Send + 'static) {
    job.ticket.when_resolved(Box::new(watcher));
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
