//! `ringprover params list` and `prune`.

use std::fs;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use ringprover::Config;
use ringprover::internal::{self, Item};

use crate::cli::terminal::one_line;
use crate::say;

pub fn list(config: &Config, json: bool) -> Result<()> {
    let items = internal::inventory(config);
    match (json, items.is_empty()) {
        (true, _) => say!("{}", serde_json::to_string_pretty(&items)?),
        (false, true) => say!("{} holds nothing", config.cache_dir.display()),
        (false, false) => items.iter().try_for_each(|item| say!("{}", row(item))),
    }
}

pub fn prune(config: &Config, dry_run: bool) -> Result<()> {
    let unused: Vec<_> = internal::inventory(config).into_iter().filter(|item| !item.in_use).collect();
    // An unset variable or an unmounted disk must not cost every derived key.
    let dir = &config.parameter_dir;
    if !unused.is_empty() && !internal::has_parameters(dir) && !internal::is_test_folder(dir) {
        let dir = dir.display();
        bail!(
            "{dir} has no parameter files, so nothing was removed; point FIL_PROOFS_PARAMETER_CACHE at the parameters"
        );
    }
    for item in &unused {
        if !dry_run {
            let removed = if item.path.is_dir() { fs::remove_dir_all(&item.path) } else { fs::remove_file(&item.path) };
            removed.with_context(|| format!("cannot remove {}", item.path.display()))?;
        }
        say!("{}", row(item))?;
    }
    say!("{} {}", if dry_run { "would free" } else { "freed" }, ByteSize(unused.iter().map(|item| item.bytes).sum()))
}

fn row(item: &Item) -> String {
    let user = item.circuit.as_deref().unwrap_or(if item.in_use { "-" } else { "unused" });
    format!(
        "{:9} {user:14} {:>9}  {}",
        item.kind,
        ByteSize(item.bytes).to_string(),
        one_line(&item.path.to_string_lossy())
    )
}
