//! How the engine's threads are started.
//!
//! Code that the engine calls may use rayon. Its global pool could be full of the host's threads, all blocked
//! in `prove`, and if a pinned thread started that pool, it would have one CPU for ever. So each thread here
//! belongs to a pool of its own, and the global one is never used.

use std::sync::Once;
use std::thread::{self, Builder, JoinHandle};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{Error, Result, joined, unwinding};
use crate::numa::pin::{allowance, pin};

/// Filecoin's circuits and proofs are large values, and pass through the stack.
const STACK_BYTES: usize = 8 << 20;

/// Starts a thread on `cpus`, on which parallel iterators run one item after another.
pub fn spawn(name: &str, cpus: Vec<usize>, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let mut handle = None;
    let pool = ThreadPoolBuilder::new().num_threads(1).spawn_handler(|member| {
        let cpus = cpus.clone();
        handle = Some(Builder::new().name(format!("rp-{name}")).stack_size(STACK_BYTES).spawn(move || {
            settle(&cpus);
            member.run();
        })?);
        Ok(())
    });
    // Without a handler, a panic in `work` would abort the process. The pool ends with its one task.
    let pool = pool.panic_handler(|_| log::error!("a thread of the engine panicked"));
    pool.build().map_err(refused)?.spawn(work);
    handle.ok_or_else(|| refused("no thread was made"))
}

/// Runs `work` in a pool of its own on `cpus`, and turns its panic into an error.
pub fn wide<T: Send>(cpus: &[usize], work: impl FnOnce() -> T + Send) -> Result<T> {
    in_pool(cpus, threads_for(cpus), work)
}

/// [`wide`], for a caller's circuit. That may block its own thread while its tasks need a whole pool, as under bellperson.
pub fn hosted<T: Send>(cpus: &[usize], work: impl FnOnce() -> T + Send) -> Result<T> {
    in_pool(cpus, threads_for(cpus) + 1, work)
}

fn threads_for(cpus: &[usize]) -> usize {
    cpus.len().min(allowance().1).max(2)
}

fn in_pool<T: Send>(cpus: &[usize], threads: usize, work: impl FnOnce() -> T + Send) -> Result<T> {
    let pool = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
    let pool = pool.thread_name(|n| format!("rp-wide{n}")).panic_handler(|_| log::error!("a spawned task panicked"));
    let member = |member: rayon::ThreadBuilder| {
        settle(cpus);
        member.run();
    };
    // A thread of the host's pool would take up that pool's tasks while `install` waits, and one of them may
    // want a lock that the caller holds. So a plain thread waits in its place.
    let run = |pool: &ThreadPool| {
        thread::scope(|scope| {
            let waiter = Builder::new().name("rp-wait".to_owned()).spawn_scoped(scope, || pool.install(work));
            Ok(joined(waiter.map_err(refused)?.join()))
        })
    };
    guarded(|| pool.build_scoped(member, run).map_err(refused)?)
}

/// Turns a panic in `work` into one more of its errors.
pub fn guarded<T, E: From<Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    caught(work)?
}

/// Turns a panic in `work` into an error.
pub fn caught<T>(work: impl FnOnce() -> T) -> Result<T> {
    unwinding(work).map_err(|text| Error::Internal(format!("a worker panicked: {text}")))
}

/// The error for a thread that could not be started.
pub fn refused(error: impl std::fmt::Display) -> Error {
    let problem = format!("the system refused a thread ({error}); lower this, or raise the limit on processes");
    Error::config("RINGPROVER_SYNTH_THREADS", problem)
}

fn settle(cpus: &[usize]) {
    static WARNING: Once = Once::new();
    if let Err(error) = pin(cpus) {
        WARNING.call_once(|| log::warn!("threads cannot be pinned ({error}), and run wherever the system puts them"));
    }
}
