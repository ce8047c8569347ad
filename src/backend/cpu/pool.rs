//! A rayon pool that is gone when it has been dropped.

use std::thread::{self, JoinHandle};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{Error, Result};

/// Named threads, which inherit the CPU mask of the thread that starts them.
#[derive(derive_more::Deref)]
pub struct Pool {
    /// Declared first: dropping it tells the threads to end.
    #[deref]
    pool: ThreadPool,
    _threads: Threads,
}

struct Threads(Vec<JoinHandle<()>>);

impl Pool {
    /// Starts `threads` threads, or one for each core if that is 0.
    pub fn start(name: &str, threads: usize) -> Result<Self> {
        let count = if threads == 0 { thread::available_parallelism().map_or(1, usize::from) } else { threads };
        let mut threads = Threads(Vec::new());
        let pool = ThreadPoolBuilder::new().num_threads(count).spawn_handler(|worker| {
            threads.0.push(thread::Builder::new().name(format!("{name}-{}", worker.index())).spawn(|| worker.run())?);
            Ok(())
        });
        let pool = pool.build().map_err(|error| Error::Internal(format!("cannot start {count} threads: {error}")))?;
        Ok(Self { pool, _threads: threads })
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        for handle in self.0.drain(..).filter(|handle| handle.thread().id() != thread::current().id()) {
            // rayon has already passed a task's panic to whoever waited for the task.
            let _ = handle.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::OnceCell;
    use std::sync::Arc;

    use super::*;

    #[test]
    fn dropping_a_pool_ends_its_threads() {
        thread_local!(static HELD: OnceCell<Arc<()>> = const { OnceCell::new() });
        let (pool, token) = (Pool::start("test", 3).unwrap(), Arc::new(()));
        pool.broadcast(|_| HELD.with(|held| held.set(token.clone()).unwrap()));
        assert_eq!(Arc::strong_count(&token), 4);
        drop(pool);
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
