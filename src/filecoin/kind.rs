//! The kinds of proof and the sector sizes, and Filecoin's registered types for them.

use std::str::FromStr;

use filecoin_proofs_api::{RegisteredPoStProof, RegisteredSealProof, RegisteredUpdateProof};

use crate::error::{Error, Result};

/// What a proof is about. Each kind has one circuit for each [`SectorSize`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[non_exhaustive]
#[display("{}", self.name())]
pub enum Kind {
    /// Proof of replication: interactive, synthetic or non-interactive.
    PoRep,
    /// SnapDeals, the update of an empty sector.
    Snap,
    /// WindowPoSt.
    Window,
    /// WinningPoSt.
    Winning,
}

impl Kind {
    /// Every kind.
    pub const ALL: &[Self] = &[Self::PoRep, Self::Snap, Self::Window, Self::Winning];

    /// The name on the command line.
    pub fn name(self) -> &'static str {
        ["porep", "snap", "window", "winning"][self as usize]
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        (Self::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(text)))
            .ok_or_else(|| Error::Input(format!("{text:?} is no kind of proof; use porep, snap, window or winning")))
    }
}

/// A sector size that Filecoin has registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[non_exhaustive]
#[display("{}", self.name())]
pub enum SectorSize {
    /// 2 KiB, for tests.
    KiB2,
    /// 8 MiB, for tests.
    MiB8,
    /// 512 MiB, for tests.
    MiB512,
    /// 32 GiB.
    GiB32,
    /// 64 GiB.
    GiB64,
}

impl SectorSize {
    /// Every size, ascending.
    pub const ALL: &[Self] = &[Self::KiB2, Self::MiB8, Self::MiB512, Self::GiB32, Self::GiB64];

    /// The name on the command line, such as `32GiB`.
    pub fn name(self) -> &'static str {
        ["2KiB", "8MiB", "512MiB", "32GiB", "64GiB"][self as usize]
    }

    /// The size in bytes.
    pub fn bytes(self) -> u64 {
        32 << self.depth()
    }

    /// The size of exactly that many bytes, if there is one.
    pub fn from_bytes(bytes: u64) -> Option<Self> {
        Self::ALL.iter().copied().find(|size| size.bytes() == bytes)
    }

    /// Whether the network seals sectors of this size.
    pub(crate) fn is_real(self) -> bool {
        self >= Self::GiB32
    }

    /// The bits of a node's position.
    pub(super) fn depth(self) -> usize {
        [6, 18, 24, 30, 31][self as usize]
    }

    pub(super) fn nodes(self) -> u64 {
        1 << self.depth()
    }

    /// Each family of registered types lists the five sizes in order.
    pub(crate) fn of_type(number: usize) -> Self {
        Self::ALL[number % Self::ALL.len()]
    }

    pub(super) fn of_depth(depth: usize) -> Option<Self> {
        Self::ALL.iter().copied().find(|size| size.depth() == depth)
    }

    /// The seal types of this size: V1, V1_1, synthetic and non-interactive.
    pub(super) fn seal_types(self) -> [RegisteredSealProof; 4] {
        std::array::from_fn(|family| SEAL_TYPES[5 * family + self as usize])
    }

    /// The current interactive seal type.
    pub(super) fn seal_type(self) -> RegisteredSealProof {
        self.seal_types()[1]
    }

    pub(super) fn update_type(self) -> RegisteredUpdateProof {
        UPDATE_TYPES[self as usize]
    }

    /// The current type of a kind of PoSt.
    pub(super) fn post_type(self, kind: Kind) -> RegisteredPoStProof {
        POST_TYPES[if kind == Kind::Winning { 0 } else { 10 } + self as usize]
    }
}

impl FromStr for SectorSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        (Self::ALL.iter().copied().find(|size| size.name().eq_ignore_ascii_case(text)))
            .ok_or_else(|| Error::Input(format!("{text:?} is no sector size; use 2KiB, 8MiB, 512MiB, 32GiB or 64GiB")))
    }
}

/// One of the twenty circuits, such as `window-32g`. cuzk's name for that, `wpost-32g`, is understood too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{_0}-{}", ["2k", "8m", "512m", "32g", "64g"][*_1 as usize])]
pub struct CircuitId(pub Kind, pub SectorSize);

impl CircuitId {
    /// Every one.
    pub fn all() -> impl Iterator<Item = Self> {
        Kind::ALL.iter().flat_map(|&kind| SectorSize::ALL.iter().map(move |&size| Self(kind, size)))
    }

    /// As cuzk's protocol spells it.
    pub fn for_cuzk(self) -> String {
        self.to_string().replace("window", "wpost")
    }
}

impl FromStr for CircuitId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::all().find(|id| text == id.to_string() || text == id.for_cuzk()).ok_or_else(|| {
            format!("there is no circuit {text:.64}; write porep, snap, window or winning, and -2k, -8m, -512m, -32g or -64g")
        })
    }
}

/// By their numbers on the chain.
#[rustfmt::skip]
pub(super) const SEAL_TYPES: [RegisteredSealProof; 20] = {
    use RegisteredSealProof::*;
    [
        StackedDrg2KiBV1, StackedDrg8MiBV1, StackedDrg512MiBV1, StackedDrg32GiBV1, StackedDrg64GiBV1,
        StackedDrg2KiBV1_1, StackedDrg8MiBV1_1, StackedDrg512MiBV1_1, StackedDrg32GiBV1_1, StackedDrg64GiBV1_1,
        StackedDrg2KiBV1_1_Feat_SyntheticPoRep, StackedDrg8MiBV1_1_Feat_SyntheticPoRep,
        StackedDrg512MiBV1_1_Feat_SyntheticPoRep, StackedDrg32GiBV1_1_Feat_SyntheticPoRep,
        StackedDrg64GiBV1_1_Feat_SyntheticPoRep,
        StackedDrg2KiBV1_2_Feat_NonInteractivePoRep, StackedDrg8MiBV1_2_Feat_NonInteractivePoRep,
        StackedDrg512MiBV1_2_Feat_NonInteractivePoRep, StackedDrg32GiBV1_2_Feat_NonInteractivePoRep,
        StackedDrg64GiBV1_2_Feat_NonInteractivePoRep,
    ]
};

/// By their numbers on the chain.
pub(super) const UPDATE_TYPES: [RegisteredUpdateProof; 5] = {
    use RegisteredUpdateProof::*;
    [StackedDrg2KiBV1, StackedDrg8MiBV1, StackedDrg512MiBV1, StackedDrg32GiBV1, StackedDrg64GiBV1]
};

/// By their numbers on the chain.
#[rustfmt::skip]
pub const POST_TYPES: [RegisteredPoStProof; 15] = {
    use RegisteredPoStProof::*;
    [
        StackedDrgWinning2KiBV1, StackedDrgWinning8MiBV1, StackedDrgWinning512MiBV1, StackedDrgWinning32GiBV1,
        StackedDrgWinning64GiBV1,
        StackedDrgWindow2KiBV1, StackedDrgWindow8MiBV1, StackedDrgWindow512MiBV1, StackedDrgWindow32GiBV1,
        StackedDrgWindow64GiBV1,
        StackedDrgWindow2KiBV1_2, StackedDrgWindow8MiBV1_2, StackedDrgWindow512MiBV1_2, StackedDrgWindow32GiBV1_2,
        StackedDrgWindow64GiBV1_2,
    ]
};

/// The 32 bytes that stand for a miner in proofs: its actor number as a varint, then zeros.
pub fn prover_id(miner: u64) -> [u8; 32] {
    let (mut id, mut rest) = ([0; 32], miner);
    for byte in &mut id {
        *byte = (rest & 0x7f) as u8 | u8::from(rest >= 0x80) << 7;
        rest >>= 7;
    }
    id
}

/// The miner whose prover id this is, if it is one's.
pub fn miner_of(id: &[u8; 32]) -> Option<u64> {
    let miner = id[..10].iter().rev().fold(0, |miner, byte| miner << 7 | u64::from(byte & 0x7f));
    (prover_id(miner) == *id).then_some(miner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn type_numbers_have_the_sizes_that_filecoin_gives_them() {
        let bytes = |number| SectorSize::of_type(number).bytes();
        for (number, seal) in SEAL_TYPES.into_iter().enumerate() {
            assert_eq!((seal as usize, seal.sector_size().0), (number, bytes(number)));
            assert_eq!(seal.as_v1_config().porep_id[0] as usize, number);
        }
        for (number, post) in POST_TYPES.into_iter().enumerate() {
            assert_eq!((post as usize, post.sector_size().0), (number, bytes(number)));
        }
        for (number, update) in UPDATE_TYPES.into_iter().enumerate() {
            assert_eq!((update as usize, update.sector_size().0), (number, bytes(number)));
        }
    }

    #[test]
    fn names_are_read_in_any_case() {
        assert_eq!("32gib".parse(), Ok(SectorSize::GiB32));
        assert_eq!("PoRep".parse(), Ok(Kind::PoRep));
        assert!("32GB".parse::<SectorSize>().is_err() && "post".parse::<Kind>().is_err());
    }

    #[test]
    fn a_prover_id_is_a_varint() {
        assert_eq!(prover_id(1000)[..3], [0xe8, 0x07, 0]);
        assert_eq!(prover_id(127)[..2], [0x7f, 0]);
        assert_eq!(prover_id(u64::MAX)[8..11], [0xff, 1, 0]);
    }
}
