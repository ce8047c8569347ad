//! Test parameters and samples for the tests, and for the examples in the crate's docs.

use std::fs::{self, File};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::config::Config;
use crate::filecoin::{self, Kind, SectorSize};
use crate::keys::commands::make_test_parameters;
use crate::sys::progress::silent;

/// Makes a kind's 2 KiB test parameters in the settings' folder, once for all the processes that share it.
pub fn share_test_parameters(config: &Config, kind: Kind) -> anyhow::Result<()> {
    let (dir, size) = (&config.parameter_dir, SectorSize::KiB2);
    fs::create_dir_all(dir)?;
    let (lock, done) = (File::create(dir.join(format!("{kind}.lock")))?, dir.join(format!("{kind}.done")));
    lock.lock()?;
    if !done.exists() {
        // A run that was interrupted may have left some.
        filecoin::parameter_files(kind, size, dir).into_iter().for_each(|file| _ = fs::remove_file(file));
        make_test_parameters(config, (kind, size), dir, false, &silent)?;
        File::create(done)?;
    }
    Ok(())
}

/// A 2 KiB sample, taken apart into what a host would hold.
pub struct Example {
    /// With the tests' parameters.
    pub config: Config,
    sample: Value,
}

impl Example {
    /// For a doc test, which runs in the package's folder.
    pub fn of(kind: Kind) -> anyhow::Result<Self> {
        let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
        let (folder, mut config) = (Path::new(&target).join("tmp/filecoin"), Config::from_env()?);
        (config.parameter_dir, config.cache_dir) = (folder.join("parameters"), folder.join("cache"));
        share_test_parameters(&config, kind)?;
        Ok(Self { config, sample: serde_json::from_slice(&filecoin::sample(kind, SectorSize::KiB2, 0, &silent)?)? })
    }

    /// A field of the sample.
    pub fn number(&self, name: &str) -> u64 {
        self.sample[name].as_u64().expect("it is a number")
    }

    /// The same, for bytes.
    pub fn bytes(&self, name: &str) -> Vec<u8> {
        decoded(&self.sample[name])
    }

    /// The same, for 32 of them.
    pub fn node(&self, name: &str) -> [u8; 32] {
        self.bytes(name).try_into().expect("it has 32 bytes")
    }

    /// A Snap's or a PoSt's.
    pub fn vanilla_proofs(&self) -> Vec<Vec<u8>> {
        self.sample["vanilla_proofs"].as_array().expect("it is a list").iter().map(decoded).collect()
    }
}

fn decoded(field: &Value) -> Vec<u8> {
    field.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok()).expect("it is base64")
}
