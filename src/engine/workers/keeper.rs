//! The keeper: decides which sets are loaded, and starts a thread for each long errand.

use std::thread::{Builder, Scope, scope};

use super::loader;
use crate::engine::shared::{Shared, discard};
use crate::engine::state::Chore;
use crate::engine::sync::threads::{guarded, refused, wide};
use crate::error::Result;
use crate::sys::heap;
use crate::telemetry::timeline::{NO_JOB, Text};

/// Returns when the engine has closed and every errand has ended.
pub fn run(shared: &Shared) {
    scope(|scope| {
        while let Some(chore) =
            shared.until(|state| if state.closing { Some(None) } else { state.next_chore().map(Some) })
        {
            dispatch(shared, scope, chore);
        }
    });
}

fn dispatch<'scope>(shared: &'scope Shared, scope: &'scope Scope<'scope, '_>, chore: Chore) {
    match chore {
        Chore::Load(id) => {
            if let Err(error) = errand(scope, "load", move || loader::run(shared, id)) {
                shared.change(|state| state.not_loaded(id, error));
            }
        }
        Chore::Evict { id, name, bytes, memory } => {
            let evicted = move || {
                shared.timeline.record("EVICT", NO_JOB, format_args!("circuit={},bytes={bytes}", Text(&name)));
                shared.change(|state| state.evicted(id));
            };
            let evicted_here = evicted.clone();
            let evict = move || {
                discard(memory);
                heap::release();
                evicted();
            };
            // An errand that cannot start is dropped, and the memory with it.
            errand(scope, "evict", evict).unwrap_or_else(|_| evicted_here());
        }
        // Without a thread, the memory stays with the allocator.
        Chore::Tidy => _ = errand(scope, "tidy", heap::release),
        Chore::Finish(work, proofs) => {
            let rank = work.ticket.rank;
            let end = move |result| _ = shared.change(|state| state.end(rank, result));
            if proofs.len() == 1 {
                end(guarded(move || work.statement.finish(&proofs)));
            } else {
                // Aggregating many partitions can take seconds.
                let finish = move || end(wide(move || work.statement.finish(&proofs)));
                errand(scope, "finish", finish).unwrap_or_else(|error| end(Err(error)));
            }
        }
    }
}

fn errand<'scope>(scope: &'scope Scope<'scope, '_>, name: &str, work: impl FnOnce() + Send + 'scope) -> Result<()> {
    Builder::new().name(format!("rp-{name}")).spawn_scoped(scope, work).map(drop).map_err(refused)
}
