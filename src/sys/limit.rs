//! How much memory the process could take, by the system and by its cgroups.

use std::fs;
use std::path::Path;

use procfs::process::MountInfos;
use procfs::{FromRead, ProcessCGroups};

use crate::error::{Error, Result};

/// What the system says of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// What could be had without swapping.
    pub system_free: Option<u64>,
    /// What is left under the tightest cgroup limit. Page cache counts as left, since it gives way.
    pub cgroup_free: Option<u64>,
}

/// The files and the counters of page cache in one version of cgroups.
struct Version {
    filesystem: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    cache: [&'static str; 2],
}

const V1: Version = Version {
    filesystem: "cgroup",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};
const V2: Version = Version {
    filesystem: "cgroup2",
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    cache: ["active_file", "inactive_file"],
};
/// Version 1 spells "no limit" as a number near 2^63.
const UNLIMITED: u64 = 1 << 60;

impl Limits {
    /// Those that hold now.
    pub fn of_process() -> Self {
        Self::read(Path::new("/"))
    }

    /// Reads `/proc` and the cgroup mounts under `root`, which is `/` outside tests.
    pub fn read(root: &Path) -> Self {
        let text = |path: &str| fs::read_to_string(root.join(path)).unwrap_or_default();
        let groups = ProcessCGroups::from_file(root.join("proc/self/cgroup")).map_or(Vec::new(), |groups| groups.0);
        let mounts = MountInfos::from_file(root.join("proc/self/mountinfo")).map_or(Vec::new(), |mounts| mounts.0);
        let cgroup_free = groups.iter().filter_map(|group| {
            let has_memory = group.controllers.iter().any(|name| name == "memory");
            let version = if group.hierarchy == 0 { &V2 } else { has_memory.then_some(&V1)? };
            let mut mounts = mounts.iter().filter(|mount| mount.fs_type == version.filesystem);
            let mount = mounts.find(|mount| !has_memory || mount.super_options.contains_key("memory"))?;
            // In a container, the mount may show only the process's own part of the tree.
            let group = Path::new(&group.pathname).strip_prefix(&mount.root).unwrap_or(Path::new(""));
            let top = root.join(mount.mount_point.strip_prefix("/").ok()?);
            group.ancestors().filter_map(|group| free_in(&top.join(group), version)).min()
        });
        // ZFS keeps its cache outside the page cache, and gives it back down to its least size.
        let arc = text("proc/spl/kstat/zfs/arcstats");
        let arc = |name| counter(&arc, name).unwrap_or(0);
        let zfs_cache = arc("size").saturating_sub(arc("c_min"));
        let system_free = counter(&text("proc/meminfo"), "MemAvailable:").map(|kib| (kib << 10) + zfs_cache);
        Self { system_free, cgroup_free: cgroup_free.min() }
    }

    /// The least of them.
    pub fn free(self) -> Option<u64> {
        self.system_free.into_iter().chain(self.cgroup_free).min()
    }

    /// Refuses work that would have the process killed for lack of memory.
    pub fn require(self, what: &str, needed: u64) -> Result<()> {
        self.free().filter(|&free| free < needed).map_or(Ok(()), |available| {
            let remedy = "free some memory, raise the cgroup's limit, or use a larger machine";
            Err(Error::memory(what, needed, available, remedy))
        })
    }

    /// The budget when none is set. The tenth that is left over is for stacks, parsing and the host.
    pub fn default_budget(self) -> u64 {
        self.free().map_or(UNLIMITED, |free| free / 10 * 9)
    }
}

fn free_in(group: &Path, version: &Version) -> Option<u64> {
    let number = |file: &str| fs::read_to_string(group.join(file)).ok()?.trim().parse::<u64>().ok();
    let limit = version.limits.iter().filter_map(|file| number(file)).min().filter(|&limit| limit < UNLIMITED)?;
    let counters = fs::read_to_string(group.join("memory.stat")).unwrap_or_default();
    let cache = version.cache.iter().filter_map(|name| counter(&counters, name)).sum();
    Some(limit.saturating_sub(number(version.usage).unwrap_or(0).saturating_sub(cache)))
}

/// The last number on the line that begins with `name`.
fn counter(text: &str, name: &str) -> Option<u64> {
    let line = text.lines().find(|line| line.split_whitespace().next() == Some(name))?;
    line.split_whitespace().rev().find_map(|word| word.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(files: &[(&str, &str)]) -> Limits {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files.iter().chain(&[("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:   500 kB\n")]) {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        Limits::read(root.path())
    }

    #[test]
    fn version_2_takes_the_tightest_ancestor_and_counts_page_cache_as_free() {
        let found = limits(&[
            ("proc/self/cgroup", "0::/a/b\n"),
            ("proc/self/mountinfo", "42 32 0:39 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"),
            ("sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("sys/fs/cgroup/a/b/memory.high", "90000\n"),
            ("sys/fs/cgroup/a/memory.max", "100000\n"),
            ("sys/fs/cgroup/a/memory.current", "70000\n"),
            ("sys/fs/cgroup/a/memory.stat", "anon 20000\ninactive_file 30000\nactive_file 20000\n"),
        ]);
        assert_eq!((found.free(), found.default_budget()), (Some(80_000), 72_000));
        assert_eq!(found.require("work", 80_000), Ok(()));
        assert!(matches!(found.require("work", 80_001), Err(Error::Memory { needed: 80_001, available: 80_000, .. })));
    }

    #[test]
    fn what_zfs_can_give_back_counts_as_free() {
        let arc = "name type data\nc_min 4 1000\nsize 4 9000\nhdr_size 4 7\n";
        assert_eq!(limits(&[("proc/spl/kstat/zfs/arcstats", arc)]).free(), Some(520_000));
    }

    #[test]
    fn version_1_is_found_in_a_container_that_sees_only_its_own_group() {
        let mounts = "33 32 0:30 /docker/x /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n\
                      36 32 0:33 /docker/x /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";
        let with_limit = |limit| {
            limits(&[
                ("proc/self/cgroup", "4:memory:/docker/x\n1:cpu:/docker/x\n0::/\n"),
                ("proc/self/mountinfo", mounts),
                ("sys/fs/cgroup/memory/memory.limit_in_bytes", limit),
                ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n"),
            ])
        };
        assert_eq!(with_limit("5000\n").free(), Some(4000));
        assert_eq!(with_limit("9223372036854771712\n"), Limits { system_free: Some(512_000), cgroup_free: None });
    }
}
