//! A packed witness on the card.

use std::sync::atomic::Ordering::Relaxed;

use super::subset::ranks;
use crate::backend::cuda::driver::{Buffer, Stream};
use crate::backend::cuda::kernels;
use crate::backend::fault::Result;
use crate::r1cs::witness::{Layout, Witness};

/// Room for one witness.
pub struct Room {
    _buffer: Buffer,
    pub witness: kernels::Witness,
    ranks: Vec<u32>,
}

impl Room {
    fn offsets(layout: Layout) -> [usize; 3] {
        let (words, planes) = (layout.variables().div_ceil(64), 32 * layout.max_values);
        [planes, planes + 16 * words, planes + 20 * words]
    }

    pub fn bytes(layout: Layout) -> usize {
        Self::offsets(layout)[2]
    }

    pub fn new(stream: &Stream, layout: Layout) -> Result<Self> {
        let [planes, ranks, bytes] = Self::offsets(layout);
        let buffer = stream.card().allocate(bytes)?;
        let witness = kernels::Witness { planes: buffer.at(planes), ranks: buffer.at(ranks), values: buffer.at(0) };
        Ok(Self { _buffer: buffer, witness, ranks: Vec::new() })
    }

    /// Ranks the values, which saves the card a scan.
    pub fn prepare(&mut self, witness: Witness) {
        self.ranks.clear();
        self.ranks.extend(ranks(witness.planes().chunks_exact(2).map(|pair| pair[1].load(Relaxed))));
    }

    /// Copies the witness that was last prepared.
    pub fn upload(&self, stream: &Stream, witness: Witness) -> Result<()> {
        stream.upload_words(self.witness.planes.cast(), witness.planes())?;
        stream.upload_words(self.witness.values.cast(), witness.value_words())?;
        stream.upload(self.witness.ranks, &self.ranks)
    }
}
