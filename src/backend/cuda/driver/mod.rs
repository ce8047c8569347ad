//! The CUDA driver, behind types that own what they name.
//!
//! Every copy has finished when its call returns, and kernels reach device memory alone. So a wrong
//! address can fail the card, but cannot touch the host's memory.

mod calls;
mod card;
mod memory;
mod stream;
pub mod transfer;

pub use self::card::{Card, Image, check_version, count_cards};
pub use self::memory::{Buffer, DevicePtr, Pinned, Space, host_memory};
pub use self::stream::{Event, Grid, Stream, narrow};
