//! Threads on CPUs.

use std::io;
use std::time::Duration;

use core_affinity::CoreId;
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

/// The CPUs of the process's first thread. The calling thread may have been given fewer by its host.
pub fn process_cpus() -> Vec<usize> {
    cpus_of(std::process::id()).or_else(|| cpus_of(0)).unwrap_or_else(|| vec![0])
}

/// What the process's cgroup allows, whatever any thread's mask: its CPUs, and how many of them its quota keeps busy.
pub fn allowance() -> (Vec<usize>, usize) {
    let look = || {
        // The kernel drops the CPUs that are not allowed. If it refuses, the inherited mask is the answer.
        let _ = pin(&Vec::from_iter(0..CpuSet::MAX_CPU));
        Some((cpus_of(0)?, std::thread::available_parallelism().ok()?.get()))
    };
    let found = std::thread::Builder::new().spawn(look).ok().and_then(|thread| thread.join().ok()?);
    found.unwrap_or_else(|| (process_cpus(), usize::MAX))
}

/// The CPUs of a thread, by its kernel id. 0 is the caller.
pub fn cpus_of(thread: u32) -> Option<Vec<usize>> {
    let set = sched_getaffinity(Pid::from_raw(thread as i32)).ok()?;
    Some((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// Confines the calling thread to `cpus`. Threads that it starts inherit this.
pub fn pin(cpus: &[usize]) -> io::Result<()> {
    if let [id @ ..CpuSet::MAX_CPU] = *cpus {
        return if core_affinity::set_for_current(CoreId { id }) { Ok(()) } else { Err(io::Error::last_os_error()) };
    }
    let mut set = CpuSet::new();
    cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU).for_each(|&cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// CPUs as the kernel lists them, such as `0-3,8`.
pub fn cpu_list(cpus: impl IntoIterator<Item = usize>) -> String {
    let cpus: Vec<_> = cpus.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect();
    let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
