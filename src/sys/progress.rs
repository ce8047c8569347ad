//! How long one-time work reports on itself.

/// Called with a stage's name, the units done and the units in all, or 0 while that is unknown.
/// Any thread may call it.
pub type Report<'a> = &'a (dyn Fn(&str, u64, u64) + Sync);

/// The [`Report`] of a caller who is not watching.
pub(crate) fn silent(_stage: &str, _done: u64, _total: u64) {}
