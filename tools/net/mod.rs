//! Sockets, HTTP and gRPC on blocking threads. Nothing here knows of proofs.

pub mod client;
pub mod connection;
pub mod grpc;
mod handover;
pub mod http;
mod http2;
mod incoming;
pub mod limits;
pub mod listen;
pub mod poll;
pub mod server;
