//! A GPU worker: uploads a witness, takes its turn on the card, and assembles and verifies the proof.

use std::time::Instant;

use blstrs::Scalar;

use super::policy::plan::Seat;
use super::shared::{Shared, discard};
use super::state::{Outcome, Pickup, RingMemory};
use super::threads::{guarded, wide};
use crate::backend::contract::{PhaseTime, Staged};
use crate::circuit::cache;
use crate::circuit::satisfy::first_unsatisfied_row;
use crate::error::{Error, Result};
use crate::flow::interlock::Claim;
use crate::flow::ring::Filled;
use crate::groth16::assemble::{Blinding, assemble};
use crate::groth16::witness::Witness;
use crate::outcome::Interval;
use crate::phase::Phase;
use crate::timeline::Cause;

pub fn run(shared: &Shared, seat: &Seat) {
    while let Some((pickup, slot)) = shared.next(seat, |state| state.next_partition(seat)) {
        let mut attempt = Attempt { shared, seat, pickup: &pickup, phases: Vec::new() };
        let outcome = guarded(|| attempt.prove(slot)).unwrap_or_else(Outcome::Failed);
        let phases = attempt.phases;
        if pickup.examine && matches!(outcome, Outcome::Refuted(_) | Outcome::Wrong(_)) {
            // A circuit that was cached under this key's digest may not be the key's own.
            cache::forget(&shared.config.cache_dir, &*pickup.keys.source, &pickup.keys.vk_digest);
        }

        let Pickup { work, partition, keys, .. } = pickup;
        drop(keys);
        let fault = shared.change(|state| {
            let device = state.proved(seat, work.ticket.rank, partition, outcome, phases)?;
            let in_service = state.in_service().contains(&device);
            let detail =
                format_args!("device={device},worker={},partition={partition},in_service={in_service}", seat.number);
            shared.timeline.record("FAULT", &work.ticket.id, detail);
            Some((device, in_service))
        });
        if let Some((device, in_service)) = fault {
            let consequence = if in_service { "" } else { ", and is out of service" };
            log::warn!("device {device} failed on partition {partition} of job {}{consequence}", work.ticket.id);
        }
        discard(work);
    }
}

/// One run of one partition.
struct Attempt<'a> {
    shared: &'a Shared,
    seat: &'a Seat,
    pickup: &'a Pickup,
    phases: Vec<Interval>,
}

impl<'a> Attempt<'a> {
    fn prove(&mut self, slot: Filled<RingMemory>) -> Result<Outcome> {
        let Pickup { work, partition, keys, layout, examine, .. } = self.pickup;
        let (timeline, job) = (&self.shared.timeline, &work.ticket.id);
        let place = format!("worker={},partition={partition}", self.seat.number);
        timeline.record("GPU_PICKUP", job, format_args!("{place}"));

        let witness = Witness::new(RingMemory::words(slot.slot()), *layout);
        let written: Vec<Scalar> = witness.values().take(layout.inputs - 1).collect();
        if *examine && let Some(error) = self.examine(witness, &written)? {
            return Ok(Outcome::Refuted(error));
        }

        let start = Instant::now();
        timeline.record("GPU_START", job, format_args!("{place}"));
        let mut staged = self.stage(witness)?;
        drop(slot);
        self.take_turn(&mut *staged)?;
        let (sums, times) = staged.finish()?;
        times.into_iter().for_each(|time| self.record(time));

        let proof = self.timed(Phase::Assemble, || assemble(&keys.vk, &sums, &Blinding::random()));
        let verified = self.timed(Phase::Verify, || {
            let inputs = work.statement.public_inputs(*partition)?;
            Ok::<_, Error>(keys.verifier.verify(&proof, &inputs.unwrap_or(written)))
        })?;
        timeline.record("GPU_END", job, format_args!("{place},gpu_ms={}", start.elapsed().as_millis()));
        Ok(if verified { Outcome::Proved(Box::new(proof)) } else { Outcome::Wrong(Box::new(sums)) })
    }

    /// Copies the witness to the card, with first call on the bandwidth of its ring's node.
    fn stage(&self, witness: Witness) -> Result<Box<dyn Staged + 'a>> {
        let key = self.pickup.keys.on[self.seat.device].as_ref().expect("a worker only takes what its device has");
        if !self.shared.devices[self.seat.device].is_card {
            return key.stage(witness);
        }
        let bytes = (size_of_val(witness.planes()) + size_of_val(witness.value_words())) as u64;
        let (staged, took) = self.shared.throttles[self.pickup.node].upload(bytes, || key.stage(witness))?;
        self.shared.metrics.uploaded(bytes, took);
        Ok(staged)
    }

    /// Runs the kernels. Nothing else happens under the interlock, not even the recording of waits.
    fn take_turn(&self, staged: &mut dyn Staged) -> Result<()> {
        let ticket = &self.pickup.work.ticket;
        let claim = Claim { priority: ticket.rank.priority() as u8, key: self.pickup.set };
        let asked = Instant::now();
        let mut turn = self.shared.devices[self.seat.device].interlock.acquire(claim);
        let mut waits = vec![(asked, asked.elapsed())];
        let result = ticket.still_wanted().and_then(|()| {
            staged.run(&mut || {
                let offered = Instant::now();
                if ticket.still_wanted().is_ok() && turn.offer() {
                    waits.push((offered, offered.elapsed()));
                }
                ticket.still_wanted()
            })
        });
        drop(turn);
        // The next worker may share this CPU, and its launches matter more than this one's verifying.
        std::thread::yield_now();
        for (since, took) in waits {
            self.shared.waited(Cause::Interlock, &ticket.id, &self.seat.name, since, took);
        }
        result
    }

    /// What is wrong with a witness whose proof did not verify, if anything.
    fn examine(&self, witness: Witness, written: &[Scalar]) -> Result<Option<Error>> {
        let Pickup { work, partition, keys, .. } = self.pickup;
        let found = if work.statement.public_inputs(*partition)?.is_some_and(|inputs| inputs != written) {
            Some("is for other public inputs than the request's".to_owned())
        } else {
            let circuit = &*keys.circuit;
            wide(|| Ok(first_unsatisfied_row(circuit, witness)))?.map(|row| format!("breaks constraint {row}"))
        };
        Ok(found.map(|found| {
            Error::Input(format!("the witness of partition {partition} {found}, so what it claims cannot be proved"))
        }))
    }

    fn timed<T>(&mut self, phase: Phase, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.record(PhaseTime { phase, start, duration: start.elapsed() });
        result
    }

    fn record(&mut self, PhaseTime { phase, start, duration }: PhaseTime) {
        let (worker, device, partition) = (self.seat.number, self.seat.device, self.pickup.partition);
        let detail = format_args!("phase={},worker={worker},device={device},partition={partition}", phase.name());
        self.shared.timeline.interval("PHASE", &self.pickup.work.ticket.id, detail, start, duration);
        self.shared.metrics.phase(phase, device, duration);
        self.phases.push(Interval { phase, partition, device, start, duration });
    }
}
