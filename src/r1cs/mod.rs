//! Rank-1 constraint systems: three matrices A, B and C, and a witness w with (A·w) ∘ (B·w) = C·w.
//!
//! Filecoin's have 130 million rows, so both are kept compactly: the matrices as blocks that repeat, and the witness as
//! bits wherever it is bits. Nothing here knows of keys or proofs.

pub mod compile;
pub mod compiled;
pub mod encoding;
pub mod linear;
pub mod offsets;
pub mod piece;
mod record;
pub mod satisfy;
pub mod synth;
pub mod witness;
