//! A Groth16 prover for Filecoin.

mod admin;
mod api;
mod backend;
mod circuit;
pub mod compat;
mod config;
mod derive;
mod engine;
mod error;
mod ffi;
pub mod filecoin;
mod files;
mod flow;
#[cfg(test)]
mod fuzz;
mod groth16;
#[doc(hidden)]
pub mod internal;
mod memory;
mod metrics;
#[path = "../numa/mod.rs"]
mod numa;
mod outcome;
mod phase;
mod priority;
mod probe;
mod progress;
mod request;
mod setup;
mod status;
mod sync;
#[cfg(test)]
mod testing;
mod text;
mod timeline;

pub use api::{Engine, Job};
pub use config::{BackendKind, Bandwidth, Config, Origin, Setting, TimelineSink, WitnessSource};
pub use error::{Error, Result};
pub use outcome::{Interval, Loading, Progress, Proof, Timings};
pub use phase::Phase;
pub use priority::Priority;
pub use progress::Report;
pub use request::Request;
pub use status::{CircuitStatus, DeviceStatus, QueueStatus, Status};
pub use timeline::{Event, Subscription};
