//! The allocator's free memory.
#![allow(unsafe_code)]

/// Gives freed memory back to the system. glibc otherwise keeps every block under 32 MiB that lies below one
/// still in use, which after an eviction can be most of a circuit.
pub fn release() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes the allocator's own locks, and touches only blocks that are free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Stops glibc from keeping up to 64 MiB free at the top of each thread's heap, where [`release`] does not reach.
/// This holds for the whole process, so it is not for a host's.
pub fn keep_no_reserve() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes the allocator's own lock, and changes only when it returns memory.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 10);
    }
}
