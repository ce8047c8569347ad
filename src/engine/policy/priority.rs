//! How soon a job is wanted.

/// A job's place in line. Within one priority, jobs are served in the order of their submission.
///
/// `High` and `Critical` are urgent: they have queue space, a ring slot and threads kept for them, and
/// take the card from a lesser partition of another circuit between its kernel phases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Priority {
    /// Runs when nothing else can.
    Low,
    /// The default for PoRep, SnapDeals and the caller's own circuits.
    #[default]
    Normal,
    /// The default for WindowPoSt.
    High,
    /// The default for WinningPoSt.
    Critical,
}

impl Priority {
    /// The urgent priorities, ascending.
    pub(crate) const URGENT: [Self; 2] = [Self::High, Self::Critical];

    pub(crate) fn is_urgent(self) -> bool {
        self >= Self::High
    }
}
