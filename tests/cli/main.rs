//! The program as its users run it, on 2 KiB WindowPoSts, which are the cheapest real proofs.

mod limits;
mod operator;
mod place;

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use bellperson::groth16::generate_random_parameters;
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use ringprover::filecoin::{Input, Kind, SectorSize};
use ringprover::internal::{Mix, Toy, parameter_files};
use ringprover::{Config, Engine, Request, TimelineSink};
use serde_json::Value;

use self::place::{FILES, FULL_DISK, Place};

#[test]
fn a_proof_verifies_raw_or_in_hex_and_only_for_its_input() {
    let place = Place::new();
    assert_eq!(place.ok("prove a -o a.proof"), "");
    assert_eq!(fs::read(place.path("a.proof")).unwrap().len(), 192);
    assert_eq!(place.ok("verify a a.proof --miner f01000"), "valid\n");
    place.fails("verify b a.proof", 1, "invalid");

    let hex = place.run("prove -", &fs::read(place.path("b")).unwrap()).stdout;
    assert_eq!(hex.len(), 2 * 192 + 1);
    assert!(place.run("verify b -", &hex).status.success());
}

#[test]
fn a_failure_is_one_line_with_its_exit_code_and_no_file() {
    let place = Place::new();
    fs::write(place.path("cut"), &fs::read(place.path("a")).unwrap()[..999]).unwrap();
    place.fails("prove missing -o out", 2, "cannot read missing");
    place.fails("prove cut -o out", 2, "cut: bad input");
    place.fails("prove a -o nowhere/out", 2, "cannot write nowhere/out");
    place.fails("RINGPROVER_MEMORY=lots prove a -o out", 2, "RINGPROVER_MEMORY");
    place.fails("FIL_PROOFS_PARAMETER_CACHE=nowhere prove a -o out", 1, "fetch-params");
    place.fails("setup window 2KiB --dir parameters", 2, "never overwritten");
    place.fails("waterfall a -o out.svg", 2, "no TIMELINE lines");
    place.fails("waterfall a -o out.png", 2, ".svg");
    place.fails("bench a --compare b", 2, "bench --json");
    for line in ["sample post 2KiB -o out", "sample porep 3KiB -o out", "prove a --miner f1abc", "bench a -j 0"] {
        assert_eq!(place.run(line, b"").status.code(), Some(2), "{line}");
    }
}

#[test]
fn an_output_never_replaces_an_input_a_key_or_a_read_only_file() {
    let place = Place::new();
    fs::hard_link(place.path("a"), place.path("hard")).unwrap();
    symlink("a", place.path("soft")).unwrap();
    fs::create_dir(place.path("proofs")).unwrap();
    for name in ["locked", "proofs/1.proof", "log.json"] {
        fs::write(place.path(name), "TIMELINE,1,GPU_START,a,worker=0\n").unwrap();
    }
    for name in ["locked", "proofs/1.proof"] {
        fs::set_permissions(place.path(name), fs::Permissions::from_mode(0o444)).unwrap();
    }
    let key = format!("prove a -o {}", place.parameter_files()[0].display());
    let replacing =
        ["prove a -o a", "prove a -o hard", "prove a -o soft", "bench b a --save a", "waterfall log.json -o log.json"];
    let logging = [
        "RINGPROVER_TIMELINE=a prove a",
        "RINGPROVER_TIMELINE=log.json prove a -o log.json",
        "RINGPROVER_TIMELINE=new prove a -o ./new",
    ];
    for line in replacing.into_iter().chain(logging).chain([&*key]) {
        place.fails(line, 2, "would destroy");
    }
    for line in ["prove a -o locked", "sample window 2KiB -o locked", "bench a --out proofs"] {
        place.fails(line, 2, "read-only");
    }
    place.fails("bench a --out /proc", 2, "cannot write /proc/0.proof");
    assert!(!place.shell(r#""$0" prove - -o a <a"#) && !place.shell(r#""$0" prove a >&-"#));
    assert!(FILES.iter().all(|(file, content)| fs::read(place.path(file)).unwrap() == *content));
}

#[test]
fn an_output_keeps_its_mode_its_link_and_what_a_stream_already_has() {
    let place = Place::new();
    let sample = fs::read(place.path("a")).unwrap();
    assert_eq!(place.ok("sample window 2KiB -o -").as_bytes(), sample);
    let script = r#"s() { "$0" sample window 2KiB -o "$1"; }
        { s /dev/stdout; s -; } >all && s /dev/stdout >>all && s /dev/fd/3 3>>all && s /dev/stderr 2>>all"#;
    assert!(place.shell(script) && fs::read(place.path("all")).unwrap() == sample.repeat(5));

    symlink("private", place.path("link")).unwrap();
    place.ok("sample window 2KiB --seed 1 -o link");
    fs::set_permissions(place.path("private"), fs::Permissions::from_mode(0o640)).unwrap();
    place.ok("sample window 2KiB -o link");
    assert!(place.path("link").is_symlink() && fs::read(place.path("private")).unwrap() == sample);
    assert_eq!(place.path("private").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert!(!place.path("-").exists());
}

#[test]
fn nothing_in_the_cache_is_writable_by_others_whatever_the_umask() {
    let place = Place::empty();
    assert!(place.shell(r#"umask 0; "$0" setup window 2KiB --dir parameters --derived"#));
    let files = [place.list(""), place.list("cache"), place.list("parameters")].concat();
    let open = files.iter().filter(|file| place.path(file).metadata().unwrap().permissions().mode() & 0o022 != 0);
    assert_eq!((files.len(), open.count()), (7, 0));
}

#[test]
fn a_real_sector_gets_a_test_key_only_when_that_is_asked_for() {
    let place = Place::empty();
    place.ok("sample winning 32GiB -o a");
    let missing = String::from_utf8(place.run("prove a", b"").stderr).unwrap();
    assert!(missing.contains("fetch-params 32GiB") && !missing.contains("setup"), "{missing}");

    place.ok("setup winning 32GiB --dir parameters");
    place.ok("RINGPROVER_TEST_PARAMETERS=allow prove a -o a.proof");
    assert_eq!(place.ok("RINGPROVER_TEST_PARAMETERS=allow verify a a.proof"), "valid\n");
    let files = parameter_files(Kind::Winning, SectorSize::GiB32, &place.path("parameters"));
    for (line, file) in ["prove a -o out", "verify a a.proof"].into_iter().zip(&files) {
        place.fails(line, 1, "RINGPROVER_TEST_PARAMETERS=allow");
        place.fails(line, 1, file.to_str().unwrap());
    }
    assert!(place.ok("doctor").contains("not the key that Filecoin has published"));
    assert_eq!(place.json("bench a -n 1 --json --verify")["accepted_by_filecoin"], 1);
}

#[test]
fn setup_refuses_filecoins_default_folder_by_any_name() {
    let place = Place::empty();
    symlink("/var/tmp", place.path("link")).unwrap();
    for dir in ["/var/tmp/filecoin-proof-parameters/", "link/none/../filecoin-proof-parameters"] {
        place.fails(&format!("{FULL_DISK}setup window 2KiB --dir {dir}"), 2, "default folder");
    }
}

#[test]
fn each_variant_of_porep_has_a_sample_and_only_an_aggregate_needs_its_key() {
    let place = Place::empty();
    let partitions = |flag: &str| {
        place.ok(&format!("sample porep 2KiB {flag} -o c1"));
        Input::parse(&fs::read(place.path("c1")).unwrap(), None, None).unwrap().partitions()
    };
    assert_eq!([partitions("--synthetic"), partitions("--non-interactive")], [1, 13]);
    place.fails("prove c1", 1, ".srs");
    place.fails("prove c1 --unaggregated", 1, ".params");
    place.fails("sample porep 32GiB --synthetic -o out", 2, "sealed whole");
    place.fails("sample snap 2KiB --non-interactive -o out", 2, "only for porep");
}

#[test]
fn damaged_parameters_are_found_and_named() {
    let place = Place::new();
    let [lists, key] = place.parameter_files();
    assert_eq!(place.ok("params check --digests").matches("whole, not published").count(), 2);
    assert!(place.list("parameters").iter().any(|file| file.to_string_lossy().contains("INSECURE")));

    let file = fs::File::options().write(true).open(&lists).unwrap();
    file.write_all_at(b"damage", 100_000).unwrap();
    place.ok("params check");
    assert!(place.fails("params check --digests", 1, "1 of 2").contains("of its h list"));
    place.fails("prove a -o out", 1, lists.to_str().unwrap());

    file.set_len(1_000_000).unwrap();
    assert!(place.fails("params check", 1, "1 of 2").contains("1000000 bytes"));
    place.fails("prove a -o out", 1, "download it again");

    place.ok("setup window 2KiB --dir other");
    fs::rename(place.path("other").join(lists.file_name().unwrap()), &lists).unwrap();
    assert!(place.fails("params check", 1, "1 of 2").contains("another setup"));
    place.fails("prove a -o out", 1, key.to_str().unwrap());
    fs::write(place.path("zeros"), [0; 192]).unwrap();
    place.fails("verify a zeros", 1, key.to_str().unwrap());
    fs::write(key, [0xff; 1000]).unwrap();
    assert!(place.fails("params check", 1, "1 of 2").contains("1000 bytes"));
}

#[test]
fn a_full_disk_fails_only_what_must_be_written() {
    let place = Place::new();
    fs::write(place.path("out"), "earlier").unwrap();
    for line in ["prove a -o out", "sample window 2KiB -o out"] {
        place.fails(&format!("{FULL_DISK}{line}"), 1, "cannot write");
        assert_eq!(fs::read(place.path("out")).unwrap(), b"earlier");
    }
    let files = place.list("parameters");
    place.fails(&format!("{FULL_DISK}setup window 8MiB --dir parameters"), 1, "cannot write");
    assert_eq!(place.list("parameters"), files);

    let output =
        place.run(&format!("{FULL_DISK}RUST_LOG=warn RINGPROVER_CACHE=empty RINGPROVER_TIMELINE=log prove a"), b"");
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        ["is not cached", "timeline lines are being lost"].map(|text| log.matches(text).count()),
        [1, 1],
        "{log}"
    );
    assert!(place.run("verify a -", &output.stdout).status.success() && place.list("empty").is_empty());
}

/// tests/formats/v1 is what operators have saved, so it never changes.
const RELEASED_RUN: &str = include_str!("../formats/v1/bench.json");

/// A run that was compared with [`RELEASED_RUN`] has read each of its times, and still has each of its fields.
fn assert_knows_the_released_run(now: &Value) {
    let saved: Value = serde_json::from_str(RELEASED_RUN).unwrap();
    let (run, rows) = (&saved["runs"][0], now["comparison"][0]["seconds"].as_array().unwrap());
    let totals = [
        ("synthesis", "synthesis_core_seconds"),
        ("all kernels", "gpu_seconds"),
        ("a whole proof", "seconds_per_proof"),
    ];
    let phases = run["phase_seconds"].as_object().unwrap().iter().map(|(name, seconds)| (name.as_str(), seconds));
    for (name, seconds) in phases.chain(totals.map(|(name, field)| (name, &run[field]))) {
        let then = rows.iter().find(|row| row[0] == name).and_then(|row| row[1].as_f64());
        assert!(then.is_some_and(|then| (then - seconds.as_f64().unwrap()).abs() < 1e-9), "{name}");
    }
    assert_eq!(saved.as_object().unwrap().keys().find(|field| now.get(field).is_none()), None);
}

#[test]
fn setup_can_leave_a_derived_key_that_proofs_then_use() {
    let place = Place::new();
    let is_derived = |variables: &str| {
        let summary = place.json(&format!("{variables}bench a -n 1 --json --verify"));
        summary["derived_keys"]["window-2k"].as_bool().unwrap()
    };
    fs::remove_dir_all(place.path("parameters")).unwrap();
    place.ok("setup window 2KiB --dir parameters --derived");
    assert!(is_derived("") && !is_derived("RINGPROVER_DERIVED_KEYS=off "));
    assert!(Path::new(place.ok("params derive window 2KiB").trim()).starts_with(place.path("cache")));
}

#[test]
fn bench_takes_the_inputs_in_turn_and_saves_distinct_proofs() {
    let place = Place::new();
    fs::write(place.path("released"), RELEASED_RUN).unwrap();
    let summary = place.json("bench a b -n 3 -j 2 --json --verify --out proofs --save saved --compare released");
    assert_knows_the_released_run(&summary);
    assert_eq!((&summary["proofs"], &summary["accepted_by_filecoin"]), (&3.into(), &3.into()));
    assert_eq!(summary["latency_seconds"].as_array().unwrap().len(), 3);
    for name in ["first_proof_seconds", "seconds_per_proof", "synthesis_core_seconds", "gpu_seconds", "peak_rss_bytes"]
    {
        assert!(summary[name].as_f64().unwrap() > 0.0, "{name}");
    }
    assert!((0.0..=1.0).contains(&summary["gpu_busy"].as_f64().unwrap()) && summary["peak_vram_bytes"] == 0);
    assert_eq!(place.list("proofs").len(), 3);
    ["a proofs/0", "b proofs/1", "a proofs/2"].iter().for_each(|pair| drop(place.ok(&format!("verify {pair}.proof"))));
    assert_ne!(fs::read(place.path("proofs/0.proof")).unwrap(), fs::read(place.path("proofs/2.proof")).unwrap());

    let mut saved: Value = serde_json::from_slice(&fs::read(place.path("saved")).unwrap()).unwrap();
    let phases = saved["runs"][0]["phase_seconds"].as_object_mut().unwrap();
    phases.iter_mut().for_each(|(name, seconds)| {
        *seconds = if name == "msm_h" { 0.0 } else { 1.0 + 10.0 * seconds.as_f64().unwrap() }.into()
    });
    fs::write(place.path("saved"), saved.to_string()).unwrap();
    assert!(place.ok("bench a -n 1 --compare saved").contains("Largest regression: msm_h."));
}

#[test]
fn bench_sweeps_on_one_load_with_urgent_work_beside() {
    let place = Place::new();
    let sweep = "--workers 1,2 --threads 1 --bandwidth off --neighbour 1 --urgent b --urgent-count 2 --urgent-gap 10";
    let summary = place.json(&format!("RINGPROVER_TIMELINE=log bench a -n 1 -j 1 --json --verify {sweep}"));
    let runs = summary["runs"].as_array().unwrap();
    assert_eq!((runs.len(), &runs[1]["settings"]), (2, &"j=1 neighbour=1 threads=1 workers=2 bandwidth=off".into()));
    let length = |list: &Value| list.as_array().unwrap().len();
    assert!(runs.iter().all(|run| length(&run["urgent_latency_seconds"]) == 2
        && run["neighbour_bytes_per_second"].as_f64() > Some(0.0)
        && run["seconds_per_proof_beside_compute"].is_f64()));
    let proofs = 2 + runs.iter().map(|run| length(&run["latency_seconds"]) + 2).sum::<usize>();
    assert_eq!(summary["accepted_by_filecoin"], proofs);

    let log = fs::read_to_string(place.path("log")).unwrap();
    assert_eq!(log.matches("step=parameters").count(), 1);
    // The first proof, and each control with its urgent work, have witnesses too.
    let jobs = log.matches(",JOB_START,").count();
    assert!(jobs >= proofs + 1 + 2 * 3);
    assert_eq!(log.matches(",SYNTH_START,").count(), jobs);
    for (file, start) in [("c.html", "<!doctype html>"), ("c.svg", "<svg"), ("c.json", "{")] {
        assert!(place.ok(&format!("waterfall log -o {file}")).contains("by kernel time"));
        assert!(fs::read_to_string(place.path(file)).unwrap().starts_with(start));
    }
}

#[test]
fn bench_sets_deadlines_beside_a_quiet_run() {
    let deadlines = "--deadline b --deadline-partitions 2 --deadline-count 2 --deadline-gap 0";
    let summary = Place::new().json(&format!("bench a -n 2 -j 1 --json --verify {deadlines}"));
    let [quiet, busy] = &summary["runs"].as_array().unwrap()[..] else { panic!("{summary}") };
    assert_eq!((&quiet["settings"], &quiet["deadline_latency_seconds"]), (&"j=1 quiet".into(), &Value::Null));
    assert_eq!(busy["deadline_latency_seconds"].as_array().unwrap().len(), 4);
    assert!(busy["seconds_lost_per_deadline"].is_f64());
    assert_eq!(summary["accepted_by_filecoin"], 2 + 4 + 2 * busy["proofs"].as_u64().unwrap());
}

#[test]
fn a_short_soak_meets_faults_and_loses_nothing() {
    let report = Place::new().ok("soak a -n 50 --input-share 0 --faults 20 --seed 1");
    let numbers = |start: &str| -> Vec<u64> {
        let line = report.lines().find(|line| line.starts_with(start)).unwrap();
        line.split_whitespace().filter_map(|word| word.parse().ok()).collect()
    };
    // Each of the three toy circuits and the input is also proved before and after.
    let (fates, injected) = (numbers("all"), numbers("Injected"));
    assert!(fates.iter().sum::<u64>() == 58 && fates[0] > 8 && injected.iter().sum::<u64>() > 0, "{report}");
}

#[test]
fn completions_know_the_commands() {
    assert!(Place::empty().ok("completions bash").contains("waterfall"));
}

#[test]
fn the_self_test_needs_no_files_and_leaves_none() {
    let place = Place::empty();
    assert!(place.ok("self-test").starts_with("Every check passed on CPU"));
    assert!(place.ok("self-test transforms").starts_with("Every check with \"transforms\" in its name passed"));
    place.fails("self-test nonsense", 2, "no check has \"nonsense\"");
    assert_eq!(place.list(""), [] as [&Path; 0]);
}

#[test]
#[ignore = "slow: makes PoRep parameters"]
fn demo_leaves_the_operators_folder_alone() {
    let place = Place::empty();
    for how in ["Made insecure", "Found insecure"] {
        let story = place.ok("demo");
        assert!(story.contains(how) && story.contains("Verified") && story.contains("Slowest phase"), "{story}");
    }
    assert_eq!(place.list(""), [Path::new("cache")]);
}

/// A small circuit whose synthesis takes a while.
#[derive(Clone)]
struct Dawdler(Toy, Duration);

impl Circuit<Scalar> for Dawdler {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, system: &mut CS) -> Result<(), SynthesisError> {
        sleep(self.1);
        self.0.synthesize(system)
    }
}

const PAUSE: Duration = Duration::from_millis(800);

/// The advice on a real engine's log of three jobs, with a pause before each and a pause in each synthesis.
fn advice(settings: &[(&str, &str)], before: Duration, within: Duration) -> String {
    let (place, toy) = (Place::empty(), Toy::new(Mix::Fields, 200, 1));
    let parameters = generate_random_parameters::<Bls12, _, _>(toy, &mut rand::thread_rng()).unwrap();
    parameters.write(fs::File::create(place.path("toy.params")).unwrap()).unwrap();

    let mut config = Config::default();
    (config.cache_dir, config.timeline) = (place.path("cache"), Some(TimelineSink::File(place.path("log"))));
    let common = [("RINGPROVER_BACKEND", "cpu"), ("RINGPROVER_SYNTH_THREADS", "1"), ("RINGPROVER_BANDWIDTH", "off")];
    common.iter().chain(settings).for_each(|(name, value)| config.set(name, value).unwrap());
    let engine = Engine::start(config).unwrap();
    let submit = |_| {
        sleep(before);
        engine.submit(Request::circuits(vec![Dawdler(toy, within); 2], place.path("toy.params"))).unwrap()
    };
    (0..3).map(submit).collect::<Vec<_>>().iter().for_each(|job| drop(job.wait().unwrap()));
    drop(engine);
    place.ok("waterfall log")
}

#[test]
fn the_verdict_blames_a_host_that_submits_too_little() {
    let chart = advice(&[], 3 * PAUSE, Duration::ZERO);
    assert!(chart.contains("keep more jobs in flight"), "{chart}");
}

#[test]
fn the_verdict_blames_slow_synthesis() {
    let chart = advice(&[], Duration::ZERO, PAUSE);
    assert!(chart.contains("raise RINGPROVER_SYNTH_THREADS"), "{chart}");
}

#[test]
fn the_verdict_blames_a_tight_bandwidth_budget() {
    let chart = advice(&[("RINGPROVER_BANDWIDTH", "8KB/s")], Duration::ZERO, Duration::ZERO);
    assert!(chart.contains("raise RINGPROVER_BANDWIDTH"), "{chart}");
}
