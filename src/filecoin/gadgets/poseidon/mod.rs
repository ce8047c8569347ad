//! Poseidon, with the variables that neptune's `circuit` gadget allocates.

#[cfg(target_arch = "x86_64")]
mod ifma;
#[cfg(any(target_arch = "x86_64", test))]
mod lanes;
mod plan;
mod scalar;

use std::sync::LazyLock;

use blstrs::Scalar;
use ff::Field;
use filecoin_hashers::{POSEIDON_CONSTANTS_2, POSEIDON_CONSTANTS_8, POSEIDON_CONSTANTS_11};
use neptune::poseidon::{Arity, PoseidonConstants};
use storage_proofs_update::constants::POSEIDON_CONSTANTS_GEN_RANDOMNESS;

use self::plan::Plan;
use self::scalar::OneAtATime;
use super::values;
use crate::r1cs::witness::{Sink, Span};

/// Joins commitments, columns of two layers and the two halves of a 64 GiB tree.
pub static BINARY: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_2));
/// Joins the nodes of a tree.
pub static OCTAL: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_8));
/// Hashes columns of eleven layers.
pub static COLUMN: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_11));
/// Derives Snap's challenges and encoding factors.
pub static RANDOMNESS: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_GEN_RANDOMNESS));

/// The hash of one arity and domain.
pub struct Poseidon {
    scalar: Plan<OneAtATime>,
    #[cfg(target_arch = "x86_64")]
    vector: Option<ifma::Hasher>,
}

impl Poseidon {
    fn new<A: Arity<Scalar>>(constants: &PoseidonConstants<Scalar, A>) -> Self {
        let scalar = Plan::new(constants);
        Self {
            #[cfg(target_arch = "x86_64")]
            vector: ifma::Hasher::new(constants).filter(|vector| {
                let agrees =
                    agrees_with(&scalar, 8, 0, |preimages, digests, trace| vector.run(preimages, digests, trace));
                if !agrees {
                    log::warn!("Poseidon with AVX-512 IFMA fails its self-test on this CPU, so scalar code is used");
                }
                agrees
            }),
            scalar,
        }
    }

    /// The hash of 2, 8 or 11 elements.
    pub fn of_arity(arity: usize) -> &'static Self {
        match arity {
            2 => &BINARY,
            8 => &OCTAL,
            11 => &COLUMN,
            _ => panic!("Filecoin has no Poseidon of arity {arity}"),
        }
    }

    /// The variables of one hash. The last is its digest.
    pub fn variables(&self) -> usize {
        self.scalar.variables()
    }

    /// The size of what [`write`](Self::write) writes.
    pub fn size(&self) -> Span {
        values(self.variables())
    }

    /// Whether this CPU hashes eight preimages at once.
    pub fn is_vectorised(&self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self.vector.is_some();
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    /// Hashes one preimage.
    pub fn hash(&self, preimage: &[Scalar]) -> Scalar {
        self.write(&mut super::Discard, preimage)
    }

    /// Hashes one preimage, and writes its variables.
    pub fn write<S: Sink>(&self, sink: &mut S, preimage: &[Scalar]) -> Scalar {
        self.batch::<S>(preimage).write(sink, 0)
    }

    /// Hashes consecutive preimages, and keeps their variables if `S` records.
    pub fn batch<S: Sink>(&self, preimages: &[Scalar]) -> Batch {
        let (count, stride) = (preimages.len() / self.scalar.arity(), if S::RECORDS { self.variables() } else { 0 });
        let mut batch = Batch { digests: vec![Scalar::ZERO; count], trace: vec![Scalar::ZERO; count * stride], stride };
        self.run(preimages, &mut batch.digests, &mut batch.trace);
        batch
    }

    /// Hashes consecutive preimages. Unless it is empty, `trace` receives each one's variables in turn.
    pub fn run(&self, preimages: &[Scalar], digests: &mut [Scalar], trace: &mut [Scalar]) {
        #[cfg(target_arch = "x86_64")]
        if let Some(vector) = &self.vector {
            // Eight lanes cost less than two scalar hashes, but more than one.
            let wide = digests.len() - usize::from(digests.len() % 8 == 1);
            let (preimages, last_preimage) = preimages.split_at(wide * self.scalar.arity());
            let (digests, last_digest) = digests.split_at_mut(wide);
            let (trace, last_trace) = trace.split_at_mut(trace.len().min(wide * self.variables()));
            vector.run(preimages, digests, trace);
            return self.run_scalar(last_preimage, last_digest, last_trace);
        }
        self.run_scalar(preimages, digests, trace);
    }

    /// [`run`](Self::run) without vector instructions.
    pub fn run_scalar(&self, preimages: &[Scalar], digests: &mut [Scalar], trace: &mut [Scalar]) {
        self.scalar.run(preimages, digests, trace);
    }
}

/// Hashes that were computed together, to be written one by one.
pub struct Batch {
    /// One for each preimage.
    pub digests: Vec<Scalar>,
    trace: Vec<Scalar>,
    stride: usize,
}

impl Batch {
    /// Writes the variables of one hash, and returns its digest.
    pub fn write(&self, sink: &mut impl Sink, index: usize) -> Scalar {
        sink.values(&self.trace[index * self.stride..][..self.stride]);
        self.digests[index]
    }
}

/// Whether `run` gives the scalar code's variables for `count` preimages, among them all 0 and all -1.
#[cfg(any(target_arch = "x86_64", test))]
fn agrees_with(
    scalar: &Plan<OneAtATime>,
    count: usize,
    seed: u64,
    run: impl Fn(&[Scalar], &mut [Scalar], &mut [Scalar]),
) -> bool {
    use rand::SeedableRng;

    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    let preimages: Vec<_> = (0..count * scalar.arity())
        .map(|index| {
            [Scalar::ZERO, -Scalar::ONE].get(index / scalar.arity()).copied().unwrap_or(Scalar::random(&mut rng))
        })
        .collect();
    let mut expected = (vec![Scalar::ZERO; count], vec![Scalar::ZERO; count * scalar.variables()]);
    let mut found = expected.clone();
    scalar.run(&preimages, &mut expected.0, &mut expected.1);
    run(&preimages, &mut found.0, &mut found.1);
    found == expected
}

#[cfg(test)]
mod tests {
    use super::lanes::{EightAtOnce, Portable};
    use super::*;

    fn lanes_agree<A: Arity<Scalar>>(constants: &PoseidonConstants<Scalar, A>) {
        let (scalar, lanes) = (Plan::new(constants), Plan::<EightAtOnce<Portable>>::new(constants));
        let chosen = Poseidon::new(constants);
        for count in [1, 2, 7, 8, 9, 19] {
            assert!(agrees_with(&scalar, count, count as u64, |p, d, t| lanes.run(p, d, t)), "{count} hashes");
            assert!(agrees_with(&scalar, count, count as u64, |p, d, t| chosen.run(p, d, t)), "{count} hashes");
        }
        assert!(!agrees_with(&scalar, 3, 0, |p, d, _| lanes.run(p, d, &mut [])), "a missing trace passes");
    }

    #[test]
    fn eight_lanes_equal_the_scalar_code() {
        lanes_agree(&POSEIDON_CONSTANTS_2);
        lanes_agree(&POSEIDON_CONSTANTS_8);
        lanes_agree(&POSEIDON_CONSTANTS_11);
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    #[ignore = "needs AVX-512 IFMA"]
    fn avx512ifma_passes_the_self_test() {
        assert!(OCTAL.is_vectorised());
    }
}
