//! A packed witness on the card.

use std::sync::atomic::Ordering::Relaxed;

use super::subset::ranks;
use crate::backend::cuda::driver::{Buffer, Stream, narrow};
use crate::backend::cuda::kernels;
use crate::backend::cuda::plan::tables::witness_offsets;
use crate::backend::fault::Result;
use crate::r1cs::witness::{Layout, Witness};

/// Room for one witness.
pub struct Room {
    _buffer: Buffer,
    pub witness: kernels::Witness,
    ranks: Vec<u32>,
}

impl Room {
    pub fn new(stream: &Stream, layout: Layout) -> Result<Self> {
        let [planes, ranks, bytes] = witness_offsets(layout);
        let buffer = stream.card().allocate(bytes)?;
        let witness = kernels::Witness {
            planes: buffer.at(planes),
            ranks: buffer.at(ranks),
            values: buffer.at(0),
            stored: 0,
            period: 0,
        };
        Ok(Self { _buffer: buffer, witness, ranks: Vec::new() })
    }

    /// Ranks the values, which saves the card a scan.
    pub fn prepare(&mut self, witness: Witness) {
        self.witness.stored = narrow(witness.value_words().len() / 4);
        self.witness.period = narrow(witness.padding().values);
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
