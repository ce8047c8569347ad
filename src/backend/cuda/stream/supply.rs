//! Hands a key's points to the kernels chunk by chunk, whether they are resident or streamed.
//!
//! Streamed chunks take turns in two buffers. A thread fills one on a copy stream while the kernels read the
//! other, and an event tells it when they are done with that.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, unbounded};

use super::courier::{Courier, spawn};
use super::files::Files;
use super::load::{Loader, decode};
use super::store::Store;
use crate::backend::cuda::driver::{Buffer, DevicePtr, Event, Grid, Space, Stream};
use crate::backend::cuda::kernels;
use crate::backend::cuda::kernels::curve::{G1, G2};
use crate::backend::cuda::plan::lists::{Counts, List};
use crate::backend::cuda::queue::Queue;
use crate::backend::fault::{Fault, Result};
use crate::telemetry::phase::Phase;

/// While the kernels wait for points, they pause this often.
const PATIENCE: Duration = Duration::from_millis(20);

/// Consecutive points of a list, which are all resident or all streamed.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub list: List,
    pub points: Range<usize>,
    pub is_streamed: bool,
    /// If only some of them will be read: those ranges.
    pub wanted: Option<Vec<Range<usize>>>,
}

impl Chunk {
    /// Its part among some points of its list.
    pub fn within(&self, points: Range<usize>) -> Option<Self> {
        let points = self.points.start.max(points.start)..self.points.end.min(points.end);
        (!points.is_empty()).then_some(Self { points, wanted: None, ..*self })
    }
}

pub struct Supply {
    /// The start of each list.
    resident: Vec<Buffer>,
    counts: Counts,
    /// For each list, whether its file has it as the kernels do.
    is_native: [bool; 4],
    /// Whether H is in bit-reversed order, like the coefficients that the transforms give.
    pub is_mirrored: bool,
    /// Unless all points are resident: their files, and for each list the first that is not on the curve.
    streamed: Option<(Arc<Files>, Buffer)>,
}

impl Supply {
    /// Loads what is `resident` of the `planned` points. The files may have fewer than planned.
    pub fn load(
        stream: &Stream,
        loader: &Loader,
        (files, store): (&Arc<Files>, Option<&Store>),
        planned: Counts,
        resident: Counts,
    ) -> Result<Self> {
        let is_mirrored = !files.is_native(List::H) && resident[List::H] == planned[List::H];
        let load = |list: List| {
            let count = resident[list].min(files.count(list));
            loader.onto_card((files, store), list, count, is_mirrored && list == List::H)
        };
        let counts = Counts(List::ALL.map(|list| files.count(list) + usize::from(is_mirrored && list == List::H)));
        let streamed = (resident != planned).then(|| Ok::<_, Fault>((files.clone(), stream.uploaded(&[u32::MAX; 4])?)));
        let resident = List::ALL.into_iter().map(load).collect::<Result<_>>()?;
        let is_native = List::ALL.map(|list| files.is_native(list));
        Ok(Self { resident, counts, is_native, is_mirrored, streamed: streamed.transpose()? })
    }

    /// The points of a list that its file has.
    pub fn in_file(&self, list: List) -> usize {
        self.counts[list] - usize::from(self.is_mirrored && list == List::H)
    }

    /// Copies resident points from `first` on to the host, as their file has them. They must fit in `scratch`.
    pub fn download(
        &self,
        stream: &Stream,
        (list, first): (List, usize),
        scratch: Space,
        out: &mut [u8],
    ) -> Result<()> {
        let (all, count) = (&self.resident[list as usize], out.len() / list.point_bytes());
        assert!(first * list.point_bytes() + out.len() <= all.bytes && out.len() <= scratch.bytes);
        if self.is_native[list as usize] {
            return stream.download(out, self.at(list, first));
        }
        let (grid, mirror_bits) =
            (Grid::threads(count), if self.is_mirrored && list == List::H { self.counts[list].ilog2() } else { 0 });
        match list {
            List::B => kernels::encode::<G2>(stream, grid, all.at(0), count, first, mirror_bits, scratch.at(0))?,
            _ => kernels::encode::<G1>(stream, grid, all.at(0), count, first, mirror_bits, scratch.at(0))?,
        }
        stream.download(out, scratch.at(0))
    }

    /// The address of a resident point.
    pub fn at<T>(&self, list: List, point: usize) -> DevicePtr<T> {
        self.resident[list as usize].at(point * list.point_bytes())
    }

    /// A whole list, in chunks of at most so many resident, and so many streamed points.
    pub fn chunks(&self, list: List, most: [usize; 2]) -> Vec<Chunk> {
        let edge = self.resident[list as usize].bytes / list.point_bytes();
        let cut = |points: Range<usize>, most: usize, is_streamed| {
            let part = move |first: usize| first..points.end.min(first + most);
            points.step_by(most.max(1)).map(part).map(move |points| Chunk { list, points, is_streamed, wanted: None })
        };
        cut(0..edge, most[0], false).chain(cut(edge..self.counts[list], most[1], true)).collect()
    }

    /// Lets `consume` take `chunks` in their order. The buffers are written once `stream` has finished what
    /// it has been given so far.
    pub fn deliver<T>(
        &self,
        carriers: (&Stream, Option<&mut Courier>),
        buffers: [DevicePtr<u8>; 2],
        chunks: &[Chunk],
        consume: impl FnOnce(&mut Delivery) -> Result<T>,
    ) -> Result<T> {
        self.deliver_on_order(carriers, buffers, chunks, |delivery| {
            delivery.order(usize::MAX).and_then(|()| consume(delivery))
        })
    }

    /// The same, but no chunk is streamed before `consume` has [ordered](Delivery::order) it.
    pub fn deliver_on_order<T>(
        &self,
        (stream, courier): (&Stream, Option<&mut Courier>),
        buffers: [DevicePtr<u8>; 2],
        chunks: &[Chunk],
        consume: impl FnOnce(&mut Delivery) -> Result<T>,
    ) -> Result<T> {
        let ((empty, emptied), (filled, full)) = (unbounded::<(DevicePtr<u8>, Event)>(), unbounded());
        let mut delivery = Delivery { supply: self, stream, empty, full, idle: Vec::new(), ordered: 0, out: 0 };
        let mut streamed = chunks.iter().filter(|chunk| chunk.is_streamed).peekable();
        let Some(courier) = courier.filter(|_| streamed.peek().is_some()) else { return consume(&mut delivery) };
        buffers.into_iter().try_for_each(|buffer| delivery.give_back((buffer, Event::new(stream.card())?)))?;
        let carry = move || {
            streamed.zip(emptied).all(|(chunk, (buffer, done))| {
                let fetch = |points: &Range<usize>| {
                    let to = buffer.after((points.start - chunk.points.start) * chunk.list.point_bytes());
                    courier.fetch(chunk.list, points.clone(), to)
                };
                let wanted = chunk.wanted.as_deref().unwrap_or(std::slice::from_ref(&chunk.points));
                let fetched = done.wait().and_then(|()| wanted.iter().try_for_each(fetch));
                filled.send(fetched.map(|()| (buffer, done))).is_ok()
            })
        };
        // The delivery is dropped within the scope, also by a failure or a panic, and that ends the thread.
        std::thread::scope(move |scope| spawn(scope, "rp-stream", carry).and_then(|_| consume(&mut { delivery })))
    }

    /// Fails if a point that has been streamed since the last check is not on the curve.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        let Some((files, first_bad)) = &self.streamed else { return Ok(()) };
        let mut bad = [0; 4];
        stream.download(&mut bad, first_bad.at(0))?;
        stream.fill(first_bad.at::<u32>(0), u32::MAX, bad.len())?;
        List::ALL.into_iter().try_for_each(|list| files.check(list, bad[list as usize]))
    }
}

/// The kernels' side of [`Supply::deliver`].
pub struct Delivery<'a> {
    supply: &'a Supply,
    stream: &'a Stream,
    empty: Sender<(DevicePtr<u8>, Event)>,
    full: Receiver<Result<(DevicePtr<u8>, Event)>>,
    /// The buffers that wait for an order, and the ordered chunks that wait for a buffer.
    idle: Vec<(DevicePtr<u8>, Event)>,
    ordered: usize,
    /// The buffers that are being filled, or are full.
    out: usize,
}

impl Delivery<'_> {
    /// Has so many more chunks streamed, once the stream has finished what it has been given so far.
    pub fn order(&mut self, chunks: usize) -> Result<()> {
        self.ordered = self.ordered.saturating_add(chunks);
        std::mem::take(&mut self.idle).into_iter().try_for_each(|buffer| self.give_back(buffer))
    }

    /// Whether all that was ordered has been taken. Until the next order, the buffers may then be used otherwise.
    pub fn is_idle(&self) -> bool {
        self.out == 0
    }

    /// Whether the next chunk could be taken without waiting.
    pub fn has(&self, chunk: &Chunk) -> bool {
        !chunk.is_streamed || !self.full.is_empty()
    }

    /// Lets `read` queue the kernels that read the next chunk, given its address. Decoding counts as `phase`.
    pub fn take<P, T>(
        &mut self,
        queue: &mut Queue,
        (chunk, phase): (&Chunk, Phase),
        read: impl FnOnce(&mut Queue, DevicePtr<P>) -> Result<T>,
    ) -> Result<T> {
        let Some((files, first_bad)) = self.supply.streamed.as_ref().filter(|_| chunk.is_streamed) else {
            return read(queue, self.supply.at(chunk.list, chunk.points.start));
        };
        let (buffer, done) = self.receive(queue)?;
        if !files.is_native(chunk.list) {
            let first_bad = first_bad.at(4 * chunk.list as usize);
            queue.piece(phase, |stream| decode(stream, (chunk.list, &chunk.points), [buffer; 2], first_bad, 0))?;
        }
        let result = read(queue, buffer.cast())?;
        self.out -= 1;
        self.give_back((buffer, done)).map(|()| result)
    }

    /// The card's clock counts only that part of a wait in which it has nothing left to run.
    fn receive(&self, queue: &mut Queue) -> Result<(DevicePtr<u8>, Event)> {
        let mut arrived = self.full.try_recv().map_err(|_| RecvTimeoutError::Timeout);
        while matches!(arrived, Err(RecvTimeoutError::Timeout)) {
            queue.piece(Phase::Stream, |_| {
                arrived = self.full.recv_timeout(PATIENCE);
                Ok(())
            })?;
        }
        arrived.unwrap_or_else(|_| Err(Fault::internal("the thread that streams points has ended")))
    }

    fn give_back(&mut self, (buffer, done): (DevicePtr<u8>, Event)) -> Result<()> {
        if self.ordered == 0 {
            self.idle.push((buffer, done));
            return Ok(());
        }
        (self.ordered, self.out) = (self.ordered - 1, self.out + 1);
        self.stream.record(&done)?;
        // After the last chunk, nobody takes it.
        let _ = self.empty.send((buffer, done));
        Ok(())
    }
}
