//! SHA-256 as bellpepper's gadget allocates it, a word at a time.
//!
//! The gadget folds constant bits and keeps negations symbolic, so what it allocates depends on which
//! bits are which. In the message schedule each word carries that as two masks. In the rounds, a state
//! word is either all constants or all variables, and only the first three rounds of a hash see constants.

use blstrs::Scalar;
use sha2::digest::generic_array::GenericArray;

use super::pack;
use crate::r1cs::witness::{Sink, Span};

/// The first 32 fractional bits of the square roots of the first primes.
const INITIAL: [u32; 8] = fractions_of_roots(2);
/// The same for cube roots.
const ROUND_KEYS: [u32; 64] = fractions_of_roots(3);

const fn fractions_of_roots<const N: usize>(degree: u32) -> [u32; N] {
    let (mut fractions, mut found, mut candidate) = ([0; N], 0, 2u128);
    while found < N {
        let mut divisor = 2;
        while !candidate.is_multiple_of(divisor) {
            divisor += 1;
        }
        if divisor == candidate {
            let (mut root, mut bit) = (0u128, 1 << 35);
            while bit != 0 {
                if (root | bit).pow(degree) <= candidate << (32 * degree) {
                    root |= bit;
                }
                bit >>= 1;
            }
            fractions[found] = root as u32;
            found += 1;
        }
        candidate += 1;
    }
    fractions
}

/// A big-endian word of a message, and how the circuit holds each of its bits.
#[derive(Clone, Copy, Debug)]
pub struct Word {
    value: u32,
    /// The bits that are constants.
    constant: u32,
    /// The bits whose variable holds their negation, and the constant ones.
    negated: u32,
}

impl Word {
    /// A word of 32 variables.
    pub const fn variable(value: u32) -> Self {
        Self::mixed(value, 0)
    }

    /// A word that the circuit fixes.
    pub const fn constant(value: u32) -> Self {
        Self::mixed(value, u32::MAX)
    }

    /// A word with constants at the bits of `constant`.
    pub const fn mixed(value: u32, constant: u32) -> Self {
        Self { value, constant, negated: value & constant }
    }

    /// An unpacked field element: 255 variables, and a constant zero at the top of its last byte.
    pub fn element(bytes: &[u8; 32]) -> [Self; 8] {
        let words = bytes.as_chunks().0;
        std::array::from_fn(|i| Self::mixed(u32::from_be_bytes(words[i]), if i == 7 { 0x80 } else { 0 }))
    }

    #[inline]
    fn rotate(self, by: u32) -> Self {
        let Self { value, constant, negated } = self;
        Self { value: value.rotate_right(by), constant: constant.rotate_right(by), negated: negated.rotate_right(by) }
    }

    #[inline]
    fn shift(self, by: u32) -> Self {
        Self { value: self.value >> by, constant: !(!self.constant >> by), negated: self.negated >> by }
    }

    /// Allocates a variable wherever neither operand is a constant.
    #[inline]
    fn xor(self, other: Self, sink: &mut impl Sink) -> Self {
        let (value, negated) = (self.value ^ other.value, self.negated ^ other.negated);
        // Run by run: no mask here has more than a few, so `pext` would gain nothing.
        let mut allocated = u64::from(!(self.constant | other.constant));
        while allocated != 0 {
            let start = allocated.trailing_zeros();
            let count = (allocated >> start).trailing_ones();
            let run = (1 << count) - 1;
            sink.bits(u64::from(value ^ negated) >> start & run, count);
            allocated ^= run << start;
        }
        Self { value, constant: self.constant & other.constant, negated }
    }

    /// One of the schedule's two mixing functions.
    #[inline]
    fn mix(self, first: u32, second: u32, shift: u32, sink: &mut impl Sink) -> Self {
        if self.constant | self.negated != 0 {
            return self.rotate(first).xor(self.rotate(second), sink).xor(self.shift(shift), sink);
        }
        let half = self.value.rotate_right(first) ^ self.value.rotate_right(second);
        let value = half ^ self.value >> shift;
        sink.bits(join(half, value & u32::MAX >> shift), 64 - shift);
        Self::variable(value)
    }
}

/// Hashes a message whose first word has a variable, and writes the digest's low 254 bits as one value.
pub fn hash<S: Sink>(sink: &mut S, message: &[Word]) -> Scalar {
    assert_ne!(message[0].constant, u32::MAX, "the rounds would keep their constants for longer");
    let padded = (message.len() + 3).next_multiple_of(16);
    let word = |index: usize| match message.get(index) {
        Some(&word) => word,
        None if index == message.len() => Word::constant(1 << 31),
        None if index == padded - 1 => Word::constant(32 * message.len() as u32),
        None => Word::constant(0),
    };
    let mut state = INITIAL;
    for start in (0..padded).step_by(16) {
        let block: [Word; 16] = std::array::from_fn(|i| word(start + i));
        if S::RECORDS {
            compress(sink, &mut state, &block, start == 0);
        } else {
            let bytes = block.map(|word| word.value.to_be_bytes());
            sha2::compress256(&mut state, std::slice::from_ref(GenericArray::from_slice(bytes.as_flattened())));
        }
    }
    let digest = pack(bytemuck::cast(state.map(u32::to_be_bytes)));
    sink.value(digest);
    digest
}

/// The size of what [`hash`] writes for any message with the same constants.
pub fn size(message: &[Word]) -> Span {
    let mut size = Span::default();
    hash(&mut size, message);
    size
}

fn compress(sink: &mut impl Sink, state: &mut [u32; 8], block: &[Word; 16], is_first: bool) {
    let mut schedule = [Word::constant(0); 64];
    schedule[..16].copy_from_slice(block);
    for i in 16..64 {
        let terms = [
            schedule[i - 16],
            schedule[i - 7],
            schedule[i - 15].mix(7, 18, 3, sink),
            schedule[i - 2].mix(17, 19, 10, sink),
        ];
        let sum: u64 = terms.iter().map(|term| u64::from(term.value)).sum();
        schedule[i] = if terms.iter().all(|term| term.constant == u32::MAX) {
            Word::constant(sum as u32)
        } else {
            sink.bits(sum, 34);
            Word::variable(sum as u32)
        };
    }

    // The sums that give `a` and `e` are allocated, carries included, in the round that first reads them.
    let [a, mut b, mut c, mut d, e, mut f, mut g, mut h] = *state;
    let (mut sum_a, mut sum_e) = (u64::from(a), u64::from(e));
    for round in 0..64 {
        let (a, e) = (sum_a as u32, sum_e as u32);
        let (half_e, half_a) = (e.rotate_right(6) ^ e.rotate_right(11), a.rotate_right(2) ^ a.rotate_right(13));
        let (mixed_e, mixed_a) = (half_e ^ e.rotate_right(25), half_a ^ a.rotate_right(22));
        let (choice, majority) = (e & f | !e & g, a & (b ^ c) | b & c);

        // How many of `e`, `f` and `g`, and so of `a`, `b` and `c`, are variables. With one, choice and
        // majority are free. With two they are ANDs, negated where the third operand is a one.
        let variables = if is_first { round.min(3) } else { 3 };
        if round > 0 {
            sink.bits(sum_e, 35);
        }
        if variables > 0 {
            sink.bits(join(half_e, mixed_e), 64);
        }
        match variables {
            3 => sink.bits(choice.into(), 32),
            2 => sink.bits((choice ^ g).into(), 32),
            _ => {}
        }
        if round > 0 {
            sink.bits(sum_a, 35);
        }
        if variables > 0 {
            sink.bits(join(half_a, mixed_a), 64);
        }
        match variables {
            3 => sink.bits(interleave(majority, b & c), 64),
            2 => sink.bits((majority ^ c).into(), 32),
            _ => {}
        }

        let shared: u64 = [h, mixed_e, choice, ROUND_KEYS[round], schedule[round].value].map(u64::from).iter().sum();
        (sum_a, sum_e) = (shared + u64::from(mixed_a) + u64::from(majority), shared + u64::from(d));
        (b, c, d, f, g, h) = (a, b, c, e, f, g);
    }

    let last = [sum_a, b.into(), c.into(), d.into(), sum_e, f.into(), g.into(), h.into()];
    for (index, (word, last)) in state.iter_mut().zip(last).enumerate() {
        let sum = last + u64::from(*word);
        sink.bits(sum, if index % 4 == 0 { 35 } else { 33 });
        *word = sum as u32;
    }
}

#[inline]
fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// The bits of `even` and `odd` in turn.
#[inline]
fn interleave(even: u32, odd: u32) -> u64 {
    #[inline]
    fn swap(word: u64, by: u32, mask: u64) -> u64 {
        let moved = (word ^ word >> by) & mask;
        word ^ moved ^ moved << by
    }
    let word = swap(join(even, odd), 16, 0x0000_0000_ffff_0000);
    let word = swap(word, 8, 0x0000_ff00_0000_ff00);
    let word = swap(word, 4, 0x00f0_00f0_00f0_00f0);
    let word = swap(word, 2, 0x0c0c_0c0c_0c0c_0c0c);
    swap(word, 1, 0x2222_2222_2222_2222)
}
