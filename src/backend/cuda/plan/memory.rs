//! What a key keeps on a card, what it streams, and in what chunks.

use super::lists::{Counts, List};
use super::msm::{Tuning, vector_bytes};
use super::pass::take;
use super::sweep::SweepSpace;
use super::tables::subset_bytes;
use crate::groth16::params::G1_BYTES;

/// The partitions of an interactive PoRep. Lanes for this many come before any resident point.
const PROOF: usize = 10;
/// With fewer lanes, further passes over the lists cost the bus more than a vector on the host does.
const FEW: usize = 4;
/// In a smaller domain, sorting by pattern costs more than sharing the additions of resident points saves (an estimate).
const LEAST_SWEPT: usize = 1 << 24;
/// Larger buffers gain little, and the kernels wait for the first.
const MOST_STREAMED: usize = 1 << 24;
/// A sweep with postponed quotients takes its chunks in this part of the domain's size, so that two of them last for
/// a pass of H's MSM.
const OVERLAPPED_PART: usize = 24;

/// What a key has to hold, and the settings.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub domain: usize,
    pub variables: usize,
    pub max_values: usize,
    pub points: Counts,
    /// The matrices, and the other tables that every plan has.
    pub tables: usize,
    /// The full table of twiddles, and the short one.
    pub twiddles: [usize; 2],
    /// The bytes of one staged witness.
    pub lane: usize,
    /// The witnesses that the workers hold at once.
    pub lanes: usize,
    /// The buffers through which points are loaded: the size of one, and how many there may be.
    pub channels: (usize, usize),
    pub tunings: [Tuning; 2],
    pub chunk: Option<usize>,
    pub batch: Option<usize>,
}

/// The choices that fix a key's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// On the card, for the transforms. With two the rows are evaluated again instead of being kept, and the
    /// twiddles are short. With one, the second vector lies on the host.
    pub vectors: usize,
    /// The points that stay on the card.
    pub resident: Counts,
    pub lanes: usize,
    /// The most partitions in a sweep over B, L and A. `None` if each takes them whole, where they lie.
    pub batch: Option<usize>,
    /// One buffer, which holds the vectors, then H's scalars and its MSMs, and then those of the other lists.
    pub working: usize,
}

/// A choice, and what follows from it.
#[derive(Clone, Copy, Debug)]
pub struct MemoryPlan {
    pub choice: Choice,
    /// The most that the key takes of the card at any moment.
    pub total: usize,
    /// The points that are not resident, in bytes.
    pub streamed: usize,
    /// The bytes of a vector.
    pub vector: usize,
    pub quotient: QuotientSpace,
    pub lists: ListSpace,
    /// Whether it is a test's, which must take the same paths in every run.
    pub is_forced: bool,
}

/// The working space while H is multiplied. The scalars are at its start. Chunks are multiples of 64.
#[derive(Clone, Copy, Debug)]
pub struct QuotientSpace {
    /// The most points in an MSM over resident points, and over streamed ones.
    pub chunks: [usize; 2],
    pub buffers: [usize; 2],
    /// The MSMs have the rest, from here on.
    pub rest: usize,
}

/// The working space while B, L and A are multiplied.
#[derive(Clone, Copy, Debug)]
pub enum ListSpace {
    /// The scalars are at its start, and a counter lies just before the rest.
    Whole {
        chunk: usize,
        indices: usize,
        rest: usize,
    },
    Swept(SweepSpace),
}

/// The greatest of `least..=most` that `fits`, or else `least`. It is only sure to be the greatest where
/// all below it fit too.
fn greatest(mut least: usize, mut most: usize, fits: impl Fn(usize) -> bool) -> usize {
    if most > least && fits(most) {
        return most;
    }
    while least < most {
        let middle = most - (most - least) / 2;
        if fits(middle) { least = middle } else { most = middle - 1 }
    }
    least
}

impl Demand {
    /// The fastest plan within `room`. If there is none, the smallest.
    pub fn plan(&self, room: usize) -> MemoryPlan {
        let whole = self.whole(room);
        // Two proofs' witnesses, unless they are so large that the memory is better spent on points.
        let lists = self.points.bytes() - G1_BYTES * self.domain;
        let wanted = self.batch.unwrap_or(if 64 * self.lane <= lists { 2 * PROOF } else { 1 });
        let tiers = [(3, G1_BYTES * self.domain, PROOF), (2, 0, FEW), (1, 0, 1)]
            .map(|(vectors, resident, lanes)| self.least(vectors, resident, lanes.min(wanted), wanted));
        let smallest = || tiers.into_iter().chain([whole]).min_by_key(|&choice| self.total(choice)).unwrap_or(whole);
        let fitting = tiers.into_iter().find(|&choice| self.total(choice) <= room);
        let swept = fitting.map(|least| self.grow(least, wanted, room));
        let pays = |swept: Choice| self.domain >= LEAST_SWEPT && swept.vectors == 3 && swept.resident == self.points;
        let batches = wanted > 1 && (self.batch.is_some() || swept.is_some_and(pays));
        self.lay_out(if !batches && self.total(whole) <= room { whole } else { swept.unwrap_or_else(smallest) })
    }

    /// A plan with these choices whatever the room, so that tests reach each path with a small circuit.
    pub fn forced(&self, vectors: usize, resident_percent: usize) -> MemoryPlan {
        let batch = self.batch.unwrap_or(1);
        let least = self.least(vectors, self.points.bytes() * resident_percent / 100, batch + self.lanes, batch);
        // In the least space, a proof of a thousand rows would take a thousand passes.
        let chunk = (self.domain / 2).clamp(64, self.most_chunk());
        let quotient = self.quotient_space(chunk).rest + self.tunings[0].best_bytes(chunk);
        let sweep = self.sweep_bytes(chunk, batch, Tuning::best_bytes);
        let choice = Choice { working: least.working.max(quotient).max(sweep), ..least };
        let spare = if self.could_overlap(choice) { self.vectors(vectors) + sweep } else { 0 };
        MemoryPlan { is_forced: true, ..self.lay_out(Choice { working: choice.working + spare, ..choice }) }
    }

    fn vector(&self) -> usize {
        vector_bytes(self.domain)
    }

    /// The transforms' space. Beside three vectors lie the codes of two, which are a byte for each row.
    fn vectors(&self, count: usize) -> usize {
        count * self.vector() + if count == 3 { self.vector() / 16 } else { 0 }
    }

    /// The most points in any MSM.
    fn most_chunk(&self) -> usize {
        self.chunk.unwrap_or(usize::MAX).clamp(64, 1 << 27).next_multiple_of(64)
    }

    /// Smaller chunks would save little memory, and cost much time.
    fn least_chunk(&self) -> usize {
        (self.domain / 256).clamp(64, self.most_chunk())
    }

    fn total(&self, choice: Choice) -> usize {
        let resident = choice.resident.bytes();
        let (channel, most_channels) = self.channels;
        let loading = channel * most_channels.min(resident.div_ceil(channel));
        // The driver rounds each buffer up to 2 MiB.
        let rounding = (self.points.bytes() / 256).min(64 << 20);
        let twiddles = self.twiddles[usize::from(choice.vectors < 3)];
        // A sweep knows, for each list, which variables have values.
        let valued = if choice.batch.is_some() { 3 * subset_bytes(self.variables) } else { 0 };
        resident + self.tables + valued + twiddles + rounding + loading.max(choice.lanes * self.lane + choice.working)
    }

    /// Everything resident, and as much working space as helps and fits.
    fn whole(&self, room: usize) -> Choice {
        let (chunk, (_, rest), [g1, g2]) = (self.most_chunk(), self.whole_space(), self.tunings);
        let (in_g1, in_g2) = (chunk.min(self.domain.max(self.variables)), chunk.min(self.points[List::B]));
        let working = |msm: usize| self.vectors(3).max(rest + msm);
        let least = working(g1.least_bytes(in_g1).max(g2.least_bytes(in_g2)));
        let best = working(g1.best_bytes(in_g1).max(g2.best_bytes(in_g2.min(self.max_values))));
        let with = |working| Choice { vectors: 3, resident: self.points, lanes: self.lanes, batch: None, working };
        with(greatest(least, best, |working| self.total(with(working)) <= room))
    }

    /// The offsets of the indices and of the rest.
    fn whole_space(&self) -> (usize, usize) {
        let values = self.most_chunk().min(self.max_values);
        let indices = self.vector().max(vector_bytes(values));
        (indices, indices + (4 * values + 4).next_multiple_of(256))
    }

    /// The least working space for these choices. It also serves `wanted` lanes and more resident points.
    fn least(&self, vectors: usize, resident: usize, lanes: usize, wanted: usize) -> Choice {
        let chunk = self.least_chunk();
        let quotient = self.quotient_space(chunk).rest + self.tunings[0].least_bytes(chunk);
        let working = self.vectors(vectors).max(quotient).max(self.sweep_bytes(chunk, wanted, Tuning::least_bytes));
        Choice { vectors, resident: self.points.first(resident), lanes, batch: Some(wanted.min(lanes)), working }
    }

    /// Spends what is left of `room`, on whatever gains most first.
    fn grow(&self, least: Choice, wanted: usize, room: usize) -> Choice {
        let grown = |from: usize, to: usize, with: &dyn Fn(usize) -> Choice| {
            with(greatest(from, to, |amount| self.total(with(amount)) <= room))
        };
        let lanes = |choice: Choice, most| {
            grown(choice.lanes, most, &|lanes| Choice { lanes, batch: Some(wanted.min(lanes)), ..choice })
        };
        let working = |choice: Choice, most| grown(choice.working, most, &|working| Choice { working, ..choice });
        let points = |choice: Choice, most| {
            grown(choice.resident.bytes(), most, &|bytes| Choice { resident: self.points.first(bytes), ..choice })
        };
        let choice = working(lanes(least, wanted.min(PROOF)), 2 * self.vector());
        let overlapping = Choice { working: choice.working.max(self.overlap_bytes(choice.vectors, wanted)), ..choice };
        let overlapping = points(overlapping, G1_BYTES * self.domain);
        let overlaps = self.could_overlap(overlapping) && self.total(overlapping) <= room;
        let choice = if overlaps { overlapping } else { points(choice, G1_BYTES * self.domain) };
        let choice = lanes(choice, wanted + self.lanes - 1);
        let best = self.vector() + self.tunings[0].best_bytes(self.domain.min(self.most_chunk()));
        working(points(choice, self.points.bytes()), best)
    }

    fn quotient_space(&self, streamed: usize) -> QuotientSpace {
        let mut rest = self.vector();
        let buffers = [0; 2].map(|_| take(&mut rest, G1_BYTES * streamed));
        QuotientSpace { chunks: [self.most_chunk(), streamed], buffers, rest }
    }

    /// Whether the bus would have time for the lists while H is multiplied.
    fn could_overlap(&self, choice: Choice) -> bool {
        let streams_lists = choice.resident != self.points;
        streams_lists && choice.vectors > 1 && choice.batch > Some(1) && 4 * choice.resident[List::H] >= 3 * self.domain
    }

    fn overlapped_chunk(&self) -> usize {
        (self.domain / OVERLAPPED_PART / 64 * 64).clamp(64, self.most_chunk())
    }

    /// The least working space of a sweep with postponed quotients.
    fn overlap_bytes(&self, vectors: usize, batch: usize) -> usize {
        let chunk = self.overlapped_chunk();
        let lasting = SweepSpace::new(chunk, batch, usize::MAX).lasting();
        (self.vectors(vectors).next_multiple_of(256) + lasting)
            .max(self.vector() + self.sweep_bytes(chunk, batch, Tuning::least_bytes).next_multiple_of(256))
    }

    /// Its layout, if the choice has room for it.
    fn overlapped_space(&self, choice: Choice) -> Option<SweepSpace> {
        let batch = choice.batch.filter(|&batch| {
            self.could_overlap(choice) && self.overlap_bytes(choice.vectors, batch) <= choice.working
        })?;
        let space = SweepSpace::new(self.overlapped_chunk(), batch, choice.working).after_vector(self.vector());
        let fits = |count| space.scalars + self.tunings[0].least_bytes(count) <= space.end;
        let chunk = self.equal_chunks(choice.resident[List::H], self.overlapped_chunk(), &fits);
        Some(SweepSpace { postponed_chunk: Some(chunk), ..space })
    }

    /// The largest chunk that `fits`, from `least` up to `most` points.
    fn largest_chunk(&self, least: usize, most: usize, fits: &dyn Fn(usize) -> bool) -> usize {
        64 * greatest(least / 64, most.min(self.most_chunk()).div_ceil(64), |n| fits(64 * n))
    }

    /// The same for equal chunks of some points, since a small last one would cost more for each point.
    fn equal_chunks(&self, points: usize, least: usize, fits: &dyn Fn(usize) -> bool) -> usize {
        let chunks = points.div_ceil(self.largest_chunk(least, points, fits)).max(1);
        points.div_ceil(chunks).next_multiple_of(64).max(64)
    }

    fn sweep_bytes(&self, chunk: usize, batch: usize, msm: fn(&Tuning, usize) -> usize) -> usize {
        let SweepSpace { rest, pattern_bits, .. } = SweepSpace::new(chunk, batch, usize::MAX);
        let bytes = |tuning: &Tuning, count| msm(tuning, count).max(tuning.pattern_bytes(count, pattern_bits));
        rest + bytes(&self.tunings[0], chunk).max(bytes(&self.tunings[1], chunk / 2))
    }

    /// Gives each phase the largest chunks whose MSMs the working space holds.
    fn lay_out(&self, choice: Choice) -> MemoryPlan {
        let (g1, working) = (self.tunings[0], choice.working);
        let chunk = |most: usize, fits: &dyn Fn(usize) -> bool| self.largest_chunk(self.least_chunk(), most, fits);
        let (quotient, lists) = match choice.batch {
            None => {
                let (indices, rest) = self.whole_space();
                (self.quotient_space(0), ListSpace::Whole { chunk: self.most_chunk(), indices, rest })
            }
            Some(batch) => {
                let (resident, missing) = (choice.resident[List::H], self.domain - choice.resident[List::H]);
                let fits = |count| self.quotient_space(count).rest + g1.best_bytes(count) <= working;
                let streamed = if missing == 0 { 0 } else { chunk(missing.div_ceil(2).min(MOST_STREAMED), &fits) };
                let mut quotient = self.quotient_space(streamed);
                let fits = |count| quotient.rest + g1.least_bytes(count) <= working;
                quotient.chunks[0] = self.equal_chunks(resident, self.least_chunk(), &fits);

                let fits = |count| self.sweep_bytes(count, batch, Tuning::best_bytes) <= working;
                let plain = || SweepSpace::new(chunk(self.variables.min(MOST_STREAMED), &fits), batch, working);
                (quotient, ListSpace::Swept(self.overlapped_space(choice).unwrap_or_else(plain)))
            }
        };
        let streamed = self.points.bytes() - choice.resident.bytes();
        MemoryPlan {
            choice,
            total: self.total(choice),
            streamed,
            vector: self.vector(),
            quotient,
            lists,
            is_forced: false,
        }
    }
}
