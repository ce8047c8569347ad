//! The public API, where requests for Filecoin's proofs meet the engine.

pub mod compat;
pub mod derive;
pub mod engine;
pub mod request;
