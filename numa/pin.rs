//! Threads on CPUs.
#![allow(unsafe_code)]

use std::io;
use std::time::Duration;

use core_affinity::CoreId;

const SET_BYTES: usize = size_of::<libc::cpu_set_t>();
const SET_CPUS: usize = 8 * SET_BYTES;

/// The CPUs of the process's first thread. The calling thread may have been given fewer by its host.
pub fn process_cpus() -> Vec<usize> {
    let own = || Some(core_affinity::get_core_ids()?.iter().map(|core| core.id).collect());
    cpus_of(std::process::id()).or_else(own).unwrap_or_else(|| vec![0])
}

/// The CPUs of a thread, by its kernel id. 0 is the caller.
pub fn cpus_of(thread: u32) -> Option<Vec<usize>> {
    // SAFETY: all zeros is the empty set, the kernel writes at most `SET_BYTES`, and each index is inside it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        (libc::sched_getaffinity(thread as libc::pid_t, SET_BYTES, &mut set) == 0)
            .then(|| (0..SET_CPUS).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect())
    }
}

/// Confines the calling thread to `cpus`. Threads that it starts inherit this.
pub fn pin(cpus: &[usize]) -> io::Result<()> {
    let done = match *cpus {
        [id] if id < SET_CPUS => core_affinity::set_for_current(CoreId { id }),
        // SAFETY: all zeros is the empty set, each index is inside it, and the kernel reads `SET_BYTES`.
        _ => unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            cpus.iter().filter(|&&cpu| cpu < SET_CPUS).for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
            libc::sched_setaffinity(0, SET_BYTES, &set) == 0
        },
    };
    if done { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write. If the call fails, it stays zero.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
