//! A matrix's transpose times a vector of points. Runs on the current rayon pool.

use std::ops::Range;

use blstrs::{Fp, G1Projective, Scalar};
use foldhash::HashMap;
use group::Group;
use itertools::Itertools;
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::backend::cpu::digits::{Signed, windows};
use crate::backend::cpu::point::{Base, Batch, Point};
use crate::backend::cpu::vector::multiple;
use crate::groth16::params::G1_BYTES;
use crate::r1cs::compiled::{Compiled, Instance};

/// Rows in one task.
const TASK_ROWS: usize = 1 << 15;
/// Sums under one lock.
const SHARD_POINTS: usize = 1 << 12;
/// A multiplication takes about as long as three times so many additions.
const MOST_POWERS: usize = 32;

/// Adds the matrix's transpose times `rows`, a point for each row, to `sums`, a point for each variable.
/// With `negated` it subtracts. Both are in the native encoding.
/// `on_rows` is told of each batch of finished rows.
pub fn add_transposed(
    circuit: &Compiled,
    matrix: usize,
    rows: &[u8],
    negated: bool,
    sums: &mut [u8],
    on_rows: impl Fn(usize) + Sync,
) {
    let sparse = circuit.coefficients.iter().map(sparse_form).collect_vec();
    let shards: Vec<_> = sums.chunks_mut(SHARD_POINTS * G1_BYTES).map(Mutex::new).collect();
    let tasks: Vec<_> = (circuit.instances.iter())
        .flat_map(|instance| {
            let end = circuit.blocks[instance.block as usize].rows();
            (0..end).step_by(TASK_ROWS).map(move |first| (instance, first..end.min(first + TASK_ROWS)))
        })
        .collect();
    tasks.into_par_iter().with_max_len(1).for_each(|(instance, range)| {
        let count = range.len();
        let mut parts: Vec<_> = fold(circuit, matrix, instance, range, rows, &sparse).into_iter().collect();
        parts.sort_unstable_by_key(|&(variable, _)| variable);
        for parts in parts.chunk_by(|left, right| left.0 / SHARD_POINTS == right.0 / SHARD_POINTS) {
            let points: Vec<_> = parts.iter().map(|&(_, point)| if negated { -point } else { point }).collect();
            let points = Point::normalize(&points);
            let positions: Vec<_> = parts.iter().map(|(variable, _)| variable % SHARD_POINTS).collect();
            add_at(&mut shards[parts[0].0 / SHARD_POINTS].lock(), &positions, points);
        }
        on_rows(count);
    });
}

/// Adds each point to the natively encoded one at its position. The positions are distinct.
pub fn add_at(sums: &mut [u8], positions: &[usize], mut points: Vec<Point<Fp>>) {
    let mut batch = Batch::default();
    for (index, position) in positions.iter().enumerate() {
        points.push(Point::from_native(&sums[position * G1_BYTES..][..G1_BYTES]));
        batch.add(&mut points, index, positions.len() + index);
    }
    batch.finish(&mut points);
    for (position, point) in positions.iter().zip(points) {
        point.to_native(&mut sums[position * G1_BYTES..][..G1_BYTES]);
    }
}

/// A scalar as a sum of signed powers of two: each one's exponent and whether it is negative. `None` if a multiplication
/// would be quicker than adding so many.
fn sparse_form(scalar: &Scalar) -> Option<Vec<(usize, bool)>> {
    let signed = Signed::new(scalar);
    let digits = (0..windows(1)).map(|bit| (bit, signed.digit(bit, 1))).filter(|&(_, digit)| digit != 0);
    // Booth's digits are the ends of each run of ones, and a run of one is better left as it is.
    let digits = digits.coalesce(|low, high| match high == (low.0 + 1, -low.1) {
        true => Ok((low.0, high.1)),
        false => Err((low, high)),
    });
    Some(digits.map(|(bit, digit)| (bit, digit < 0)).collect_vec()).filter(|powers| powers.len() <= MOST_POWERS)
}

/// What some rows of an instance add to each variable.
///
/// A full multiplication costs as much as hundreds of additions, and two things make it rare. Long rows
/// pack bits, so their coefficients have few powers of two, which share one chain of doublings. Round constants recur on the constant one,
/// so the points under each are summed first.
fn fold(
    circuit: &Compiled,
    matrix: usize,
    instance: &Instance,
    range: Range<usize>,
    rows: &[u8],
    sparse: &[Option<Vec<(usize, bool)>>],
) -> HashMap<usize, G1Projective> {
    let block = &circuit.blocks[instance.block as usize];
    let (mut sums, mut unscaled) = (HashMap::default(), HashMap::default());
    let mut doublings = Vec::new();
    for row in range {
        let point = Point::from_native(&rows[(instance.first_row as usize + row) * G1_BYTES..][..G1_BYTES]);
        doublings.clear();
        for (column, code) in block.matrices[matrix].row(row) {
            let variable = instance.variable(block, column) as usize;
            let Some(powers) = &sparse[code as usize] else {
                Fp::accumulate(unscaled.entry((variable, code)).or_insert_with(G1Projective::identity), &point);
                continue;
            };
            for &(exponent, negative) in powers {
                if exponent == 0 {
                    sums.entry(variable)
                        .and_modify(|sum| Fp::accumulate(sum, &point.signed(negative)))
                        .or_insert_with(|| point.signed(negative).projective());
                    continue;
                }
                while doublings.len() <= exponent {
                    doublings.push(doublings.last().map_or_else(|| point.projective(), G1Projective::double));
                }
                let term = if negative { -doublings[exponent] } else { doublings[exponent] };
                sums.entry(variable).and_modify(|sum| *sum += term).or_insert(term);
            }
        }
    }
    for ((variable, code), point) in unscaled {
        let term = multiple(&point, &circuit.coefficients[code as usize]);
        sums.entry(variable).and_modify(|sum| *sum += term).or_insert(term);
    }
    sums
}

#[cfg(test)]
mod tests {
    use ff::Field;

    use super::*;
    use crate::groth16::domain::power;

    #[test]
    fn a_sparse_form_adds_up_to_its_scalar_in_few_terms() {
        let term =
            |&(bit, negative): &(usize, bool)| power(2.into(), bit) * if negative { -Scalar::ONE } else { Scalar::ONE };
        let pairs = [0, 1, 2, 63, 64, 130, 252].into_iter().cartesian_product([false, true]).tuple_combinations();
        for scalar in pairs.map(|(low, high)| term(&low) + term(&high)) {
            let powers = sparse_form(&scalar).unwrap();
            assert!(powers.len() <= 2 && powers.iter().map(term).sum::<Scalar>() == scalar, "{scalar}: {powers:?}");
        }
        for scalar in (0..4096).map(Scalar::from).flat_map(|small| [small, -small]) {
            assert_eq!(sparse_form(&scalar).unwrap().iter().map(term).sum::<Scalar>(), scalar);
        }
        assert_eq!(sparse_form(&Scalar::from(7).invert().unwrap()), None);
    }
}
