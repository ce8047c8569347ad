//! The messages, generated from the files in `proto/`.

include!(concat!(env!("OUT_DIR"), "/cuzk.v1.rs"));
include!(concat!(env!("OUT_DIR"), "/grpc.health.v1.rs"));
