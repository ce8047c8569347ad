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
