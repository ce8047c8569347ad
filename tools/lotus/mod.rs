//! The front end for Lotus: a worker that joins a miner, over JSON-RPC in both directions.

pub mod miner;
mod post;
mod sealing;
mod store;
mod wire;
pub mod worker;
