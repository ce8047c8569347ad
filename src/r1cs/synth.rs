//! The one constraint system that stock gadgets run against.

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use blst::blst_fr;
use blstrs::Scalar;
use ff::Field;

use super::record::Recorder;
use super::witness::{Sink, WitnessWriter};
use crate::error::{Error, Result};

/// A circuit whose type has been forgotten.
pub type Synthesis<'a> = Box<dyn FnOnce(&mut Synthesizer) -> Result<(), SynthesisError> + Send + 'a>;

/// Forgets a circuit's type.
pub fn erase<'a>(circuit: impl Circuit<Scalar> + Send + 'a) -> Synthesis<'a> {
    Box::new(move |cs| circuit.synthesize(cs))
}

/// Has a circuit compute its values even where only its rows are wanted.
pub fn with_values(synthesis: Synthesis) -> Synthesis {
    Box::new(|cs| {
        cs.wants_values = true;
        synthesis(cs)
    })
}

/// Runs a circuit's gadgets into one span. Private variables that are 0 or 1 become bits.
pub fn write_witness(synthesis: Synthesis, writer: &mut WitnessWriter) -> Result<()> {
    let result = synthesis(&mut Synthesizer::with(Mode::Witness(writer)));
    if writer.stopped() {
        return Err(Error::Cancelled);
    }
    result.map_err(|error| Error::Input(format!("its witness cannot be computed: {error}")))
}

/// Runs a circuit's gadgets into a recorder, without asking for any value.
pub(super) fn record(synthesis: Synthesis, recorder: &mut Recorder, on_rows: &(dyn Fn(usize) + Sync)) -> Result<()> {
    synthesis(&mut Synthesizer::with(Mode::Record(recorder, on_rows)))
        .map_err(|error| Error::Input(format!("it cannot be recorded: {error}")))
}

/// The namespaces and the annotation of a row, joined by slashes. The rows for the inputs have none.
pub fn path_of_row(synthesis: Synthesis, row: usize) -> Option<String> {
    let mut search = Search { rows_before: row, path: Vec::new(), found: None };
    synthesis(&mut Synthesizer::with(Mode::Search(&mut search))).ok()?;
    search.found
}

struct Search {
    rows_before: usize,
    path: Vec<String>,
    found: Option<String>,
}

/// Records a circuit's rows or writes its witness. The choice is made at run time, so that a circuit's
/// gadgets are compiled to machine code once.
pub struct Synthesizer<'a, 'w> {
    mode: Mode<'a, 'w>,
    wants_values: bool,
    inputs: usize,
    aux: usize,
}

enum Mode<'a, 'w> {
    /// With a function that is told the number of rows now and then.
    Record(&'a mut Recorder, &'a (dyn Fn(usize) + Sync)),
    Witness(&'a mut WitnessWriter<'w>),
    Search(&'a mut Search),
}

/// Writes a private variable, as a bit if it is one.
fn write_private(writer: &mut WitnessWriter, value: Scalar) -> Result<(), SynthesisError> {
    match blst_fr::from(value).l {
        [0, 0, 0, 0] => writer.bit(false),
        limbs if limbs == blst_fr::from(Scalar::ONE).l => writer.bit(true),
        _ => writer.value(value),
    }
    if writer.stopped() { Err(std::io::Error::from(std::io::ErrorKind::Interrupted).into()) } else { Ok(()) }
}

impl<'a, 'w> Synthesizer<'a, 'w> {
    fn with(mode: Mode<'a, 'w>) -> Self {
        Self { wants_values: matches!(mode, Mode::Witness(_)), mode, inputs: 1, aux: 0 }
    }
}

impl ConstraintSystem<Scalar> for Synthesizer<'_, '_> {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
        A: FnOnce() -> AR,
        AR: Into<String>,
    {
        let value = if self.wants_values { value()? } else { Scalar::ZERO };
        match &mut self.mode {
            Mode::Record(recorder, _) => recorder.private(),
            Mode::Search(_) => {}
            Mode::Witness(writer) => write_private(writer, value)?,
        }
        self.aux += 1;
        Ok(Variable(Index::Aux(self.aux - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
        A: FnOnce() -> AR,
        AR: Into<String>,
    {
        let value = if self.wants_values { value()? } else { Scalar::ZERO };
        match &mut self.mode {
            Mode::Record(recorder, _) => recorder.public(),
            Mode::Search(_) => {}
            Mode::Witness(writer) => writer.input(value),
        }
        self.inputs += 1;
        Ok(Variable(Index::Input(self.inputs - 1)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, name: A, a: LA, b: LB, c: LC)
    where
        A: FnOnce() -> AR,
        AR: Into<String>,
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LB: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LC: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
        if let Mode::Record(recorder, on_rows) = &mut self.mode {
            let zero = LinearCombination::zero;
            recorder.row([&a(zero()), &b(zero()), &c(zero())]);
            if recorder.rows().is_multiple_of(1 << 16) {
                on_rows(recorder.rows());
            }
        } else if let Mode::Search(search) = &mut self.mode {
            if search.rows_before == 0 {
                search.found = Some([&search.path[..], &[name().into()]].concat().join("/"));
            }
            search.rows_before = search.rows_before.wrapping_sub(1);
        }
    }

    fn push_namespace<NR, N>(&mut self, name: N)
    where
        NR: Into<String>,
        N: FnOnce() -> NR,
    {
        match &mut self.mode {
            Mode::Record(recorder, _) => recorder.enter(),
            Mode::Search(search) => search.path.push(name().into()),
            Mode::Witness(_) => {}
        }
    }

    fn pop_namespace(&mut self) {
        match &mut self.mode {
            Mode::Record(recorder, _) => recorder.leave(),
            Mode::Search(search) => _ = search.path.pop(),
            Mode::Witness(_) => {}
        }
    }

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
