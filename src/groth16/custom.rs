//! Jobs made of the caller's own circuits.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use bellperson::Circuit;
use blstrs::Scalar;
use parking_lot::Mutex;

use super::job::{CircuitSource, Statement};
use crate::error::{Error, Result, unwinding};
use crate::r1cs::compile::compile;
use crate::r1cs::compiled::{Compiled, Shape};
use crate::r1cs::synth::{Synthesis, erase, path_of_row, with_values, write_witness};
use crate::r1cs::witness::{Span, WitnessWriter};
use crate::sys::progress::{Report, silent};

/// A job with one partition for each circuit. All must have the rows that the parameters were made for.
pub fn statement<C>(circuits: Vec<C>, parameters: PathBuf) -> Result<Arc<dyn Statement>>
where
    C: Circuit<Scalar> + Clone + Send + 'static,
{
    let circuits: Vec<_> = circuits.into_iter().map(maker).collect();
    let Some(first) = circuits.first() else {
        return Err(Error::Input("the request has no circuits; give at least one".to_owned()));
    };
    // The key cache keeps a source long after its job, and must not keep the witness with it.
    let source = Arc::new(Source { circuit: Arc::downgrade(first), owned: None, parameters });
    Ok(Arc::new(Custom { source, circuit_bytes: size_of::<C>(), circuits }))
}

/// A circuit, whose values are not needed, and its parameter file.
pub fn source(circuit: impl Circuit<Scalar> + Clone + Send + 'static, parameters: PathBuf) -> Arc<dyn CircuitSource> {
    let circuit = maker(circuit);
    Arc::new(Source { circuit: Arc::downgrade(&circuit), owned: Some(circuit), parameters })
}

/// A whole witness, of which any variable may be a value.
pub fn span(shape: Shape) -> Span {
    Span { inputs: shape.inputs - 1, aux: shape.aux, values: shape.aux }
}

/// Runs the caller's code, whose errors and panics are the caller's.
fn blamed<T>(circuit: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    match unwinding(work) {
        Ok(Err(Error::Input(problem))) => Err(Error::Input(format!("{circuit}: {problem}"))),
        Ok(result) => result,
        Err(text) => Err(Error::Input(format!("{circuit} panicked in its own code: {text}"))),
    }
}

/// Gives a fresh copy of a circuit, since synthesis consumes it.
type Maker = dyn Fn() -> Synthesis<'static> + Send + Sync;

fn maker(circuit: impl Circuit<Scalar> + Clone + Send + 'static) -> Arc<Maker> {
    let circuit = Mutex::new(circuit);
    Arc::new(move || erase(circuit.lock().clone()))
}

/// Records a circuit without asking for its values. But code that sees that it has a witness may count on its variables
/// having theirs, since bellperson never gives one without the other.
fn record(name: &str, circuit: &Maker, has_witness: bool, report: Report) -> Result<Compiled> {
    match blamed(name, || compile(circuit(), report)) {
        Err(_) if has_witness => blamed(name, || compile(with_values(circuit()), report)),
        recorded => recorded,
    }
}

struct Source {
    circuit: Weak<Maker>,
    /// Unless a job has it.
    owned: Option<Arc<Maker>>,
    parameters: PathBuf,
}

impl CircuitSource for Source {
    fn name(&self) -> String {
        self.parameters.file_stem().map_or("custom".into(), |stem| stem.to_string_lossy()).into_owned()
    }

    fn parameters(&self) -> PathBuf {
        self.parameters.clone()
    }

    fn compile(&self, report: Report) -> Result<Compiled> {
        let circuit = self.circuit.upgrade().ok_or(Error::Cancelled)?;
        record("the circuit", &*circuit, self.owned.is_none(), report)
    }
}

struct Custom {
    source: Arc<dyn CircuitSource>,
    circuits: Vec<Arc<Maker>>,
    /// What a circuit holds behind pointers cannot be seen from here.
    circuit_bytes: usize,
}

impl Statement for Custom {
    fn circuit(&self) -> Arc<dyn CircuitSource> {
        self.source.clone()
    }

    fn partitions(&self) -> usize {
        self.circuits.len()
    }

    fn bytes(&self) -> usize {
        self.circuits.len() * self.circuit_bytes
    }

    fn spans(&self, shape: Shape) -> Vec<Span> {
        vec![span(shape)]
    }

    fn synthesize(&self, partition: usize, _span: usize, writer: &mut WitnessWriter) -> Result<()> {
        blamed(&self.name_partition(partition), || {
            write_witness(self.circuits[partition](), writer).and_then(|()| writer.check())
        })
    }

    fn may_spawn(&self) -> bool {
        true
    }

    fn own_rows(&self, partition: usize) -> Result<Option<Compiled>> {
        let rows = |at: usize| record(&self.name_partition(at), &*self.circuits[at], true, &silent);
        let own = rows(partition)?;
        if partition > 0 && own != rows(0)? {
            let problem = format!("circuits 0 and {partition} of the request have different constraints, and one key");
            return Err(Error::Input(problem));
        }
        Ok(Some(own))
    }

    fn name_partition(&self, partition: usize) -> String {
        format!("circuit {partition} of the request")
    }

    fn name_row(&self, partition: usize, row: usize) -> String {
        let path = unwinding(|| path_of_row(with_values(self.circuits[partition]()), row)).ok().flatten();
        path.map_or_else(|| format!("constraint {row}"), |path| format!("constraint {row}, {path:?}"))
    }

    fn public_inputs(&self, _partition: usize) -> Result<Option<Vec<Scalar>>> {
        Ok(None)
    }
}
