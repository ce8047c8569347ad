#![doc = include_str!("api/guide.md")]
// What only the program calls in the shared modules.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod api;
mod backend;
mod config;
#[cfg(any(test, feature = "cli"))]
mod diagnostics;
mod engine;
mod error;
mod ffi;
pub mod filecoin;
mod groth16;
mod keys;
#[path = "../numa/mod.rs"]
mod numa;
mod r1cs;
mod sys;
mod telemetry;

pub use api::compat;
pub use api::derive::derive_key;
pub use api::engine::Engine;
pub use api::request::Request;
pub use config::{BackendKind, Bandwidth, Config, Origin, Setting, TimelineSink, WitnessSource};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use diagnostics::internal;
pub use engine::Job;
pub use engine::policy::priority::Priority;
pub use error::{Error, Result};
pub use sys::progress::Report;
pub use telemetry::outcome::{Interval, Loading, Progress, Proof, Timings};
pub use telemetry::phase::Phase;
pub use telemetry::status::{CircuitStatus, DeviceStatus, JobStatus, QueueStatus, Status};
pub use telemetry::timeline::{Event, Subscription};
pub use {bellperson, blstrs};
