//! What the operating system says that this process has used.
#![allow(unsafe_code)]

use std::time::Duration;

fn usage() -> libc::rusage {
    // SAFETY: the struct is plain numbers, and the call only fills it in.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    }
}

/// The CPU time of all threads so far.
pub fn cpu_time() -> Duration {
    let usage = usage();
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| Duration::new(time.tv_sec as u64, 1000 * time.tv_usec as u32))
        .sum()
}

pub fn peak_rss_bytes() -> u64 {
    // `ru_maxrss` may be that of whatever ran before `exec`, but some sandboxes have nothing better.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse().ok());
    1024 * peak.unwrap_or_else(|| usage().ru_maxrss as u64)
}
