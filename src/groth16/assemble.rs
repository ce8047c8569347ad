//! From a backend's three sums to a blinded proof.
//!
//! The sums give the proof `(A, B, C)` with no blinding, which must never leave the process. What does
//! is `(A / u, u * (B + v * delta), C + v * A)` for fresh `u` and `v`. That is distributed like an
//! ordinary proof (eprint.iacr.org/2020/811), and needs no sum over the B list in G1.

use bellperson::groth16::{Proof, VerifyingKey};
use blstrs::{Bls12, G1Projective, G2Projective, Scalar};
use ff::Field;
use rand::rngs::OsRng;

/// The three sums of an unblinded proof, without the verifying key's alpha and beta.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Add)]
pub struct Sums {
    /// The witness times the A list.
    pub a: G1Projective,
    /// The witness times the B list.
    pub b: G2Projective,
    /// The quotient times the H list, plus the private variables times the L list.
    pub c: G1Projective,
}

/// The secret factors of one proof.
pub struct Blinding {
    u: Scalar,
    u_inverse: Scalar,
    v: Scalar,
}

impl Blinding {
    /// Draws both factors from the operating system.
    pub fn random() -> Self {
        loop {
            let (u, v) = (Scalar::random(OsRng), Scalar::random(OsRng));
            if let Some(u_inverse) = u.invert().into_option().filter(|_| !v.is_zero_vartime()) {
                return Self { u, u_inverse, v };
            }
        }
    }

    /// Gives the proof that bellperson makes with `r = 0` and this `s`. It hides nothing, and is only
    /// for comparing the two provers.
    pub fn fixed_for_tests(s: Scalar) -> Self {
        Self { u: Scalar::ONE, u_inverse: Scalar::ONE, v: s }
    }
}

/// Makes the proof.
pub fn assemble(vk: &VerifyingKey<Bls12>, sums: &Sums, blinding: &Blinding) -> Proof<Bls12> {
    let (a, b) = (sums.a + vk.alpha_g1, sums.b + vk.beta_g2);
    Proof {
        a: (a * blinding.u_inverse).into(),
        b: ((b + vk.delta_g2 * blinding.v) * blinding.u).into(),
        c: (sums.c + a * blinding.v).into(),
    }
}
