//! What can be wrong with the parameter files and the cache. `doctor` and the daemon's start both ask here.

use std::path::Path;

use super::survey::Finding;
use crate::config::{Config, crates};
use crate::engine::wide;
use crate::filecoin::{self, Kind, SectorSize};
use crate::groth16::cache::load_or_compile;
use crate::groth16::derived::{self, DerivedFile};
use crate::keys::inventory::{inventory, parameter_files_in};
use crate::keys::{Condition, check_parameters, refused_keys};
use crate::numa::pin::process_cpus;
use crate::sys::progress::silent;

/// Each problem, with its remedy.
pub fn of_files(config: &Config) -> Vec<Finding> {
    let dir = &config.parameter_dir;
    let mut findings: Vec<_> =
        config.unknown.iter().map(|name| Finding::of(name, "correct its name, or unset it")).collect();
    findings.extend(
        crates::require_usable()
            .err()
            .map(|error| Finding::of(error.to_string(), "Filecoin's own programs will not start with it")),
    );
    if parameter_files_in(dir).is_empty() {
        let remedy = "point FIL_PROOFS_PARAMETER_CACHE at their folder, or run `ringprover params fetch`";
        findings.push(Finding::stopping(format!("there is no parameter file in {}", dir.display()), remedy));
    }
    let refused = refused_keys(config);
    findings.extend(
        refused.iter().map(|refusal| Finding::stopping(refusal.to_string(), "replace it with the published file")),
    );
    let cpus = config.cpu_mask().unwrap_or_else(|_| process_cpus());
    let examine = || {
        check_parameters(dir, false, &silent)
            .unwrap_or_default()
            .into_iter()
            .flat_map(|file| {
                let (path, circuit) = (
                    file.path.display(),
                    file.circuit.filter(|_| file.path.extension().is_some_and(|it| it == "params")),
                );
                let own = match &file.condition {
                    Condition::Damaged(problem) => {
                        return vec![Finding::stopping(format!("{path}: {problem}"), "run `ringprover params fetch`")];
                    }
                    Condition::Unpublished
                        if circuit.is_some()
                            && !refused.iter().any(|it| it.to_string().contains(&path.to_string())) =>
                    {
                        Some(Finding::of(
                            format!("{path} is a test key, whose proofs the network rejects"),
                            "for real sectors, use the published file",
                        ))
                    }
                    _ => None,
                };
                own.into_iter().chain(circuit.and_then(|(kind, size)| of_derived_key(config, kind, size))).collect()
            })
            .collect::<Vec<_>>()
    };
    findings.extend(
        wide(&cpus, examine)
            .unwrap_or_else(|error| vec![Finding::stopping(error.to_string(), "raise the limit on processes")]),
    );

    let existing = config.cache_dir.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    if let Err(error) = tempfile::tempfile_in(existing) {
        let cache = config.cache_dir.display();
        let problem =
            format!("the cache {cache} cannot be written ({error}), so each start compiles its circuits again");
        findings.push(Finding::of(problem, "set RINGPROVER_CACHE to a writable folder"));
    }
    findings
}

/// Whether the cache has a file that would be a circuit's derived key.
pub(super) fn has_derived_key(config: &Config, kind: Kind, size: SectorSize) -> bool {
    let name = filecoin::circuit(kind, size, &config.parameter_dir).name();
    config.derived_keys
        && inventory(config).iter().any(|item| item.kind == "derived" && item.circuit.as_ref() == Some(&name))
}

fn of_derived_key(config: &Config, kind: Kind, size: SectorSize) -> Option<Finding> {
    if !has_derived_key(config, kind, size) {
        return missing_key(config, kind, size);
    }
    let source = filecoin::circuit(kind, size, &config.parameter_dir);
    let (parameters, circuit) = (source.open().ok()?, load_or_compile(&config.cache_dir, &*source, &silent).ok()?);
    let error =
        DerivedFile::open(&derived::path(&config.cache_dir, &parameters, &circuit), &parameters, &circuit).err()?;
    missing_key(config, kind, size)
        .map(|missing| Finding { problem: format!("{error}, since {}", missing.problem), ..missing })
}

/// What the lack of a derived key costs, and the command that makes one for this cache. `None` if they are turned off.
pub fn missing_key(config: &Config, kind: Kind, size: SectorSize) -> Option<Finding> {
    let cost = if matches!(kind, Kind::PoRep | Kind::Snap) { "about 40% longer" } else { "a little longer" };
    let [cache, dir] = [&config.cache_dir, &config.parameter_dir]
        .map(|path| shlex::try_quote(&path.to_string_lossy()).map(String::from).unwrap_or_default());
    let problem = format!("{kind}-{} has no derived key, so its proofs take {cost}", size.short_name());
    let remedy = format!(
        "run `RINGPROVER_CACHE={cache} FIL_PROOFS_PARAMETER_CACHE={dir} ringprover params derive {kind} {size}`"
    );
    config.derived_keys.then(|| Finding::of(problem, &remedy))
}
