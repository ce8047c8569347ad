//! Hints for memory that is read in no order: huge pages, and prefetches.
#![allow(unsafe_code)]

use rayon::prelude::*;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Asks for huge pages under a vector's unused capacity. A refusal only costs speed.
pub fn advise<T>(vector: &mut Vec<T>) {
    let spare = vector.spare_capacity_mut().as_mut_ptr_range();
    let start = spare.start.map_addr(|address| address.next_multiple_of(HUGE_PAGE_BYTES));
    let length = spare.end.addr().saturating_sub(start.addr()) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    if length > 0 {
        // SAFETY: the range lies inside the vector's allocation, and this advice changes no content.
        unsafe { libc::madvise(start.cast(), length, libc::MADV_HUGEPAGE) };
    }
}

/// Collects items, with each thread of the current rayon pool touching its own pages.
pub fn collect<T: Send>(items: impl IndexedParallelIterator<Item = T>) -> Vec<T> {
    let mut vector = Vec::with_capacity(items.len());
    advise(&mut vector);
    vector.par_extend(items);
    vector
}

/// Starts to bring an item into the cache.
#[inline]
pub fn prefetch<T>(item: &T) {
    let start = std::ptr::from_ref(item).cast::<i8>();
    for line in 0..=size_of::<T>().div_ceil(64) {
        let _line = start.wrapping_add((64 * line).min(size_of::<T>() - 1));
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has the instruction, and it reads nothing that the program can see.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_line);
        }
    }
}
