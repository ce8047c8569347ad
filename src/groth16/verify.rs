//! The pairing check, on the calling thread alone.
//!
//! bellperson's verifier keeps a table for each input, which for a WindowPoSt's 25,840 is hundreds of
//! megabytes, and it runs on the process's shared thread pools.

use bellperson::groth16::{Proof, VerifyingKey};
use blstrs::{Bls12, G1Affine, G1Projective, G2Prepared, Gt, Scalar};
use group::Group;
use group::prime::PrimeCurveAffine;
use pairing::{MillerLoopResult, MultiMillerLoop};

/// A verifying key, prepared for many checks.
pub struct Verifier {
    alpha_beta: Gt,
    minus_gamma: G2Prepared,
    minus_delta: G2Prepared,
    inputs: Vec<G1Affine>,
}

impl Verifier {
    /// Prepares the key.
    pub fn new(vk: &VerifyingKey<Bls12>) -> Self {
        Self {
            alpha_beta: blstrs::pairing(&vk.alpha_g1, &vk.beta_g2),
            minus_gamma: (-vk.gamma_g2).into(),
            minus_delta: (-vk.delta_g2).into(),
            inputs: vk.ic.clone(),
        }
    }

    /// Whether the proof holds for these inputs, which do not include the constant one.
    pub fn verify(&self, proof: &Proof<Bls12>, inputs: &[Scalar]) -> bool {
        let Some((one, points)) = self.inputs.split_first().filter(|(_, points)| points.len() == inputs.len()) else {
            return false;
        };
        // Parameters are loaded without subgroup checks, so this is where a point outside it is caught.
        let in_g1 = |point: &G1Affine| point.is_on_curve() & point.is_torsion_free() & !point.is_identity();
        let in_g2 = proof.b.is_on_curve() & proof.b.is_torsion_free() & !proof.b.is_identity();
        if !bool::from(in_g1(&proof.a) & in_g1(&proof.c) & in_g2) {
            return false;
        }
        let public = G1Affine::from(weighted_sum(points, inputs) + one);
        let pairs = [(&proof.a, &proof.b.into()), (&public, &self.minus_gamma), (&proof.c, &self.minus_delta)];
        Bls12::multi_miller_loop(&pairs).final_exponentiation() == self.alpha_beta
    }
}

/// The bucket method. Most of Filecoin's inputs are node numbers, whose high digits cost nothing.
fn weighted_sum(points: &[G1Affine], scalars: &[Scalar]) -> G1Projective {
    let width = if points.len() < 1024 { 4 } else { 8 };
    let scalars: Vec<_> = scalars.iter().map(Scalar::to_bytes_le).collect();
    let mut total = G1Projective::identity();
    for shift in (0..256).step_by(width).rev() {
        (0..width).for_each(|_| total = total.double());
        let mut buckets = vec![G1Projective::identity(); (1 << width) - 1];
        for (point, bytes) in points.iter().zip(&scalars) {
            let digit = usize::from(bytes[shift / 8] >> (shift % 8)) & ((1 << width) - 1);
            if digit != 0 {
                buckets[digit - 1] += point;
            }
        }
        let mut running = G1Projective::identity();
        for bucket in buckets.iter().rev() {
            running += bucket;
            total += running;
        }
    }
    total
}
