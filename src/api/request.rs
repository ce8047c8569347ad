//! What a caller asks an engine for.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bellperson::Circuit;
use blstrs::Scalar;

use crate::config::Config;
use crate::engine::Order;
use crate::engine::policy::priority::Priority;
use crate::error::Result;
use crate::filecoin::{Input, Kind};
use crate::groth16::custom;
use crate::groth16::job::Statement;

/// A proof to be made: a Filecoin [`Input`] of any kind, or the caller's own circuits.
#[derive(derive_more::Debug)]
#[must_use = "a request does nothing until an engine is given it"]
#[debug("Request {{ priority: {priority:?}, id: {label:?}, .. }}")]
pub struct Request {
    subject: Subject,
    priority: Priority,
    label: Option<String>,
    heap_bytes: u64,
    deadline: Option<Instant>,
}

enum Subject {
    Filecoin(Box<Input>),
    /// An error is kept until the request is submitted.
    Circuits(Result<Arc<dyn Statement>>),
}

/// The priority that a kind has unless its caller says otherwise.
pub fn priority_of(kind: Kind) -> Priority {
    match kind {
        Kind::Winning => Priority::Critical,
        Kind::Window => Priority::High,
        Kind::PoRep | Kind::Snap => Priority::Normal,
    }
}

impl From<Input> for Request {
    fn from(input: Input) -> Self {
        Self::of(priority_of(input.kind()), Subject::Filecoin(Box::new(input)))
    }
}

impl Request {
    /// One Groth16 proof for each of `circuits`, with a parameter file as bellperson writes it.
    ///
    /// All must have the constraints that the file was made for. The engine records those once, and knows
    /// them by that file from then on. The result is the proofs in order, 192 bytes each.
    pub fn circuits<C>(circuits: Vec<C>, parameters: impl Into<PathBuf>) -> Self
    where
        C: Circuit<Scalar> + Clone + Send + 'static,
    {
        Self::of(Priority::Normal, Subject::Circuits(custom::statement(circuits, parameters.into())))
    }

    fn of(priority: Priority, subject: Subject) -> Self {
        Self { subject, priority, label: None, heap_bytes: 0, deadline: None }
    }

    /// Counts this many bytes more against the queue's bound. Give what your own circuits hold behind pointers, such
    /// as a `Vec`'s content, which the engine cannot see.
    pub fn heap_bytes(self, heap_bytes: u64) -> Self {
        Self { heap_bytes, ..self }
    }

    /// Ends the call with [`Error::Expired`](crate::Error::Expired) at this time, whether it is then waiting for room
    /// in the queue, queued or running.
    pub fn deadline(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Replaces the priority that the request has by its kind.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Names the job in the timeline and the status. The label need not be unique, and may be untrusted text.
    pub fn id(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// As the metrics name it.
    pub(crate) fn kind(&self) -> &'static str {
        if let Subject::Filecoin(input) = &self.subject { input.kind().name() } else { "custom" }
    }

    pub(crate) fn into_order(self, config: &Config) -> Result<Order> {
        let kind = self.kind();
        let (kept, statement) = match self.subject {
            Subject::Filecoin(input) => (input.kind() == Kind::Winning, input.statement(config)?),
            Subject::Circuits(statement) => (false, statement?),
        };
        let Self { priority, label, heap_bytes, deadline, .. } = self;
        Ok(Order { statement, priority, kind, label, kept, heap_bytes, deadline })
    }
}
