//! The padding of a short partition: many copies of one run of variables, such as a WindowPoSt's last sector.
//!
//! Equal variables can share one point, which is the sum of theirs. Those sums depend only on the key and on the padding's
//! length. So they are made once, and then all the padding costs as much as one more copy.

use std::collections::VecDeque;

use super::driver::{DevicePtr, Grid, Space};
use super::kernels::curve::{Affine, Curve, Point};
use super::kernels::subset::Present;
use super::kernels::{self, Witness};
use super::lists::phases;
use super::msm::{Msm, Scalars};
use super::plan::lists::List;
use super::plan::msm::{Size, Tuning, vector_bytes};
use super::plan::pass::take;
use super::plan::shapes::AFFINE_BATCH;
use super::plan::tables::PADDING_BYTES;
use super::queue::Queue;
use super::queue::results::Pending;
use super::stream::courier::Courier;
use super::stream::supply::{Chunk, Supply};
use crate::backend::fault::Result;
use crate::r1cs::witness::Padding;

/// The sums that were used last, each with its list and its padding.
#[derive(Default)]
pub struct KnownSums(VecDeque<((List, Padding), Vec<u64>)>);

/// The offsets of the sums, of their totals or the scalars, and of the MSM's space.
fn places(period: usize, field: usize) -> [usize; 3] {
    let mut end = 0;
    [2 * field * period, (4 * field * period).max(vector_bytes(period)), 0].map(|bytes| take(&mut end, bytes))
}

/// The space that the padding's MSMs need in a group.
pub fn bytes(padding: Padding, tuning: &Tuning) -> usize {
    places(padding.variables, tuning.field)[2] + tuning.least_bytes(padding.variables)
}

/// One witness's padding, and all that it needs of its key.
pub struct Padded<'a> {
    pub witness: Witness,
    pub padding: Padding,
    /// Its first variable.
    pub start: usize,
    pub supply: &'a Supply,
    pub courier: Option<&'a mut Courier>,
    /// For streamed chunks of so many bytes. They lie outside `space`.
    pub buffers: ([DevicePtr<u8>; 2], usize),
    pub space: Space,
    pub known: &'a mut KnownSums,
}

impl Padded<'_> {
    /// Queues the padding's part of the sum over a list.
    pub fn multiply<G: Curve>(
        &mut self,
        queue: &mut Queue,
        msm: Msm<G>,
        (list, present): (List, &Present),
    ) -> Result<Vec<Pending<G>>> {
        let (period, phase, stream) = (self.padding.variables, phases(list)[1], queue.stream());
        let [sums, scalars, rest] = places(period, G::FIELD).map(|at| self.space.rest(at));
        let known = self.known.0.iter().position(|(of, _)| *of == (list, self.padding));
        let words = match known.and_then(|position| self.known.0.remove(position)) {
            Some((_, words)) => stream.upload(sums.at(0), &words).map(|()| words)?,
            None => self.add_copies::<G>(queue, (list, present), scalars.at(0), sums.at(0))?,
        };
        self.known.0.push_back(((list, self.padding), words));
        while self.known.0.iter().map(|(_, words)| size_of_val(&words[..])).sum::<usize>() > PADDING_BYTES {
            self.known.0.pop_front();
        }
        kernels::unpack_variables(stream, Grid::threads(period), self.witness, self.start, period, scalars.at(0))?;
        let scalars = Scalars::variables(scalars.at(0), None, Size::of(period));
        Ok(msm.multiply(queue, [phase; 2], sums.at(0), scalars, rest)?.concat())
    }

    /// Leaves the sums on the card, and gives a copy.
    fn add_copies<G: Curve>(
        &mut self,
        queue: &mut Queue,
        (list, present): (List, &Present),
        totals: DevicePtr<Point<G>>,
        sums: DevicePtr<Affine<G>>,
    ) -> Result<Vec<u64>> {
        let (start, period, phase, stream) = (self.start, self.padding.variables, phases(list)[1], queue.stream());
        let (buffers, chunk_bytes) = self.buffers;
        let padding = |chunk: &Chunk| chunk.within(present.subset.rank(start)..usize::MAX);
        let chunks: Vec<_> =
            self.supply.chunks(list, [chunk_bytes / list.point_bytes(); 2]).iter().filter_map(padding).collect();
        stream.fill(totals, 0, period)?;
        self.supply.deliver((stream, self.courier.as_deref_mut()), buffers, &chunks, |delivery| {
            chunks.iter().try_for_each(|chunk| {
                let (grid, present) = (Grid::threads(period), present.view(&present.subset.span(&chunk.points)));
                delivery.take(queue, (chunk, phase), |queue, points| {
                    queue.piece(phase, |stream| {
                        kernels::add_copies::<G>(stream, grid, present, start, period, points, totals)
                    })
                })
            })
        })?;
        kernels::to_affine::<G>(stream, Grid::threads(period.div_ceil(AFFINE_BATCH)), totals, period, sums)?;
        // Sums of damaged points must not be kept.
        self.supply.check(stream)?;
        let mut words = vec![0; period * size_of::<Affine<G>>() / 8];
        stream.download(&mut words, sums.cast()).map(|()| words)
    }
}
