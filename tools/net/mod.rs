//! Sockets, HTTP and gRPC on blocking threads. Nothing here knows of proofs.

pub mod connection;
pub mod grpc;
mod http2;
pub mod limits;
pub mod listen;
pub mod poll;
pub mod scrape;
pub mod server;
