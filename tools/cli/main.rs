//! The `ringprover` program.

fn main() {}
