//! The front end for Curio, which speaks the gRPC protocol of its `cuzk` daemon.

pub mod messages;
pub mod service;
