//! A host's limits end in the work done, or in one line and no stray file.

use std::fs;

use crate::place::Place;

#[track_caller]
fn ends(place: &Place, script: &str, code: i32, words: &str) {
    let (before, output) = (place.list(""), place.script(script));
    let error = String::from_utf8_lossy(&output.stderr);
    assert_eq!(
        (output.status.code(), error.lines().count()),
        (Some(code), usize::from(code != 0)),
        "{script}: {error}"
    );
    assert!(error.contains(words), "{script}: {error}");
    assert_eq!(place.list(""), before);
}

#[test]
fn limits_on_memory() {
    let place = Place::new();
    assert!(place.shell("truncate -s 1500M large"));
    ends(&place, r#"prlimit --as=1073741824 "$0" prove large -o out"#, 1, "out of memory");
    ends(&place, r#"yes | prlimit --as=3221225472 "$0" prove -"#, 2, "limit of 2 GiB");
    ends(&place, r#"RAYON_NUM_THREADS=2 prlimit --as=1073741824 "$0" verify a large"#, 2, "longer than any proof");
}

#[test]
fn limits_on_files() {
    let place = Place::new();
    ends(&place, r#"prlimit --fsize=100 "$0" prove a -o out"#, 1, "cannot write out");
    ends(&place, r#"rm cache/*; prlimit --fsize=65536 "$0" prove a"#, 0, "");
    ends(&place, r#""$0" prove a >&-"#, 2, "stdout is closed");
}

#[test]
fn a_signal_leaves_no_scratch_folder() {
    let (place, has_begun) = (Place::new(), r#"until [ -n "$(find scratch -name '*.vk')" ]; do kill -0 $!; done"#);
    let script = format!(r#"set -e; mkdir scratch; TMPDIR=scratch "$0" tune & {has_begun}; kill $!; ! wait $!"#);
    assert!(place.shell(&script));
    assert_eq!(place.list("scratch").len(), 0);
}

/// A stack that cannot be mapped stops a thread as `ulimit -u` does, and also for root.
#[test]
fn no_threads() {
    let place = Place::new();
    fs::write(place.path("zeros"), [0; 192]).unwrap();
    for command in [
        "verify a zeros",
        "params check",
        "sample window 2KiB -o out",
        "prove a -o out",
        "bench a",
        "serve --listen 127.0.0.1:0",
    ] {
        // The engine's error names the setting to lower.
        let code = if command.starts_with("prove") || command.starts_with("bench") { 2 } else { 1 };
        ends(&place, &format!(r#"RUST_MIN_STACK=1000000000000000 "$0" {command}"#), code, "thread");
    }
}

#[test]
fn bench_saves_the_proofs_before_a_false_input() {
    let place = Place::new();
    let mut request: serde_json::Value = serde_json::from_slice(&fs::read(place.path("a")).unwrap()).unwrap();
    request["miner_id"] = 1001.into();
    request["randomness"] = format!("{}=", "B".repeat(42) + "A").into();
    fs::write(place.path("false"), request.to_string()).unwrap();
    assert_eq!(place.run("bench a b false -j 1 --out out", b"").status.code(), Some(2));
    assert!(place.ok("verify b out/1.proof") == "valid\n" && place.list("out").len() == 2);
}
