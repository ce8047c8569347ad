//! The names under which time is accounted.

/// One step in proving a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Copying the packed witness to the card.
    Upload,
    /// Evaluating the rows of matrices A and B.
    Rows,
    /// The transforms that give the scalars of H.
    Ntt,
    /// Sorting the digits of H's scalars into buckets.
    Sort,
    /// The additions of the H MSM.
    MsmH,
    /// The points of L whose scalar is a set bit.
    BitsL,
    /// The points of A whose scalar is a set bit.
    BitsA,
    /// The points of B whose scalar is a set bit.
    BitsB,
    /// The points of L with full-size scalars.
    MsmL,
    /// The points of A with full-size scalars.
    MsmA,
    /// The points of B with full-size scalars.
    MsmB,
    /// The card has no kernel to run, because streamed points or a vector are crossing the bus.
    Stream,
    /// Joining the sums into a blinded proof.
    Assemble,
    /// The pairing check.
    Verify,
}

impl Phase {
    /// The name in logs, metrics and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Upload => "upload",
            Self::Rows => "rows",
            Self::Ntt => "ntt",
            Self::Sort => "sort",
            Self::MsmH => "msm_h",
            Self::BitsL => "bits_l",
            Self::BitsA => "bits_a",
            Self::BitsB => "bits_b",
            Self::MsmL => "msm_l",
            Self::MsmA => "msm_a",
            Self::MsmB => "msm_b",
            Self::Stream => "stream",
            Self::Assemble => "assemble",
            Self::Verify => "verify",
        }
    }

    /// Whether the phase is a backend's arithmetic, which runs under the interlock.
    pub fn is_kernel(self) -> bool {
        !matches!(self, Self::Upload | Self::Stream | Self::Assemble | Self::Verify)
    }
}
