//! One card, as a backend.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use blst::blst_fr;
use blstrs::{G1Projective, G2Projective, Scalar};
use ff::Field;
use parking_lot::Mutex;

use super::demand;
use super::driver::Image;
use super::driver::transfer::{Channels, MOST_CHANNELS};
use super::driver::{Buffer, Card, Stream};
use super::key::CardKey;
use super::msm::Msm;
use super::msm::multiples::{Tables, send_scalars};
use super::ntt::Ntt;
use super::ntt::group_fft::CardPoints;
use super::plan::budget::{Budget, DRIVER_BYTES};
use super::plan::memory::MemoryPlan;
use super::plan::options::CudaOptions;
use super::stream::store::Stores;
use crate::backend::arithmetic::{Arithmetic, Encoding, Points};
use crate::backend::contract::{Backend, DeviceInfo, Footprint, Key, KeySource};
use crate::backend::fault::Result;
use crate::sys::progress::Report;
use crate::sys::region::Region;

/// The most that one copy of an upload probe moves.
const PROBE_BYTES: usize = 64 << 20;

pub struct CudaBackend {
    pub(super) card: Arc<Card>,
    pub(super) g1: Msm<G1Projective>,
    pub(super) g2: Msm<G2Projective>,
    pub(super) tables: Tables,
    pub(super) channels: Channels,
    stores: Arc<Stores>,
    info: DeviceInfo,
    sharers: u64,
    options: CudaOptions,
    probe: Mutex<Option<(Buffer, Stream)>>,
}

impl CudaBackend {
    /// The card's memory is divided among `sharers` backends.
    pub fn open(
        ordinal: u32,
        sharers: usize,
        options: &CudaOptions,
        images: &[Image],
        stores: Arc<Stores>,
    ) -> Result<Self> {
        let card = Card::open(ordinal, images)?;
        let (free, total_bytes) = card.memory()?;
        let budget = Budget::new(free, sharers as u64, options.vram, options.beside_host);
        let info = DeviceInfo {
            ordinal: Some(ordinal),
            name: card.name.clone(),
            pci_address: Some(card.pci_address.clone()),
            total_bytes,
            budget_bytes: budget.bytes,
            is_borrowed: budget.is_borrowed,
            ..DeviceInfo::default()
        };
        let (g1, g2, channels) =
            (Msm::new(&card, options)?, Msm::new(&card, options)?, Channels::new(&card, MOST_CHANNELS));
        Ok(Self {
            card,
            g1,
            g2,
            tables: Tables::default(),
            channels,
            stores,
            info,
            sharers: sharers as u64,
            options: options.clone(),
            probe: Mutex::new(None),
        })
    }

    fn plan(&self, source: &KeySource) -> MemoryPlan {
        demand::plan(source, [self.g1.tuning, self.g2.tuning], &self.options)
    }
}

impl Backend for CudaBackend {
    fn info(&self) -> DeviceInfo {
        let [used_bytes, peak_bytes, uploaded_bytes] = self.card.usage();
        DeviceInfo { used_bytes, peak_bytes, uploaded_bytes, ..self.info.clone() }
    }

    fn room(&self) -> Result<u64> {
        let ((free, _), [used, ..]) = (self.card.memory()?, self.card.usage());
        let (there, budget) = (used + free / self.sharers, self.info.budget_bytes);
        // The driver has used some of its reserve by now, so only a loss beyond that is another process's doing.
        Ok(if there >= budget { budget } else { there.saturating_sub(DRIVER_BYTES / self.sharers) })
    }

    fn footprint(&self, source: &KeySource) -> Footprint {
        demand::footprint(source, &self.plan(source))
    }

    fn load(&self, source: &KeySource, report: Report) -> Result<Box<dyn Key>> {
        let plan = self.plan(source);
        log::debug!("{} on {}: {plan:?}", source.parameters.path().display(), self.card.name);
        Ok(Box::new(CardKey::load(&self.card, (self.g1, self.g2), &self.stores, plan, source, report)?))
    }

    fn register(&self, region: &Arc<Region>) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(self.card.pin_region(region.clone())?))
    }

    fn take_streamed(&self) -> u64 {
        self.card.streamed.swap(0, Relaxed)
    }

    fn upload_probe(&self, words: &[AtomicU64]) -> Result<Duration> {
        let mut probe = self.probe.lock();
        let (buffer, stream) = match &mut *probe {
            Some(ready) => ready,
            empty => empty.insert((self.card.allocate(PROBE_BYTES)?, Stream::new(&self.card, true)?)),
        };
        let start = Instant::now();
        words.chunks(PROBE_BYTES / 8).try_for_each(|words| stream.upload_words(buffer.at(0), words))?;
        Ok(start.elapsed())
    }
}

impl Arithmetic for CudaBackend {
    fn ntt(&self, values: &mut [Scalar], inverse: bool) -> Result<()> {
        let stream = Stream::new(&self.card, false)?;
        let (ntt, buffer) = (Ntt::new(&stream, values.len(), false)?, self.card.allocate(32 * values.len())?);
        let vector = buffer.at(0);
        self.channels.each(values.len(), 32, |channel, range| {
            send_scalars(channel, buffer.at(32 * range.start), &values[range])
        })?;
        if inverse {
            ntt.split(&stream, vector, None, vector)?;
            ntt.mirror(&stream, vector, crate::groth16::domain::size_inverse(values.len()))?;
        } else {
            ntt.mirror(&stream, vector, Scalar::ONE)?;
            ntt.merge(&stream, vector)?;
        }
        stream.wait()?;
        self.channels.download(values, vector.cast(), 32, |values, bytes| {
            values.iter_mut().zip(bytemuck::cast_slice(bytes)).for_each(|(value, &l)| *value = blst_fr { l }.into());
        })
    }

    fn g1_multiples(&self, scalars: &[Scalar], encoding: Encoding, out: &mut [u8]) -> Result<()> {
        self.channels.with(|channel| self.tables.multiples::<G1Projective>(channel, scalars, encoding, out))
    }

    fn g2_multiples(&self, scalars: &[Scalar], out: &mut [u8]) -> Result<()> {
        self.channels.with(|channel| self.tables.multiples::<G2Projective>(channel, scalars, Encoding::Standard, out))
    }

    fn upload_points(&self, native: &[u8]) -> Result<Box<dyn Points + '_>> {
        Ok(Box::new(CardPoints::upload(
            &self.channels,
            Stream::new(&self.card, false)?,
            native,
            self.info.budget_bytes as usize,
        )?))
    }
}
