//! The arithmetic on drawn values, crowded with the ones that need a special case. blstrs and the schoolbook judge.

use blstrs::{Fp, Fp2, G1Projective, Scalar};
use ff::{Field, PrimeField};
use group::Group;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::digits::Signed;
use super::msm::{msm, short_multiple, sum};
use super::ntt::Transform;
use super::point::{Base, Batch, Point};
use super::quotient::Transforms;
use super::vector::multiple;
use crate::groth16::domain::{powers, reorder, root};

/// Small, beside a power of two, beside half the modulus, or random; of either sign.
fn scalar() -> impl Strategy<Value = Scalar> {
    let beside = |middle: Scalar, offset: u64| middle + Scalar::from(offset) - Scalar::ONE;
    let magnitude = prop_oneof![
        (0..4u64).prop_map(Scalar::from),
        (0..255u64, 0..3u64).prop_map(move |(bits, offset)| beside(Scalar::from(2).pow_vartime([bits]), offset)),
        (0..3u64).prop_map(move |offset| beside(Scalar::TWO_INV, offset)),
        any::<u64>().prop_map(|seed| Scalar::random(ChaCha8Rng::seed_from_u64(seed))),
    ];
    (magnitude, any::<bool>()).prop_map(|(value, negative)| if negative { -value } else { value })
}

/// The logarithms of points, of which many are equal, opposite or the identity.
fn logarithm() -> impl Strategy<Value = Scalar> {
    prop_oneof![0..7u64, 7..1000u64].prop_map(|value| Scalar::from(value) - Scalar::from(3))
}

fn point<F: Base>(logarithm: &Scalar) -> Point<F> {
    F::affine(&(F::Group::generator() * logarithm))
}

fn sums_agree<F: Base>(terms: &[(Scalar, Scalar)]) -> bool {
    let (points, scalars): (Vec<Point<F>>, Vec<_>) = terms.iter().map(|(log, scalar)| (point(log), *scalar)).unzip();
    let (weighted, plain): (Scalar, Scalar) = (terms.iter().map(|(l, s)| l * s).sum(), terms.iter().map(|t| t.0).sum());
    [msm(&points, &scalars), sum(points.iter())] == [weighted, plain].map(|log| F::Group::generator() * log)
}

fn evaluate(coefficients: &[Scalar], x: Scalar) -> Scalar {
    coefficients.iter().rfold(Scalar::ZERO, |sum, coefficient| sum * x + coefficient)
}

fn on_domain(coefficients: &[Scalar]) -> Vec<Scalar> {
    let size = coefficients.len();
    powers(root(size, false), 0).take(size).map(|x| evaluate(coefficients, x)).collect()
}

/// Two polynomials that fit one domain.
fn polynomials() -> impl Strategy<Value = (Vec<Scalar>, Vec<Scalar>)> {
    (0..7u32).prop_flat_map(|log| (vec(scalar(), 1 << log), vec(scalar(), 1 << log)))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_sum_has_the_sum_of_the_logarithms(terms in vec((logarithm(), scalar()), 0..80)) {
        prop_assert!(sums_agree::<Fp>(&terms));
        prop_assert!(sums_agree::<Fp2>(&terms[..terms.len() / 4]));
    }

    #[test]
    fn a_batch_adds_each_pair(pairs in vec((logarithm(), logarithm()), 0..70)) {
        let mut points: Vec<Point<Fp>> = pairs.iter().flat_map(|(left, right)| [point(left), point(right)]).collect();
        let mut batch = Batch::default();
        (0..pairs.len()).for_each(|pair| batch.add(&mut points, 2 * pair, 2 * pair + 1));
        batch.finish(&mut points);
        for (found, (left, right)) in points.iter().step_by(2).zip(pairs) {
            prop_assert_eq!(found.projective(), G1Projective::generator() * (left + right));
        }
    }

    #[test]
    fn every_way_to_multiply_a_point_agrees(logarithm in logarithm(), scalars in vec(scalar(), 8)) {
        let point = G1Projective::generator() * logarithm;
        for scalar in scalars {
            prop_assert_eq!([multiple(&point, &scalar), short_multiple(&point, &Signed::new(&scalar))], [point * scalar; 2]);
        }
    }

    #[test]
    fn both_orders_of_the_transform_evaluate_the_polynomial((coefficients, _) in polynomials()) {
        let (transform, expected) = (Transform::new(coefficients.len(), false), on_domain(&coefficients));
        let (mut down, mut up) = (coefficients.clone(), coefficients);
        transform.down(&mut down);
        [&mut down, &mut up].into_iter().for_each(|values| reorder(values));
        transform.up(&mut up);
        prop_assert!(down == expected && up == expected);
    }

    /// Dividing by `x^n - 1` leaves the upper half of the product.
    #[test]
    fn the_quotient_is_that_of_long_division((a, b) in polynomials()) {
        let size = a.len();
        let upper = |k: usize| (k + 1..size).map(|i| a[i] * b[size + k - i]).sum::<Scalar>();
        let mut found = Transforms::new(size).coefficients(on_domain(&a), on_domain(&b));
        reorder(&mut found);
        prop_assert_eq!(found, (0..size).map(upper).collect::<Vec<_>>());
    }
}
