//! Witnesses on a card, from their upload to their sums.

use std::time::Instant;

use super::key::{Borrowed, CardKey, Lane, Survey};
use super::msm::results::Queued;
use crate::backend::contract::{Key, Partial, PhaseTime, Staged, Sums};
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
        Ok(Box::new(Partition { key: self, held, survey, upload, queued: None }))
    }

    fn sweep(&self, deferred: Vec<Deferred>) -> Result<Box<dyn Staged<Vec<Sums>> + '_>> {
        let held = deferred.into_iter().map(|claim| self.deferred.take(claim)).collect::<Option<Vec<_>>>();
        let (held, survey) = (held.filter(|held| !held.is_empty()).zip(self.survey_of_all()))
            .ok_or_else(|| Fault::internal("a key was asked to sweep what it has not left"))?;
        Ok(Box::new(StagedBatch { key: self, held, survey, queued: None }))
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
    queued: Option<Queued>,
}

impl Staged for Partition<'_> {
    fn run(&mut self, pause: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let (key, Lane { room, results, marks, .. }) = (self.key, self.held.lane());
        results.clear();
        let witness = (room.witness, &self.survey);
        self.queued = Some(key.run(marks, pause, |queue, working| key.prove(queue, working, witness, results))?);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<(Partial, Vec<PhaseTime>)> {
        let Self { key, mut held, upload, queued, .. } = *self;
        let Lane { results, copies, marks, .. } = held.lane();
        let sums = has_run(queued)?.resolve(results.download(copies)?);
        let times = [upload].into_iter().chain(marks.times()?).collect();
        Ok((Partial { sums, deferred: key.batches().then(|| key.deferred.put(held)) }, times))
    }
}

/// Partitions that share a sweep. It keeps its results and its times in the first one's lane.
struct StagedBatch<'a> {
    key: &'a CardKey,
    held: Vec<Borrowed>,
    survey: Survey,
    queued: Option<Vec<Queued>>,
}

impl Staged<Vec<Sums>> for StagedBatch<'_> {
    fn run(&mut self, pause: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let (witnesses, mut queued): (Vec<_>, Vec<_>) =
            self.held.iter_mut().map(|held| (held.lane().room.witness, Queued::default())).unzip();
        let (key, Lane { results, marks, .. }) = (self.key, self.held[0].lane());
        results.clear();
        key.run(marks, pause, |queue, working| {
            key.multiply_lists(queue, working, (&witnesses, &self.survey), results, &mut queued)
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
