//! A circuit and its parameters on a card, and the kernels of one partition.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::driver::{Card, Stream};
use super::holdings::{Lane, Parked, Working, vectors_in};
use super::kernels;
use super::kernels::curve::{G1, G2};
use super::kernels::subset::Subset;
use super::kernels::witness::Room;
use super::lists::{Counts, Scratch, VariableList};
use super::msm::{Msm, OF_H};
use super::padding::{self, KnownSums, Padded};
use super::plan::demand;
use super::plan::lists::List;
use super::plan::memory::{ListSpace, MemoryPlan};
use super::plan::sweep::SweepSpace;
use super::postponed::{Debt, Method, Postponer};
use super::queue::results::{Pending, Queued};
use super::queue::{Ledger, Queue};
use super::quotient::Quotient;
use super::rows::Rows;
use super::stream::courier::Courier;
use super::stream::files::Files;
use super::stream::load::Loader;
use super::stream::store::{Store, Stores};
use super::stream::supply::{Chunk, Supply};
use super::stream::unload::whole_store;
use super::sweep::{Sweeper, Valued};
use crate::backend::contract::{KeySource, Stop};
use crate::backend::deferred::Shelf;
use crate::backend::fault::{Fault, Result};
use crate::backend::lanes::Lanes;
use crate::groth16::derived::DerivedFile;
use crate::groth16::recipe::Recipe;
use crate::r1cs::compiled::{A, B, bits_between};
use crate::r1cs::witness::{Layout, Padding, Witness};
use crate::sys::progress::Report;
use crate::telemetry::phase::Phase;

/// Domains up to this size are quick, and their kernels go ahead of those of a large partition.
const SMALL_DOMAIN: usize = 1 << 20;

enum Lists {
    Whole(Box<(VariableList<G2>, [VariableList<G1>; 2])>, Scratch),
    Swept(Box<Sweeper>),
}

/// What a witness's run needs to know of it on the host.
pub struct Survey {
    variables: Variables,
    /// What is left out of those, since [`Padded`] takes it.
    padding: Padding,
}

enum Variables {
    Counts([Vec<Counts>; 3]),
    Valued(Valued),
}

pub struct CardKey {
    plan: MemoryPlan,
    pub layout: Layout,
    rows: Rows,
    pub quotient: Quotient,
    g1: Msm<G1>,
    g2: Msm<G2>,
    supply: Supply,
    pub store: Option<Arc<Store>>,
    /// Where the other cards and later loads find its store, and under which number.
    stores: (Arc<Stores>, u64),
    h: Vec<Chunk>,
    /// If quotients may be left to a sweep. It then takes H in these chunks.
    pub postponer: Option<Postponer>,
    postponed_h: Vec<Chunk>,
    lists: Lists,
    /// With the stream of the kernels that use it.
    working: Mutex<(Working, Stream)>,
    pub lanes: Lanes<Lane>,
    pub deferred: Shelf<Parked>,
}

struct Points {
    recipe: Option<Recipe>,
    supply: Supply,
    files: Arc<Files>,
    store: Option<Arc<Store>>,
}

/// The points, with the derived key if there is one that can be used.
fn load_points(
    stream: &Stream,
    loader: &Loader,
    stores: &Stores,
    source: &KeySource,
    plan: &MemoryPlan,
) -> Result<Points> {
    assert!(plan.streamed as u64 <= source.share.streamed_bytes, "the share was sized without this card");
    let has_store = plan.streamed > 0 || source.share.host_bytes > source.share.streamed_bytes;
    let load = |derived: Option<DerivedFile>| {
        let recipe = derived.as_ref().map(|file| file.recipe(source.circuit)).transpose().map_err(Fault::DerivedKey)?;
        let (files, planned) =
            (Arc::new(Files { parameters: source.parameters.try_clone()?, derived }), demand::points(&source.sizes()));
        let onto_host = |earlier: Option<&Store>| loader.onto_host(&files, source.share, planned, earlier);
        let store = if has_store { stores.build(source.share.load, files.derived.is_some(), onto_host)? } else { None };
        if has_store && store.is_none() {
            return Ok(None);
        }
        let supply = Supply::load(stream, loader, (&files, store.as_deref()), planned, plan.choice.resident)?;
        Ok(Some(Points { recipe, supply, files, store }))
    };
    if let Some(path) = source.derived.filter(|path| path.exists()) {
        let file = DerivedFile::open(path, source.parameters, source.circuit).map_err(Fault::DerivedKey);
        match file.and_then(|file| load(Some(file))) {
            Err(Fault::DerivedKey(error)) if !source.share.is_kept => {
                log::warn!("proving without the derived key: {error}")
            }
            // Another card, or an earlier load, has had to do without it.
            Ok(None) => {}
            Ok(Some(points)) => return Ok(points),
            Err(fault) => return Err(fault),
        }
    }
    load(None)?.ok_or_else(|| Fault::internal("the parameters have no store"))
}

impl CardKey {
    pub fn load(
        card: &Arc<Card>,
        (g1, g2): (Msm<G1>, Msm<G2>),
        stores: &Arc<Stores>,
        plan: MemoryPlan,
        source: &KeySource,
        report: Report,
    ) -> Result<Self> {
        let (circuit, shape, choice) = (source.circuit, source.circuit.shape, plan.choice);
        let (stream, planned) = (Stream::new(card, shape.domain() <= SMALL_DOMAIN)?, demand::points(&source.sizes()));
        let (loader, copies) = (Loader::new(card, source.meter(report, planned.bytes())), Stream::new(card, true)?);
        let matrices = || (Rows::new(&stream, circuit), [A, B].map(|matrix| circuit.density(matrix)));
        let (points, (rows, [in_a, in_b])) =
            rayon::join(|| load_points(&copies, &loader, stores, source, &plan), matrices);
        let Points { recipe, supply, files, store } = points?;
        loader.meter.advance(usize::MAX)?;
        drop(loader);

        let lane = |_| {
            let room = Room::new(&stream, source.layout)?;
            Ok(Lane { room, copies: Stream::new(card, true)?, ledger: Ledger::new(card)? })
        };
        let lanes = Lanes::new((0..choice.lanes).map(lane).collect::<Result<_>>()?);
        let courier = |store| Courier::new(card, (files, store), planned, choice.resident);
        let working = Working {
            buffer: card.allocate(choice.working)?,
            courier: store.clone().filter(|_| plan.streamed > 0).map(courier).transpose()?,
            spill: (choice.vectors == 1).then(|| card.staging(plan.vector)).transpose()?,
            padding_sums: KnownSums::default(),
        };
        let [in_b, in_l, in_a] = match &recipe {
            Some(recipe) => [in_b, recipe.in_l(circuit), recipe.kept(in_a)],
            None => [in_b, bits_between(shape.inputs, shape.variables()), in_a],
        }
        .map(Subset::new);
        let lists = match plan.lists {
            ListSpace::Whole { chunk, indices, rest } => {
                let in_g1 = |list, present| VariableList::new(&stream, g1, (list, supply.at(list, 0)), present, chunk);
                let b = VariableList::new(&stream, g2, (List::B, supply.at(List::B, 0)), in_b, chunk)?;
                let scratch = Scratch::new(&working.buffer, indices, rest);
                Lists::Whole(Box::new((b, [in_g1(List::L, in_l)?, in_g1(List::A, in_a)?])), scratch)
            }
            ListSpace::Swept(space) => {
                Lists::Swept(Box::new(Sweeper::new(&stream, (g1, g2), space, &supply, [in_b, in_l, in_a])?))
            }
        };
        let postponed_h = match plan.lists {
            ListSpace::Swept(SweepSpace { postponed_chunk: Some(resident), chunk_bytes, .. }) => {
                supply.chunks(List::H, [resident, chunk_bytes / List::H.point_bytes()])
            }
            _ => Vec::new(),
        };
        let offsets = recipe.as_ref().map(|recipe| &recipe.offsets);
        let streamed_h = (planned[List::H] - choice.resident[List::H]) * List::H.point_bytes();
        Ok(Self {
            plan,
            layout: source.layout,
            rows: rows?,
            quotient: Quotient::new(&stream, source, offsets, choice.vectors < 3)?,
            g1,
            g2,
            h: supply.chunks(List::H, plan.quotient.chunks),
            postponer: (!postponed_h.is_empty()).then(|| Postponer::new(plan.streamed - streamed_h)),
            postponed_h,
            supply,
            store,
            stores: (stores.clone(), source.share.load),
            lists,
            working: Mutex::new((working, stream)),
            lanes,
            deferred: Shelf::default(),
        })
    }

    /// The host's copy, with the resident points too.
    pub fn whole_store(&self, stop: &Stop) -> Result<Arc<Store>> {
        let ((stores, load), is_derived) = (&self.stores, self.quotient.is_derived());
        let (working, stream) = &*self.working.lock();
        let unload =
            |earlier: Option<&Store>| whole_store((&self.supply, is_derived), earlier, (stream, *working.buffer), stop);
        stores.build(*load, is_derived, unload)?.ok_or_else(|| Fault::internal("the cards hold different keys"))
    }

    /// Whether a partition's run leaves B, L and A to a sweep.
    pub fn batches(&self) -> bool {
        self.plan.choice.batch.is_some_and(|batch| batch > 1)
    }

    /// Leaves a partition's quotient to the sweep, if that pays. It never does while the card has nothing else to do,
    /// nor for the last lane, which must be left to a partition that can run next.
    pub fn postpone(&self) -> Option<Debt> {
        let postponer = self.postponer.as_ref()?;
        if self.plan.is_forced {
            return postponer.postpone_first();
        }
        (self.working.is_locked() && self.lanes.any_is_free()).then(|| postponer.postpone())?
    }

    pub fn survey(&self, witness: Witness) -> Survey {
        let fits = |tuning| padding::bytes(witness.padding(), tuning) <= self.plan.choice.working - self.list_space().2;
        let is_apart = !self.batches() && fits(&self.g1.tuning) && fits(&self.g2.tuning);
        let (planes, padding) = (witness.planes(), if is_apart { witness.padding() } else { Padding::default() });
        let variables = match &self.lists {
            Lists::Whole(lists, _) => {
                let ((b, [l, a]), end) = (&**lists, self.start_of(padding));
                Variables::Counts([b.count(planes, end), l.count(planes, end), a.count(planes, end)])
            }
            Lists::Swept(sweeper) => Variables::Valued(sweeper.note(planes)),
        };
        Survey { variables, padding }
    }

    fn start_of(&self, padding: Padding) -> usize {
        self.layout.variables() - padding.copies * padding.variables
    }

    /// In the working space: the buffers for streamed chunks, their size, and where the rest begins.
    fn list_space(&self) -> ([usize; 2], usize, usize) {
        match self.plan.lists {
            ListSpace::Whole { .. } => ([0; 2], 1 << 31, 0),
            ListSpace::Swept(space) => (space.buffers, space.chunk_bytes, space.gathered),
        }
    }

    /// A survey that serves every witness so far, if the lists are swept.
    pub fn survey_of_all(&self) -> Option<Survey> {
        let Lists::Swept(sweeper) = &self.lists else { return None };
        sweeper.valued().map(|valued| Survey { variables: Variables::Valued(valued), padding: Padding::default() })
    }

    /// Lets `steps` queue kernels in the working space, and waits for their end.
    pub fn run<T>(
        &self,
        ledger: &mut Ledger,
        pause: &mut dyn FnMut() -> Result<()>,
        steps: impl FnOnce(&mut Queue, &mut Working) -> Result<T>,
    ) -> Result<T> {
        let (working, stream) = &mut *self.working.lock();
        let queued = steps(&mut Queue::start(stream, ledger, pause), working);
        // After a failure too: queued kernels still use the lanes.
        let drained = stream.wait();
        let queued = queued?;
        drained.and_then(|()| self.supply.check(stream)).map(|()| queued)
    }

    /// Groth16 for the witness w, but for the blinding, which the host adds to these sums.
    pub fn prove(
        &self,
        queue: &mut Queue,
        working: &mut Working,
        witness: kernels::Witness,
        survey: &Survey,
    ) -> Result<Queued> {
        // 1. The rows' values a = A·w and b = B·w, and from them the quotient h = (a·b − c) / Z. They are interleaved
        //    to save memory; `Quotient::in_three` has the plain order.
        self.quotient.compute(queue, (&self.rows, witness), working.vectors(&self.plan), self.supply.is_mirrored)?;
        // 2. C = Σ h·H.
        let mut sums = Queued { c: self.multiply_h(queue, working)?, ..Queued::default() };
        // 3. C += Σ w·L, A = Σ w·A and B = Σ w·B: now, or later in one sweep for a batch of witnesses.
        if !self.batches() {
            self.multiply_lists(queue, working, (&[witness], survey), &[], std::slice::from_mut(&mut sums))?;
            self.multiply_padding(queue, working, (witness, survey.padding), &mut sums)?;
        }
        Ok(sums)
    }

    /// Queues an MSM for each chunk of H. The scalars are at the start of the working space.
    fn multiply_h(&self, queue: &mut Queue, working: &mut Working) -> Result<Vec<Pending<G1>>> {
        let (layout, space) = (self.plan.quotient, *working.buffer);
        let (buffers, rest) = (layout.buffers.map(|at| space.at(at)), space.rest(layout.rest));
        let (mut chunks, mut live) = (self.h.clone(), vec![None; self.h.len()]);
        // An empty sector has long stretches of zeros, whose points need not cross the bus.
        if self.quotient.is_derived() && chunks.iter().any(|chunk| chunk.is_streamed) {
            let (stretch, counts) = self.quotient.count_live(queue, space.at(0), rest)?;
            for (chunk, live) in chunks.iter_mut().zip(&mut live) {
                let (Range { start, end }, mut wanted) = (chunk.points.clone(), Vec::<Range<usize>>::new());
                let stretches = start / stretch..end.div_ceil(stretch);
                *live = Some(counts[stretches.clone()].iter().sum::<u32>() as usize);
                for first in stretches.filter(|&index| counts[index] > 0).map(|index| index * stretch) {
                    let from = wanted.pop_if(|last| last.end == first).map_or(first.max(start), |last| last.start);
                    wanted.push(from..end.min(first + stretch));
                }
                chunk.wanted = Some(wanted);
            }
        }
        self.supply.deliver((queue.stream(), working.courier.as_mut()), buffers, &chunks, |delivery| {
            let multiply = |(chunk, live): (&Chunk, _)| {
                let scalars = self.quotient.scalars(space.at(32 * chunk.points.start), chunk.points.len(), live);
                delivery.take(queue, (chunk, Phase::MsmH), |queue, points| {
                    self.g1.multiply(queue, OF_H, points, scalars, rest)
                })
            };
            Ok(chunks.iter().zip(live).map(multiply).collect::<Result<Vec<_>>>()?.concat().concat())
        })
    }

    fn multiply_padding(
        &self,
        queue: &mut Queue,
        Working { buffer, courier, padding_sums: known, .. }: &mut Working,
        (witness, padding): (kernels::Witness, Padding),
        sums: &mut Queued,
    ) -> Result<()> {
        if padding.copies == 0 {
            return Ok(());
        }
        let [in_b, in_l, in_a] = match &self.lists {
            Lists::Whole(lists, _) => [&lists.0.present, &lists.1[0].present, &lists.1[1].present],
            Lists::Swept(sweeper) => [0, 1, 2].map(|list| &sweeper.present[list]),
        };
        let (buffers, chunk_bytes, rest) = self.list_space();
        let (buffers, space) = ((buffers.map(|at| buffer.at(at)), chunk_bytes), buffer.rest(rest));
        let (start, supply, courier) = (self.start_of(padding), &self.supply, courier.as_mut());
        let mut padded = Padded { witness, padding, start, supply, courier, buffers, space, known };
        sums.b.extend(padded.multiply(queue, self.g2, (List::B, in_b))?);
        sums.c.extend(padded.multiply(queue, self.g1, (List::L, in_l))?);
        sums.a.extend(padded.multiply(queue, self.g1, (List::A, in_a))?);
        Ok(())
    }

    /// Queues the MSMs over B, L and A. Only a sweep takes more than one witness, and the quotients that some have `postponed`.
    pub fn multiply_lists(
        &self,
        queue: &mut Queue,
        working: &mut Working,
        (witnesses, survey): (&[kernels::Witness], &Survey),
        postponed: &[(usize, kernels::Witness)],
        queued: &mut [Queued],
    ) -> Result<()> {
        match (&self.lists, &survey.variables, witnesses, queued) {
            (Lists::Whole(lists, scratch), Variables::Counts(counts), &[witness], [queued]) => {
                let (b, [l, a]) = &**lists;
                queued.c.extend(l.multiply(queue, witness, &counts[1], *scratch)?);
                queued.a = a.multiply(queue, witness, &counts[2], *scratch)?;
                queued.b = b.multiply(queue, witness, &counts[0], *scratch)?;
                Ok(())
            }
            (Lists::Swept(sweeper), Variables::Valued(valued), _, queued)
                if Some(witnesses.len()) <= self.plan.choice.batch =>
            {
                let space = *working.buffer;
                let method = Method {
                    transform: &|queue, witness| {
                        let vectors = vectors_in(space, &self.plan);
                        self.quotient.compute(queue, (&self.rows, witness), vectors, self.supply.is_mirrored)
                    },
                    scalars: &|chunk| {
                        self.quotient.scalars(space.at(32 * chunk.points.start), chunk.points.len(), None)
                    },
                    h: &self.postponed_h,
                    msm: self.g1,
                    space: space.until(sweeper.space.end).rest(sweeper.space.scalars),
                };
                let points = (&self.supply, working.courier.as_mut(), &working.buffer);
                let witnesses = (witnesses, valued, self.start_of(survey.padding));
                sweeper.sweep(queue, points, witnesses, (method, postponed), queued)
            }
            _ => Err(Fault::internal(format!("a key was not made for {} witnesses at once", witnesses.len()))),
        }
    }
}
