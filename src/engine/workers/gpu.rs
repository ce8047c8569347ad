//! A GPU worker: uploads a witness or gathers a batch, takes its turn on the card, and assembles and
//! verifies the proofs.

use std::path::Path;
use std::time::{Duration, Instant};

use blstrs::Scalar;

use super::pace::Pace;
use crate::backend::contract::{Key, Partial, PhaseTime, Staged, Sums};
use crate::backend::fault::{Fault, Result};
use crate::engine::devices::Parked;
use crate::engine::key_cache::keys::{Keys, RingMemory};
use crate::engine::policy::batch::is_bus_bound;
use crate::engine::policy::plan::Seat;
use crate::engine::shared::{Shared, discard};
use crate::engine::state::picking::{Batch, Pickup, Task};
use crate::engine::state::proving::{Finding, Outcome, Run};
use crate::engine::sync::interlock::{Claim, Turn};
use crate::engine::sync::ring::Filled;
use crate::engine::sync::threads::guarded;
use crate::error::Error;
use crate::groth16::assemble::{Blinding, assemble};
use crate::groth16::cache::REJECTED;
use crate::r1cs::encoding::digest;
use crate::r1cs::satisfy::first_unsatisfied_row;
use crate::r1cs::witness::Witness;
use crate::sys::files::Stamp;
use crate::telemetry::outcome::Interval;
use crate::telemetry::phase::Phase;
use crate::telemetry::record::{During, Record};
use crate::telemetry::timeline::Cause;

pub fn run(shared: &Shared, seat: &Seat) {
    while let Some(task) = shared.next(seat, |state| state.next_task(seat)) {
        // Either lets go of the keys before the state hears of the end.
        let (ends, turn) = match task {
            Task::Partition(pickup, slot) => partition(shared, seat, pickup, slot),
            Task::Sweep(batch) => (sweep(shared, seat, batch, None), None),
        };
        if let Some(batch) = tell(shared, seat, ends, turn.as_ref().map(Turn::claim)) {
            tell(shared, seat, sweep(shared, seat, batch, turn), None);
        }
    }
}

/// A run, and what came of it.
type End = (Run, Outcome);

/// If the worker has `kept` its turn, it takes any sweep that is then due under that claim, before another can.
fn tell(shared: &Shared, seat: &Seat, ends: Vec<End>, kept: Option<Claim>) -> Option<Batch> {
    let (findings, batch): (Vec<_>, _) = shared.change(|state| {
        let tell = |(mut run, outcome): End| {
            let (ticket, partition) = (run.work.ticket.clone(), run.partition);
            let finding = state.proved(seat, &mut run, outcome);
            state.after.trash.push(Box::new(run));
            if let Some(Finding::Fault { device, in_service }) = finding {
                shared.emit(&ticket.id, Record::Fault { device, worker: seat.number, partition, in_service });
            }
            Some((ticket, partition, finding?))
        };
        let findings = ends.into_iter().filter_map(tell).collect();
        (findings, kept.and_then(|claim| state.take_batch_under(seat, claim)))
    });
    for (ticket, partition, finding) in findings {
        match finding {
            Finding::Fault { device, in_service } => {
                let consequence = if in_service { "" } else { ", and is out of service" };
                let device = shared.devices[device].backend.info();
                log::warn!("{device} failed on partition {partition} of job {}{consequence}", ticket.id);
            }
            Finding::WrongDerivedKey(path, stamp) => reject(&path, stamp),
            Finding::UnusableDerivedKey(error) => log::warn!("proving without the derived key: {error}"),
        }
    }
    batch
}

/// Sets a derived key aside. It took long to make, and a card with one bad memory cell can condemn a good one.
/// A file that has taken its name since it was `tried` stays.
fn reject(key: &Path, tried: Stamp) {
    let aside = key.with_extension(REJECTED);
    if Stamp::of(key) != Some(tried) {
        return;
    }
    let remedy = match std::fs::rename(key, &aside) {
        Ok(()) if Stamp::of(&aside) != Some(tried) && std::fs::rename(&aside, key).is_ok() => return,
        Ok(()) => format!("it is now {}, which you may delete", aside.display()),
        Err(error) => format!("it cannot be set aside ({error}), so remove it"),
    };
    log::warn!("{} gives wrong proofs; {remedy}; run `ringprover params derive` again", key.display());
}

fn partition<'s>(
    shared: &'s Shared,
    seat: &Seat,
    pickup: Pickup,
    slot: Filled<RingMemory>,
) -> (Vec<End>, Option<Turn<'s>>) {
    let Pickup { ref work, partition, set, ref keys, .. } = pickup;
    let run = Run { work: work.clone(), set, partition, witness: 0, phases: Vec::new(), sweep: None };
    let mut attempt = Attempt { shared, seat, keys, run };
    let mut turn = None;
    let outcome = guarded(|| attempt.prove(&pickup, slot, &mut turn)).unwrap_or_else(Outcome::Failed);
    let turn = turn.filter(|_| matches!(outcome, Outcome::Parked(..)));
    (vec![(attempt.run, outcome)], turn)
}

fn sweep<'s>(
    shared: &'s Shared,
    seat: &Seat,
    Batch { keys, parked, deferred }: Batch,
    turn: Option<Turn<'s>>,
) -> Vec<End> {
    let mut attempts = Vec::new();
    for &Parked { set, ref work, partition, witness, .. } in &parked {
        let run = Run { work: work.clone(), set, partition, witness, phases: Vec::new(), sweep: None };
        attempts.push(Attempt { shared, seat, keys: &keys, run });
    }

    // The first partition's job is booked the time.
    let (start, first) = (Instant::now(), &mut attempts[0]);
    let swept = guarded(|| {
        let is_wanted = || parked.iter().any(|parked| parked.work.ticket.still_wanted().is_ok());
        first.launch(first.key().sweep(deferred)?, turn, drop, &|| is_wanted().then_some(()).ok_or(Fault::Cancelled))
    });
    let during = During::since(start);
    let sweep = Record::Sweep { worker: seat.number, device: seat.device, partitions: parked.len(), during };
    shared.emit(&first.run.work.ticket.id, sweep);
    let ran = first.run.phases.iter().map(|phase| phase.start).min().map(|start| start..Instant::now());
    let kernels = first.time_in(Phase::is_kernel) + parked.iter().map(|parked| parked.kernels).sum();
    let waited = first.time_in(|phase| phase == Phase::Stream);
    shared.change(|state| state.swept(seat, is_bus_bound(waited, kernels)));

    let conclude = |(index, (attempt, parked)): (usize, (&mut Attempt, &Parked))| {
        let conclude = || {
            parked.work.ticket.still_wanted()?;
            attempt.conclude(parked.sums + swept.as_ref().map_err(Fault::clone)?[index], &parked.written)
        };
        guarded(conclude).unwrap_or_else(Outcome::Failed)
    };
    let mut outcomes: Vec<_> = attempts.iter_mut().zip(&parked).enumerate().map(conclude).collect();

    // One mishap spoils a whole batch, and must count once. One partition answers for it, if possible the one
    // that did so last time, since blame compares its runs.
    let is_spoilt = |outcome: &Outcome| matches!(outcome, Outcome::Wrong(_) | Outcome::Failed(Fault::Device(_)));
    let mut spoilt: Vec<_> = (0..parked.len()).filter(|&index| is_spoilt(&outcomes[index])).collect();
    spoilt.sort_by_key(|&index| !parked[index].examined);
    spoilt.into_iter().skip(1).for_each(|index| outcomes[index] = Outcome::Lost);

    let ends = attempts.into_iter().map(|attempt| Run { sweep: ran.clone(), ..attempt.run }).zip(outcomes).collect();
    discard(parked);
    ends
}

/// A worker's dealings with one partition.
struct Attempt<'s, 'a> {
    shared: &'s Shared,
    seat: &'a Seat,
    keys: &'a Keys,
    run: Run,
}

impl<'s, 'a> Attempt<'s, 'a> {
    /// An urgent partition that will be parked leaves its turn in `kept`. Otherwise a lesser one that waits for the
    /// same working space would run whole before the sweep.
    fn prove(&mut self, pickup: &Pickup, slot: Filled<RingMemory>, kept: &mut Option<Turn<'s>>) -> Result<Outcome> {
        let (shared, &Pickup { ref work, partition, set, .. }) = (self.shared, pickup);
        let worker = self.seat.number;
        let emit = |record| shared.emit(&work.ticket.id, record);
        emit(Record::GpuPickup { worker, partition });

        let witness = Witness::new(RingMemory::words(slot.slot()), pickup.layout);
        // Filecoin's witnesses follow from their inputs.
        if work.statement.circuit().cache_name().is_none() {
            self.run.witness = witness.fingerprint();
        }
        let written: Vec<Scalar> = witness.values().take(pickup.layout.inputs - 1).collect();
        if pickup.examine
            && let Some(outcome) = self.examine(witness, &written)?
        {
            return Ok(outcome);
        }

        let start = Instant::now();
        emit(Record::GpuStart { worker, partition });
        let staged = self.stage(witness, pickup.node)?;
        drop(slot);
        let keeps = work.ticket.rank.priority().is_urgent() && self.keys.footprints[self.seat.device].batch > 1;
        let pace = Pace::new(&work.ticket, &self.keys.pauses);
        let partial = if staged.needs_turn() {
            self.launch(staged, None, |turn| *kept = keeps.then_some(turn), &|| Ok(pace.pause()?))?
        } else {
            self.collect(staged)?
        };
        pace.end();
        let outcome = match partial {
            Partial { sums, deferred: None } => self.conclude(sums, &written)?,
            Partial { sums, deferred: Some(deferred) } => {
                let (work, kernels, examined) = (work.clone(), self.time_in(Phase::is_kernel), pickup.examine);
                let witness = self.run.witness;
                let parked = Parked { work, partition, set, sums, written, witness, kernels, examined };
                Outcome::Parked(Box::new(parked), deferred)
            }
        };
        emit(Record::GpuEnd { worker, partition, took: start.elapsed() });
        Ok(outcome)
    }

    fn key(&self) -> &'a dyn Key {
        self.keys.on[self.seat.device].as_deref().expect("a worker only takes what its device has")
    }

    /// Copies the witness to the card, with first call on the bandwidth of its ring's node.
    fn stage(&self, witness: Witness, node: usize) -> Result<Box<dyn Staged + 'a>> {
        let key = self.key();
        if !self.shared.devices[self.seat.device].is_card {
            return key.stage(witness);
        }
        let bytes = (size_of_val(witness.planes()) + size_of_val(witness.value_words())) as u64;
        let (staged, took) = self.shared.throttles[node].upload(bytes, || key.stage(witness))?;
        self.shared.telemetry.metrics.uploaded(bytes, took);
        Ok(staged)
    }

    /// Runs the kernels while they are `wanted`, in the given turn or a new one, and collects their result. Nothing
    /// else happens before the turn goes to `release`, not even the recording of waits.
    fn launch<T>(
        &mut self,
        mut staged: Box<dyn Staged<T> + '_>,
        turn: Option<Turn<'s>>,
        release: impl FnOnce(Turn<'s>),
        wanted: &dyn Fn() -> Result<()>,
    ) -> Result<T> {
        let (ticket, device) = (&self.run.work.ticket, &self.shared.devices[self.seat.device]);
        let claim = Claim { priority: ticket.rank.priority() as u8, key: self.run.set };
        let asked = Instant::now();
        let mut turn = turn.unwrap_or_else(|| device.interlock.acquire(claim));
        let mut waits = vec![During::since(asked)];
        let result = wanted().and_then(|()| {
            staged.run(&mut || {
                self.shared.throttles[self.seat.node].streamed(device.backend.take_streamed());
                let offered = Instant::now();
                if wanted().is_ok() && turn.offer() {
                    waits.push(During::since(offered));
                }
                wanted()
            })
        });
        release(turn);
        // The next worker may share this CPU, and its launches matter more than this one's verifying.
        std::thread::yield_now();
        for during in waits {
            self.shared.emit(&ticket.id, Record::Wait { cause: Cause::Interlock, thread: &self.seat.name, during });
        }
        result.and_then(|()| self.collect(staged))
    }

    fn collect<T>(&mut self, staged: Box<dyn Staged<T> + '_>) -> Result<T> {
        let (result, times) = staged.finish()?;
        times.into_iter().for_each(|time| self.record(time));
        Ok(result)
    }

    /// Assembles the proof from whole sums, and verifies it.
    fn conclude(&mut self, sums: Sums, written: &[Scalar]) -> Result<Outcome> {
        let (keys, work, partition) = (self.keys, self.run.work.clone(), self.run.partition);
        let proof = self.timed(Phase::Assemble, || assemble(&keys.vk, &sums, &Blinding::random()));
        let (verified, inputs) = self.timed(Phase::Verify, || {
            let inputs = work.statement.public_inputs(partition)?.unwrap_or_else(|| written.to_vec());
            Ok::<_, Error>((keys.verifier.verify(&proof, &inputs), inputs))
        })?;
        if verified && let Some(entry) = { keys.uncached.lock().take() } {
            entry.keep(&keys.circuit);
        }
        Ok(if verified { Outcome::Proved(Box::new((proof, inputs))) } else { Outcome::Wrong(Box::new(sums)) })
    }

    /// What is wrong with a witness whose proof did not verify, if anything. A caller's is held against the rows of
    /// its own circuit, since the set's may have been recorded from another request.
    fn examine(&self, witness: Witness, written: &[Scalar]) -> Result<Option<Outcome>> {
        let Self { keys, run: Run { ref work, partition, .. }, .. } = *self;
        let refuted = |found: &str| {
            let problem = format!(
                "the witness of {} {found}, so what it claims cannot be proved",
                work.statement.name_partition(partition)
            );
            Some(Outcome::Failed(Fault::Job(Error::Input(problem))))
        };
        if work.statement.public_inputs(partition)?.is_some_and(|inputs| inputs != written) {
            return Ok(refuted("is for other public inputs than the request's"));
        }
        self.shared.hosted(|| {
            let own = work.statement.own_rows(partition)?.filter(|own| *own != *keys.circuit);
            Ok(match first_unsatisfied_row(own.as_ref().unwrap_or(&keys.circuit), witness) {
                Some(row) => refuted(&format!("breaks {}", work.statement.name_row(partition, row))),
                None => own.map(|own| Outcome::Foreign(digest(&own))),
            })
        })?
    }

    fn time_in(&self, counts: impl Fn(Phase) -> bool) -> Duration {
        self.run.phases.iter().filter(|interval| counts(interval.phase)).map(|interval| interval.duration).sum()
    }

    fn timed<T>(&mut self, phase: Phase, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.record(PhaseTime { phase, start, duration: start.elapsed() });
        result
    }

    fn record(&mut self, PhaseTime { phase, start, duration }: PhaseTime) {
        let (worker, device, partition) = (self.seat.number, self.seat.device, self.run.partition);
        let during = During { start, took: duration };
        self.shared.emit(&self.run.work.ticket.id, Record::Phase { phase, worker, device, partition, during });
        self.run.phases.push(Interval { phase, partition, device, start, duration });
    }
}
