//! The permutation, over any arithmetic.
//!
//! It is neptune's optimised form, whose partial rounds have sparse matrices. The gadget allocates only
//! what enters and leaves an S-box, so the other elements need not be current in each partial round.
//! They are brought up to date once in a stretch of rounds. That turns nearly all the work into dot
//! products, each of which needs a single reduction.
//!
//! Everything is inlined and free of closures, so that it takes on its caller's target features.

use blstrs::Scalar;
use ff::Field;
use neptune::poseidon::{Arity, PoseidonConstants};

/// The widest state, and then the S-box outputs of the longest stretch. No dot product is longer.
pub const MAX_TERMS: usize = 12 + 6;

/// Field arithmetic on the states of [`LANES`](Self::LANES) hashes at once.
pub trait Arithmetic {
    /// The hashes that share an instruction.
    const LANES: usize;
    /// One field element of each lane.
    type Element: Copy;
    /// A constant, prepared for one use.
    type Constant: Copy;

    /// Prepares a constant for [`splat`](Self::splat).
    fn key(value: Scalar) -> Self::Constant;
    /// Prepares a constant for [`dot`](Self::dot).
    fn coefficient(value: Scalar) -> Self::Constant;
    /// A key in every lane.
    fn splat(key: &Self::Constant) -> Self::Element;
    /// Takes `from[lane * stride]` for the first `lanes` lanes.
    fn load(from: &[Scalar], stride: usize, lanes: usize) -> Self::Element;
    /// Sets `to[lane * stride]` for the first `lanes` lanes.
    fn store(element: &Self::Element, to: &mut [Scalar], stride: usize, lanes: usize);
    /// The sum.
    fn add(a: &Self::Element, b: &Self::Element) -> Self::Element;
    /// The product.
    fn mul(a: &Self::Element, b: &Self::Element) -> Self::Element;
    /// The square.
    fn square(a: &Self::Element) -> Self::Element;
    /// The sum of at most [`MAX_TERMS`] products.
    fn dot(terms: &[Self::Element], coefficients: &[Self::Constant]) -> Self::Element;
}

/// One hash function's constants, in the order of their use.
pub struct Plan<A: Arithmetic> {
    width: usize,
    half_full_rounds: usize,
    partial_rounds: usize,
    stretch: usize,
    /// The domain tag after the first S-box, which the gadget does not allocate.
    tag: A::Constant,
    keys: Vec<A::Constant>,
    /// The dense matrix, and the one that leads into the partial rounds, column by column.
    dense: Vec<A::Constant>,
    leading: Vec<A::Constant>,
    partial: Vec<A::Constant>,
}

impl<A: Arithmetic> Plan<A> {
    /// Rearranges neptune's constants.
    pub fn new<N: Arity<Scalar>>(constants: &PoseidonConstants<Scalar, N>) -> Self {
        let (width, keys) = (constants.width(), &constants.compressed_round_constants);
        // A longer stretch saves reductions, and costs each of its rounds half a product more.
        let stretch = (3 * width).isqrt();
        assert!(width + stretch <= MAX_TERMS);
        let columns = |matrix: &[Vec<Scalar>]| -> Vec<A::Constant> {
            (0..width * width).map(|at| A::coefficient(matrix[at % width][at / width])).collect()
        };

        let mut partial = Vec::new();
        for rounds in constants.sparse_matrixes.chunks(stretch) {
            for (index, round) in rounds.iter().enumerate() {
                let rest = &round.w_hat[1..];
                partial.extend(rest);
                // What the rest would have gained from each earlier S-box of the stretch.
                for earlier in &rounds[..index] {
                    partial.push(rest.iter().zip(&earlier.v_rest).map(|(w, v)| w * v).sum());
                }
                partial.push(round.w_hat[0]);
            }
            partial.extend((0..width - 1).flat_map(|element| rounds.iter().map(move |round| round.v_rest[element])));
        }

        let first = (1..width).flat_map(|element| [keys[element], keys[width + element]]);
        Self {
            width,
            half_full_rounds: constants.half_full_rounds,
            partial_rounds: constants.partial_rounds,
            stretch,
            tag: A::key((constants.domain_tag + keys[0]).pow_vartime([5]) + keys[width]),
            // The last round adds no keys; zeros let it share the others' code.
            keys: (first.chain(keys[2 * width..].iter().copied()).chain(vec![Scalar::ZERO; width]))
                .map(A::key)
                .collect(),
            dense: columns(&constants.mds_matrices.m),
            leading: columns(&constants.pre_sparse_matrix),
            partial: partial.into_iter().map(A::coefficient).collect(),
        }
    }

    /// The elements of a preimage.
    pub fn arity(&self) -> usize {
        self.width - 1
    }

    /// Three for each first S-box, four for each later one, and the digest.
    pub fn variables(&self) -> usize {
        3 * self.arity() + 4 * ((2 * self.half_full_rounds - 1) * self.width + self.partial_rounds) + 1
    }

    /// Hashes consecutive preimages. Unless it is empty, `trace` receives each one's variables in turn.
    #[inline(always)]
    pub fn run(&self, preimages: &[Scalar], digests: &mut [Scalar], trace: &mut [Scalar]) {
        let stride = self.variables();
        assert_eq!(preimages.len(), digests.len() * self.arity());
        assert!(trace.is_empty() || trace.len() == digests.len() * stride);
        for first in (0..digests.len()).step_by(A::LANES) {
            let lanes = A::LANES.min(digests.len() - first);
            let skipped = trace.len().min(first * stride);
            let mut trace = Trace { to: &mut trace[skipped..], at: 0, stride, lanes };
            let digest = self.permute(&preimages[first * self.arity()..], &mut trace);
            A::store(&digest, &mut digests[first..], 1, lanes);
        }
    }

    #[inline(always)]
    fn permute(&self, preimages: &[Scalar], trace: &mut Trace) -> A::Element {
        let (width, half) = (self.width, self.half_full_rounds);
        let (mut keys, mut partial) = (&self.keys[..], &self.partial[..]);
        let mut state = [A::splat(&self.tag); MAX_TERMS];
        let mut boxed = state;
        for (index, element) in boxed[1..width].iter_mut().enumerate() {
            let input = A::load(&preimages[index..], self.arity(), trace.lanes);
            let input = A::add(&input, &A::splat(&take(&mut keys, 1)[0]));
            *element = Self::s_box(&input, &mut keys, trace);
        }

        for round in 1..2 * half {
            let matrix = if round == half { &self.leading } else { &self.dense };
            for (element, column) in state.iter_mut().zip(matrix.chunks_exact(width)) {
                *element = A::dot(&boxed[..width], column);
            }
            if round == half {
                for done in (0..self.partial_rounds).step_by(self.stretch) {
                    let end = width + self.stretch.min(self.partial_rounds - done);
                    for output in width..end {
                        trace.push::<A>(&state[0]);
                        state[output] = Self::s_box(&state[0], &mut keys, trace);
                        state[0] = A::dot(&state[1..=output], take(&mut partial, output));
                    }
                    let (elements, outputs) = state[..end].split_at_mut(width);
                    for element in &mut elements[1..] {
                        *element = A::add(element, &A::dot(outputs, take(&mut partial, outputs.len())));
                    }
                }
            }
            for (element, input) in boxed.iter_mut().zip(&state[..width]) {
                trace.push::<A>(input);
                *element = Self::s_box(input, &mut keys, trace);
            }
        }

        let digest = A::dot(&boxed[..width], &self.dense[width..2 * width]);
        trace.push::<A>(&digest);
        digest
    }

    /// The fifth power plus the next key.
    #[inline(always)]
    fn s_box(input: &A::Element, keys: &mut &[A::Constant], trace: &mut Trace) -> A::Element {
        let second = A::square(input);
        let fourth = A::square(&second);
        let output = A::add(&A::mul(&fourth, input), &A::splat(&take(keys, 1)[0]));
        trace.push::<A>(&second);
        trace.push::<A>(&fourth);
        trace.push::<A>(&output);
        output
    }
}

#[inline(always)]
fn take<'a, T>(list: &mut &'a [T], count: usize) -> &'a [T] {
    let (taken, rest) = list.split_at(count);
    *list = rest;
    taken
}

/// The variables of the hashes that are under way.
struct Trace<'a> {
    to: &'a mut [Scalar],
    at: usize,
    stride: usize,
    lanes: usize,
}

impl Trace<'_> {
    #[inline(always)]
    fn push<A: Arithmetic>(&mut self, element: &A::Element) {
        if !self.to.is_empty() {
            A::store(element, &mut self.to[self.at..], self.stride, self.lanes);
            self.at += 1;
        }
    }
}
