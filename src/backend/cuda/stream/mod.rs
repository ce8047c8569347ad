//! How points get from their files to the kernels: once at the load, or chunk by chunk in each proof.

pub mod courier;
pub mod files;
pub mod load;
pub mod store;
pub mod supply;
pub mod unload;
