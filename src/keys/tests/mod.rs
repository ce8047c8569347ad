//! Parameter folders and caches, as accidents leave them.

mod check;
mod kills;
