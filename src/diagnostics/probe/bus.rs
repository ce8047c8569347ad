//! Uploads, writers and a neighbour on one node's memory bus, without any proving.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::crowd::{Crowd, Neighbour, table};
use super::effect::median;
use crate::backend::contract::Backend;
use crate::config::Bandwidth;
use crate::engine::sync::throttle::Throttle;
use crate::error::Result;

use crate::numa::pin::pin;
use crate::numa::topology::{Node, node_of_pci_device};
use crate::sys::region::Region;
use crate::sys::traffic::Sweep;

const UPLOAD_WORDS: usize = 32 << 20;
/// For the writers, and again for the neighbour. It must be well above any cache.
const CROWD_WORDS: usize = 128 << 20;
/// The pause after an upload, in units of its time. A card spends most of its time on kernels.
const PAUSE: u32 = 7;

/// The memory and CPUs of the node nearest to a card.
pub struct Bus {
    card: Option<Arc<dyn Backend>>,
    /// The CPUs for writers and the neighbour. The node's last one is left for the uploads.
    pub cpus: Vec<usize>,
    uploader: usize,
    /// What the node writes with all those CPUs, in bytes a second.
    pub write_rate: f64,
    _registration: Box<dyn Send + Sync>,
    upload: Arc<Region>,
    written: Arc<Region>,
    neighbours: Arc<Region>,
}

/// What a [`Bus`] did, in bytes a second.
#[derive(Clone, Copy, Debug)]
pub struct BusFigures {
    /// The median upload. `None` without a card.
    pub upload: Option<f64>,
    /// All writers together.
    pub writers: f64,
}

impl Bus {
    /// Takes 2.25 GiB on the backend's node, which must be one of `nodes` or else is taken to be the first.
    pub fn new(backend: Arc<dyn Backend>, nodes: &[Node]) -> Result<Self> {
        let info = backend.info();
        let near = info.pci_address.as_deref().and_then(node_of_pci_device);
        let node = nodes.iter().find(|node| Some(node.id) == near).unwrap_or(&nodes[0]);
        let threads: Vec<_> = node.cpus().into_iter().map(|cpu| vec![cpu]).collect();
        let region = |words| table(words, node);
        let (upload, written, neighbours) = (region(UPLOAD_WORDS)?, region(CROWD_WORDS)?, region(CROWD_WORDS)?);
        let write_rate = 8.0 * CROWD_WORDS as f64 / Sweep::Write.across(written.words(), &threads).as_secs_f64();
        let (mut cpus, card) = (node.cpus(), info.ordinal.map(|_| backend.clone()));
        let uploader = cpus[cpus.len() - 1];
        cpus.truncate((cpus.len() - usize::from(card.is_some())).max(1));
        let _registration = backend.register(&upload)?;
        Ok(Self { card, cpus, uploader, write_rate, _registration, upload, written, neighbours })
    }

    /// Uploads for a while, beside `writers` threads under a governor and a neighbour, on the last CPUs, that obeys none.
    /// The writers do nothing but write, so they are far heavier than any witness generator.
    pub fn run(
        &self,
        writers: usize,
        (kind, threads): (Neighbour, usize),
        bandwidth: Bandwidth,
        time: Duration,
    ) -> Result<BusFigures> {
        let throttle = Arc::new(Throttle::new(bandwidth));
        throttle.governor().measure(self.write_rate);
        let _neighbour = Crowd::of(kind, &self.neighbours, &self.cpus[self.cpus.len().saturating_sub(threads)..]);
        let writers = Crowd::sweeping(
            Sweep::Write,
            &self.written,
            &self.cpus[..writers.min(self.cpus.len())],
            Some(throttle.clone()),
        );
        let upload = match &self.card {
            Some(card) => Some(std::thread::scope(|scope| {
                scope.spawn(|| self.uploads(&**card, &throttle, time)).join().expect("uploading does not panic")
            })?),
            None => {
                sleep(time);
                None
            }
        };
        Ok(BusFigures { upload, writers: writers.rate() })
    }

    fn uploads(&self, card: &dyn Backend, throttle: &Throttle, time: Duration) -> Result<f64> {
        let _ = pin(&[self.uploader]);
        let (start, bytes, mut rates) = (Instant::now(), 8 * UPLOAD_WORDS as u64, Vec::new());
        while start.elapsed() < time || rates.is_empty() {
            let (took, _) = throttle.upload(bytes, || card.upload_probe(self.upload.words()))?;
            rates.push(bytes as f64 / took.as_secs_f64());
            sleep(PAUSE * took);
        }
        Ok(median(&rates))
    }
}
