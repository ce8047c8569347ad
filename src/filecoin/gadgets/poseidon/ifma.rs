//! The AVX-512 IFMA instructions behind [`Lanes`].
//!
//! [`Zmm`] is private, and is computed with only inside [`run`], which only a [`Hasher`] calls.
//! A `Hasher` exists only on a CPU that has the instructions.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use blstrs::Scalar;
use neptune::poseidon::{Arity, PoseidonConstants};

use super::lanes::{EightAtOnce, Lanes};
use super::plan::Plan;

/// One hash function, eight preimages at a time.
pub struct Hasher(Plan<EightAtOnce<Zmm>>);

impl Hasher {
    /// `None` on a CPU without the instructions.
    pub fn new<A: Arity<Scalar>>(constants: &PoseidonConstants<Scalar, A>) -> Option<Self> {
        (is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512ifma"))
            .then(|| Self(Plan::new(constants)))
    }

    /// See [`Plan::run`].
    pub fn run(&self, preimages: &[Scalar], digests: &mut [Scalar], trace: &mut [Scalar]) {
        // SAFETY: `new` found both features.
        unsafe { run(&self.0, preimages, digests, trace) }
    }
}

#[target_feature(enable = "avx512f,avx512ifma")]
fn run(plan: &Plan<EightAtOnce<Zmm>>, preimages: &[Scalar], digests: &mut [Scalar], trace: &mut [Scalar]) {
    plan.run(preimages, digests, trace);
}

#[derive(Clone, Copy)]
struct Zmm(__m512i);

macro_rules! instruction {
    ($call:expr) => {
        // SAFETY: the CPU has the instruction (see the module's comment), and it touches no memory.
        Self(unsafe { $call })
    };
}

impl Lanes for Zmm {
    #[inline(always)]
    fn new(words: [u64; 8]) -> Self {
        // SAFETY: both types are 64 bytes, of which any value is valid.
        Self(unsafe { std::mem::transmute::<[u64; 8], __m512i>(words) })
    }

    #[inline(always)]
    fn words(self) -> [u64; 8] {
        // SAFETY: as in `new`.
        unsafe { std::mem::transmute::<__m512i, [u64; 8]>(self.0) }
    }

    #[inline(always)]
    fn splat(word: u64) -> Self {
        instruction!(_mm512_set1_epi64(word as i64))
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        instruction!(_mm512_add_epi64(self.0, other.0))
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        instruction!(_mm512_sub_epi64(self.0, other.0))
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        instruction!(_mm512_and_si512(self.0, other.0))
    }

    #[inline(always)]
    fn xor(self, other: Self) -> Self {
        instruction!(_mm512_xor_si512(self.0, other.0))
    }

    #[inline(always)]
    fn shl<const BY: u32>(self) -> Self {
        instruction!(_mm512_slli_epi64::<BY>(self.0))
    }

    #[inline(always)]
    fn shr<const BY: u32>(self) -> Self {
        instruction!(_mm512_srli_epi64::<BY>(self.0))
    }

    #[inline(always)]
    fn add_low_product(self, a: Self, b: Self) -> Self {
        instruction!(_mm512_madd52lo_epu64(self.0, a.0, b.0))
    }

    #[inline(always)]
    fn add_high_product(self, a: Self, b: Self) -> Self {
        instruction!(_mm512_madd52hi_epu64(self.0, a.0, b.0))
    }
}
