//! A synthesis thread: checks inputs, and writes witnesses in place in the rings.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::engine::jobs::synthesis::{Cut, Piece, SpanTask};
use crate::engine::jobs::work::{WITNESS_SHARE, Work};
use crate::engine::key_cache::keys::RingMemory;
use crate::engine::policy::plan::Seat;
use crate::engine::shared::{Shared, discard};
use crate::engine::sync::ring::Writer;
use crate::engine::sync::threads::guarded;
use crate::error::{Error, Result};
use crate::numa::pin::thread_cpu_time;
use crate::r1cs::compiled::Shape;
use crate::r1cs::witness::{Layout, WitnessWriter};
use crate::telemetry::record::{During, Record};
use crate::telemetry::timeline::Cause;

pub fn run(shared: &Shared, seat: &Seat) {
    let opened = |work: &Work, partition| shared.emit(&work.ticket.id, Record::SynthStart { partition });
    while let Some((work, piece)) = shared.next(seat, |state| state.next_piece(seat, opened)) {
        match piece {
            Piece::Cut(shape) => {
                let cut = guarded(|| cut(&work, shape));
                shared.change(|state| state.cut(work.ticket.rank, cut));
            }
            Piece::Check(piece) => check(shared, seat, &work, piece),
            Piece::Span(task, writer) => write(shared, seat, &work, &task, writer),
        }
        discard(work);
    }
}

fn cut(work: &Work, shape: Shape) -> Result<Cut> {
    let spans = work.statement.spans(shape);
    let layout = Layout::of(&spans);
    if spans.is_empty() || (layout.inputs, layout.aux) != (shape.inputs, shape.aux) {
        let (found, wanted) = (layout.variables(), shape.variables());
        return Err(Error::Input(format!(
            "the witness has {found} variables, and the circuit of its parameter file {wanted}"
        )));
    }
    Ok(Cut { spans, layout })
}

fn check(shared: &Shared, seat: &Seat, work: &Work, piece: usize) {
    let (start, cpu) = (Instant::now(), thread_cpu_time());
    let result = guarded(|| work.statement.check(piece));
    let cpu = thread_cpu_time() - cpu;
    shared.emit(&work.ticket.id, Record::Check { thread: &seat.name, piece, cpu, during: During::since(start) });
    shared.step(|state| state.checked(work.ticket.rank, result, cpu));
}

fn write(shared: &Shared, seat: &Seat, work: &Work, task: &SpanTask, slot: Writer<RingMemory>) {
    let (job, &SpanTask { partition, span, .. }) = (&work.ticket.id, task);
    let start = Instant::now();
    let paced = Mutex::new((0, Duration::ZERO));
    let pace = |bytes: usize| {
        let may_park = || work.paced && work.ticket.still_wanted().is_ok();
        let parked = shared.throttles[task.node].write(bytes as u64, may_park, || shared.hungry.load(Relaxed));
        let mut totals = paced.lock();
        *totals = (totals.0 + bytes as u64, totals.1 + parked);
        work.ticket.still_wanted().is_ok()
    };
    let words = RingMemory::words(slot.slot());
    let synthesize = || {
        let cpu = thread_cpu_time();
        let result = guarded(|| {
            let mut writer = WitnessWriter::new(words, &task.cut.spans, span, &pace);
            work.statement.synthesize(partition, span, &mut writer)?;
            writer.finish()
        });
        (result, thread_cpu_time() - cpu)
    };
    let (result, cpu) = if work.statement.may_spawn() {
        shared.hosted(synthesize).unwrap_or_else(|error| (Err(error), Duration::ZERO))
    } else {
        synthesize()
    };
    let (bytes, parked) = paced.into_inner();
    work.ticket.advance(WITNESS_SHARE / task.cut.spans.len() as f64);

    let thread = &seat.name;
    shared.emit(job, Record::Span { thread, partition, span, cpu, bytes, during: During::since(start) });
    if !parked.is_zero() {
        shared.emit(job, Record::Wait { cause: Cause::Governor, thread, during: During { start, took: parked } });
    }
    // The events are recorded under the lock, so that they come before a worker's for the same partition.
    shared.step(|state| {
        if let Some(took) = state.written(work.ticket.rank, task, result.map(|()| slot), cpu) {
            shared.emit(job, Record::SynthEnd { partition, took });
            shared.emit(job, Record::GpuQueue { partition });
        }
    });
}
