//! The keeper: ends jobs at their deadlines, decides which sets are loaded, and starts a thread for each long errand.

use std::thread::{Builder, Scope, scope};
use std::time::Instant;

use super::loader;
use crate::backend::fault::Fault;
use crate::engine::key_cache::Eviction;
use crate::engine::key_cache::keys::{HostCopy, Unloading};
use crate::engine::shared::{Shared, discard};
use crate::engine::state::State;
use crate::engine::state::keeping::Chore;
use crate::engine::sync::threads::{guarded, refused};
use crate::sys::heap;
use crate::telemetry::record::Record;
use crate::telemetry::timeline::NO_JOB;

/// Returns when the engine has closed and every errand has ended.
pub fn run(shared: &Shared) {
    scope(|scope| {
        shared.supervise(|| {
            let look = |state: &mut State| {
                state.expire(Instant::now());
                state.require_open().map(|()| state.next_chore()).transpose().ok_or(state.jobs.next_deadline())
            };
            while let Ok(chore) = shared.bell.until_or(|| shared.step(look)) {
                dispatch(shared, scope, chore);
            }
        });
    });
}

fn dispatch<'scope>(shared: &'scope Shared, scope: &'scope Scope<'scope, '_>, chore: Chore) {
    let errand = |name: &str, work: Box<dyn FnOnce() + Send + 'scope>| {
        Builder::new()
            .name(format!("rp-{name}"))
            .spawn_scoped(scope, || shared.supervise(work))
            .map(drop)
            .map_err(refused)
    };
    match chore {
        Chore::Load(id) => {
            if let Err(error) = errand("load", Box::new(move || loader::run(shared, id))) {
                shared.change(|state| state.drop_rings(id));
                shared.change(|state| state.end_load(id, Err(error.into())));
            }
        }
        Chore::Evict { id, name, eviction: Eviction { memory, bytes, unloading } } => {
            let evicted = move |whole| {
                shared.emit(NO_JOB, Record::Evict { circuit: &name, bytes });
                shared.change(|state| state.sets.end_eviction(id, whole));
            };
            let evicted_here = evicted.clone();
            let evict = move || {
                let whole = unloading.as_ref().and_then(|unloading| unload(shared, unloading));
                discard((memory, unloading));
                heap::release();
                evicted(whole);
            };
            // An errand that cannot start is dropped, and the memory with it.
            errand("evict", Box::new(evict)).unwrap_or_else(|_| evicted_here(None));
        }
        // Without a thread, the memory stays with the allocator.
        Chore::Tidy => _ = errand("tidy", Box::new(heap::release)),
        Chore::Finish(work, proofs) => {
            let rank = work.ticket.rank;
            let end = move |result| _ = shared.change(|state| state.end(rank, result));
            if proofs.len() == 1 {
                end(guarded(move || work.statement.finish(&proofs)));
            } else {
                // Aggregating many partitions can take seconds.
                let finish = move || end(shared.wide(move || work.statement.finish(&proofs)).flatten());
                errand("finish", Box::new(finish)).unwrap_or_else(|error| end(Err(error)));
            }
        }
    }
}

/// A failure costs only time: the set then reads those points from its files when it returns.
fn unload(shared: &Shared, unloading: &Unloading) -> Option<HostCopy> {
    if (shared.limits)().default_budget() < unloading.bytes {
        return None;
    }
    let result = shared.wide(|| unloading.run()).unwrap_or_else(|error| Err(error.into()));
    if let Some(fault) = result.as_ref().err().filter(|&fault| *fault != Fault::Cancelled) {
        log::warn!("a key that leaves the card could not keep its points in memory: {fault}");
    }
    result.ok()
}
