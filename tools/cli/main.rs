//! The `ringprover` program.

#[path = "../daemon/mod.rs"]
mod daemon;

fn main() {}
