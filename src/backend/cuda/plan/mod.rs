//! How work is laid out on a card. It is pure logic, and is tested in every build.

pub mod budget;
pub mod lists;
pub mod memory;
pub mod msm;
pub mod options;
#[cfg(test)]
mod tests;
pub mod windows;

/// The constants of cuda/shapes.cuh.
pub mod shapes {
    include!(concat!(env!("OUT_DIR"), "/shapes.rs"));
}
