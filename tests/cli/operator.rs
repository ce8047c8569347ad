//! A backlog, the cache, and what `doctor` and `params check` find.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::place::Place;

#[test]
fn a_backlog_goes_on_past_a_bad_input_and_resumes() {
    let place = Place::new();
    assert!(place.shell(
        "mkdir in out; cp a in/a.json; cp b in/b.json; echo '{' >in/0.json; echo x >in/.swap; echo x >out/b.proof"
    ));
    let first = place.run("prove in missing --out out", b"");
    let log = String::from_utf8(first.stderr).unwrap();
    assert_eq!(first.status.code(), Some(2));
    assert!(
        ["error: in/0.json: ", "error: missing: ", "2 proved, 0 already there, 2 failed"]
            .iter()
            .all(|it| log.contains(it)),
        "{log}"
    );
    assert_eq!(
        (place.list("out").len(), fs::read(place.path("out/b.replaced-1.proof")).unwrap()),
        (3, b"x\n".to_vec())
    );
    place.ok("verify b out/b.proof");
    assert!(place.shell("base64 out/b.proof >text && mv text out/b.proof"));

    let before = fs::read(place.path("out/a.proof")).unwrap();
    assert_eq!(
        place.ok("prove in/a.json in/b.json in/../in/a.json --out out"),
        "0 proved, 2 already there, 0 failed\n"
    );
    assert_eq!(fs::read(place.path("out/a.proof")).unwrap(), before);
    assert!(place.shell("cp b in/a.json"));
    place.ok("prove in/a.json --out out");
    assert_eq!(fs::read(place.path("out/a.replaced-1.proof")).unwrap(), before);
    place.fails("prove a in --out out", 2, "would both give out/a.proof");
    place.fails("prove a b", 2, "--out");
}

#[test]
fn a_key_is_imported_listed_and_pruned_only_when_its_parameters_are_gone() {
    let place = Place::new();
    let key = place.ok("RINGPROVER_CACHE=theirs setup window 2KiB --dir own --derived");
    let key = place.list("theirs").into_iter().find(|path| path.extension().unwrap() == "derived").expect(&key);
    let import = format!("params import window 2KiB {}", key.display());
    assert_eq!(place.run(&import, b"").status.code(), Some(1), "it is of other parameters");
    place.ok(&format!("FIL_PROOFS_PARAMETER_CACHE=own {import}"));

    let derived_in_use = |dir: &str| {
        let items: Vec<Value> =
            serde_json::from_str(&place.ok(&format!("FIL_PROOFS_PARAMETER_CACHE={dir} params list --json"))).unwrap();
        items.iter().find(|item| item["kind"] == "derived").map(|item| item["in_use"] == true)
    };
    assert!(place.shell("cd cache; touch notes from-node7.derived key-ring.circuit; mkdir jobs.rejected ../old; touch ../old/v27-a.params"));
    place.ok("FIL_PROOFS_PARAMETER_CACHE=own params prune");
    place.fails("FIL_PROOFS_PARAMETER_CACHE=unmounted params prune", 1, "nothing was removed");
    place.fails("FIL_PROOFS_PARAMETER_CACHE=old params prune", 1, "nothing was removed");
    assert!(place.ok("params prune --dry-run").contains(".derived"));
    assert_eq!([derived_in_use("own"), derived_in_use("parameters")], [Some(true), Some(false)]);
    place.ok("params prune");
    assert_eq!((derived_in_use("own"), place.list("cache").len()), (None, 5));
}

#[test]
fn a_folder_that_cannot_prove_for_the_network_fails_the_check() {
    let place = Place::new();
    let [lists, key] = place.parameter_files();
    fs::copy(&key, place.path("parameters/a\n\x1b.vk")).unwrap();
    assert!(place.ok("params check").contains("a\\n\\u{1b}.vk"));
    assert!(place.shell("mkdir empty real; cp parameters/v28* real"));
    place.fails("FIL_PROOFS_PARAMETER_CACHE=empty params check", 1, "nothing can be proved");
    place.fails("FIL_PROOFS_PARAMETER_CACHE=real params check", 1, "first v28-");
    fs::remove_file(lists).unwrap();
    place.fails("params check", 1, "nothing can be proved");
}

#[test]
fn doctor_finds_what_would_stop_or_slow_a_proof() {
    let place = Place::new();
    let [lists, _] = place.parameter_files();
    let finds = |variables: &str, words: &str| {
        let output = place.run(format!("{variables} doctor --json --strict").trim(), b"");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let is_it = |it: &Value| it["problem"].as_str().unwrap().contains(words) && it["remedy"] != "";
        assert!(report["problems"].as_array().unwrap().iter().any(is_it), "{words}: {}", report["problems"]);
        assert_eq!(output.status.code(), Some(1));
    };
    finds("", "is a test key");
    finds("", "window-2k has no derived key");
    assert!(place.shell("mkdir old; cp parameters/v28*.params old/v27-a.params; echo x >'old/a\nb.params'"));
    finds("FIL_PROOFS_PARAMETER_CACHE=old", "no parameter file");
    assert!(
        String::from_utf8_lossy(&place.run("FIL_PROOFS_PARAMETER_CACHE=old doctor", b"").stdout)
            .contains(r"a\nb.params")
    );
    finds("RINGPROVER_MEMORY=10MiB", "memory");
    finds("FIL_PROOFS_USE_MULTICORE_SDR=perhaps", "FIL_PROOFS_USE_MULTICORE_SDR");
    place.ok("setup window 2KiB --dir own --derived");
    assert!(place.shell("truncate -s 5000 cache/*.derived"));
    finds("FIL_PROOFS_PARAMETER_CACHE=own", "5000 bytes");
    fs::File::options().write(true).open(&lists).unwrap().set_len(1_000_000).unwrap();
    finds("", "1000000 bytes");
    fs::remove_file(&lists).unwrap();
    symlink("nowhere", &lists).unwrap();
    finds("", lists.to_str().unwrap());
}

#[test]
fn the_crates_settings_mean_the_same_in_every_command() {
    let place = Place::new();
    fs::write(place.path("rust-fil-proofs.config.toml"), "parameter_cache = \"parameters\"").unwrap();
    assert!(place.shell("unset FIL_PROOFS_PARAMETER_CACHE; \"$0\" prove a -o p && base64 p | \"$0\" verify a -"));
    for command in ["prove a", "verify a p"] {
        place.fails(&format!("FIL_PROOFS_VERIFY_PRODUCTION_PARAMS=true {command}"), 1, "has published");
        place.fails(
            &format!("FIL_PROOFS_VERIFY_PRODUCTION_PARAMS=perhaps {command}"),
            2,
            "FIL_PROOFS_VERIFY_PRODUCTION_PARAMS",
        );
    }
    let blank = place.run("FIL_PROOFS_USE_MULTICORE_SDR= verify a p", b"");
    assert!(
        blank.status.success()
            || String::from_utf8_lossy(&blank.stderr).starts_with("error: FIL_PROOFS_USE_MULTICORE_SDR")
    );
}

#[test]
fn the_version_names_the_commit_and_the_features() {
    let version = Place::empty().ok("--version");
    assert!(version.contains("(commit ") && version.contains("cli"), "{version}");
}
