//! A loaded key, and the phases of one proof.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use blstrs::{Fp, Fp2};
use rayon::ThreadPool;

use super::lists::{Loader, VariableList};
use super::msm::{CHUNK_POINTS, msm};
use super::point::Point;
use super::pool::Pool;
use super::quotient::{Transforms, rows};
use crate::backend::contract::{Footprint, Key, KeySizes, KeySource, Partial, PhaseTime, Staged, Sums};
use crate::backend::fault::{Fault, Result};
use crate::backend::lanes::{Lanes, Lent};
use crate::error::Error;
use crate::groth16::derived::{DerivedFile, List};
use crate::groth16::domain::reorder;
use crate::groth16::params::{G1_BYTES, G2_BYTES, Query};
use crate::r1cs::compiled::{A, B, Compiled, Sizes, bits_between};
use crate::r1cs::offsets::Offsets;
use crate::r1cs::satisfy::Assignment;
use crate::r1cs::witness::Witness;
use crate::sys::progress::Report;
use crate::telemetry::phase::Phase;

/// Everything but the B list in G1.
pub struct CpuKey {
    pool: Arc<Pool>,
    circuit: Arc<Compiled>,
    transforms: Transforms,
    quotient: Quotient,
    a: VariableList<Fp>,
    b: VariableList<Fp2>,
    lanes: Lanes<()>,
}

/// The two lists of the third sum.
struct Quotient {
    /// H in bit-reversed order with the identity for its last power, or G.
    h: Vec<Point<Fp>>,
    /// L or L'.
    l: VariableList<Fp>,
    /// A derived key's.
    offsets: Option<Offsets>,
}

fn point_bytes(Sizes { shape, in_a, in_b, .. }: Sizes, derived: bool) -> usize {
    let fewer = if derived { 0 } else { 1 + shape.inputs };
    (shape.domain() + shape.variables() - fewer + in_a) * G1_BYTES + in_b * G2_BYTES
}

/// The points, and the most that a proof adds to them.
pub fn footprint(source: &KeySizes, threads: usize) -> Footprint {
    let (domain, values) = (source.circuit.shape.domain(), source.layout.max_values);
    // The twiddles and three vectors; each thread's buckets and crowded points; the gathered values; the staged witnesses.
    let working = 4 * 32 * domain
        + 8 * domain.min(CHUNK_POINTS) * threads.min(16)
        + (G2_BYTES + 64) * values
        + 8 * source.layout.words() * source.lanes;
    Footprint {
        host_bytes: (point_bytes(source.circuit, true) + working) as u64,
        lanes: source.lanes,
        batch: 1,
        ..Footprint::default()
    }
}

/// G and L', and A' if the key has it.
fn read_derived(loader: &Loader, source: &KeySource, path: &Path) -> Result<(Quotient, Option<VariableList<Fp>>)> {
    let file = DerivedFile::open(path, source.parameters, source.circuit).map_err(Fault::DerivedKey)?;
    let recipe = file.recipe(source.circuit).map_err(Fault::DerivedKey)?;
    let read = |list, variables| loader.derived(&file, list).map(|points| VariableList::new(points, variables));
    let l = read(List::L, recipe.in_l(source.circuit))?;
    let a = recipe.folds().then(|| read(List::A, recipe.in_a(source.circuit))).transpose()?;
    Ok((Quotient { h: loader.derived(&file, List::G)?, l, offsets: Some(recipe.offsets) }, a))
}

impl CpuKey {
    /// Reads the points. Must be called inside `pool`.
    pub fn load(pool: Arc<Pool>, source: &KeySource, report: Report) -> Result<Self> {
        let KeySource { circuit, parameters, .. } = *source;
        let derived = source.derived.filter(|path| path.exists());
        let loader = Loader(source.meter(report, point_bytes(source.sizes().circuit, derived.is_some())));
        let derived =
            derived.map(|path| read_derived(&loader, source, path)).transpose().or_else(|fault| match fault {
                Fault::DerivedKey(error) => {
                    log::warn!("proving without the derived key: {error}");
                    Ok(None)
                }
                other => Err(other),
            })?;
        let (quotient, folded_a) = match derived {
            Some(lists) => lists,
            None => {
                let mut h = loader.standard(parameters, Query::H, 1)?;
                let ((), l) = rayon::join(|| reorder(&mut h), || loader.standard(parameters, Query::L, 0));
                let l = VariableList::new(l?, bits_between(circuit.shape.inputs, circuit.shape.variables()));
                (Quotient { h, l, offsets: None }, None)
            }
        };
        let a = match folded_a {
            Some(a) => a,
            None => VariableList::new(loader.standard(parameters, Query::A, 0)?, circuit.density(A)),
        };
        Ok(Self {
            quotient,
            a,
            b: VariableList::new(loader.standard(parameters, Query::BG2, 0)?, circuit.density(B)),
            transforms: Transforms::new(circuit.shape.domain()),
            circuit: circuit.clone(),
            lanes: Lanes::new(vec![(); source.lanes.max(1)]),
            pool,
        })
    }
}

impl Key for CpuKey {
    fn is_derived(&self) -> bool {
        self.quotient.offsets.is_some()
    }

    fn stage(&self, witness: Witness) -> Result<Box<dyn Staged + '_>> {
        let (layout, shape) = (witness.layout(), self.circuit.shape);
        if (layout.inputs, layout.aux) != (shape.inputs, shape.aux) {
            return Err(Error::Input(format!(
                "the witness has {} inputs and {} private variables, but its circuit has {} and {}",
                layout.inputs, layout.aux, shape.inputs, shape.aux
            ))
            .into());
        }
        let (lane, start) = (self.lanes.take(), Instant::now());
        let assignment = Assignment::new(witness);
        let times = vec![PhaseTime { phase: Phase::Upload, start, duration: start.elapsed() }];
        Ok(Box::new(CpuStaged { key: self, assignment, times, sums: None, _lane: lane }))
    }
}

struct CpuStaged<'a> {
    key: &'a CpuKey,
    assignment: Assignment,
    times: Vec<PhaseTime>,
    sums: Option<Sums>,
    _lane: Lent<()>,
}

/// Runs phases on the pool, and pauses between them.
struct Phases<'a> {
    pool: &'a ThreadPool,
    pause: &'a mut dyn FnMut() -> Result<()>,
    times: &'a mut Vec<PhaseTime>,
}

impl Phases<'_> {
    fn run<T: Send>(&mut self, phase: Phase, work: impl FnOnce() -> T + Send) -> Result<T> {
        if phase != Phase::Rows {
            (self.pause)()?;
        }
        let start = Instant::now();
        let result = self.pool.install(work);
        self.times.push(PhaseTime { phase, start, duration: start.elapsed() });
        Ok(result)
    }
}

impl Staged for CpuStaged<'_> {
    fn run(&mut self, pause: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let (key, witness) = (self.key, &self.assignment);
        let Quotient { h, l, offsets } = &key.quotient;
        let mut phases = Phases { pool: &key.pool, pause, times: &mut self.times };
        let [a, b] = phases.run(Phase::Rows, || [A, B].map(|matrix| rows(&key.circuit, witness, matrix)))?;
        let scalars = phases.run(Phase::Ntt, || match offsets {
            Some(offsets) => key.transforms.derivative(a, b, offsets),
            None => key.transforms.coefficients(a, b),
        })?;
        let h = phases.run(Phase::MsmH, move || msm(h, &scalars))?;
        let l = phases.run(Phase::BitsL, || l.bits(witness))? + phases.run(Phase::MsmL, || l.values(witness))?;
        let a =
            phases.run(Phase::BitsA, || key.a.bits(witness))? + phases.run(Phase::MsmA, || key.a.values(witness))?;
        let b =
            phases.run(Phase::BitsB, || key.b.bits(witness))? + phases.run(Phase::MsmB, || key.b.values(witness))?;
        self.sums = Some(Sums { a, b, c: h + l });
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<(Partial, Vec<PhaseTime>)> {
        let sums = self.sums.ok_or_else(|| Fault::internal("a proof was collected before it was run"))?;
        Ok((Partial { sums, deferred: None }, self.times))
    }
}
