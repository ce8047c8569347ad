//! Quotients that run during a sweep, so that the card has work while the lists cross the bus.
//!
//! The transforms fill the working space. After them H's scalars take one vector, and the sweep has the rest
//! between the passes of their MSM. So each quotient comes with a share of the streamed chunks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::driver::Space;
use super::kernels;
use super::kernels::curve::G1;
use super::msm::{Begun, Msm, OF_H, Scalars};
use super::queue::Queue;
use super::queue::results::Queued;
use super::stream::supply::{Chunk, Delivery};
use crate::backend::fault::Result;
use crate::telemetry::phase::Phase;

/// With more, a job of higher priority would wait too long for the sweep's end.
const MOST: usize = 8;

/// Decides how many quotients are left to a sweep: so many that they last as long as its copies. The bus rests
/// during their transforms, but the sweep's own kernels make up for that.
pub struct Postponer {
    /// What a sweep streams of B, L and A.
    bytes: usize,
    /// The best rate of an upload, in bytes a second, and the least time of a quotient.
    best: Mutex<(f64, Option<Duration>)>,
    /// Has one more owner for each quotient that is waiting.
    waiting: Arc<()>,
}

/// Stands for a quotient that has been postponed.
pub struct Debt {
    _counted: Arc<()>,
}

impl Postponer {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, best: Mutex::new((0.0, None)), waiting: Arc::default() }
    }

    pub fn uploaded(&self, bytes: usize, took: Duration) {
        let (rate, _) = &mut *self.best.lock();
        *rate = rate.max(bytes as f64 / took.as_secs_f64());
    }

    pub fn ran(&self, took: Duration) {
        let (_, least) = &mut *self.best.lock();
        *least = Some(least.map_or(took, |least| least.min(took)));
    }

    /// `None` if enough are waiting, or nothing has been timed yet.
    pub fn postpone(&self) -> Option<Debt> {
        let best = self.best.lock();
        let wanted = (self.bytes as f64 / best.0 / best.1?.as_secs_f64()).ceil() as usize;
        (Arc::strong_count(&self.waiting) <= wanted.min(MOST)).then(|| Debt { _counted: self.waiting.clone() })
    }

    /// For tests: postpones the first three of a batch, whatever the times.
    pub fn postpone_first(&self) -> Option<Debt> {
        (Arc::strong_count(&self.waiting) <= 3).then(|| Debt { _counted: self.waiting.clone() })
    }
}

/// How a key's quotients run within a sweep.
pub struct Method<'a> {
    /// Queues a witness's rows and transforms.
    pub transform: &'a dyn Fn(&mut Queue, kernels::Witness) -> Result<()>,
    /// The scalars that those leave for a chunk of H.
    pub scalars: &'a dyn Fn(&Chunk) -> Scalars,
    pub h: &'a [Chunk],
    pub msm: Msm<G1>,
    /// What the MSMs share with those of the sweep.
    pub space: Space,
}

/// The postponed quotients of one sweep. Each is known by its witness's position there.
pub struct Postponed<'a> {
    method: Method<'a>,
    /// With the streamed chunks of the lists that follow each.
    waiting: VecDeque<(usize, kernels::Witness, usize)>,
    /// The MSMs over H's resident chunks, for the one whose scalars are there.
    begun: Vec<(usize, Begun<G1>)>,
}

impl<'a> Postponed<'a> {
    /// Also gives the order in which chunks must arrive, given those of the lists.
    pub fn new(method: Method<'a>, witnesses: &[(usize, kernels::Witness)], lists: &[Chunk]) -> (Self, Vec<Chunk>) {
        let streamed = |chunks: &[Chunk]| chunks.iter().filter(|chunk| chunk.is_streamed).cloned().collect::<Vec<_>>();
        let (lists, mut order, mut waiting) = (streamed(lists), Vec::new(), VecDeque::new());
        let start = |nth: usize| lists.len() * nth / witnesses.len();
        for (nth, &(position, witness)) in witnesses.iter().enumerate() {
            order.extend([&streamed(method.h), &lists[start(nth)..start(nth + 1)]].concat());
            waiting.push_back((position, witness, start(nth + 1) - start(nth)));
        }
        (Self { method, waiting, begun: Vec::new() }, if witnesses.is_empty() { lists } else { order })
    }

    /// Queues quotients until the lists' next chunk has come, or until nothing more can be done before that.
    pub fn fill(
        &mut self,
        queue: &mut Queue,
        delivery: &mut Delivery,
        chunk: &Chunk,
        sums: &mut [Queued],
    ) -> Result<()> {
        while delivery.is_idle() && self.begin_next(queue, delivery, sums)? {}
        if delivery.is_idle() {
            delivery.order(usize::MAX)?;
        }
        self.await_chunk(queue, delivery, chunk, sums)
    }

    /// Queues all that is left, after the lists' last chunk.
    pub fn finish(&mut self, queue: &mut Queue, delivery: &mut Delivery, sums: &mut [Queued]) -> Result<()> {
        while self.begin_next(queue, delivery, sums)? {}
        while self.advance(queue, sums)? {}
        Ok(())
    }

    fn await_chunk(
        &mut self,
        queue: &mut Queue,
        delivery: &Delivery,
        chunk: &Chunk,
        sums: &mut [Queued],
    ) -> Result<()> {
        while !delivery.has(chunk) && self.advance(queue, sums)? {}
        Ok(())
    }

    /// Ends the quotient that is under way and begins the next, if there is one.
    fn begin_next(&mut self, queue: &mut Queue, delivery: &mut Delivery, sums: &mut [Queued]) -> Result<bool> {
        let Some((position, witness, share)) = self.waiting.pop_front() else { return Ok(false) };
        let Method { transform, scalars, h, msm, space } = self.method;
        while self.advance(queue, sums)? {}
        transform(queue, witness)?;
        delivery.order(h.iter().filter(|chunk| chunk.is_streamed).count() + share)?;
        for chunk in h {
            self.await_chunk(queue, delivery, chunk, sums)?;
            delivery.take(queue, (chunk, Phase::MsmH), |queue, points| {
                if chunk.is_streamed {
                    let own = msm.multiply(queue, OF_H, points, scalars(chunk), space)?;
                    sums[position].c.extend(own.concat());
                } else {
                    self.begun.push((position, msm.begin(queue, OF_H, points, scalars(chunk), space)?));
                }
                Ok(())
            })?;
        }
        Ok(true)
    }

    /// Queues one pass, and tells whether there was one.
    fn advance(&mut self, queue: &mut Queue, sums: &mut [Queued]) -> Result<bool> {
        while let Some((position, mut begun)) = self.begun.pop() {
            if begun.advance(queue)? {
                self.begun.push((position, begun));
                return Ok(true);
            }
            sums[position].c.extend(begun.terms.concat());
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slower_bus_postpones_more_quotients_and_a_dropped_one_makes_room() {
        let debts = |gigabytes_a_second: usize| {
            let postponer = Postponer::new(34_000_000_000);
            postponer.uploaded(gigabytes_a_second * 1_000_000, Duration::from_millis(1));
            assert!(postponer.postpone().is_none());
            postponer.ran(Duration::from_millis(500));
            let mut debts: Vec<_> = std::iter::from_fn(|| postponer.postpone()).collect();
            debts.pop();
            debts.extend(postponer.postpone());
            debts.len()
        };
        assert_eq!([48, 24, 12, 3].map(debts), [2, 3, 6, MOST]);
    }
}
