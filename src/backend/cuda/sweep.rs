//! One pass over B, L and A for several witnesses.
//!
//! A point's *pattern* has its variable's bit from each witness. The point is added once, into the total of
//! its pattern, and at the end the totals are folded into a sum for each witness. The points of variables
//! that have values are gathered as they pass, so that one MSM takes them for several witnesses. Those MSMs
//! run whenever the next chunk is still on its way and no [postponed](super::postponed) quotient can, and at the end.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::driver::{Buffer, DevicePtr, Grid, Space, Stream};
use super::kernels::curve::{Curve, G1, G2};
use super::kernels::subset::{Present, Subset};
use super::kernels::{self, Quad};
use super::lists::phases;
use super::msm::patterns::Patterns;
use super::msm::{Msm, Scalars};
use super::plan::lists::List;
use super::plan::msm::{Size, Tuning, vector_bytes};
use super::plan::sweep::{PATTERN_BITS, SweepSpace};
use super::plan::tables::subset_bytes;
use super::postponed::{Method, Postponed};
use super::queue::Queue;
use super::queue::results::{Pending, Queued};
use super::stream::courier::Courier;
use super::stream::supply::{Chunk, Delivery, Supply};
use crate::backend::fault::Result;

/// A list's position among those that are swept.
fn index(list: List) -> usize {
    list as usize - 1
}

/// For B, L and A, the variables that have a point there, and have had a value in some witness.
pub type Valued = Arc<[Subset; 3]>;

pub struct Sweeper {
    g1: Msm<G1>,
    g2: Msm<G2>,
    pub space: SweepSpace,
    /// For B, L and A, the variables that have a point there.
    pub present: Vec<Present>,
    chunks: Vec<Chunk>,
    /// The union of all masks so far, and what follows from it unless it has grown since. Structure decides
    /// which variables have values, so it settles with the first witness, or soon after.
    masks: Mutex<(Vec<u64>, Option<Valued>)>,
    /// Room for those on the card, and the ones that are there.
    on_card: (Vec<Buffer>, Mutex<Option<Valued>>),
}

impl Sweeper {
    pub fn new(
        stream: &Stream,
        (g1, g2): (Msm<G1>, Msm<G2>),
        space: SweepSpace,
        supply: &Supply,
        present: [Subset; 3],
    ) -> Result<Self> {
        let cut = |&list: &List| supply.chunks(list, [space.chunk_bytes / list.point_bytes(); 2]);
        let masks = Mutex::new((vec![0; present[0].bits.len()], None));
        let room = |subset: &Subset| stream.card().allocate(subset_bytes(64 * subset.bits.len()));
        let on_card = (present.iter().map(room).collect::<Result<_>>()?, Mutex::default());
        let present = present.into_iter().map(|subset| Present::new(stream, subset)).collect::<Result<_>>()?;
        Ok(Self { g1, g2, space, present, chunks: List::ALL[1..].iter().flat_map(cut).collect(), masks, on_card })
    }

    /// Notes a witness's planes. The result serves it, and every witness that was noted before it.
    pub fn note(&self, planes: &[AtomicU64]) -> Valued {
        let (masks, valued) = &mut *self.masks.lock();
        let mut new = 0;
        for (union, pair) in masks.iter_mut().zip(planes.chunks_exact(2)) {
            let mask = pair[1].load(Relaxed);
            (new, *union) = (new | mask & !*union, *union | mask);
        }
        valued.take_if(|_| new != 0);
        let within =
            |list: usize| self.present[list].subset.bits.iter().zip(&*masks).map(|(has, mask)| has & mask).collect();
        valued.get_or_insert_with(|| Arc::new([0, 1, 2].map(within).map(Subset::new))).clone()
    }

    /// What the last [`note`](Self::note) gave.
    pub fn valued(&self) -> Option<Valued> {
        self.masks.lock().1.clone()
    }

    fn upload(&self, stream: &Stream, valued: &Valued) -> Result<()> {
        let (buffers, mut there) = (&self.on_card.0, self.on_card.1.lock());
        if there.take().is_none_or(|there| !Arc::ptr_eq(&there, valued)) {
            valued.iter().zip(buffers).try_for_each(|(subset, buffer)| subset.upload(stream, buffer.at(0)))?;
        }
        *there = Some(valued.clone());
        Ok(())
    }

    /// Queues the pass over the variables below `end`, and adds its MSMs to those of each witness. So it does
    /// with the quotients that some of them have postponed.
    pub fn sweep(
        &self,
        queue: &mut Queue,
        (supply, courier, working): (&Supply, Option<&mut Courier>, &Buffer),
        (witnesses, valued, end): (&[kernels::Witness], &Valued, usize),
        (method, postponed): (Method, &[(usize, kernels::Witness)]),
        queued: &mut [Queued],
    ) -> Result<()> {
        let (stream, buffers) = (queue.stream(), self.space.buffers.map(|at| working.at(at)));
        let wanted = |chunk: &Chunk| chunk.within(0..self.present[index(chunk.list)].subset.rank(end));
        let chunks: Vec<_> = self.chunks.iter().filter_map(wanted).collect();
        let (postponed, order) = Postponed::new(method, postponed, &chunks);
        supply.deliver_on_order((stream, courier), buffers, &order, |delivery| {
            stream.upload(working.at(self.space.witnesses), witnesses)?;
            self.upload(stream, valued)?;
            let (scratch, owed) = (working.until(self.space.end), VecDeque::new());
            let mut pass =
                Pass { sweeper: self, working, scratch, witnesses, valued, queued, postponed, owed, gathered: 0 };
            for chunks in chunks.chunk_by(|a, b| a.list == b.list) {
                match chunks[0].list {
                    List::B => pass.list(queue, delivery, self.g2, chunks, |queued| &mut queued.b)?,
                    List::L => pass.list(queue, delivery, self.g1, chunks, |queued| &mut queued.c)?,
                    _ => pass.list(queue, delivery, self.g1, chunks, |queued| &mut queued.a)?,
                }
            }
            pass.postponed.finish(queue, delivery, pass.queued)?;
            pass.settle(queue, None)
        })
    }
}

/// The gathered points of some variables.
#[derive(Clone)]
struct Gathering {
    list: List,
    variables: Range<usize>,
    points: DevicePtr<Quad>,
}

/// A sweep in progress.
struct Pass<'a, 'b, 'c> {
    sweeper: &'a Sweeper,
    working: &'a Buffer,
    /// The part of that which an MSM may reach into.
    scratch: Space,
    witnesses: &'a [kernels::Witness],
    valued: &'a Valued,
    queued: &'b mut [Queued],
    postponed: Postponed<'c>,
    /// The MSMs that are still to be queued: each of a gathering, for the witnesses from one on.
    owed: VecDeque<(Gathering, usize)>,
    /// The bytes of gathered points.
    gathered: usize,
}

impl Pass<'_, '_, '_> {
    fn rest(&self) -> Space {
        self.scratch.rest(self.sweeper.space.rest)
    }

    /// What the patterns of so many points leave for their pass, if that is enough.
    fn pattern_space(&self, tuning: &Tuning, count: usize) -> Option<Space> {
        let SweepSpace { scalars, pattern_bits, .. } = self.sweeper.space;
        let start = scalars + vector_bytes(count);
        (start + tuning.pattern_bytes(count, pattern_bits) <= self.scratch.bytes).then(|| self.scratch.rest(start))
    }

    /// Where a witness is described on the card. The later ones follow it.
    fn witness(&self, index: usize) -> DevicePtr<kernels::Witness> {
        self.working.at(self.sweeper.space.witnesses + index * size_of::<kernels::Witness>())
    }

    /// The variables with values among some, and their number.
    fn valued(&self, list: List, variables: &Range<usize>) -> (kernels::Subset, usize) {
        let (subset, at) = (&self.valued[index(list)], self.sweeper.on_card.0[index(list)].at(0));
        (subset.view(at, variables), subset.rank(variables.end) - subset.rank(variables.start))
    }

    /// Equal groups of the witnesses, each with its own patterns.
    fn groups<G: Curve>(&self, msm: Msm<G>) -> Vec<(Range<usize>, Patterns<G>)> {
        let (all, space) = (self.witnesses.len(), &self.sweeper.space);
        let (count, words) = (all.div_ceil(PATTERN_BITS), self.working.at(space.scalars));
        let group = |group: usize| {
            let members = all * group / count..all * (group + 1) / count;
            let totals = self.working.at(space.totals + group * space.group_bytes);
            (members, Patterns { msm, words, bits: space.pattern_bits, totals })
        };
        (0..count).map(group).collect()
    }

    fn list<G: Curve>(
        &mut self,
        queue: &mut Queue,
        delivery: &mut Delivery,
        msm: Msm<G>,
        chunks: &[Chunk],
        sum: fn(&mut Queued) -> &mut Vec<Pending<G>>,
    ) -> Result<()> {
        let (list, sweeper, groups) = (chunks[0].list, self.sweeper, self.groups(msm));
        let (in_list, space, phase) = (&sweeper.present[index(list)], &sweeper.space, phases(list)[0]);
        groups.iter().try_for_each(|(_, patterns)| patterns.clear(queue.stream()))?;
        let mut open: Option<Gathering> = None;
        // The address and the number of the first point that has not been added to its pattern.
        let mut waiting = None;
        for (nth, chunk) in chunks.iter().enumerate() {
            let variables = in_list.subset.span(&chunk.points);
            let (present, (valued, count)) = (in_list.view(&variables), self.valued(list, &variables));
            if self.gathered + count * list.point_bytes() > space.chunk_bytes {
                self.owe(open.take());
                self.settle(queue, None)?;
                self.gathered = 0;
            }
            self.postponed.fill(queue, delivery, chunk, self.queued)?;
            if self.owed.is_empty() && !delivery.has(chunk) {
                let early = open.take_if(|open| self.is_worth_an_msm(open));
                self.owe(early);
            }
            self.settle(queue, Some((delivery, chunk)))?;

            let (to, grid) = (self.working.at(space.gathered + self.gathered), Grid::threads(variables.len()));
            delivery.take(queue, (chunk, phase), |queue, points| {
                queue.brief(phases(list)[1], |stream| {
                    kernels::sweep_gather(stream, grid, present, valued, points.cast(), list.point_bytes() / 16, to)
                })?;
                // Resident chunks wait for the next, since one large pass costs less for each point than several.
                let (points, first) = *waiting.get_or_insert((points, chunk.points.start));
                let joins = |next: &Chunk| {
                    !next.is_streamed && self.pattern_space(&msm.tuning, next.points.end - first).is_some()
                };
                if chunks.get(nth + 1).is_some_and(joins) {
                    return Ok(());
                }
                waiting = None;
                let (count, variables) = (chunk.points.end - first, in_list.subset.span(&(first..chunk.points.end)));
                let (present, grid) = (in_list.view(&variables), Grid::threads(variables.len()));
                let space = self.pattern_space(&msm.tuning, count).unwrap_or_else(|| self.rest());
                groups.iter().try_for_each(|(members, patterns)| {
                    let (witnesses, &Patterns { bits, words, .. }) = (self.witness(members.start), patterns);
                    let write = |stream: &Stream| {
                        kernels::sweep_patterns(stream, grid, present, witnesses, members.len(), bits, words)
                    };
                    patterns.add(queue, phase, (points, count), write, space)
                })
            })?;
            self.gathered += count * list.point_bytes();
            open.get_or_insert(Gathering { list, variables: variables.clone(), points: to }).variables.end =
                variables.end;
        }
        self.owe(open);
        for (members, patterns) in groups {
            let sums = patterns.fold(queue, phase, members.len())?;
            self.queued[members].iter_mut().zip(sums).for_each(|(queued, part)| sum(queued).push(part));
        }
        Ok(())
    }

    /// Whether part of a list should fill a wait, though a smaller MSM costs more for each point. The first half is,
    /// and the next quarter, so that little is left when the last chunk has come.
    fn is_worth_an_msm(&self, Gathering { list, variables, .. }: &Gathering) -> bool {
        let valued = &self.valued[index(*list)];
        let [before, through, all] =
            [variables.start, variables.end, 64 * valued.bits.len()].map(|end| valued.rank(end));
        through - before >= (all - through).max(all / 5)
    }

    fn owe(&mut self, gathering: Option<Gathering>) {
        let gathering = gathering.filter(|it| self.valued(it.list, &it.variables).1 > 0);
        self.owed.extend(gathering.map(|gathering| (gathering, 0)));
    }

    /// Queues MSMs that are owed: all of them, or short ones until an `awaited` chunk has arrived.
    fn settle(&mut self, queue: &mut Queue, awaited: Option<(&Delivery, &Chunk)>) -> Result<()> {
        let Sweeper { g1, g2, space, .. } = self.sweeper;
        let additions = awaited.map_or(usize::MAX, |_| space.filling_additions());
        while awaited.is_none_or(|(delivery, chunk)| !delivery.has(chunk))
            && let Some((gathering, first)) = self.owed.pop_front()
        {
            let owed = (&gathering, first);
            let next = match gathering.list {
                List::B => self.multiply(queue, *g2, owed, additions, |queued| &mut queued.b)?,
                List::L => self.multiply(queue, *g1, owed, additions, |queued| &mut queued.c)?,
                _ => self.multiply(queue, *g1, owed, additions, |queued| &mut queued.a)?,
            };
            if next < self.witnesses.len() {
                self.owed.push_front((gathering, next));
            }
        }
        Ok(())
    }

    /// Queues one MSM for the witnesses from `first` on, as many as the space and `additions` allow. Gives the next.
    fn multiply<G: Curve>(
        &mut self,
        queue: &mut Queue,
        msm: Msm<G>,
        (of, first): (&Gathering, usize),
        additions: usize,
        sum: fn(&mut Queued) -> &mut Vec<Pending<G>>,
    ) -> Result<usize> {
        let ((valued, count), phase) = (self.valued(of.list, &of.variables), phases(of.list)[1]);
        let (at, stride) = (self.sweeper.space.scalars, vector_bytes(count));
        let vectors = msm.tuning.together(self.witnesses.len() - first, count, self.scratch.bytes - at, additions);
        let (values, grid) = (self.working.at(at), Grid::threads(of.variables.len()));
        queue.brief(phase, |stream| {
            kernels::sweep_scalars(stream, grid, valued, self.witness(first), vectors, stride / 32, values)
        })?;
        let scalars = Scalars::variables(values, None, Size { vectors, ..Size::of(count) });
        let space = self.scratch.rest(at + vectors * stride);
        let terms = msm.multiply(queue, [phase; 2], of.points.cast(), scalars, space)?;
        self.queued[first..].iter_mut().zip(terms).for_each(|(queued, terms)| sum(queued).extend(terms));
        Ok(first + vectors)
    }
}
