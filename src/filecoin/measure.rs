//! Times the work on an input that comes before the prover, on the calling thread.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use blstrs::Scalar;
use ff::Field;

use super::gadgets::poseidon::{OCTAL, Poseidon};
use super::input::Input;
use crate::error::{Error, Result};
use crate::numa::pin::thread_cpu_time;
use crate::r1cs::synth::write_witness;
use crate::r1cs::witness::{Layout, OwnedWitness, Span, Witness, WitnessWriter};

/// CPU time on one core. Each figure but `parse` is for one partition.
#[derive(Debug)]
pub struct WitnessTimes {
    /// Reading the input.
    pub parse: Duration,
    /// Deriving the public inputs.
    pub public_inputs: Duration,
    /// Checking the hashes without writing a witness.
    pub check: Duration,
    /// Writing the native witness into memory that has been touched before.
    pub native: Duration,
    /// Filecoin's gadgets, if they were asked for. Their last partition was equal to the native one.
    pub stock: Option<Duration>,
    /// One octal Poseidon with its variables, without vector instructions.
    pub scalar_hash: Duration,
    /// The same with AVX-512 IFMA, if the CPU has it.
    pub vector_hash: Option<Duration>,
}

fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, Duration), E> {
    let start = thread_cpu_time();
    work().map(|result| (result, thread_cpu_time() - start))
}

/// Reads, checks and synthesises every partition of an input. With `stock`, the last one is also made by
/// Filecoin's gadgets and compared variable for variable.
pub fn time_witness<E: From<Error>>(read: impl FnOnce() -> Result<Input, E>, stock: bool) -> Result<WitnessTimes, E> {
    // This comes first, because it also prepares Poseidon's constants.
    let (scalar_hash, vector_hash) = time_poseidon()?;
    let (input, parse) = timed(read)?;
    let (vanilla, partitions) = (input.vanilla(), input.partitions());
    let ((), public_inputs) = timed(|| (0..partitions).try_for_each(|index| vanilla.public_inputs(index).map(drop)))?;
    let ((), check) = timed(|| (0..vanilla.checks()).try_for_each(|piece| vanilla.check(piece)))?;

    let spans = vanilla.spans();
    let layout = Layout::of(&spans);
    let slot: Vec<_> = (0..layout.words()).map(|_| AtomicU64::new(u64::MAX)).collect();
    let write = |partition, span| {
        let mut writer = WitnessWriter::new(&slot, &spans, span, &|_| true);
        vanilla.write(partition, span, &mut writer).and_then(|()| writer.finish())
    };
    let ((), native) =
        timed(|| (0..partitions).try_for_each(|index| (0..spans.len()).try_for_each(|span| write(index, span))))?;

    let compare = || {
        let whole = spans.iter().fold(Span::default(), |sum, &span| sum + span);
        let write = |_, writer: &mut WitnessWriter| write_witness(input.stock_circuit(partitions - 1)?, writer);
        let (theirs, time) = timed(|| OwnedWitness::build(&[whole], write))?;
        match Witness::new(&slot, layout)
            .unpacked()
            .zip(theirs.view().unpacked())
            .position(|(ours, theirs)| ours != theirs)
        {
            Some(variable) => {
                Err(Error::Internal(format!("the native and stock witnesses differ in variable {variable}")))
            }
            None => Ok(time),
        }
    };
    let stock = stock.then(compare).transpose()?;
    let [public_inputs, check, native] = [public_inputs, check, native].map(|time| time / partitions as u32);
    Ok(WitnessTimes { parse, public_inputs, check, native, stock, scalar_hash, vector_hash })
}

fn time_poseidon() -> Result<(Duration, Option<Duration>)> {
    type Run = fn(&Poseidon, &[Scalar], &mut [Scalar], &mut [Scalar]);
    const HASHES: usize = 40;
    const ROUNDS: u32 = 100;
    let time = |run: Run| {
        let mut preimages: Vec<_> = (0..8 * HASHES as u64).map(Scalar::from).collect();
        let (mut digests, mut trace) = (vec![Scalar::ONE; HASHES], vec![Scalar::ONE; HASHES * OCTAL.variables()]);
        let start = thread_cpu_time();
        for _ in 0..ROUNDS {
            run(&OCTAL, &preimages, &mut digests, &mut trace);
            preimages.iter_mut().step_by(8).zip(&digests).for_each(|(element, digest)| *element = *digest);
        }
        (trace, (thread_cpu_time() - start) / (ROUNDS * HASHES as u32))
    };
    let (expected, scalar) = time(Poseidon::run_scalar);
    let vector = OCTAL.is_vectorised().then(|| time(Poseidon::run));
    if vector.as_ref().is_some_and(|(found, _)| *found != expected) {
        return Err(Error::Internal("Poseidon with AVX-512 IFMA differs from the scalar code".to_owned()));
    }
    Ok((scalar, vector.map(|(_, time)| time)))
}
