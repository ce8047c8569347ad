//! Every tunable, and the crate's one reader of the environment.

pub(crate) mod crates;
mod like;
mod table;
mod value;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::Serialize;
use smart_default::SmartDefault;

pub(crate) use self::like::Like;
use self::table::TABLE;
use crate::error::{Error, Result};
use crate::numa::pin::{allowance, cpu_list, process_cpus};

const PREFIX: &str = "RINGPROVER_";
const PARAMETER_DIR: &str = "FIL_PROOFS_PARAMETER_CACHE";
/// Variables that the build script reads, and that may still be set when the program runs.
const BUILD_PREFIX: &str = "RINGPROVER_CUDA_";

/// What does the arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BackendKind {
    /// NVIDIA cards. Needs the `cuda` feature.
    Cuda,
    /// The host's cores.
    Cpu,
}

/// The memory traffic allowed on each NUMA node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Bandwidth {
    /// Starts from a measured figure and backs off while uploads are slow, but never lets a GPU run dry.
    #[default]
    Auto,
    /// No limit.
    Off,
    /// A hard limit, in bytes a second.
    Fixed(u64),
}

/// What makes the witnesses of Filecoin's circuits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WitnessSource {
    /// This crate's generators.
    Native,
    /// Filecoin's own gadgets, which are about a hundred times slower.
    Stock,
}

/// Where TIMELINE lines go.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimelineSink {
    /// The process's standard error.
    Stderr,
    /// The end of a file.
    File(PathBuf),
}

/// Where a setting's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, Serialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Origin {
    /// Nothing set it.
    Default,
    /// Its environment variable.
    Environment,
    /// An assignment to its field.
    Code,
}

/// One row of [`Config::settings`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Setting {
    /// The environment variable.
    pub name: &'static str,
    /// The value, as the variable would spell it.
    pub value: String,
    /// Where the value comes from.
    pub origin: Origin,
    /// What the setting does.
    #[serde(skip)]
    pub about: &'static str,
}

/// The settings of an [`Engine`](crate::Engine). `None` leaves a choice to the engine, and is spelt `auto`
/// in the environment.
///
/// ```
/// let mut config = ringprover::Config::from_env()?;
/// config.memory = Some(48 << 30);
/// # Ok::<(), ringprover::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, SmartDefault)]
#[non_exhaustive]
pub struct Config {
    /// `FIL_PROOFS_PARAMETER_CACHE`: the folder of Filecoin's parameter files, which is only read.
    #[default("/var/tmp/filecoin-proof-parameters".into())]
    pub parameter_dir: PathBuf,
    /// `RINGPROVER_TEST_PARAMETERS`: whether keys that Filecoin has not published may be used at 32 and 64 GiB.
    pub test_parameters: bool,
    /// `RINGPROVER_CACHE`: the folder of compiled circuits and derived keys.
    #[default(default_cache_dir())]
    pub cache_dir: PathBuf,
    /// `RINGPROVER_BACKEND`: what does the arithmetic.
    #[default(if cfg!(feature = "cuda") { BackendKind::Cuda } else { BackendKind::Cpu })]
    pub backend: BackendKind,
    /// `RINGPROVER_GPUS`: the CUDA ordinals of the cards to use.
    pub gpus: Option<Vec<u32>>,
    /// `RINGPROVER_GPU_WORKERS`: the workers that take turns on each card.
    #[default(2)]
    pub gpu_workers: usize,
    /// `RINGPROVER_MEMORY`: the cap on host memory, in bytes.
    pub memory: Option<u64>,
    /// `RINGPROVER_VRAM`: the cap on each card's memory, in bytes. `u64::MAX` is spelt `all`.
    pub vram: Option<u64>,
    /// `RINGPROVER_QUEUE`: the bytes of input at which `submit` blocks.
    pub queue: Option<u64>,
    /// `RINGPROVER_SYNTH_THREADS`: the synthesis threads on all nodes together.
    pub synth_threads: Option<usize>,
    /// `RINGPROVER_CPU_THREADS`: the threads of the CPU backend.
    pub cpu_threads: Option<usize>,
    /// `RINGPROVER_CPUS`: the CPUs that the engine's threads may use. `None` is the mask of the process's first thread.
    pub cpus: Option<Vec<u32>>,
    /// `RINGPROVER_NODES`: the NUMA nodes to use.
    pub nodes: Option<Vec<u32>>,
    /// `RINGPROVER_PIN`: whether threads are pinned to cores, and rings bound to nodes.
    #[default(true)]
    pub pin: bool,
    /// `RINGPROVER_RING_SLOTS`: the witnesses that a ring holds, beside the one kept for urgent work.
    pub ring_slots: Option<usize>,
    /// `RINGPROVER_BANDWIDTH`: the memory traffic allowed on each node.
    pub bandwidth: Bandwidth,
    /// `RINGPROVER_WITNESS`: what makes the witnesses of Filecoin's circuits.
    #[default(WitnessSource::Native)]
    pub witness: WitnessSource,
    /// `RINGPROVER_DERIVED_KEYS`: whether a derived key is used where the cache has one.
    #[default(true)]
    pub derived_keys: bool,
    /// `RINGPROVER_MSM_WINDOW`: the bits in a window of the H MSM on a card.
    pub msm_window: Option<u32>,
    /// `RINGPROVER_MSM_CHUNK`: the points that an MSM takes at once on a card.
    pub msm_chunk: Option<usize>,
    /// `RINGPROVER_BATCH_AFFINE`: whether a card adds points in affine batches.
    pub batch_affine: Option<bool>,
    /// `RINGPROVER_BATCH`: the most partitions that share one pass over the lists L, A and B on a card.
    pub batch: Option<usize>,
    /// `RINGPROVER_TIMELINE`: where TIMELINE lines go.
    pub timeline: Option<TimelineSink>,

    /// `RINGPROVER_LIKE`: the model that a card imitates.
    pub(crate) like: Option<Like>,
    /// The value that the environment gave each setting.
    pub(crate) given: BTreeMap<&'static str, String>,
    /// A complaint about each variable that looks like ours but is not.
    pub(crate) unknown: Vec<String>,
    /// Whether `HWLOC_SYNTHETIC` makes hwloc describe another machine than this one. hwloc reads that variable whether or
    /// not the settings come from the environment.
    #[default(std::env::var_os("HWLOC_SYNTHETIC").is_some_and(|value| !value.is_empty()))]
    pub(crate) synthetic: bool,
    /// Whether the engine serves a host that runs GPU tasks of its own, for which `vram: None` leaves room.
    pub(crate) beside_host: bool,
    /// For the self-test: a key's vectors on the card and its percentage of resident points, whatever the room.
    pub(crate) forced: Option<(usize, usize)>,
}

fn default_cache_dir() -> PathBuf {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let caches = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    caches.unwrap_or_else(|| "/var/cache".into()).join("ringprover")
}

impl Config {
    /// The defaults, changed by the environment. An empty variable counts as unset, and an unknown
    /// `RINGPROVER_` name is logged as a warning.
    ///
    /// # Errors
    /// [`Error::Config`], naming the variable, if a value cannot be used.
    pub fn from_env() -> Result<Self> {
        let mut config = Self::from_variables(std::env::vars_os())?;
        if !config.given.contains_key(PARAMETER_DIR)
            && let Some(dir) = crates::parameter_dir()?
        {
            config.given.insert(PARAMETER_DIR, dir.display().to_string());
            config.parameter_dir = dir;
        }
        config.unknown.iter().for_each(|complaint| log::warn!("{complaint}"));
        Ok(config)
    }

    /// `RINGPROVER_TEST_PARAMETERS` alone, for calls that have no engine and that no other setting concerns.
    pub(crate) fn test_parameters_from_env() -> Result<bool> {
        let variable = std::env::vars_os().filter(|(name, _)| name == "RINGPROVER_TEST_PARAMETERS");
        Ok(Self::from_variables(variable)?.test_parameters)
    }

    pub(crate) fn from_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self> {
        let mut config = Self::default();
        for (name, value) in variables {
            let name = name.to_string_lossy();
            match TABLE.iter().find(|row| row.name == name) {
                Some(_) if value.is_empty() => {}
                Some(row) => {
                    (row.set)(&mut config, &value)
                        .map_err(|wanted| refusal(row.name, &value.to_string_lossy(), &wanted))?;
                    config.given.insert(row.name, (row.get)(&config));
                }
                None if name.starts_with(PREFIX) && !name.starts_with(BUILD_PREFIX) => {
                    let (given, meant) = (name.escape_debug(), nearest(&name));
                    config.unknown.push(format!("{given} is not a setting; did you mean {meant}?"));
                }
                None => {}
            }
        }
        Ok(config)
    }

    /// Changes one setting, given its variable's name and a value as the environment would spell it.
    ///
    /// # Errors
    /// [`Error::Config`] if there is no such setting or the value cannot be used.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let row = TABLE.iter().find(|row| row.name == name).ok_or_else(|| {
            Error::config(name.escape_debug(), format!("there is no such setting; did you mean {}?", nearest(name)))
        })?;
        (row.set)(self, value.as_ref()).map_err(|wanted| refusal(row.name, value, &wanted))
    }

    /// Every setting, with its value and where that comes from.
    pub fn settings(&self) -> Vec<Setting> {
        let default = Self::default();
        (TABLE.iter())
            .map(|row| {
                let value = (row.get)(self);
                let origin = match self.given.get(row.name) {
                    Some(given) if *given == value => Origin::Environment,
                    None if (row.get)(&default) == value => Origin::Default,
                    _ => Origin::Code,
                };
                Setting { name: row.name, value, origin, about: row.about }
            })
            .collect()
    }

    /// The CPUs that the engine's threads may use, ascending.
    pub(crate) fn cpu_mask(&self) -> Result<Vec<usize>> {
        let Some(wanted) = &self.cpus else { return Ok(process_cpus()) };
        let (mut allowed, _) = allowance();
        if let Some(cpu) = wanted.iter().find(|&&cpu| !allowed.contains(&(cpu as usize))) {
            let problem = format!("the process may not use CPU {cpu}; choose among {}", cpu_list(allowed));
            return Err(Error::config("RINGPROVER_CPUS", problem));
        }
        allowed.retain(|&cpu| wanted.contains(&(cpu as u32)));
        Ok(allowed)
    }

    /// Holds values that were assigned in code to the limits of those from the environment.
    pub(crate) fn validate(&self) -> Result<()> {
        let mut scratch = self.clone();
        TABLE.iter().try_for_each(|row| scratch.set(row.name, &(row.get)(self)))
    }
}

fn refusal(variable: &str, found: &str, wanted: &str) -> Error {
    Error::config(variable, format!("{found:?} cannot be used; give {wanted}"))
}

fn nearest(name: &str) -> &'static str {
    let stem = |name: &str| name.trim_start_matches(PREFIX).to_ascii_uppercase();
    let likeness = |known: &str| strsim::jaro_winkler(&stem(known), &stem(name));
    TABLE.iter().map(|row| row.name).max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Config> {
        Config::from_variables(variables.iter().map(|&(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn values_are_read_as_people_write_them() {
        let config = read(&[
            ("RINGPROVER_MEMORY", "48GiB"),
            ("RINGPROVER_VRAM", " 10 gb "),
            ("RINGPROVER_GPUS", "0, 0,2-4"),
            ("RINGPROVER_BANDWIDTH", "40GB/s"),
            ("RINGPROVER_WITNESS", "Stock"),
            ("RINGPROVER_DERIVED_KEYS", "off"),
            ("RINGPROVER_SYNTH_THREADS", "auto"),
            ("RINGPROVER_GPU_WORKERS", ""),
            ("RINGPROVER_TIMELINE", "/tmp/Run.log"),
        ])
        .unwrap();
        assert_eq!((config.memory, config.vram), (Some(48 << 30), Some(10_000_000_000)));
        assert_eq!(config.gpus, Some(vec![0, 0, 2, 3, 4]));
        assert_eq!(config.bandwidth, Bandwidth::Fixed(40_000_000_000));
        assert_eq!((config.witness, config.derived_keys), (WitnessSource::Stock, false));
        assert_eq!((config.synth_threads, config.gpu_workers), (None, 2));
        assert_eq!(config.timeline, Some(TimelineSink::File("/tmp/Run.log".into())));

        assert_eq!(read(&[("RINGPROVER_VRAM", "All")]).unwrap().vram, Some(u64::MAX));

        let shown = config.settings();
        let again = read(&shown.iter().map(|setting| (setting.name, &*setting.value)).collect::<Vec<_>>()).unwrap();
        assert_eq!(Config { given: config.given.clone(), ..again }, config);
    }

    #[test]
    fn a_bad_value_names_its_variable() {
        for (name, value) in [
            ("RINGPROVER_MEMORY", "lots"),
            ("RINGPROVER_MEMORY", "48"),
            ("RINGPROVER_GPU_WORKERS", "0"),
            ("RINGPROVER_GPUS", "0-4000000000"),
            ("RINGPROVER_NODES", "3-1"),
            ("RINGPROVER_BANDWIDTH", "0GB/s"),
            ("RINGPROVER_BACKEND", "open\ncl"),
            ("RINGPROVER_TEST_PARAMETERS", "1"),
            ("RINGPROVER_TIMELINE", "-"),
        ] {
            let message = read(&[(name, value)]).unwrap_err().to_string();
            assert!(message.starts_with(name) && !message.contains('\n'), "{message}");
        }
        let config = Config { ring_slots: Some(0), ..Config::default() };
        assert!(config.validate().unwrap_err().to_string().starts_with("RINGPROVER_RING_SLOTS"));
        Config::default().validate().unwrap();
    }

    #[test]
    fn an_unknown_name_suggests_the_nearest() {
        for (typed, meant) in [("SYNTH_THREAD", "SYNTH_THREADS"), ("MEM", "MEMORY"), ("GPU", "GPUS")] {
            let config = read(&[(&format!("{PREFIX}{typed}"), "1"), ("PATH", "/bin")]).unwrap();
            assert_eq!(config.unknown, [format!("{PREFIX}{typed} is not a setting; did you mean {PREFIX}{meant}?")]);
        }
    }

    #[test]
    fn the_page_of_settings_has_the_same_table() {
        let table = include_str!("../../docs/settings.md").lines().skip_while(|line| !line.starts_with("|---")).skip(1);
        let rows: Vec<Vec<_>> = table
            .map_while(|line| line.strip_prefix("| ")?.strip_suffix(" |"))
            .map(|row| row.split(" | ").collect())
            .collect();
        let (settings, fields) = (Config::default().settings(), format!("{:?}", Config::default()));
        assert_eq!(rows.len(), settings.len());
        for (row, setting) in rows.iter().zip(settings) {
            assert_eq!((row[0].trim_matches('`'), row[3]), (setting.name, setting.about));
            assert!(fields.contains(&format!(" {}: ", row[1].trim_matches('`'))), "{} is no field", row[1]);
            let in_words = row[2].contains(' ');
            assert!(
                in_words || row[2].trim_matches('`') == setting.value,
                "{} is {} by default",
                setting.name,
                setting.value
            );
        }
    }

    #[test]
    fn each_setting_knows_its_origin() {
        let mut config = read(&[("RINGPROVER_GPU_WORKERS", "2"), ("RINGPROVER_VRAM", "8GiB")]).unwrap();
        config.vram = None;
        let origin = |name| config.settings().into_iter().find(|setting| setting.name == name).unwrap().origin;
        assert_eq!(origin("RINGPROVER_GPU_WORKERS"), Origin::Environment);
        assert_eq!(origin("RINGPROVER_VRAM"), Origin::Code);
        assert_eq!(origin("RINGPROVER_MEMORY"), Origin::Default);
    }
}
