//! Witnesses on a card, from their upload to their sums.

use std::time::Instant;

use super::holdings::{Borrowed, Lane, Parked};
use super::key::{CardKey, Survey};
use super::msm::results::Queued;
use super::postponed::{Debt, Terms};
use crate::backend::contract::{Key, Partial, PhaseTime, Staged, Stop, Sums};
use crate::backend::deferred::Deferred;
use crate::backend::fault::{Fault, Result};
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
        let (survey, mut held) = (self.survey(witness), Borrowed(self.lanes.1.recv().ok(), self.lanes.0.clone()));
        let Lane { room, copies, .. } = held.lane();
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
    held: Borrowed,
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
        let (key, Lane { room, results, marks, .. }) = (self.key, self.held.lane());
        results.clear();
        let witness = (room.witness, &self.survey);
        self.queued = Some(key.run(marks, pause, |queue, working| key.prove(queue, working, witness, results))?);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<(Partial, Vec<PhaseTime>)> {
        let Self { key, mut held, upload, debt, queued, .. } = *self;
        if debt.is_some() {
            let deferred = Some(key.deferred.put(Parked { held, debt }));
            return Ok((Partial { sums: Queued::default().resolve(&[]), deferred }, vec![upload]));
        }
        let Lane { results, copies, marks, .. } = held.lane();
        let sums = has_run(queued)?.resolve(results.download(copies)?);
        let times = marks.times()?;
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
    held: Vec<Borrowed>,
    is_postponed: Vec<bool>,
    survey: Survey,
    queued: Option<Vec<Queued>>,
}

impl Staged<Vec<Sums>> for StagedBatch<'_> {
    fn run(&mut self, pause: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let (witnesses, mut queued): (Vec<_>, Vec<_>) =
            self.held.iter_mut().map(|held| (held.lane().room.witness, Queued::default())).unzip();
        let (key, Lane { results, marks, .. }) = (self.key, self.held[0].lane());
        results.clear();
        let postponed: Vec<_> =
            witnesses.iter().copied().enumerate().filter(|&(nth, _)| self.is_postponed[nth]).collect();
        key.run(marks, pause, |queue, working| {
            let terms = Terms { results, queued: &mut queued };
            key.multiply_lists(queue, working, (&witnesses, &self.survey), &postponed, terms)
        })?;
        self.queued = Some(queued);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<(Vec<Sums>, Vec<PhaseTime>)> {
        let Self { mut held, queued, .. } = *self;
        let (queued, Lane { results, copies, marks, .. }) = (has_run(queued)?, held[0].lane());
        let results = results.download(copies)?;
        Ok((queued.iter().map(|queued| queued.resolve(results)).collect(), marks.times()?))
    }
}
