//! The packed witness, as it lies in a ring slot.
//!
//! Variables are numbered with the constant one at 0, then the public inputs, then the private
//! variables. A slot is an array of 64-bit words:
//!
//! | Words | Content |
//! |---|---|
//! | 4 | the number of values; then the three of [`Padding`], or zeros |
//! | 2 for each 64 variables, padded to a multiple of 4 | their bits; a mask of those that have a value instead |
//! | 4 for each value | the masked variables in order, in Montgomery form, but for those of the padding |
//!
//! The constant one is a bit, every other input has a value, and a masked variable's bit is 0.
//! The words are atomics so that several threads can fill one slot, each its own [`Span`].

use std::hash::{BuildHasher, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use blst::blst_fr;
use blstrs::Scalar;
use ff::Field;

use crate::error::{Error, Result};

const HEADER_WORDS: usize = 4;
/// A writer reports to its [`Pace`] after about this many bytes.
const PACE_BYTES: usize = 128 << 10;

/// Told the bytes just written. It may block to slow the writer, and answers `false` to stop it.
pub type Pace<'a> = &'a (dyn Fn(usize) -> bool + Sync);

/// A run of consecutive variables that one thread writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Add, derive_more::Mul)]
pub struct Span {
    /// Public inputs, without the constant one.
    pub inputs: usize,
    /// Private variables.
    pub aux: usize,
    /// Private variables written as values. Exact, except in a witness's last span, where it is a bound.
    pub values: usize,
}

/// The size of a circuit's packed witnesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Public inputs, with the constant one.
    pub inputs: usize,
    /// Private variables.
    pub aux: usize,
    /// The most values that a witness holds, those of the inputs included.
    pub max_values: usize,
}

impl Layout {
    /// The layout of a witness made of `spans`.
    pub fn of(spans: &[Span]) -> Self {
        let all = total(spans);
        Self { inputs: all.inputs + 1, aux: all.aux, max_values: all.inputs + all.values }
    }

    /// All variables, the constant one included.
    pub fn variables(&self) -> usize {
        self.inputs + self.aux
    }

    /// The 64-bit words of a slot.
    pub fn words(&self) -> usize {
        self.values_at() + 4 * self.max_values
    }

    fn values_at(&self) -> usize {
        HEADER_WORDS + (2 * self.variables().div_ceil(64)).next_multiple_of(4)
    }
}

fn total(spans: &[Span]) -> Span {
    spans.iter().fold(Span::default(), |sum, &span| sum + span)
}

/// The end of a witness, if that repeats the run of private variables before it. Its values are not stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Padding {
    pub copies: usize,
    /// In each copy.
    pub variables: usize,
    pub values: usize,
}

/// Where variables go. Whether one is a bit or a value follows from the circuit, never from the witness.
pub trait Sink {
    /// Whether anything is kept. If not, gadgets only hash.
    const RECORDS: bool = true;

    /// A public input.
    fn input(&mut self, value: Scalar);

    /// The low `count` bits, at most 64 and lowest first. Higher bits must be 0.
    fn bits(&mut self, bits: u64, count: u32);

    /// One private variable that is 0 or 1.
    #[inline]
    fn bit(&mut self, bit: bool) {
        self.bits(bit.into(), 1);
    }

    /// Private variables of any value.
    fn values(&mut self, values: &[Scalar]);

    /// One private variable of any value.
    #[inline]
    fn value(&mut self, value: Scalar) {
        self.values(&[value]);
    }

    /// A private variable, and a public input that equals it.
    fn public(&mut self, value: Scalar) {
        self.value(value);
        self.input(value);
    }

    /// Whether the rest need not be written.
    fn stopped(&self) -> bool {
        false
    }
}

/// Writes one span of a witness, in allocation order. Writing past the span changes nothing
/// outside it, and fails [`finish`](Self::finish).
pub struct WitnessWriter<'a> {
    header: &'a [AtomicU64],
    planes: &'a [AtomicU64],
    values: &'a [AtomicU64],
    /// The variables that this writer owns, and the next one.
    first: usize,
    end: usize,
    next: usize,
    /// The unfinished pair of plane words.
    bits: u64,
    mask: u64,
    /// Positions in `values`, counted in scalars.
    inputs: std::ops::Range<usize>,
    aux_values: std::ops::Range<usize>,
    is_last: bool,
    padding: Padding,
    overflowed: bool,
    pace: Pace<'a>,
    unpaced: usize,
    stopped: bool,
}

impl<'a> WitnessWriter<'a> {
    /// The writer of `spans[index]`. The slot may hold anything beforehand.
    ///
    /// # Panics
    /// If the slot is shorter than [`Layout::words`].
    pub fn new(slot: &'a [AtomicU64], spans: &[Span], index: usize, pace: Pace<'a>) -> Self {
        let layout = Layout::of(spans);
        let (before, span) = (total(&spans[..index]), spans[index]);
        let (front, values) = slot[..layout.words()].split_at(layout.values_at());
        let (header, planes) = front.split_at(HEADER_WORDS);
        let first = if index == 0 { 0 } else { layout.inputs + before.aux };
        let first_value = layout.inputs - 1 + before.values;
        let mut writer = Self {
            header,
            planes,
            values,
            first,
            end: layout.inputs + before.aux + span.aux,
            next: first,
            bits: 0,
            mask: 0,
            inputs: before.inputs..before.inputs + span.inputs,
            aux_values: first_value..first_value + span.values,
            is_last: index + 1 == spans.len(),
            padding: Padding::default(),
            overflowed: false,
            pace,
            unpaced: 0,
            stopped: false,
        };
        if index == 0 {
            writer.bit(true);
            (1..layout.inputs).for_each(|_| writer.push(0, 1, 1));
        }
        writer
    }

    /// Allocates the inputs and the private variables of `run` once more. It must equal what precedes it, and there must be
    /// so many `copies` in all, up to the witness's end.
    pub fn pad(&mut self, run: Witness, copies: usize) {
        let (Layout { inputs, aux, .. }, planes) = (run.layout, run.planes());
        run.values().take(inputs - 1).for_each(|input| self.input(input));
        let mut variable = inputs;
        while variable < inputs + aux {
            let count = (64 - variable % 64).min(64 - self.next % 64).min(inputs + aux - variable);
            let part = |plane: usize| {
                planes[variable / 64 * 2 + plane].load(Relaxed) >> (variable % 64) & u64::MAX >> (64 - count)
            };
            self.push(part(0), part(1), count as u32);
            variable += count;
        }
        self.padding = Padding { copies, variables: aux, values: run.value_count() - (inputs - 1) };
        self.overflowed |= self.padding.values > self.aux_values.len();
        self.aux_values.start += self.padding.values;
    }

    /// Whether exactly the span has been written.
    pub fn check(&self) -> Result<()> {
        if self.stopped {
            return Err(Error::Cancelled);
        }
        let exact = self.next == self.end && self.inputs.is_empty() && (self.is_last || self.aux_values.is_empty());
        if self.overflowed || !exact {
            return Err(Error::Input(format!(
                "the witness does not have its circuit's shape: it ends at variable {} instead of {}, or has other inputs or values",
                self.next, self.end
            )));
        }
        Ok(())
    }

    /// Ends the span, which must have been written exactly.
    pub fn finish(mut self) -> Result<()> {
        self.check()?;
        if self.is_last {
            let Padding { copies, variables, values } = self.padding;
            let header = [self.aux_values.start, copies, variables, values];
            self.header.iter().zip(header).for_each(|(word, number)| word.store(number as u64, Relaxed));
            self.end = self.end.next_multiple_of(64);
        }
        if !self.next.is_multiple_of(64) {
            self.flush(self.next / 64);
        }
        (self.pace)(self.unpaced);
        Ok(())
    }

    #[inline]
    fn store(&mut self, at: usize, values: &[Scalar]) {
        for (words, &value) in self.values[4 * at..].as_chunks::<4>().0.iter().zip(values) {
            words.iter().zip(blst_fr::from(value).l).for_each(|(word, limb)| word.store(limb, Relaxed));
        }
        self.unpaced += 32 * values.len();
    }

    #[inline]
    fn push(&mut self, bits: u64, mask: u64, count: u32) {
        let (word, used) = (self.next / 64, (self.next % 64) as u32);
        self.bits |= bits << used;
        self.mask |= mask << used;
        self.next += count as usize;
        if used + count >= 64 {
            self.flush(word);
            self.bits = bits.checked_shr(64 - used).unwrap_or(0);
            self.mask = 0;
        }
    }

    fn flush(&mut self, word: usize) {
        let base = 64 * word;
        if base >= self.end {
            return;
        }
        let own = u64::MAX << self.first.saturating_sub(base) & u64::MAX >> (base + 64).saturating_sub(self.end);
        for (plane, content) in self.planes[2 * word..][..2].iter().zip([self.bits, self.mask]) {
            if own == u64::MAX {
                plane.store(content, Relaxed);
            } else {
                // A neighbouring span owns the other bits of this word.
                plane.fetch_and(!own, Relaxed);
                plane.fetch_or(content & own, Relaxed);
            }
        }
        self.unpaced += 16;
        if self.unpaced >= PACE_BYTES {
            self.stopped |= !(self.pace)(std::mem::take(&mut self.unpaced));
        }
    }
}

impl Sink for WitnessWriter<'_> {
    fn input(&mut self, value: Scalar) {
        match self.inputs.next() {
            Some(at) => self.store(at, &[value]),
            None => self.overflowed = true,
        }
    }

    #[inline]
    fn bits(&mut self, bits: u64, count: u32) {
        debug_assert!(count == 64 || bits >> count == 0);
        self.push(bits, 0, count);
    }

    #[inline]
    fn values(&mut self, values: &[Scalar]) {
        if values.len() > self.aux_values.len() {
            self.overflowed = true;
        } else {
            self.store(self.aux_values.start, values);
            self.aux_values.start += values.len();
        }
        let mut left = values.len();
        while left > 0 {
            let count = left.min(64 - self.next % 64);
            self.push(0, u64::MAX >> (64 - count), count as u32);
            left -= count;
        }
    }

    fn stopped(&self) -> bool {
        self.stopped
    }
}

/// A finished witness, all of whose spans have been written.
#[derive(Clone, Copy)]
pub struct Witness<'a> {
    layout: Layout,
    slot: &'a [AtomicU64],
}

impl<'a> Witness<'a> {
    /// Views a filled slot.
    pub fn new(slot: &'a [AtomicU64], layout: Layout) -> Self {
        Self { layout, slot: &slot[..layout.words()] }
    }

    /// The sizes that it was written with.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// For each 64 variables, a word of bits and then a word of the mask.
    pub fn planes(&self) -> &'a [AtomicU64] {
        &self.slot[HEADER_WORDS..][..2 * self.layout.variables().div_ceil(64)]
    }

    /// The number of masked variables.
    pub fn value_count(&self) -> usize {
        self.slot[0].load(Relaxed) as usize
    }

    pub fn padding(&self) -> Padding {
        let [copies, variables, values] = [1, 2, 3].map(|word| self.slot[word].load(Relaxed) as usize);
        Padding { copies, variables, values }
    }

    /// Four words for each masked variable before the padding.
    pub fn value_words(&self) -> &'a [AtomicU64] {
        let Padding { copies, values, .. } = self.padding();
        &self.slot[self.layout.values_at()..][..4 * (self.value_count() - copies * values)]
    }

    /// The values of the masked variables, in order.
    pub fn values(&self) -> impl ExactSizeIterator<Item = Scalar> + 'a {
        let (stored, period) = (self.value_words().as_chunks::<4>().0, self.padding().values);
        (0..self.value_count()).map(move |index| {
            let index = index.checked_sub(stored.len()).map_or(index, |past| stored.len() - period + past % period);
            blst_fr { l: stored[index].each_ref().map(|word| word.load(Relaxed)) }.into()
        })
    }

    /// A number that changes with any variable, unless that is contrived.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = foldhash::fast::FixedState::default().build_hasher();
        self.planes().iter().chain(self.value_words()).for_each(|word| hasher.write_u64(word.load(Relaxed)));
        hasher.finish()
    }

    /// Every variable as a field element, from the constant one on.
    pub fn unpacked(&self) -> impl Iterator<Item = Scalar> + 'a {
        let (planes, mut values) = (self.planes(), self.values());
        (0..self.layout.variables()).map(move |variable| {
            let set = |plane: usize| planes[variable / 64 * 2 + plane].load(Relaxed) >> (variable % 64) & 1 == 1;
            match (set(1), set(0)) {
                (true, _) => values.next().expect("each masked variable has a value"),
                (false, true) => Scalar::ONE,
                (false, false) => Scalar::ZERO,
            }
        })
    }
}

/// A witness on the heap, for work outside the rings.
pub struct OwnedWitness {
    layout: Layout,
    slot: Vec<AtomicU64>,
}

impl OwnedWitness {
    /// Runs `write` on each span in turn.
    pub fn build(spans: &[Span], mut write: impl FnMut(usize, &mut WitnessWriter) -> Result<()>) -> Result<Self> {
        let layout = Layout::of(spans);
        // Ones, so that a writer that relies on a clean slot fails here as it would in a reused one.
        let slot: Vec<_> = (0..layout.words()).map(|_| AtomicU64::new(u64::MAX)).collect();
        for index in 0..spans.len() {
            let mut writer = WitnessWriter::new(&slot, spans, index, &|_| true);
            write(index, &mut writer)?;
            writer.finish()?;
        }
        Ok(Self { layout, slot })
    }

    /// The witness.
    pub fn view(&self) -> Witness<'_> {
        Witness::new(&self.slot, self.layout)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Debug)]
    enum Op {
        Input(u64),
        Value(u64),
        Bits(u64, u32),
    }

    fn op() -> impl Strategy<Value = Op> {
        prop_oneof![
            any::<u64>().prop_map(Op::Input),
            any::<u64>().prop_map(Op::Value),
            (any::<u64>(), 0..=64u32).prop_map(|(bits, n)| Op::Bits(bits.checked_shr(64 - n).unwrap_or(0), n)),
        ]
    }

    fn span(ops: &[Op]) -> Span {
        ops.iter().fold(Span::default(), |sum, op| {
            sum + match *op {
                Op::Input(_) => Span { inputs: 1, aux: 0, values: 0 },
                Op::Value(_) => Span { inputs: 0, aux: 1, values: 1 },
                Op::Bits(_, n) => Span { inputs: 0, aux: n as usize, values: 0 },
            }
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn spans_join_into_the_written_sequence(parts in prop::collection::vec(prop::collection::vec(op(), 0..12), 1..6)) {
            let spans: Vec<_> = parts.iter().map(|ops| span(ops)).collect();
            let (mut inputs, mut aux) = (vec![1], vec![]);
            let witness = OwnedWitness::build(&spans, |index, writer| {
                for op in &parts[index] {
                    match *op {
                        Op::Input(x) => (writer.input(x.into()), inputs.push(x)),
                        Op::Value(x) => (writer.value(x.into()), aux.push(x)),
                        Op::Bits(x, n) => (writer.bits(x, n), aux.extend((0..n).map(|i| x >> i & 1))),
                    };
                }
                Ok(())
            }).unwrap();
            prop_assert!(witness.view().unpacked().eq(inputs.into_iter().chain(aux).map(Scalar::from)));
        }
    }

    #[test]
    fn a_span_of_the_wrong_length_is_an_error() {
        for written in [99, 101, 1000] {
            let result = OwnedWitness::build(&[Span { inputs: 0, aux: 100, values: 0 }], |_, writer| {
                (0..written).for_each(|_| writer.bit(true));
                Ok(())
            });
            assert!(matches!(result, Err(Error::Input(_))), "{written} variables");
        }
    }
}
