//! Multiples of a group's generator, from a table.

use std::sync::OnceLock;

use blstrs::Scalar;
use group::Group;
use rayon::ThreadPool;
use rayon::prelude::*;

use super::digits::{Signed, windows};
use super::pages;
use super::point::{Base, Batch, Point};

/// The window widths on offer, each with the number of scalars from which its table pays.
const WIDTHS: [(usize, usize); 3] = [(8, 0), (13, 1 << 12), (17, 1 << 18)];
/// Additions that share an inversion.
const BATCH: usize = 1024;

/// The tables of one group, each made when it is first needed.
#[derive(Default)]
pub struct Generator<F> {
    /// For each window, the multiples of its unit from 1 to the largest digit.
    tables: [OnceLock<Vec<Vec<Point<F>>>>; 3],
}

impl<F: Base> Generator<F> {
    /// Writes each scalar times the generator.
    pub fn multiples(&self, pool: &ThreadPool, scalars: &[Scalar], out: &mut [u8], encode: fn(&Point<F>, &mut [u8])) {
        assert_eq!(out.len(), scalars.len() * F::BYTES);
        let usable = |&tier: &usize| scalars.len() >= WIDTHS[tier].1 || self.tables[tier].get().is_some();
        let tier = (0..WIDTHS.len()).rfind(usable).unwrap_or(0);
        let width = WIDTHS[tier].0;
        // The wait is outside the pool: one of its threads could be handed this call while it builds the table.
        let table = self.tables[tier].get_or_init(|| pool.install(|| table(width)));
        pool.install(|| {
            scalars.par_chunks(BATCH).zip(out.par_chunks_mut(BATCH * F::BYTES)).for_each(|(scalars, out)| {
                let points = look_up(table, width, scalars);
                points.iter().zip(out.chunks_exact_mut(F::BYTES)).for_each(|(point, out)| encode(point, out));
            });
        });
    }
}

fn look_up<F: Base>(table: &[Vec<Point<F>>], width: usize, scalars: &[Scalar]) -> Vec<Point<F>> {
    let scalars: Vec<_> = scalars.iter().map(Signed::new).collect();
    // The sums, and behind them one window's entries.
    let (mut points, mut batch) = (vec![Point::default(); scalars.len()], Batch::default());
    for (window, row) in table.iter().enumerate() {
        let digits: Vec<_> = scalars.iter().map(|scalar| scalar.digit(window, width)).collect();
        points.extend(digits.iter().map(|digit| row[digit.unsigned_abs().saturating_sub(1) as usize]));
        for (index, &digit) in digits.iter().enumerate().filter(|&(_, &digit)| digit != 0) {
            let entry = scalars.len() + index;
            points[entry] = points[entry].signed(digit < 0);
            batch.add(&mut points, index, entry);
        }
        batch.finish(&mut points);
        points.truncate(scalars.len());
    }
    points
}

fn table<F: Base>(width: usize) -> Vec<Vec<Point<F>>> {
    let next = |unit: &F::Group| Some((0..width).fold(*unit, |unit, _| unit.double()));
    let units: Vec<_> = std::iter::successors(Some(F::Group::generator()), next).take(windows(width)).collect();
    let row = |unit: &F::Group| {
        let (mut row, mut batch) = (vec![F::affine(unit)], Batch::default());
        row.reserve_exact((1 << (width - 1)) - 1);
        pages::advise(&mut row);
        while row.len() < 1 << (width - 1) {
            let half = row.len();
            row.extend_from_within(..);
            for first in (half..2 * half).step_by(BATCH) {
                (first..(first + BATCH).min(2 * half)).for_each(|target| batch.add(&mut row, target, half - 1));
                batch.finish(&mut row);
            }
        }
        row
    };
    units.par_iter().map(row).collect()
}
