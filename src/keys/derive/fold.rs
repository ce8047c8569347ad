//! A matrix's transpose times a vector of points. Runs on the current rayon pool.

use std::ops::Range;

use blstrs::{Fp, G1Projective, Scalar};
use ff::Field;
use foldhash::HashMap;
use group::Group;
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::backend::cpu::point::{Base, Batch, Point};
use crate::backend::cpu::vector::multiple;
use crate::groth16::params::G1_BYTES;
use crate::r1cs::compiled::{Compiled, Instance};

/// Rows in one task.
const TASK_ROWS: usize = 1 << 15;
/// Sums under one lock.
const SHARD_POINTS: usize = 1 << 12;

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
    let shifts = shifts(&circuit.coefficients);
    let shards: Vec<_> = sums.chunks_mut(SHARD_POINTS * G1_BYTES).map(Mutex::new).collect();
    let tasks: Vec<_> = (circuit.instances.iter())
        .flat_map(|instance| {
            let end = circuit.blocks[instance.block as usize].rows();
            (0..end).step_by(TASK_ROWS).map(move |first| (instance, first..end.min(first + TASK_ROWS)))
        })
        .collect();
    tasks.into_par_iter().with_max_len(1).for_each(|(instance, range)| {
        let count = range.len();
        let mut parts: Vec<_> = fold(circuit, matrix, instance, range, rows, &shifts).into_iter().collect();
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

/// For each coefficient that is a power of two or the opposite of one, its exponent and whether it is negative.
fn shifts(coefficients: &[Scalar]) -> Vec<Option<(usize, bool)>> {
    let powers = std::iter::successors(Some(Scalar::ONE), |power| Some(power.double())).take(256).enumerate();
    let signed = |(exponent, power): (usize, Scalar)| {
        [(power.to_bytes_le(), (exponent, false)), ((-power).to_bytes_le(), (exponent, true))]
    };
    let known: HashMap<_, _> = powers.flat_map(signed).collect();
    coefficients.iter().map(|coefficient| known.get(&coefficient.to_bytes_le()).copied()).collect()
}

/// What some rows of an instance add to each variable.
///
/// A full multiplication costs as much as hundreds of additions, and two things make it rare. Long rows
/// pack bits, so their terms share one chain of doublings. Round constants recur on the constant one,
/// so the points under each are summed first.
fn fold(
    circuit: &Compiled,
    matrix: usize,
    instance: &Instance,
    range: Range<usize>,
    rows: &[u8],
    shifts: &[Option<(usize, bool)>],
) -> HashMap<usize, G1Projective> {
    let block = &circuit.blocks[instance.block as usize];
    let (mut sums, mut unscaled) = (HashMap::default(), HashMap::default());
    let mut doublings = Vec::new();
    for row in range {
        let point = Point::from_native(&rows[(instance.first_row as usize + row) * G1_BYTES..][..G1_BYTES]);
        doublings.clear();
        for (column, code) in block.matrices[matrix].row(row) {
            let variable = instance.variable(block, column) as usize;
            let Some((exponent, negative)) = shifts[code as usize] else {
                Fp::accumulate(unscaled.entry((variable, code)).or_insert_with(G1Projective::identity), &point);
                continue;
            };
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
    for ((variable, code), point) in unscaled {
        let term = multiple(&point, &circuit.coefficients[code as usize]);
        sums.entry(variable).and_modify(|sum| *sum += term).or_insert(term);
    }
    sums
}
