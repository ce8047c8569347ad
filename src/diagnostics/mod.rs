//! What tests and measures the prover. Only the program and the tests build it.

mod example;
pub mod faulty;
#[cfg(test)]
pub mod fuzz;
pub mod internal;
pub mod probe;
pub mod self_test;
pub mod suite;
#[cfg(test)]
pub mod testing;
pub mod toy;
