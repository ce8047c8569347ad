//! Filecoin's proofs: their inputs, Filecoin's own verifier, and samples.

mod document;
mod faults;
mod gadgets;
mod input;
pub(crate) mod kind;
#[cfg(any(test, feature = "cli"))]
pub(crate) mod measure;
mod porep;
mod post;
pub(crate) mod published;
mod request;
pub(crate) mod sample;
pub(crate) mod sizes;
mod snap;
pub(crate) mod source;
mod spelling;
mod statement;
mod stock;
#[cfg(test)]
mod tests;
mod vanilla;
mod verify;
mod wire;

pub use input::Input;
pub(crate) use kind::POST_TYPES;
pub use kind::{Kind, SectorSize, prover_id};
pub(crate) use porep::aggregate::write_test_key as write_test_aggregation_key;
pub(crate) use porep::aggregate::{Aggregator, key_path as aggregation_key_path};
pub use request::SubmitRequest;
pub use sample::sample;
pub(crate) use source::{circuit, layout, parameter_files};
pub(crate) use verify::verify_allowing;
pub use verify::{verify, verify_with};
