//! A circuit and its parameters on a card, and the kernels of one partition.

use std::sync::Arc;
use std::time::Instant;

use blstrs::{G1Projective, G2Projective};
use crossbeam::channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::clock::{Clock, Marks};
use super::curve::Curve;
use super::driver::{Buffer, Card, Stream};
use super::lists::{Counts, VariableList};
use super::load::Loader;
use super::msm::{Msm, Pending, Results};
use super::quotient::Quotient;
use super::rows::Rows;
use super::sizes::Sizes;
use super::witness::{OnCard, Room};
use crate::backend::contract::{Key, KeySource, PhaseTime, Staged, Sums};
use crate::circuit::compiled::{A, B};
use crate::error::{Error, Result};
use crate::groth16::derived::{DerivedFile, List};
use crate::groth16::params::{G1_BYTES, Query};
use crate::groth16::witness::{Layout, Witness};
use crate::phase::Phase;
use crate::progress::Report;

/// Domains up to this size are quick, and their kernels go ahead of those of a large partition.
const SMALL_DOMAIN: usize = 1 << 20;

/// What one staged witness holds.
struct Lane {
    room: Room,
    results: Results,
    copies: Stream,
    marks: Marks,
}

pub struct CardKey {
    sizes: Sizes,
    layout: Layout,
    rows: Rows,
    quotient: Quotient,
    g1: Msm<G1Projective>,
    h: Buffer,
    l: VariableList<G1Projective>,
    a: VariableList<G1Projective>,
    b: VariableList<G2Projective>,
    /// The working space, and the stream of the kernels that use it.
    working: Mutex<(Buffer, Stream)>,
    lanes: (Sender<Lane>, Receiver<Lane>),
}

/// A bit for each variable from `first` to `end`.
fn bits_between(first: usize, end: usize) -> Vec<u64> {
    let below =
        |limit: usize, word: usize| u64::MAX.checked_shr((64 * word + 64).saturating_sub(limit) as u32).unwrap_or(0);
    (0..end.div_ceil(64)).map(|word| below(end, word) & !below(first, word)).collect()
}

/// The lists that stand in for H and L, if there is a derived key that can be used.
fn load_derived(loader: &Loader, source: &KeySource) -> Result<Option<[Buffer; 2]>> {
    let Some(path) = source.derived.filter(|path| path.exists()) else { return Ok(None) };
    let file = DerivedFile::open(path, source.parameters, source.circuit);
    match file.and_then(|file| Ok([loader.derived(&file, List::G)?, loader.derived(&file, List::L)?])) {
        Ok(lists) => Ok(Some(lists)),
        Err(error @ Error::Device(_)) => Err(error),
        Err(error) => {
            log::warn!("proving without the derived key: {error}");
            Ok(None)
        }
    }
}

impl CardKey {
    pub fn load(
        card: &Arc<Card>,
        (g1, g2): (Msm<G1Projective>, Msm<G2Projective>),
        sizes: Sizes,
        source: &KeySource,
        report: Report,
    ) -> Result<Self> {
        let (circuit, file, shape) = (source.circuit, source.parameters, source.circuit.shape);
        let (stream, loader) = (card.stream(shape.domain() <= SMALL_DOMAIN)?, Loader::new(card, report, sizes.points));
        let in_g1 = |query| loader.standard::<G1Projective>(file, query);
        let points = || -> Result<_> {
            let (derived, [h, l]) = match load_derived(&loader, source)? {
                Some(lists) => (true, lists),
                None => (false, [in_g1(Query::H)?, in_g1(Query::L)?]),
            };
            Ok((derived, [h, l, in_g1(Query::A)?, loader.standard::<G2Projective>(file, Query::BG2)?]))
        };
        let matrices = || (Rows::new(&stream, circuit), [A, B].map(|matrix| circuit.density(matrix)));
        let (points, (rows, [in_a, in_b])) = rayon::join(points, matrices);
        let (derived, [h, l, a, b]) = points?;
        loader.advance(usize::MAX);
        drop(loader);

        let lanes = crossbeam::channel::unbounded();
        for _ in 0..source.lanes.max(1) {
            let (room, results) =
                (Room::new(&stream, source.layout)?, Results { buffer: card.allocate(sizes.results)?, used: 0 });
            let _ = lanes.0.send(Lane { room, results, copies: card.stream(true)?, marks: Marks::default() });
        }
        // A derived key has points for the inputs too.
        let in_l = bits_between(if derived { 0 } else { shape.inputs }, shape.variables());
        Ok(Self {
            sizes,
            layout: source.layout,
            rows: rows?,
            quotient: Quotient::new(&stream, circuit, derived)?,
            g1,
            h,
            l: VariableList::new(&stream, g1, l, in_l, sizes.chunk, [Phase::BitsL, Phase::MsmL])?,
            a: VariableList::new(&stream, g1, a, in_a, sizes.chunk, [Phase::BitsA, Phase::MsmA])?,
            b: VariableList::new(&stream, g2, b, in_b, sizes.chunk, [Phase::BitsB, Phase::MsmB])?,
            working: Mutex::new((card.allocate(sizes.working)?, stream)),
            lanes,
        })
    }

    fn queue(
        &self,
        clock: &mut Clock,
        working: &Buffer,
        witness: OnCard,
        counts: &[Vec<Counts>; 3],
        results: &mut Results,
    ) -> Result<Queued> {
        let (vectors, bench, chunk) = (self.sizes.vectors(working), self.sizes.bench(working), self.sizes.chunk);
        for matrix in [A, B] {
            clock.piece(Phase::Rows, |stream| self.rows.evaluate(stream, matrix, witness, vectors[matrix]))?;
        }
        self.quotient.compute(clock, vectors)?;
        let (domain, mut c) = (self.h.bytes() / G1_BYTES, Vec::new());
        for first in (0..domain).step_by(chunk) {
            let scalars = self.quotient.scalars(vectors[0] + 32 * first as u64, chunk.min(domain - first));
            let points = self.h.at(first * G1_BYTES);
            c.push(self.g1.multiply(clock, [Phase::Sort, Phase::MsmH], points, scalars, bench.space, results)?);
        }
        c.extend(self.l.multiply(clock, witness, &counts[0], bench, results)?);
        let a = self.a.multiply(clock, witness, &counts[1], bench, results)?;
        Ok(Queued { a, b: self.b.multiply(clock, witness, &counts[2], bench, results)?, c })
    }
}

impl Key for CardKey {
    fn is_derived(&self) -> bool {
        self.quotient.is_derived()
    }

    fn stage(&self, witness: Witness) -> Result<Box<dyn Staged + '_>> {
        let (layout, planes) = (witness.layout(), witness.planes());
        if layout.variables() != self.layout.variables() || witness.values().len() > self.layout.max_values {
            return Err(Error::Internal(format!("a witness of {layout:?} came to a key for {:?}", self.layout)));
        }
        let counts = [self.l.count(planes), self.a.count(planes), self.b.count(planes)];
        let mut partition = Partition { key: self, lane: self.lanes.1.recv().ok(), counts, upload: None, queued: None };
        let Lane { room, copies, .. } = partition.lane.as_mut().expect("the key holds the sender");
        room.prepare(witness);
        let start = Instant::now();
        room.upload(copies, witness)?;
        partition.upload = Some(PhaseTime { phase: Phase::Upload, start, duration: start.elapsed() });
        Ok(Box::new(partition))
    }
}

/// The MSMs that make up each sum.
struct Queued {
    a: Vec<Pending<G1Projective>>,
    b: Vec<Pending<G2Projective>>,
    c: Vec<Pending<G1Projective>>,
}

struct Partition<'a> {
    key: &'a CardKey,
    /// Present until the drop.
    lane: Option<Lane>,
    counts: [Vec<Counts>; 3],
    upload: Option<PhaseTime>,
    queued: Option<Queued>,
}

impl Staged for Partition<'_> {
    fn run(&mut self, pause: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let Lane { room, results, marks, .. } = self.lane.as_mut().expect("a partition has its lane");
        let (working, stream) = &*self.key.working.lock();
        results.used = 0;
        let queued =
            self.key.queue(&mut Clock::start(stream, marks, pause), working, room.witness, &self.counts, results);
        // After a failure too: queued kernels still use the lane.
        let drained = stream.wait();
        self.queued = Some(queued?);
        drained
    }

    fn finish(self: Box<Self>) -> Result<(Sums, Vec<PhaseTime>)> {
        fn total<G: Curve>(parts: &[Pending<G>], results: &[u64]) -> G {
            parts.iter().map(|part| part.resolve(results)).sum()
        }
        let (Some(lane), Some(queued)) = (&self.lane, &self.queued) else {
            return Err(Error::Internal("a partition was finished before it had run".to_owned()));
        };
        let results = lane.results.download(&lane.copies)?;
        let sums = Sums { a: total(&queued.a, &results), b: total(&queued.b, &results), c: total(&queued.c, &results) };
        Ok((sums, self.upload.into_iter().chain(lane.marks.times()?).collect()))
    }
}

impl Drop for Partition<'_> {
    fn drop(&mut self) {
        if let Some(lane) = self.lane.take() {
            let _ = self.key.lanes.0.send(lane);
        }
    }
}
