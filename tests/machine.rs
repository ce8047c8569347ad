//! `doctor`, `contention` and `tune`, on this machine and on hwloc's synthetic ones.

use std::collections::BTreeSet;
use std::process::{Command, Output};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::Value;

fn run(arguments: &[&str], variables: &[(&str, &str)]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringprover"));
    command.env_clear().envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    command.env("RINGPROVER_BACKEND", "cpu").env("RINGPROVER_CACHE", env!("CARGO_TARGET_TMPDIR"));
    command.envs(variables.iter().copied()).args(arguments).output().unwrap()
}

fn doctor(variables: &[(&str, &str)]) -> Value {
    let output = run(&["doctor", "--json"], variables);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn rows<'a>(report: &'a Value, key: &str) -> &'a [Value] {
    report[key].as_array().unwrap()
}

fn cpus<'a>(rows: impl IntoIterator<Item = &'a Value>) -> BTreeSet<u64> {
    rows.into_iter().flat_map(|row| row["cpus"].as_array().unwrap()).map(|cpu| cpu.as_u64().unwrap()).collect()
}

fn with_role<'a>(report: &'a Value, role: &str) -> Vec<&'a Value> {
    rows(report, "threads").iter().filter(|thread| thread["role"] == role).collect()
}

fn assert_threads_stay_on_their_nodes(report: &Value) {
    for thread in rows(report, "threads") {
        let node = rows(report, "nodes").iter().find(|node| node["id"] == thread["node"]);
        assert!(!cpus([thread]).is_empty() && cpus([thread]).is_subset(&cpus(node)), "{thread}");
    }
}

#[test]
fn doctor_shows_the_plan_the_origins_and_the_remedies() {
    let variables = [
        ("RINGPROVER_MEMORY", "1GiB"),
        ("RINGPROVER_SYNTH_THREADS", "3"),
        ("RINGPROVER_GPU_WORKER", "1"),
        ("FIL_PROOFS_PARAMETER_CACHE", "/no/such/folder"),
    ];
    let report = doctor(&variables);
    assert_threads_stay_on_their_nodes(&report);
    assert_eq!((with_role(&report, "synth").len(), with_role(&report, "gpu").len()), (3, 2));
    assert_eq!(report["memory_budget_bytes"], 1 << 30);
    let memory = rows(&report, "settings").iter().find(|setting| setting["name"] == "RINGPROVER_MEMORY").unwrap();
    assert_eq!((&memory["value"], &memory["origin"]), (&"1GiB".into(), &"environment".into()));

    let text = String::from_utf8(run(&["doctor"], &variables).stdout).unwrap();
    for wanted in
        ["did you mean RINGPROVER_GPU_WORKERS?", "no parameter file in /no/such/folder", "ringprover params fetch"]
    {
        assert!(text.contains(wanted), "{text}");
    }
}

#[test]
fn doctor_fails_where_an_engine_would() {
    for (name, value) in [("RINGPROVER_MEMORY", "much"), ("RINGPROVER_NODES", "1000")] {
        let output = run(&["doctor"], &[(name, value)]);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(name));
    }
    let output = run(&["doctor", "--json"], &[("RINGPROVER_BACKEND", "cuda"), ("CUDA_VISIBLE_DEVICES", "")]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &report["problems"][0]["fatal"]), (Some(1), &true.into()));
}

#[test]
fn doctor_stays_inside_an_inherited_mask_or_the_cpus_that_it_is_given() {
    let last = cpus(rows(&doctor(&[]), "nodes")).pop_last().unwrap();
    let mut command = Command::new("taskset");
    command.args(["-c", &last.to_string(), env!("CARGO_BIN_EXE_ringprover"), "doctor", "--json"]);
    let output = command.env("RINGPROVER_BACKEND", "cpu").output().unwrap();
    for report in [serde_json::from_slice(&output.stdout).unwrap(), doctor(&[("RINGPROVER_CPUS", &last.to_string())])] {
        assert!(["nodes", "threads", "pools"].iter().all(|key| cpus(rows(&report, key)) == [last].into()), "{report}");
    }
}

#[test]
fn doctor_plans_for_a_card_that_is_not_there() {
    let plans = |model| doctor(&[("RINGPROVER_LIKE", model), ("RINGPROVER_MEMORY", "100GiB")])["circuits"].clone();
    let (small, large) = (plans("rtx3080"), plans("rtx4090"));
    assert_eq!((small.as_array().unwrap().len(), &small[0]["circuit"]), (8, &"porep-32g".into()));
    for (at, plan) in small.as_array().unwrap().iter().enumerate() {
        let winning = small[7]["vram_bytes"].as_u64().unwrap() * u64::from(at < 6);
        assert!(plan["fits"] == true && plan["vram_bytes"].as_u64().unwrap() + winning <= 9392 << 20, "{plan}");
        assert!(plan["uploaded_bytes_per_proof"].as_u64() >= large[at]["uploaded_bytes_per_proof"].as_u64());
    }
    assert_eq!(doctor(&[("RINGPROVER_LIKE", "rtx3080"), ("RINGPROVER_VRAM", "4GiB")])["circuits"][0]["fits"], false);
}

#[test]
fn doctor_counts_every_pool_and_may_be_strict() {
    let variables = [("RINGPROVER_CPU_THREADS", "1024")];
    let report = doctor(&variables);
    assert_eq!((&report["pools"][0]["role"], &report["pools"][0]["threads"]), (&"cpu-backend".into(), &1024.into()));
    assert!(report["problems"].to_string().contains("1024 proving threads share"));
    assert_eq!(run(&["doctor", "--strict"], &variables).status.code(), Some(1));
}

#[test]
fn contention_gives_a_verdict_from_at_least_three_rounds() {
    let output = run(&["contention", "--json", "--seconds", "1"], &[("RINGPROVER_MEMORY", "1GiB")]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["rounds"].as_u64() >= Some(3) && report["verdict"].as_str().unwrap().contains("memory"), "{report}");
    for ratio in ["slowdown_from_cores", "slowdown_from_memory", "neighbour_slowdown"] {
        assert!(report[ratio].as_f64() > Some(0.0), "{report}");
    }
    assert!(report["devices"][0].is_string(), "{report}");
    assert!(report["cases"][3]["latency_nanoseconds"][1].as_f64() > Some(0.0), "{report}");
}

#[test]
fn tune_prints_settings_that_the_program_accepts() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let arguments = ["tune", "--seconds", "1", "--report", file.path().to_str().unwrap()];
    let output = run(&arguments, &[("RINGPROVER_MEMORY", "1GiB")]);
    let text = String::from_utf8(output.stdout).unwrap();
    let exports = text.lines().filter(|line| !line.starts_with('#'));
    let exports: Vec<_> = exports.map(|line| line.strip_prefix("export ").unwrap().split_once('=').unwrap()).collect();
    let report = doctor(&exports);
    let sent: Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
    assert_eq!((exports.len(), rows(&sent, "advice").len(), rows(&sent, "devices").len()), (2, 2, 1), "{text}");
    for (name, value) in exports {
        assert!(rows(&report, "settings").iter().any(|setting| setting["name"] == name && setting["value"] == value));
    }
}

#[test]
fn tune_beside_other_work_says_so_and_keeps_the_defaults() {
    let is_done = AtomicBool::new(false);
    let output = std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get().div_ceil(2) {
            scope.spawn(|| std::iter::repeat_with(|| is_done.load(Relaxed)).any(|is_done| is_done));
        }
        let output = run(&["tune", "--seconds", "1"], &[("RINGPROVER_MEMORY", "1GiB")]);
        is_done.store(true, Relaxed);
        output
    });
    let text = String::from_utf8(output.stdout).unwrap();
    let exports: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
    assert!(text.contains("Other programs kept"), "{text}");
    assert_eq!(exports, ["export RINGPROVER_GPU_WORKERS=2", "export RINGPROVER_CPU_THREADS=auto"]);
}

#[cfg(feature = "hwloc")]
mod synthetic {
    use super::*;

    #[test]
    fn one_two_and_eight_nodes() {
        for (machine, nodes) in [("pack:1 numa:1", 1), ("pack:2 numa:1", 2), ("pack:2 numa:4", 8)] {
            let report = doctor(&[("HWLOC_SYNTHETIC", &format!("{machine} l3:2 core:4 pu:2"))]);
            assert_eq!((rows(&report, "nodes").len(), &report["topology"]), (nodes, &"synthetic".into()));
            for node in rows(&report, "nodes") {
                assert_eq!((cpus([node]).len(), rows(node, "cores").len(), rows(node, "caches").len()), (16, 8, 2));
                assert!(node["ring_slots"].as_u64() > Some(1), "{node}");
            }
            assert_threads_stay_on_their_nodes(&report);
            let (synth, gpu) = (cpus(with_role(&report, "synth")), cpus(with_role(&report, "gpu")));
            assert!(synth.is_disjoint(&gpu) && synth.len() + gpu.len() == 16 * nodes);
        }
    }

    #[test]
    fn chosen_nodes() {
        let report = doctor(&[("HWLOC_SYNTHETIC", "pack:2 numa:4 core:4 pu:1"), ("RINGPROVER_NODES", "2,5")]);
        assert_eq!(cpus(rows(&report, "threads")), (8..12).chain(20..24).collect());
    }

    /// The synthetic syntax gives every node the same memory, so this machine is in hwloc's XML.
    #[test]
    fn a_node_without_memory() {
        let object = |kind: &str, index: u32, cpus: u32, nodes: u32, rest: String| {
            let sets = format!(
                r#"cpuset="{cpus:#x}" complete_cpuset="{cpus:#x}" nodeset="{nodes:#x}" complete_nodeset="{nodes:#x}""#
            );
            format!("<object type=\"{kind}\" os_index=\"{index}\" {sets}{rest}</object>\n")
        };
        let package = |node: u32, bytes: u64| {
            let (cpus, nodes) = (3 << (2 * node), 1 << node);
            let memory = object("NUMANode", node, cpus, nodes, format!(" local_memory=\"{bytes}\">"));
            let units = [2 * node, 2 * node + 1].map(|cpu| object("PU", cpu, 1 << cpu, nodes, ">".to_owned()));
            object("Package", node, cpus, nodes, format!(">\n{memory}{}", units.concat()))
        };
        let allowed = r#" allowed_cpuset="0xf" allowed_nodeset="0x3">"#;
        let machine = object("Machine", 0, 15, 3, format!("{allowed}\n{}{}", package(0, 0), package(1, 1 << 30)));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("<?xml version=\"1.0\"?>\n<topology version=\"2.0\">\n{machine}</topology>\n"))
            .unwrap();

        let path = file.path().to_str().unwrap();
        let report = doctor(&[("HWLOC_SYNTHETIC", "unused"), ("HWLOC_COMPONENTS", "xml"), ("HWLOC_XMLFILE", path)]);
        let slots: Vec<_> = rows(&report, "nodes").iter().map(|node| node["ring_slots"].as_u64().unwrap()).collect();
        assert_eq!(slots, [0, 4]);
        assert!(with_role(&report, "synth").iter().any(|thread| thread["node"] == 0));
    }
}
