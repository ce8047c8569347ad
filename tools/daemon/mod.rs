//! `ringprover serve`: Curio's proving protocol over gRPC, on blocking threads.

mod connection;
mod grpc;
mod http2;
mod limits;
mod listen;
mod messages;
mod poll;
mod scrape;
mod server;
