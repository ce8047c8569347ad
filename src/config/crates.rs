//! The settings of Filecoin's crates: `FIL_PROOFS_` variables, over a file in the working folder.
//!
//! The crates read them once, and panic if any cannot be used. These are the same sources, read without a panic.

use std::path::PathBuf;

use config::{Environment, File, Map};
use storage_proofs_core::settings::Settings;

use crate::error::{Error, Result};

const PREFIX: &str = "FIL_PROOFS";
const FILE: &str = "./rust-fil-proofs.config.toml";

/// The file, under these variables.
fn read(variables: Map<String, String>) -> Result<config::Config, config::ConfigError> {
    let (file, variables) =
        (File::with_name(FILE).required(false), Environment::with_prefix(PREFIX).source(Some(variables)));
    config::Config::builder().add_source(file).add_source(variables).build()
}

fn refusal(variable: &str, error: impl std::fmt::Display) -> Error {
    let problem =
        format!("Filecoin's crates cannot use it ({}); correct it, or remove it", error.to_string().escape_debug());
    Error::config(variable.escape_debug(), problem)
}

/// One of them. A blank variable counts as unset.
fn get<T: serde::de::DeserializeOwned>(key: &str) -> Result<Option<T>> {
    let name = format!("{PREFIX}_{}", key.to_uppercase());
    let value = std::env::var(&name).ok().filter(|value| !value.is_empty());
    let source = if value.is_some() { name.as_str() } else { FILE };
    match read(value.iter().map(|value| (name.clone(), value.clone())).collect())
        .map_err(|error| refusal(FILE, error))?
        .get(key)
    {
        Err(config::ConfigError::NotFound(_)) => Ok(None),
        found => found.map(Some).map_err(|error| refusal(source, error)),
    }
}

/// The folder of the parameters, if they name one.
pub fn parameter_dir() -> Result<Option<PathBuf>> {
    get("parameter_cache")
}

/// Whether only published keys may be used, at every size.
pub fn require_published_keys() -> Result<bool> {
    Ok(get("verify_production_params")?.unwrap_or(false))
}

/// Fails where the crates would panic. It must come before any call of theirs that looks at their settings.
pub fn require_usable() -> Result<()> {
    let usable = |variables| read(variables)?.try_deserialize::<Settings>();
    let mut theirs = Map::new();
    for (name, value) in std::env::vars_os() {
        let (Some(text), Some(value)) = (name.to_str(), value.to_str()) else {
            return Err(refusal(&name.to_string_lossy(), "it is not UTF-8"));
        };
        theirs.extend(text.to_uppercase().starts_with(PREFIX).then(|| (text.to_owned(), value.to_owned())));
    }
    let Err(error) = usable(theirs.clone()) else { return Ok(()) };
    let is_culprit = |name: &&String| usable([((*name).clone(), theirs[*name].clone())].into()).is_err();
    let culprit = usable(Map::new()).ok().and_then(|_| theirs.keys().find(is_culprit));
    Err(refusal(culprit.map_or(FILE, String::as_str), error))
}
