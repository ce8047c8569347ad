use blstrs::{G1Affine, G1Projective};
use ff::Field;
use group::Group;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::digits::{Signed, windows};
use super::point::Point;
use super::*;
use crate::diagnostics::suite;
use crate::groth16::params::G1_BYTES;

#[test]
fn the_backend_suite_passes() {
    suite::Suite::WHOLE.run(&*open(2).unwrap()).unwrap();
}

#[test]
fn digits_of_every_width_add_up_to_their_scalar() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let half = Scalar::from(2).invert().unwrap();
    let random = (0..50).map(|_| Scalar::random(&mut rng));
    for scalar in [Scalar::ZERO, Scalar::ONE, -Scalar::ONE, half, -half].into_iter().chain(random) {
        for width in 2..=20 {
            let sum = (0..windows(width)).rfold(Scalar::ZERO, |sum, window| {
                let digit = Signed::new(&scalar).digit(window, width);
                assert!(digit.unsigned_abs() <= 1 << (width - 1));
                let magnitude = Scalar::from(u64::from(digit.unsigned_abs()));
                sum * Scalar::from(1 << width) + if digit < 0 { -magnitude } else { magnitude }
            });
            assert_eq!(sum, scalar, "width {width}");
        }
    }
}

/// Large enough for the widest table, and for many batches in each window.
#[test]
fn a_large_sum_equals_the_inner_product_of_the_logarithms() {
    let mut rng = ChaCha8Rng::seed_from_u64(2);
    let pool: Vec<_> = (0..8).map(|_| Scalar::random(&mut rng)).flat_map(|value| [value, -value]).collect();
    let mut scalars = || -> Vec<_> {
        let scalar = |_| match rng.gen_range(0..16) {
            0 => Scalar::ZERO,
            1 => Scalar::from(rng.gen_range(0..4)),
            2..4 => pool[rng.gen_range(0..pool.len())],
            _ => Scalar::random(&mut rng),
        };
        (0..1 << 18).map(scalar).collect()
    };
    let (logarithms, scalars) = (scalars(), scalars());
    let mut bytes = vec![0; logarithms.len() * G1_BYTES];
    open(2).unwrap().g1_multiples(&logarithms, Encoding::Native, &mut bytes).unwrap();
    let points: Vec<_> = bytes.chunks(G1_BYTES).map(Point::from_native).collect();
    let product: Scalar = logarithms.iter().zip(&scalars).map(|(left, right)| left * right).sum();
    // So many threads that the points are cut into parts.
    let sum = Pool::start("test", 40).unwrap().install(|| msm::msm(&points, &scalars));
    assert_eq!(sum, G1Projective::generator() * product);
    assert_eq!(msm::sum(points.iter()), G1Projective::generator() * logarithms.iter().sum::<Scalar>());
}

#[test]
fn only_plain_points_of_the_curve_are_decoded() {
    let good = G1Affine::from(G1Projective::generator()).to_uncompressed();
    assert!(Fp::decode(&good).is_some());
    let flipped = [(0, 0x80), (0, 0x40), (0, 0x20), (95, 1)].map(|(at, bit)| {
        let mut bytes = good;
        bytes[at] ^= bit;
        bytes
    });
    for bytes in flipped.into_iter().chain([[0; 96], [0x1f; 96], G1Affine::default().to_uncompressed()]) {
        assert!(Fp::decode(&bytes).is_none(), "{bytes:?}");
    }
}
