//! cuzk's TOML file, as flags and settings.

use itertools::Itertools;
use ringprover::{Config, Origin};
use toml::{Table, Value};

/// Each key that is a setting here.
const SETTINGS: [(&str, &str); 7] = [
    ("srs.param_cache", "FIL_PROOFS_PARAMETER_CACHE"),
    ("gpus.devices", "RINGPROVER_GPUS"),
    ("gpus.gpu_workers_per_device", "RINGPROVER_GPU_WORKERS"),
    ("memory.total_budget", "RINGPROVER_MEMORY"),
    ("synthesis.threads", "RINGPROVER_SYNTH_THREADS"),
    ("pipeline.synthesis_lookahead", "RINGPROVER_RING_SLOTS"),
    ("pipeline.max_gpu_queue_depth", "RINGPROVER_RING_SLOTS"),
];

/// What a file says that is a flag here, each as it would be typed.
#[derive(Default)]
pub struct Flags {
    pub listen: Option<String>,
    pub preload: Vec<String>,
    pub log_level: Option<String>,
    /// The keys that have no counterpart.
    pub unused: Vec<String>,
}

/// Applies a file's settings, except where the environment has one.
pub fn read(text: &str, config: &mut Config) -> Result<Flags, String> {
    let file: Table = text.parse().map_err(|error: toml::de::Error| {
        let line = error.span().map_or(0, |span| text[..span.start].matches('\n').count()) + 1;
        format!("line {line}: {}", error.message())
    })?;
    let given: Vec<_> =
        config.settings().into_iter().filter(|it| it.origin == Origin::Environment).map(|it| it.name).collect();
    let mut flags = Flags::default();
    for (key, value) in file.iter().flat_map(|(section, value)| match value {
        Value::Table(keys) => keys.iter().map(|(key, value)| (format!("{section}.{key}"), value)).collect(),
        _ => vec![(section.clone(), value)],
    }) {
        // cuzk leaves a choice to itself with a zero, or with nothing.
        let text = Some(spelt(value)).filter(|text| !text.is_empty() && (text != "0" || value.is_array()));
        match (key.as_str(), SETTINGS.iter().find(|(known, _)| *known == key)) {
            (_, Some(&(_, variable))) => {
                let text = text.filter(|_| !given.contains(&variable));
                text.map_or(Ok(()), |text| config.set(variable, &text))
                    .map_err(|error| format!("{key}, which is {error}"))?;
            }
            ("daemon.listen", _) => flags.listen = text,
            ("srs.preload", _) => {
                flags.preload = text.iter().flat_map(|text| text.split(',')).map(str::to_owned).collect()
            }
            ("logging.level", _) => flags.log_level = text,
            _ => flags.unused.push(key),
        }
    }
    Ok(flags)
}

fn spelt(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(spelt).join(","),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuzks_keys_become_flags_and_settings() {
        let text = "[daemon]\nlisten = \"unix:///a\"\n[gpus]\ndevices = [0]\ngpu_threads = 32\n[synthesis]\nthreads = 0\n\
                    [memory]\ntotal_budget = \"64GiB\"\n[srs]\npreload = [\"porep-32g\", \"wpost-32g\"]\n";
        let mut config = Config::default();
        let flags = read(text, &mut config).unwrap();
        assert_eq!((config.gpus, config.synth_threads, config.memory), (Some(vec![0]), None, Some(64 << 30)));
        assert_eq!(
            (flags.listen.unwrap(), flags.preload.len(), flags.unused),
            ("unix:///a".to_owned(), 2, vec!["gpus.gpu_threads".to_owned()])
        );
        let error = |text| read(text, &mut Config::default()).err().unwrap();
        assert!(
            error("[memory]\ntotal_budget = \"much\"").starts_with("memory.total_budget")
                && error("\n[a").starts_with("line 2")
        );
    }
}
