//! The table of settings.

use std::ffi::OsStr;

use super::value::{bandwidth, bytes, count, folder, list, sink, words};
use super::{BackendKind, Config, WitnessSource, like};

/// One setting.
pub(super) struct Row {
    pub name: &'static str,
    pub about: &'static str,
    /// Fails with what would have been accepted.
    pub set: fn(&mut Config, &OsStr) -> Result<(), String>,
    pub get: fn(&Config) -> String,
}

macro_rules! row {
    ($name:literal, $field:ident, $spelling:expr, $about:literal) => {
        Row {
            name: $name,
            about: $about,
            set: |config, text| {
                let spelling = $spelling;
                (spelling.read)(text).map(|value| config.$field = value).ok_or(spelling.wanted)
            },
            get: |config| ($spelling.show)(&config.$field),
        }
    };
}

const SWITCH: &[(&str, bool)] = &[("on", true), ("off", false)];

#[rustfmt::skip]
pub(super) const TABLE: &[Row] = &[
    row!("FIL_PROOFS_PARAMETER_CACHE", parameter_dir, folder(),
        "The folder of Filecoin's parameter files. Only `params fetch` writes to it."),
    row!("RINGPROVER_TEST_PARAMETERS", test_parameters, words(&[("refuse", false), ("allow", true)]),
        "`refuse` or `allow` keys that Filecoin has not published, at 32 and 64 GiB. The network rejects their proofs."),
    row!("RINGPROVER_CACHE", cache_dir, folder(),
        "The folder of compiled circuits and derived keys, which can be rebuilt, and of `lotus-worker`'s open calls, which cannot."),
    row!("RINGPROVER_BACKEND", backend, words(&[("cuda", BackendKind::Cuda), ("cpu", BackendKind::Cpu)]),
        "`cuda` or `cpu`. A `cuda` build never falls back to the CPU unasked."),
    row!("RINGPROVER_GPUS", gpus, list().or_none("auto"),
        "The cards to use, such as `0,2`, among those that CUDA shows. `auto` takes all."),
    row!("RINGPROVER_GPU_WORKERS", gpu_workers, count(1, 8),
        "The workers that take turns on each card."),
    row!("RINGPROVER_MEMORY", memory, bytes(1 << 20).or_none("auto"),
        "The cap on host memory, such as `48GiB`. `auto` is nine tenths of what the cgroup and the system have free."),
    row!("RINGPROVER_VRAM", vram, bytes(1 << 20).or("all", u64::MAX).or_none("auto"),
        "The cap on each card's memory. `all` is what is free at the start. So is `auto`, but in `serve`, `processor`, `lotus-worker` and `compat` it leaves room for the host's GPU tasks."),
    row!("RINGPROVER_QUEUE", queue, bytes(1 << 10).or_none("auto"),
        "The bytes of queued input at which `submit` blocks. `auto` is a sixteenth of the memory cap, up to 2 GiB."),
    row!("RINGPROVER_SYNTH_THREADS", synth_threads, count(1, 1024).or_none("auto"),
        "The synthesis threads on all nodes together. `auto` is one for each core that the GPU workers leave."),
    row!("RINGPROVER_CPU_THREADS", cpu_threads, count(1, 1024).or_none("auto"),
        "The threads of the CPU backend. `auto` is one for each CPU that the process may use."),
    row!("RINGPROVER_CPUS", cpus, list().or_none("auto"),
        "The CPUs that the engine's threads may use, such as `0-7,32-39`. `auto` is the mask of the process's first thread."),
    row!("RINGPROVER_NODES", nodes, list().or_none("auto"),
        "The NUMA nodes to use, such as `0-1`. `auto` takes all that the process may use."),
    row!("RINGPROVER_PIN", pin, words(SWITCH),
        "`on` pins threads to cores and binds rings to nodes. `off` leaves both to the system."),
    row!("RINGPROVER_RING_SLOTS", ring_slots, count(1, 256).or_none("auto"),
        "The witnesses that a ring holds, beside the one kept for urgent work. `auto` goes by their size."),
    row!("RINGPROVER_BANDWIDTH", bandwidth, bandwidth(),
        "The memory traffic allowed on each node: `auto`, `off`, or a hard limit such as `40GB/s`."),
    row!("RINGPROVER_WITNESS", witness, words(&[("native", WitnessSource::Native), ("stock", WitnessSource::Stock)]),
        "`native` makes Filecoin's witnesses with our generators, and `stock` with Filecoin's gadgets."),
    row!("RINGPROVER_DERIVED_KEYS", derived_keys, words(&[("auto", true), ("off", false)]),
        "`auto` uses a derived key where the cache has one. `off` never does."),
    row!("RINGPROVER_MSM_WINDOW", msm_window, count(5, 24).or_none("auto"),
        "The most bits in a window of an MSM on a card."),
    row!("RINGPROVER_MSM_CHUNK", msm_chunk, count(1, 1 << 30).or_none("auto"),
        "The points that an MSM takes at once on a card."),
    row!("RINGPROVER_BATCH_AFFINE", batch_affine, words(SWITCH).or_none("auto"),
        "Whether a card adds points in affine batches: `on`, `off`, or `auto` for what timing chose."),
    row!("RINGPROVER_BATCH", batch, count(1, 32).or_none("auto"),
        "The most partitions that share one pass over the lists L, A and B. `auto` batches large circuits whose witnesses are mostly bits."),
    row!("RINGPROVER_LIKE", like, like::spelling().or_none("off"),
        "Has a card imitate `rtx3080`, `rtx3090`, `rtx4090`, `rtx5090` or `a5000`, and `doctor` plan for one. Add `,pcie3` for a slow slot."),
    row!("RINGPROVER_TIMELINE", timeline, sink().or_none("off"),
        "Where TIMELINE lines go: `stderr`, a file to append to, or `off`."),
];
