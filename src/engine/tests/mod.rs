//! The engine with real proofs of toy circuits, on fake cards that stall, fail and panic on cue.

mod batches;
mod custom;
mod damage;
mod fake;
mod faults;
mod flow;
mod host;
mod kinds;
mod parameters;
mod placement;
mod rig;
mod rows;
mod unloading;
mod urgency;
mod waits;
