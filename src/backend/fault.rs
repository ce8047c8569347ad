//! Why a load or a partition failed, by who is to blame. The engine steers by this, and its callers get an [`Error`].

use crate::error::Error;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// A failure, and what follows from it.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{}", Error::from(self.clone()))]
pub enum Fault {
    /// Nobody wants the result any more.
    Cancelled,
    /// The card or its driver failed. The work is tried again, and the card may be taken out of service.
    Device(String),
    /// The derived key is unusable. The work goes on without it.
    DerivedKey(Error),
    /// The parameter file is. The job fails, and the next one loads the file again.
    Parameters(Error),
    /// A caller's circuit cannot be recorded, or does not fit its key. Only the jobs of that circuit fail.
    Circuit(Error),
    /// Anything else. Only the job fails.
    Job(Error),
}

impl Fault {
    /// A fault of this crate.
    pub fn internal(found: impl Into<String>) -> Self {
        Self::Job(Error::Internal(found.into()))
    }
}

impl std::error::Error for Fault {}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        if error == Error::Cancelled { Self::Cancelled } else { Self::Job(error) }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Cancelled => Self::Cancelled,
            Fault::Device(reason) => Self::Device(reason),
            Fault::DerivedKey(error) | Fault::Parameters(error) | Fault::Circuit(error) | Fault::Job(error) => error,
        }
    }
}
