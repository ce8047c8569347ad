//! The quotient's second vector, which keeps one term while the next is computed.
//!
//! A small card has no room for it. It then keeps as much as it can with the zeros left out, which for PoRep is all, and
//! sends the rest to the host.

use std::ops::Range;

use super::driver::{Grid, Space};
use super::kernels::curve::Fr;
use super::kernels::{self, Packed, Pair};
use super::ntt::Vector;
use super::plan::pass::take;
use super::plan::shapes;
use super::queue::Queue;
use super::stream::store::COPY_BYTES;
use crate::backend::fault::Result;
use crate::telemetry::phase::Phase;

/// What `ntt_combine` does.
#[derive(Clone, Copy)]
pub enum Combination {
    Add,
    Multiply,
    /// With a table of powers.
    Unwrap(Vector),
}

pub enum Second<'a> {
    /// The term is computed in place.
    Whole(Vector),
    /// `packed` is how many of its first values are in `space`.
    Spilling { host: &'a mut [u8], space: Space, packed: usize },
}

/// How a space is used: for the values of so many rows at a time on their way from the host, a counter, and packed values.
struct Layout {
    step: usize,
    used: usize,
    groups: usize,
    values: usize,
}

impl Layout {
    fn new(space: Space, size: usize) -> Self {
        let step = ((space.bytes / 8).min(COPY_BYTES).min(size * size_of::<Fr>() / 4) / size_of::<Fr>())
            .max(1)
            .next_multiple_of(32);
        let mut end = step * size_of::<Fr>();
        let [used, groups, values] = [4, size.div_ceil(32) * size_of::<Pair>(), 0].map(|bytes| take(&mut end, bytes));
        Self { step, used, groups, values }
    }

    fn steps(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        rows.clone().step_by(self.step).map(move |first| first..rows.end.min(first + self.step))
    }

    fn packed(&self, space: Space, first_row: usize) -> Packed {
        Packed { values: space.at(self.values), groups: Some(space.at::<Pair>(self.groups).after(first_row / 32)) }
    }
}

impl Second<'_> {
    /// Takes the term over from the first vector, if that is where it was computed.
    pub fn keep(&mut self, queue: &mut Queue, first: Vector, size: usize) -> Result<()> {
        let Self::Spilling { host, space, packed } = self else { return Ok(()) };
        let (layout, mut used) = (Layout::new(*space, size), [0u32]);
        let room = space.bytes.saturating_sub(layout.values) / size_of::<Fr>();
        if room > 0 {
            queue.stream().fill(space.at::<u8>(layout.used), 0, layout.values - layout.used)?;
        }
        *packed = 0;
        for rows in layout.steps(0..size) {
            let from = first.after(rows.start);
            if *packed == rows.start && used[0] as usize + rows.len() <= room {
                let (to, counter) = (layout.packed(*space, rows.start), space.at(layout.used));
                queue.piece(Phase::Ntt, |stream| {
                    kernels::ntt_pack(stream, Grid::threads(rows.len()), from, rows.len(), to, counter)?;
                    stream.download(&mut used, counter)
                })?;
                *packed = rows.end;
            } else {
                let to = &mut bytemuck::cast_slice_mut(host)[rows];
                queue.piece(Phase::Stream, |stream| stream.download(to, from))?;
            }
        }
        Ok(())
    }

    pub fn combine(&self, queue: &mut Queue, values: Vector, size: usize, how: Combination) -> Result<()> {
        let (how, powers) = match how {
            Combination::Add => (shapes::COMBINE_ADD, None),
            Combination::Multiply => (shapes::COMBINE_MULTIPLY, None),
            Combination::Unwrap(powers) => (shapes::COMBINE_UNWRAP, Some(powers)),
        };
        let combine = |queue: &mut Queue, rows: Range<usize>, kept: Packed| {
            let grid = Grid::threads(rows.len());
            queue.piece(Phase::Ntt, |stream| {
                kernels::ntt_combine(stream, grid, values, rows.start, rows.len(), kept, how, powers)
            })
        };
        match *self {
            Self::Whole(kept) => combine(queue, 0..size, Packed { values: kept, groups: None }),
            Self::Spilling { ref host, space, packed } => {
                let layout = Layout::new(space, size);
                if packed > 0 {
                    combine(queue, 0..packed, layout.packed(space, 0))?;
                }
                layout.steps(packed..size).try_for_each(|rows| {
                    let (from, to) = (&bytemuck::cast_slice::<_, Fr>(host)[rows.clone()], space.at(0));
                    queue.piece(Phase::Stream, |stream| stream.upload(to, from))?;
                    combine(queue, rows, Packed { values: to, groups: None })
                })
            }
        }
    }
}
