//! What can be wrong with the parameter files and the cache. `doctor` and the daemon's start both ask here.

use std::io::ErrorKind;
use std::path::Path;

use super::survey::Finding;
use crate::config::{Config, crates};
use crate::engine::wide;
use crate::error::Error;
use crate::filecoin::kind::CircuitId;
use crate::filecoin::{self, Kind, SectorSize};
use crate::groth16::cache::load_or_compile;
use crate::groth16::derived::{self, DerivedFile};
use crate::groth16::job::CircuitSource;
use crate::keys::check::{self, Condition, check_parameters};
use crate::keys::commands::refused_keys;
use crate::keys::inventory::{has_parameters, inventory};
use crate::numa::pin::process_cpus;
use crate::sys::progress::silent;

/// Each problem, with its remedy.
pub fn of_files(config: &Config) -> Vec<Finding> {
    let dir = &config.parameter_dir;
    let mut findings: Vec<_> =
        config.unknown.iter().map(|name| Finding::of(name, "correct its name, or unset it")).collect();
    if let Err(error) = crates::require_usable() {
        findings.push(Finding::of(error, "Filecoin's own programs will not start with it"));
    }
    if std::fs::read_dir(dir).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
        findings.push(unreadable(dir));
    } else if !has_parameters(dir) {
        let remedy = "point FIL_PROOFS_PARAMETER_CACHE at their folder, or run `ringprover params fetch KIND SIZE`";
        findings.push(Finding::stopping(format!("there is no parameter file in {}", dir.display()), remedy));
    }
    let refused = refused_keys(config);
    findings.extend(refused.iter().map(|refusal| Finding::stopping(refusal, "replace it with the published file")));
    let cpus = config.cpu_mask().unwrap_or_else(|_| process_cpus());
    let examine = || {
        let (files, derived) =
            (check_parameters(dir, false, &silent).unwrap_or_default(), DerivedKeys::in_cache(config));
        files.iter().flat_map(|file| of_parameter_file(config, file, &refused, &derived)).collect()
    };
    findings.extend(
        wide(&cpus, examine).unwrap_or_else(|why| vec![Finding::stopping(why, "raise the limit on processes")]),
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

fn unreadable(path: &Path) -> Finding {
    Finding::stopping(format!("this user may not read {}", path.display()), "change its mode or its group")
}

fn of_parameter_file(config: &Config, file: &check::Finding, refused: &[Error], derived: &DerivedKeys) -> Vec<Finding> {
    let path = file.path.display();
    match &file.condition {
        Condition::Damaged(problem) => {
            let circuit = file.circuit.map_or("KIND SIZE".to_owned(), |(kind, size)| format!("{kind} {size}"));
            let remedy = format!("run `ringprover params fetch {circuit}`");
            return vec![Finding::stopping(format!("{path}: {problem}"), &remedy)];
        }
        Condition::Unreadable => return vec![unreadable(&file.path)],
        _ => {}
    }
    let Some((kind, size)) = file.circuit.filter(|_| file.path.extension().is_some_and(|it| it == "params")) else {
        return Vec::new();
    };
    let is_refused = refused.iter().any(|error| matches!(error, Error::Parameters { path, .. } if *path == file.path));
    let test_key = (file.condition == Condition::Unpublished && !is_refused).then(|| {
        let problem = format!("{path} is a test key, whose proofs the network rejects");
        Finding::of(problem, "for real sectors, use the published file")
    });
    test_key.into_iter().chain(of_derived_key(config, (kind, size), derived)).collect()
}

/// The names of the circuits for which the cache has a file that would be their derived key.
pub(super) struct DerivedKeys(Vec<String>);

impl DerivedKeys {
    pub fn in_cache(config: &Config) -> Self {
        let keys = inventory(config).into_iter().filter(|item| config.derived_keys && item.kind == "derived");
        Self(keys.filter_map(|item| item.circuit).collect())
    }

    pub fn has(&self, source: &dyn CircuitSource) -> bool {
        self.0.contains(&source.name())
    }
}

fn of_derived_key(config: &Config, (kind, size): (Kind, SectorSize), derived: &DerivedKeys) -> Option<Finding> {
    let source = filecoin::circuit(kind, size, &config.parameter_dir);
    if !derived.has(&*source) {
        return missing_key(config, kind, size);
    }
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
    let problem = format!("{} has no derived key, so its proofs take {cost}", CircuitId(kind, size));
    let remedy = format!(
        "run `RINGPROVER_CACHE={cache} FIL_PROOFS_PARAMETER_CACHE={dir} ringprover params derive {kind} {size}`"
    );
    config.derived_keys.then(|| Finding::of(problem, &remedy))
}
