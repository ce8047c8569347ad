//! Witnesses on a card, from their upload to their sums.

use std::time::Instant;

use super::holdings::{Lane, Parked};
use super::key::{CardKey, Survey};
use super::postponed::Debt;
use super::queue::results::Queued;
use crate::backend::contract::{Key, Partial, PhaseTime, Staged, Stop, Sums};
use crate::backend::deferred::Deferred;
use crate::backend::fault::{Fault, Result};
use crate::backend::lanes::Lent;
use crate::r1cs::witness::Witness;
use crate::telemetry::phase::Phase;

impl Key for CardKey {
    fn is_derived(&self) -> bool {
        self.quotient.is_derived()
    }

    fn host_copy(&self) -> Option<Box<dyn Send + Sync>> {
        Some(Box::new(self.store.clone()))
    }

    fn whole_host_copy(&self, stop: &Stop) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(self.whole_store(stop)?))
    }

    fn stage(&self, witness: Witness) -> Result<Box<dyn Staged + '_>> {
        let layout = witness.layout();
        if layout.variables() != self.layout.variables() || witness.value_count() > self.layout.max_values {
            return Err(Fault::internal(format!("a witness of {layout:?} came to a key for {:?}", self.layout)));
        }
        let (survey, mut held) = (self.survey(witness), self.lanes.take());
        let Lane { room, copies, .. } = &mut *held;
        room.prepare(witness);
        let start = Instant::now();
        room.upload(copies, witness)?;
        let upload = PhaseTime { phase: Phase::Upload, start, duration: start.elapsed() };
        if let Some(postponer) = &self.postponer {
            postponer.uploaded(size_of_val(witness.planes()) + size_of_val(witness.value_words()), upload.duration);
        }
        Ok(Box::new(Partition { key: self, held, survey, upload, debt: self.postpone(), queued: None }))
    }

    fn sweep(&self, deferred: Vec<Deferred>) -> Result<Box<dyn Staged<Vec<Sums>> + '_>> {
        let held = deferred.into_iter().map(|claim| self.deferred.take(claim)).collect::<Option<Vec<_>>>();
        let (held, survey) = (held.filter(|held| !held.is_empty()).zip(self.survey_of_all()))
            .ok_or_else(|| Fault::internal("a key was asked to sweep what it has not left"))?;
        let (held, is_postponed) = held.into_iter().map(|Parked { held, debt }| (held, debt.is_some())).unzip();
        Ok(Box::new(StagedBatch { key: self, held, is_postponed, survey, queued: None }))
    }
}

fn has_run<T>(queued: Option<T>) -> Result<T> {
    queued.ok_or_else(|| Fault::internal("a partition was finished before it had run"))
}

struct Partition<'a> {
    key: &'a CardKey,
    held: Lent<Lane>,
    survey: Survey,
    upload: PhaseTime,
    /// If its quotient is left to the sweep too.
    debt: Option<Debt>,
    queued: Option<Queued>,
}

impl Staged for Partition<'_> {
    fn needs_turn(&self) -> bool {
        self.debt.is_none()
    }

    fn run(&mut self, pause: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        if self.debt.is_some() {
            return Ok(());
        }
        let (key, survey, Lane { room, ledger, .. }) = (self.key, &self.survey, &mut *self.held);
        self.queued = Some(key.run(ledger, pause, |queue, working| key.prove(queue, working, room.witness, survey))?);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<(Partial, Vec<PhaseTime>)> {
        let Self { key, mut held, upload, debt, queued, .. } = *self;
        if debt.is_some() {
            let deferred = Some(key.deferred.put(Parked { held, debt }));
            return Ok((Partial { sums: Queued::default().resolve(&[]), deferred }, vec![upload]));
        }
        let Lane { copies, ledger, .. } = &mut *held;
        let sums = has_run(queued)?.resolve(ledger.results.download(copies)?);
        let times = ledger.times()?;
        if let Some(postponer) = &key.postponer {
            postponer.ran(times.iter().map(|time| time.duration).sum());
        }
        let deferred = key.batches().then(|| key.deferred.put(Parked { held, debt }));
        Ok((Partial { sums, deferred }, [vec![upload], times].concat()))
    }
}

/// Partitions that share a sweep. It keeps its results and its times in the first one's lane.
struct StagedBatch<'a> {
    key: &'a CardKey,
    held: Vec<Lent<Lane>>,
    is_postponed: Vec<bool>,
    survey: Survey,
    queued: Option<Vec<Queued>>,
}

impl Staged<Vec<Sums>> for StagedBatch<'_> {
    fn run(&mut self, pause: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let (witnesses, mut queued): (Vec<_>, Vec<_>) =
            self.held.iter().map(|held| (held.room.witness, Queued::default())).unzip();
        let postponed: Vec<_> =
            witnesses.iter().copied().enumerate().filter(|&(nth, _)| self.is_postponed[nth]).collect();
        self.key.run(&mut self.held[0].ledger, pause, |queue, working| {
            self.key.multiply_lists(queue, working, (&witnesses, &self.survey), &postponed, &mut queued)
        })?;
        self.queued = Some(queued);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<(Vec<Sums>, Vec<PhaseTime>)> {
        let Self { mut held, queued, .. } = *self;
        let (queued, Lane { copies, ledger, .. }) = (has_run(queued)?, &mut *held[0]);
        let results = ledger.results.download(copies)?;
        Ok((queued.iter().map(|queued| queued.resolve(results)).collect(), ledger.times()?))
    }
}
