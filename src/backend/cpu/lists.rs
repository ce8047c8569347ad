//! A key's points in memory, and their products with a witness. Runs on the current rayon pool.

use blstrs::Fp;
use rayon::prelude::*;

use super::msm::{msm, sum};
use super::pages;
use super::point::{Base, Point};
use crate::backend::contract::Meter;
use crate::backend::fault::{Fault, Result};
use crate::error::Error;
use crate::groth16::derived::{CHUNK_POINTS, DerivedFile, List};
use crate::groth16::params::{ParamFile, Query};
use crate::r1cs::compiled::{count_bits, set_bits};
use crate::r1cs::satisfy::{Assignment, Entry};

/// Words of a density map in one task.
const TASK_WORDS: usize = 1 << 10;

/// Reads lists in parallel. Points are checked against the curve's equation, not for their subgroup.
pub struct Loader<'a>(pub Meter<'a>);

impl Loader<'_> {
    /// A list of a parameter file, and then `padding` identities.
    pub fn standard<F: Base>(&self, file: &ParamFile, query: Query, padding: usize) -> Result<Vec<Point<F>>> {
        let read = |first, out: &mut [u8]| file.read(query, first, out).map_err(Fault::Parameters);
        self.list(file.count(query), padding, read, F::decode, |index| Fault::Parameters(file.bad_point(query, index)))
    }

    /// A list of a derived key.
    pub fn derived(&self, file: &DerivedFile, list: List) -> Result<Vec<Point<Fp>>> {
        let read = |first, out: &mut [u8]| file.read(list, first, out).map_err(Fault::DerivedKey);
        let decode = |bytes: &[u8]| Some(Point::from_native(bytes)).filter(Point::is_valid);
        self.list(file.count(list), 0, read, decode, |index| Fault::DerivedKey(file.bad_point(list, index)))
    }

    fn list<F: Base>(
        &self,
        count: usize,
        padding: usize,
        read: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
        decode: impl Fn(&[u8]) -> Option<Point<F>> + Sync,
        bad_point: impl Fn(usize) -> Fault + Sync,
    ) -> Result<Vec<Point<F>>> {
        let mut points = Vec::new();
        let (bytes, remedy) = ((count * F::BYTES) as u64, "the system refused it, so free some memory");
        points
            .try_reserve_exact(count + padding)
            .map_err(|_| Error::memory("a list of parameters", bytes, 0, remedy))?;
        pages::advise(&mut points);
        points.par_extend(rayon::iter::repeat_n(Point::default(), count + padding));
        points[..count].par_chunks_mut(CHUNK_POINTS).enumerate().try_for_each_init(
            Vec::new,
            |buffer, (chunk, points)| {
                let first = chunk * CHUNK_POINTS;
                buffer.resize(points.len() * F::BYTES, 0);
                read(first, buffer)?;
                for ((point, bytes), index) in points.iter_mut().zip(buffer.chunks_exact(F::BYTES)).zip(first..) {
                    *point = decode(bytes).ok_or_else(|| bad_point(index))?;
                }
                self.0.advance(buffer.len())
            },
        )?;
        Ok(points)
    }
}

/// A point for each of some variables.
pub struct VariableList<F> {
    points: Vec<Point<F>>,
    /// A bit for each variable that has a point.
    density: Vec<u64>,
    /// The points before each task's words.
    ranks: Vec<usize>,
}

impl<F: Base> VariableList<F> {
    /// The list of the variables that are set in `density`.
    pub fn new(points: Vec<Point<F>>, density: Vec<u64>) -> Self {
        let mut before = 0;
        let rank = |words: &[u64]| {
            let after = before + count_bits(words);
            std::mem::replace(&mut before, after)
        };
        let ranks = density.chunks(TASK_WORDS).map(rank).collect();
        assert_eq!(before, points.len(), "a list whose length was not checked");
        Self { points, density, ranks }
    }

    /// The sum of the points whose variable is a set bit.
    pub fn bits(&self, assignment: &Assignment) -> F::Group {
        let set = |(entry, point)| matches!(entry, Entry::Bit(true)).then_some(point);
        self.tasks(assignment).map(|task| sum(task.filter_map(set))).sum()
    }

    /// The sum of the other variables' points, each times its value.
    pub fn values(&self, assignment: &Assignment) -> F::Group {
        let valued = |(entry, point): (Entry, &Point<F>)| match entry {
            Entry::Value(value) => Some((*point, *value)),
            Entry::Bit(_) => None,
        };
        let (points, scalars): (Vec<_>, Vec<_>) =
            self.tasks(assignment).flat_map_iter(|task| task.filter_map(valued)).unzip();
        msm(&points, &scalars)
    }

    fn tasks<'a>(
        &'a self,
        assignment: &'a Assignment,
    ) -> impl ParallelIterator<Item = impl Iterator<Item = (Entry<'a>, &'a Point<F>)>> {
        self.density.par_chunks(TASK_WORDS).enumerate().map(move |(task, words)| {
            let entries = set_bits(words).map(move |bit| assignment.get(64 * TASK_WORDS * task + bit));
            entries.zip(&self.points[self.ranks[task]..])
        })
    }
}
