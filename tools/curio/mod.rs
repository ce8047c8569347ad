//! The front end for Curio, which speaks the gRPC protocol of its `cuzk` daemon, and a client for that.

pub mod config;
pub mod messages;
pub mod remote;
pub mod request;
pub mod service;
