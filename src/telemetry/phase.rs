//! The names under which time is accounted.

/// One step in proving a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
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
        self.into()
    }

    /// Whether the phase is a backend's arithmetic, which runs under the interlock.
    pub fn is_kernel(self) -> bool {
        !matches!(self, Self::Upload | Self::Stream | Self::Assemble | Self::Verify)
    }
}
