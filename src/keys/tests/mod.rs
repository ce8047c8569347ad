//! Parameter folders and caches, as accidents leave them.

mod check;
mod import;
mod kills;
