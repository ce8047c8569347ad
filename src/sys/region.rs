//! One anonymous mapping.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::error::{Error, Result};

/// Page-aligned memory that many threads may write, and that a card may read.
pub struct Region {
    map: MmapRaw,
    words: usize,
}

impl Region {
    /// Maps `words` zeroed words, on huge pages where the system offers them. No page is touched.
    pub fn new(words: usize) -> Result<Self> {
        Self::on_pages(words, true)
    }

    /// The same with a choice of pages, so that benchmarks can compare them.
    pub fn on_pages(words: usize, huge: bool) -> Result<Self> {
        let map = MmapOptions::new().len(8 * words.max(1)).map_anon().map_err(|error| {
            let remedy = format!("the system refused it ({error}), so free some memory or lower RINGPROVER_MEMORY");
            Error::memory("a mapping", 8 * words as u64, 0, &remedy)
        })?;
        // Small pages only cost speed, so a refusal is no error.
        let _ = map.advise(if huge { Advice::HugePage } else { Advice::NoHugePage });
        // Witnesses may be secrets, and do not belong in a core file.
        let _ = map.advise(Advice::DontDump);
        Ok(Self { map: map.into(), words })
    }

    /// The whole mapping.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, initialised and at least this long, it lives as long as
        // `self`, and Rust code reaches it through these atomics alone.
        unsafe { std::slice::from_raw_parts(self.map.as_mut_ptr().cast(), self.words) }
    }
}
