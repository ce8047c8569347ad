//! What the operating system says that this process has used.

use std::time::Duration;

use procfs::process::Process;
use rustix::time::{ClockId, clock_gettime};

/// The CPU time of all threads so far.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// Some sandboxes tell only the present size.
pub fn peak_rss_bytes() -> u64 {
    let status = Process::myself().and_then(|process| process.status()).ok();
    1024 * status.and_then(|status| status.vmhwm.or(status.vmrss)).unwrap_or(0)
}
