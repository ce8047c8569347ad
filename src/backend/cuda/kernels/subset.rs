//! A set of a circuit's variables, numbered in order: those that have a point in a list, or some of them.

use std::ops::Range;

use crate::backend::cuda::driver::{Buffer, DevicePtr, Stream, narrow};
use crate::backend::cuda::plan::tables::subset_bytes;
use crate::backend::fault::Result;

/// For each word of a bitmap, the number of set bits before it.
pub fn ranks(words: impl Iterator<Item = u64>) -> impl Iterator<Item = u32> {
    words.scan(0, |rank, word| Some(std::mem::replace(rank, *rank + word.count_ones())))
}

pub struct Subset {
    pub bits: Vec<u64>,
    ranks: Vec<u32>,
}

impl Subset {
    pub fn new(bits: Vec<u64>) -> Self {
        Self { ranks: ranks(bits.iter().copied()).collect(), bits }
    }

    /// The number of members below a variable, which may be one past the last.
    pub fn rank(&self, variable: usize) -> usize {
        let word = (variable / 64).min(self.bits.len() - 1);
        let above = self.bits[word].checked_shr((variable - 64 * word) as u32).unwrap_or(0);
        (self.ranks[word] + self.bits[word].count_ones() - above.count_ones()) as usize
    }

    /// The variables from the first to the last of some members.
    pub fn span(&self, members: &Range<usize>) -> Range<usize> {
        let variable = |member: usize| {
            let word = self.ranks.partition_point(|&rank| rank as usize <= member) - 1;
            let rest = (self.ranks[word] as usize..member).fold(self.bits[word], |bits, _| bits & (bits - 1));
            64 * word + rest.trailing_zeros() as usize
        };
        variable(members.start)..variable(members.end - 1) + 1
    }

    pub fn upload(&self, stream: &Stream, to: DevicePtr<u64>) -> Result<()> {
        stream.upload(to, &self.bits)?;
        stream.upload(to.after(self.bits.len()).cast(), &self.ranks)
    }

    /// Some variables, for a kernel. `at` is where the subset was uploaded.
    pub fn view(&self, at: DevicePtr<u64>, variables: &Range<usize>) -> super::Subset {
        let [first, end, first_rank] = [variables.start, variables.end, self.rank(variables.start)].map(narrow);
        super::Subset { bits: at, ranks: at.after(self.bits.len()).cast(), first, end, first_rank }
    }
}

/// The variables that have a point in a list, here and on the card.
pub struct Present {
    pub subset: Subset,
    on_card: Buffer,
}

impl Present {
    pub fn new(stream: &Stream, subset: Subset) -> Result<Self> {
        let on_card = stream.card().allocate(subset_bytes(64 * subset.bits.len()))?;
        subset.upload(stream, on_card.at(0)).map(|()| Self { subset, on_card })
    }

    pub fn view(&self, variables: &Range<usize>) -> super::Subset {
        self.subset.view(self.on_card.at(0), variables)
    }
}
