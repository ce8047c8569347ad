//! Copies a key's resident points to the host before it leaves a card, so that it can return without its files.

use std::ops::Range;

use rayon::prelude::*;

use super::load::pinned;
use super::store::{COPY_BYTES, Store};
use super::supply::Supply;
use crate::backend::contract::Stop;
use crate::backend::cuda::driver::{Space, Stream, host_memory};
use crate::backend::cuda::plan::lists::List;
use crate::backend::fault::Result;

const PAGE_BYTES: usize = 4096;

/// A store of all points. Those that the `earlier` one lacks must be resident.
pub fn whole_store(
    (supply, is_derived): (&Supply, bool),
    earlier: Option<&Store>,
    (stream, scratch): (&Stream, Space),
    stop: &Stop,
) -> Result<Store> {
    let download = |list: List, points: Range<usize>| {
        let size = list.point_bytes();
        let mut memory = host_memory(points.len() * size)?;
        // Pinning would take every page fault on one thread.
        memory.par_chunks_mut(COPY_BYTES).try_for_each(|piece| {
            stop.check().map(|()| piece.iter_mut().step_by(PAGE_BYTES).for_each(|byte| *byte = 1))
        })?;
        let (mut memory, step) = (pinned(stream.card(), memory), COPY_BYTES.min(scratch.bytes) / size);
        for (first, out) in points.step_by(step).zip(memory.bytes().chunks_mut(step * size)) {
            stop.check()?;
            supply.download(stream, (list, first), scratch, out)?;
        }
        Ok(memory)
    };
    Store::new(is_derived, earlier, |list| 0..supply.in_file(list), download)
}
