//! Large vectors on huge pages. The bucket method reads points in no order, and on small pages nearly
//! every read also walks the page tables.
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
