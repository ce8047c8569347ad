//! Checks and times single kernels at any size, for benches/kernels.rs and the tests.

use std::num::NonZeroU8;
use std::path::Path;
use std::time::{Duration, Instant};

use blstrs::Scalar;
use ff::Field;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::device::CudaBackend;
use super::driver::{self, Buffer, DevicePtr, Stream};
use super::kernels::curve::{Curve, Fr, G1, G2, words};
use super::kernels::{self, Finish};
use super::msm::multiples::send_scalars;
use super::msm::{Msm, Scalars};
use super::ntt::Ntt;
use super::plan::msm::{Size, vector_bytes};
use super::queue::Ledger;
use crate::backend::arithmetic::{Arithmetic, Decimation, Encoding};
use crate::backend::fault::{Fault, Result};
use crate::config::Config;
use crate::error::Error;
use crate::groth16::domain::{power, reversed, root};
use crate::telemetry::phase::Phase;

/// Random vectors are made in pieces of this many, so that they need not be held on the host.
const PIECE: usize = 1 << 16;

/// The first card, with some of its kernels replaced for comparison.
pub struct Rig {
    backend: CudaBackend,
    stream: Stream,
    seed: u64,
    /// If there is one, it gets the same G1 MSMs and transforms, and its results are checked too.
    pub peer: Option<Box<dyn Peer>>,
    /// Whether the scalars that are not random are 1 instead of 0, so that they crowd one bucket.
    pub ones: bool,
    /// If set, scalars repeat after so many, and the MSM looks for that.
    pub distinct: Option<usize>,
    /// The vectors of scalars that an MSM takes over the same points.
    pub together: NonZeroU8,
    /// If set, an MSM's working space has at most this many bytes, or else the least that it needs.
    pub space: Option<usize>,
}

/// Another library's kernels. They are given addresses on the card, and leave what is there as it is.
/// `None` is a failure.
pub trait Peer {
    /// The sum in Jacobian coordinates, and the time.
    fn msm(&self, points: u64, scalars: u64, count: usize) -> Option<([u64; 18], Duration)>;

    /// One value of the forward transform to bit-reversed order, and the time.
    fn ntt(&self, values: u64, log_size: u32, place: usize) -> Option<([u64; 4], Duration)>;
}

/// The times of one vector's transforms.
#[derive(Clone, Copy, Debug)]
pub struct NttTime {
    /// A split, a merge and a fused turn.
    pub own: [Duration; 3],
    /// The peer's counterpart of the split.
    pub peer: Option<Duration>,
}

/// One MSM's times, for all its vectors.
#[derive(Clone, Copy, Debug)]
pub struct MsmTime {
    /// By the host's clock, from the scalars on the card to the point on the host.
    pub total: Duration,
    /// The card's time in sorting.
    pub sort: Duration,
    /// The peer's total.
    pub peer: Option<Duration>,
}

fn wrong(what: &str) -> Fault {
    Fault::internal(format!("{what} is wrong"))
}

const ALL: (usize, Scalar) = (100, Scalar::ZERO);

/// Piece `index` of a random vector, about `live_percent` of whose entries are not `other`.
fn piece(seed: u64, index: usize, count: usize, (live_percent, other): (usize, Scalar)) -> Vec<Scalar> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    rng.set_stream(index as u64);
    // Any words below the modulus are the Montgomery form of some scalar, whose digits span all windows.
    let mut random = || {
        let (l, dice): ([u64; 4], u16) = rng.r#gen();
        let scalar = blst::blst_fr { l: [l[0], l[1], l[2], l[3] >> 2] }.into();
        if usize::from(dice) % 100 < live_percent { scalar } else { other }
    };
    (index * PIECE..count.min((index + 1) * PIECE)).map(|_| random()).collect()
}

impl Rig {
    /// Each replacement is a fatbin whose name starts with its source's and a dot, as in `ntt.wide.fatbin`.
    pub fn open(window: Option<u32>, batch_affine: Option<bool>, replacements: &[&Path]) -> Result<Self> {
        let mut images = kernels::images();
        for path in replacements {
            let source = path.file_prefix().unwrap_or_default();
            let image = images.iter_mut().find(|image| source == image.name);
            let image = image.ok_or_else(|| Error::Input(format!("{} replaces no kernels", path.display())))?;
            image.code = std::fs::read(path).map_err(|error| Error::io(path, "read it", &error))?.into();
        }
        driver::count_cards()?;
        let like = Config::from_env()?.like;
        let config = Config { msm_window: window, batch_affine, like, ..Config::default() };
        let backend = CudaBackend::open(0, 1, &config, &images, Default::default())?;
        let stream = Stream::new(&backend.card, true)?;
        Ok(Self {
            stream,
            backend,
            seed: 0,
            peer: None,
            ones: false,
            distinct: None,
            together: NonZeroU8::MIN,
            space: None,
        })
    }

    /// The card's name.
    pub fn name(&self) -> &str {
        &self.backend.card.name
    }

    /// Writes a new random vector, and sums what `visit` makes of each piece.
    fn fill(
        &mut self,
        to: DevicePtr<Fr>,
        count: usize,
        (live_percent, distinct): (usize, usize),
        visit: impl Fn(usize, &[Scalar]) -> Scalar + Sync,
    ) -> Result<Scalar> {
        self.seed += 1;
        let (seed, ones, channels) = (self.seed, self.ones, &self.backend.channels);
        let send = |index: usize| {
            let mut scalars = piece(seed, index, count, (live_percent, Scalar::from(u64::from(ones))));
            (distinct..scalars.len()).for_each(|place| scalars[place] = scalars[place - distinct]);
            channels.with(|channel| send_scalars(channel, to.after(PIECE * index), &scalars))?;
            Ok(visit(index, &scalars))
        };
        (0..count.div_ceil(PIECE)).into_par_iter().map(send).sum()
    }

    /// Distinct random points, and the seed of their logarithms.
    fn points<G: Curve>(&mut self, scalars: &Buffer, count: usize) -> Result<(Buffer, u64)> {
        let points = self.backend.card.allocate(2 * G::FIELD * count)?;
        self.fill(scalars.at(0), count, (100, PIECE), |_, _| Scalar::ZERO)?;
        let (tables, large) = (&self.backend.tables, count >= PIECE);
        tables.multiply::<G>(&self.stream, scalars.at(0), count, large, Encoding::Native, points.at(0))?;
        self.stream.wait().map(|()| (points, self.seed))
    }

    /// MSMs in G1 or G2 over distinct points, each with new scalars and checked against their logarithms.
    pub fn msm(&mut self, in_g2: bool, count: usize, live_percent: usize, repeats: usize) -> Result<Vec<MsmTime>> {
        match in_g2 {
            false => self.msm_in::<G1>(self.backend.g1(0, false), count, live_percent, repeats),
            true => self.msm_in::<G2>(self.backend.g2, count, live_percent, repeats),
        }
    }

    fn msm_in<G: Curve>(
        &mut self,
        msm: Msm<G>,
        count: usize,
        live_percent: usize,
        repeats: usize,
    ) -> Result<Vec<MsmTime>> {
        let (card, live) = (self.backend.card.clone(), count * live_percent / 100);
        let (vectors, stride) = (usize::from(self.together.get()), vector_bytes(count));
        let size = Size { vectors, count, live };
        let passes = msm.tuning.cut(size, usize::MAX).passes;
        let bytes = passes.iter().map(|(_, pass)| pass.bytes()).fold(msm.tuning.best_bytes(count), usize::max);
        let bytes = bytes.max(if self.distinct.is_some() { 512 * vectors * count } else { 0 });
        let bytes = bytes.min(self.space.unwrap_or(usize::MAX)).max(msm.tuning.least_bytes(count));
        let (values, working) = (card.allocate(vectors * stride)?, card.allocate(bytes)?);
        let (points, logarithms) = self.points::<G>(&values, count)?;
        let mut ledger = Ledger::new(&card)?;
        let scalars = Scalars { may_repeat: self.distinct.is_some(), ..Scalars::variables(values.at(0), None, size) };
        let dot = |index, scalars: &[Scalar]| {
            piece(logarithms, index, count, ALL).iter().zip(scalars).map(|(x, y)| x * y).sum()
        };
        let distinct = self.distinct.unwrap_or(PIECE);
        let once = |_| {
            let fill = |vector| {
                Ok(G::generator() * self.fill(values.at(vector * stride), count, (live_percent, distinct), dot)?)
            };
            let expected = (0..vectors).map(fill).collect::<Result<Vec<_>>>()?;
            let peer = self.peer.as_ref().filter(|_| G::INDEX == 0).map(|peer| {
                let time = |vector: usize| {
                    let (sum, time) =
                        peer.msm(points.at::<u8>(0).address(), values.at::<u8>(vector * stride).address(), count)?;
                    (G::from_jacobian(&sum) == expected[vector]).then_some(time)
                };
                (0..vectors).map(time).sum::<Option<Duration>>().ok_or_else(|| wrong("the peer's MSM"))
            });
            let peer = peer.transpose()?;
            let start = Instant::now();
            let sums = msm.run((&self.stream, &mut ledger), points.at(0), scalars, *working)?;
            let elapsed = start.elapsed();
            let sort = ledger.times()?.iter().filter(|time| time.phase == Phase::Sort).map(|time| time.duration).sum();
            if sums == expected {
                Ok(MsmTime { total: elapsed, sort, peer })
            } else {
                Err(wrong(&format!("an MSM of {count} points")))
            }
        };
        (0..repeats).map(once).collect()
    }

    fn timed(&self, queue: impl FnOnce(&Stream) -> Result<()>) -> Result<Duration> {
        let start = Instant::now();
        queue(&self.stream)?;
        self.stream.wait().map(|()| start.elapsed())
    }

    /// Transforms, each time of new values. A random coefficient of the split is checked against its
    /// definition, and the merge must bring a random value back.
    pub fn ntt(&mut self, size: usize, repeats: usize) -> Result<Vec<NttTime>> {
        let (ntt, buffer) = (Ntt::new(&self.stream, size, false)?, self.backend.card.allocate(32 * size)?);
        let vector = buffer.at(0);
        let once = |_| {
            let place = rand::thread_rng().gen_range(0..size);
            let x = power(root(size, true), reversed(place, size));
            let horner = |index, values: &[Scalar]| {
                values.iter().rfold(Scalar::ZERO, |sum, value| sum * x + value) * power(x, index * PIECE)
            };
            let coefficient = self.fill(vector, size, (100, PIECE), horner)?;
            let read = || -> Result<Scalar> {
                let mut l = [0; 4];
                self.stream.download(&mut l, buffer.at(32 * place)).map(|()| blst::blst_fr { l }.into())
            };
            let peer = self.peer.as_ref().map(|peer| {
                // The forward transform has at -k what the inverse has at k.
                let opposite = reversed((size - reversed(place, size)) % size, size);
                let answer = peer
                    .ntt(vector.address(), size.ilog2(), opposite)
                    .filter(|&(value, _)| value == words(coefficient).0);
                answer.map(|(_, time)| time).ok_or_else(|| wrong("the peer's transform"))
            });
            let (peer, value) = (peer.transpose()?, read()?);
            let split = self.timed(|stream| ntt.split(stream, vector, None, vector))?;
            let split_is_right = read()? == coefficient;
            let merge = self.timed(|stream| ntt.merge(stream, vector))?;
            if !split_is_right || read()? != value * Scalar::from(size as u64) {
                return Err(wrong(&format!("a transform of {size} values")));
            }
            let turn = self.timed(|stream| ntt.turn(stream, vector.into(), [vector; 2], None, Finish::default()))?;
            Ok(NttTime { own: [split, merge, turn], peer })
        };
        (0..repeats).map(once).collect()
    }

    /// The time of two stages of a transform over `size` points, the widest in which a warp shares its twiddles.
    /// One result is checked.
    pub fn group_stages(&mut self, size: usize) -> Result<Duration> {
        let scalars = self.backend.card.allocate(32 * size)?;
        let (points, seed) = self.points::<G1>(&scalars, size)?;
        let mut native = vec![0u64; 12 * size];
        self.stream.download(&mut native, points.at(0))?;
        let mut vector = self.backend.upload_points(bytemuck::cast_slice(&native))?;
        let (half, start) = ((size / 128).max(1), Instant::now());
        vector.two_stages(half, Decimation::Frequency, false)?;
        let time = start.elapsed();
        vector.download(bytemuck::cast_slice_mut(&mut native))?;
        let logarithm = |index: usize| piece(seed, index / PIECE, size, ALL)[index % PIECE];
        let place = rand::thread_rng().gen_range(0..half);
        let [a, b, c, d] = [0, 1, 2, 3].map(|quarter| logarithm(place + quarter * half));
        let expected = (a - c - (b - d) * root(4, false)) * power(root(4 * half, false), 3 * place);
        let expected = (<G1 as group::Group>::generator() * expected).native();
        if native[12 * (place + 3 * half)..][..12] == expected { Ok(time) } else { Err(wrong("a butterfly over G1")) }
    }
}
