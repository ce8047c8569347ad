//! Groth16 but for its heavy arithmetic, which is the backends': keys on disk, assembling and verifying a proof, and
//! the two traits through which the engine sees any job.

pub mod assemble;
pub mod cache;
pub mod check;
pub mod custom;
pub mod derived;
pub mod domain;
pub mod job;
pub mod params;
pub mod recipe;
pub mod verify;
