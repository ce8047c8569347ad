//! Who may use a slot, the memory bus and a card, and when. Nothing here knows of proofs.

pub mod bell;
pub mod governor;
pub mod interlock;
mod locks;
pub mod ring;
pub mod threads;
pub mod throttle;
