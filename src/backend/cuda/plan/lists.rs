//! A key's four lists of points, in the order in which they get memory.

use crate::groth16::params::{G1_BYTES, G2_BYTES};

/// H comes first, because every partition reads it, and a batch reads the others once. B is next, so that
/// its long MSMs can run while L and A arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    H,
    B,
    L,
    A,
}

impl List {
    pub const ALL: [Self; 4] = [Self::H, Self::B, Self::L, Self::A];

    pub fn point_bytes(self) -> usize {
        if self == Self::B { G2_BYTES } else { G1_BYTES }
    }
}

/// A number of points for each list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts(pub [usize; 4]);

impl Counts {
    pub fn bytes(self) -> usize {
        List::ALL.iter().map(|&list| self[list] * list.point_bytes()).sum()
    }

    /// The points within the first `bytes` of the lists. A list is cut at a multiple of 64.
    pub fn first(self, mut bytes: usize) -> Self {
        Self(List::ALL.map(|list| {
            let fitting = bytes / list.point_bytes();
            bytes = bytes.saturating_sub(self[list] * list.point_bytes());
            if fitting >= self[list] { self[list] } else { fitting / 64 * 64 }
        }))
    }
}

impl std::ops::Index<List> for Counts {
    type Output = usize;
    fn index(&self, list: List) -> &usize {
        &self.0[list as usize]
    }
}
