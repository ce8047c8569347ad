//! One card, as a backend.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use blst::blst_fr;
use blstrs::Scalar;
use ff::Field;
use parking_lot::Mutex;

use super::choice;
use super::driver::transfer::Channels;
use super::driver::{Buffer, Card, DevicePtr, Grid, Image, Stream};
use super::kernels;
use super::kernels::curve::{Fr, G1, G2};
use super::key::CardKey;
use super::msm::multiples::{Tables, send_scalars};
use super::msm::{Msm, Scalars};
use super::ntt::Ntt;
use super::ntt::group_fft::CardPoints;
use super::plan::budget::{Budget, DRIVER_BYTES};
use super::plan::demand;
use super::plan::memory::MemoryPlan;
use super::plan::msm::{Addition, Size, vector_bytes};
use super::plan::tables::MOST_CHANNELS;
use super::queue::Ledger;
use super::stream::store::Stores;
use crate::backend::arithmetic::{Arithmetic, Encoding, Points};
use crate::backend::contract::{Backend, DeviceInfo, Footprint, Key, KeySizes, KeySource, Tuned};
use crate::backend::fault::Result;
use crate::config::Config;
use crate::groth16::params::G1_BYTES;
use crate::sys::progress::Report;
use crate::sys::region::Region;

/// The most that one copy of an upload probe moves.
const PROBE_BYTES: usize = 64 << 20;

/// A card is tuned on an MSM of this size, before the first key that has one.
const TUNED_LOG: u32 = 24;
const LEAST_TUNED_LOG: u32 = 9;

pub struct CudaBackend {
    pub(super) card: Arc<Card>,
    /// For each way of adding.
    g1: Vec<Msm<G1>>,
    pub(super) g2: Msm<G2>,
    /// The way that large keys take, from the first of them on.
    addition: OnceLock<Addition>,
    pub(super) tables: Tables,
    pub(super) channels: Channels,
    stores: Arc<Stores>,
    info: DeviceInfo,
    sharers: u64,
    config: Config,
    probe: Mutex<Option<(Buffer, Stream)>>,
}

impl CudaBackend {
    /// The card's memory is divided among `sharers` backends.
    pub fn open(ordinal: u32, sharers: usize, config: &Config, images: &[Image], stores: Arc<Stores>) -> Result<Self> {
        let card = Card::open(ordinal, config.like, images)?;
        let (free, total_bytes) = card.memory()?;
        let budget = Budget::new(free, sharers as u64, config.vram, config.beside_host);
        let info = DeviceInfo {
            ordinal: Some(ordinal),
            name: card.name.clone(),
            pci_address: Some(card.pci_address.clone()),
            total_bytes,
            budget_bytes: budget.bytes,
            is_borrowed: budget.is_borrowed,
            ..DeviceInfo::default()
        };
        let g1 = Addition::ALL.into_iter().map(|addition| Msm::new(&card, addition, config)).collect::<Result<_>>()?;
        let (g2, channels) = (Msm::new(&card, Addition::Affine, config)?, Channels::new(&card, MOST_CHANNELS));
        Ok(Self {
            card,
            g1,
            g2,
            addition: OnceLock::new(),
            tables: Tables::default(),
            channels,
            stores,
            info,
            sharers: sharers as u64,
            config: config.clone(),
            probe: Mutex::new(None),
        })
    }

    /// Where its tuning is kept, if it is to be tuned. A card that imitates another is not.
    fn tuning_dir(&self) -> Option<&Path> {
        self.card.like.is_none().then_some(&self.config.cache_dir)
    }

    /// The logarithm of the MSM to time. Every real card takes the full size, unless its cap is too low for that.
    fn tuning_size(&self) -> u32 {
        let room = self.info.budget_bytes.saturating_sub(self.card.usage()[0]) as usize;
        let bytes = |msm: &Msm<_>, count| vector_bytes(count) + count * G1_BYTES + msm.tuning.best_bytes(count);
        let fits = |log: &u32| self.g1.iter().all(|msm| bytes(msm, 1 << log) <= room);
        let most = if self.card.multiprocessors >= 16 { TUNED_LOG } else { LEAST_TUNED_LOG };
        (LEAST_TUNED_LOG..=most).rfind(fits).unwrap_or(LEAST_TUNED_LOG)
    }

    fn way_of(&self, tuned: Option<Tuned>) -> Addition {
        let chosen = tuned.and_then(|tuned| Addition::ALL.into_iter().find(|way| way.name() == tuned.choice));
        chosen.unwrap_or_else(|| Addition::expected(self.card.bytes_per_cycle))
    }

    /// The MSMs in G1 of a key with this domain. With `may_tune`, the first large one settles the way for all.
    pub(super) fn g1(&self, domain: usize, may_tune: bool) -> Msm<G1> {
        let tune =
            || self.tune().inspect_err(|fault| log::warn!("{} could not be tuned: {fault}", self.info)).ok().flatten();
        let addition = match self.addition.get() {
            _ if self.config.batch_affine.is_some() => self.way_of(None),
            // A small one takes the expected way, unless that has given a wrong sum.
            _ if domain < 1 << TUNED_LOG => {
                self.way_of(self.tuned().filter(|tuned| !tuned.milliseconds.contains_key(self.way_of(None).name())))
            }
            Some(&addition) => addition,
            None if may_tune => *self.addition.get_or_init(|| self.way_of(self.tuned().or_else(tune))),
            None => self.way_of(self.tuned()),
        };
        self.g1[addition as usize]
    }

    fn upload_scalars(&self, to: DevicePtr<Fr>, all: &[Scalar]) -> Result<()> {
        self.channels.each(all.len(), 32, |channel, range| send_scalars(channel, to.after(range.start), &all[range]))
    }

    fn memory_plan(&self, sizes: &KeySizes, room: u64, may_tune: bool) -> (MemoryPlan, Msm<G1>) {
        let g1 = self.g1(sizes.circuit.shape.domain(), may_tune);
        (demand::plan(sizes, room, [g1.tuning, self.g2.tuning], &self.config), g1)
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

    fn plan(&self, sizes: &KeySizes, room: u64) -> Footprint {
        demand::footprint(sizes, &self.memory_plan(sizes, room, false).0)
    }

    fn footprint(&self, source: &KeySource) -> Footprint {
        demand::footprint(&source.sizes(), &self.memory_plan(&source.sizes(), source.room, true).0)
    }

    fn tune(&self) -> Result<Option<Tuned>> {
        let Some(cache_dir) = self.tuning_dir() else { return Ok(None) };
        let tuned = choice::time(&self.card, self.tuning_size())?;
        log::info!("{} adds points as {}; the times in ms were {:.1?}", self.info, tuned.choice, tuned.milliseconds);
        choice::remember(cache_dir, &self.card, &tuned).unwrap_or_else(|error| log::warn!("{error}"));
        Ok(Some(tuned))
    }

    fn tuned(&self) -> Option<Tuned> {
        choice::recall(self.tuning_dir()?, &self.card)
    }

    fn load(&self, source: &KeySource, report: Report) -> Result<Box<dyn Key>> {
        let (plan, g1) = self.memory_plan(&source.sizes(), source.room, true);
        log::debug!("{} on {}: {plan:?}", source.parameters.path().display(), self.card.name);
        Ok(Box::new(CardKey::load(&self.card, (g1, self.g2), &self.stores, plan, source, report)?))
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
        self.upload_scalars(vector, values)?;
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
        self.channels.with(|channel| self.tables.multiples::<G1>(channel, scalars, encoding, out))
    }

    fn g2_multiples(&self, scalars: &[Scalar], out: &mut [u8]) -> Result<()> {
        self.channels.with(|channel| self.tables.multiples::<G2>(channel, scalars, Encoding::Standard, out))
    }

    fn g1_sum(&self, native: &[u8], scalars: &[Scalar]) -> Result<G1> {
        let (msm, count, stream) = (self.g1(0, false), scalars.len(), Stream::new(&self.card, false)?);
        let (points, values) = (self.card.allocate(native.len())?, self.card.allocate(vector_bytes(count))?);
        let working = self.card.allocate(msm.tuning.best_bytes(count))?;
        self.channels.upload(points.at(0), native)?;
        self.upload_scalars(values.at(0), scalars)?;
        let scalars = Scalars { may_repeat: false, ..Scalars::variables(values.at(0), None, Size::of(count)) };
        Ok(msm.run((&stream, &mut Ledger::new(&self.card)?), points.at(0), scalars, *working)?[0])
    }

    fn g1_in_subgroup(&self, native: &[u8]) -> Result<bool> {
        let (stream, mut stray) = (Stream::new(&self.card, false)?, [0_u32]);
        let flag = stream.uploaded(&stray)?;
        self.channels.each(native.len() / G1_BYTES, G1_BYTES, |channel, range| {
            let (points, count) = (channel.device.at(0), range.len());
            channel.send_copy(points, &native[range.start * G1_BYTES..range.end * G1_BYTES])?;
            kernels::g1_find_strays(&channel.stream, Grid::threads(count), points.cast(), count, flag.at(0))?;
            channel.stream.wait()
        })?;
        stream.download(&mut stray, flag.at(0)).map(|()| stray == [0])
    }

    fn copies_on_host(&self, points: usize) -> bool {
        points > CardPoints::fitting(self.info.budget_bytes as usize)
    }

    fn upload_points(&self, native: &[u8]) -> Result<Box<dyn Points + '_>> {
        let stream = Stream::new(&self.card, false)?;
        Ok(Box::new(CardPoints::upload(&self.channels, stream, native, self.info.budget_bytes as usize)?))
    }
}
