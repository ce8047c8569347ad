//! Folds the [`Linear`] variables' points into those of their sums' terms, in a list with a point for each variable.
//!
//! That takes a multiplication for each term, about 3,200 for a Poseidon hash. The same coefficients recur in every
//! hash, so the backend multiplies all the points under one coefficient at once.

use blstrs::Fp;
use rayon::ThreadPool;
use rayon::prelude::*;

use super::fold::add_at;
use crate::backend::arithmetic::{Arithmetic, Factor};
use crate::backend::cpu::msm::sum;
use crate::backend::cpu::point::{Base, Point};
use crate::error::Result;
use crate::groth16::params::G1_BYTES;
use crate::r1cs::compiled::{Compiled, Instance};
use crate::r1cs::linear::{Linear, Term};

/// The most points in one call of the backend.
const BATCH_POINTS: usize = 1 << 20;
/// Variables in one task that adds to them.
const SHARD_POINTS: usize = 1 << 19;

/// A linear variable, and one term of its sum.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Move {
    to: u32,
    from: u32,
}

/// The linear variables' own points stay as they are. `on_step` is told the steps that are done, and their number.
pub fn fold(
    backend: &dyn Arithmetic,
    pool: &ThreadPool,
    circuit: &Compiled,
    points: &mut [u8],
    on_step: impl Fn(usize, usize),
) -> Result<()> {
    let mut instances = vec![Vec::new(); circuit.blocks.len()];
    circuit.instances.iter().for_each(|instance| instances[instance.block as usize].push(instance));
    let by_code = Linear::of(circuit).terms();
    for (step, (&code, terms)) in by_code.iter().enumerate() {
        on_step(step, by_code.len());
        let moves = pool.install(|| moves(circuit, &instances, terms));
        let runs: Vec<_> = moves.chunk_by(|left, right| left.to == right.to).collect();
        for runs in runs.chunks(BATCH_POINTS) {
            let mut products = pool.install(|| gather(points, runs));
            if code != 0 {
                let mut on_backend = backend.upload_points(&products)?;
                on_backend.multiply(Factor::Scalar(circuit.coefficients[code as usize]))?;
                on_backend.download(&mut products)?;
            }
            pool.install(|| scatter(points, runs, &products));
        }
    }
    on_step(by_code.len(), by_code.len());
    Ok(())
}

/// Some terms in all `instances` of their blocks, in ascending order.
fn moves(circuit: &Compiled, instances: &[Vec<&Instance>], terms: &[Term]) -> Vec<Move> {
    let in_instances = |term: &Term| {
        let (Term { defined, column, .. }, block) = (*term, &circuit.blocks[term.block as usize]);
        instances[term.block as usize]
            .iter()
            .map(move |instance| Move { to: instance.variable(block, column), from: instance.variable(block, defined) })
    };
    let mut moves: Vec<_> = terms.par_iter().flat_map_iter(in_instances).collect();
    moves.par_sort_unstable();
    moves
}

/// For each run of moves to one variable, the sum of their points. The constant one has a run through every hash.
fn gather(points: &[u8], runs: &[&[Move]]) -> Vec<u8> {
    let point = |step: &Move| Point::from_native(&points[step.from as usize * G1_BYTES..][..G1_BYTES]);
    let mut sums = vec![0; runs.len() * G1_BYTES];
    sums.par_chunks_exact_mut(G1_BYTES).zip(runs).for_each(|(out, run)| match run {
        [only] => point(only).to_native(out),
        _ => Fp::affine(&sum(run.iter().map(point).collect::<Vec<_>>().iter())).to_native(out),
    });
    sums
}

/// Adds each run's product to its variable's point.
fn scatter(points: &mut [u8], runs: &[&[Move]], products: &[u8]) {
    points.par_chunks_mut(SHARD_POINTS * G1_BYTES).enumerate().for_each(|(shard, points)| {
        let before = |shard: usize| runs.partition_point(|run| (run[0].to as usize) < shard * SHARD_POINTS);
        let own = before(shard)..before(shard + 1);
        let positions: Vec<_> = runs[own.clone()].iter().map(|run| run[0].to as usize % SHARD_POINTS).collect();
        let products = products[own.start * G1_BYTES..own.end * G1_BYTES].chunks_exact(G1_BYTES);
        add_at(points, &positions, products.map(Point::from_native).collect());
    });
}
