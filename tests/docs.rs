//! What the docs show keeps working: their Rust and their commands run here, the program knows their variables, and their
//! links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ringprover::filecoin::{self, Kind, SectorSize};

#[expect(dead_code, reason = "no sector is sealed here")]
mod common;

fn pages() -> Vec<(PathBuf, String)> {
    let root = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .filter(|path| path.extension().unwrap() == "md")
        .chain(["README.md", "CHANGELOG.md"].map(|name| root.join(name)));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The fenced blocks in one language, as lines without their comments.
fn blocks_in(language: &str, comment: &str) -> Vec<Vec<String>> {
    let lines = |block: &str| block.lines().map(|line| line.split(comment).next().unwrap().trim().to_owned()).collect();
    let in_page = |(_, text): (_, String)| {
        let blocks = text.split("```").skip(1).step_by(2);
        blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(lines).collect::<Vec<_>>()
    };
    pages().into_iter().flat_map(in_page).collect()
}

#[test]
fn the_rust_examples_run() -> anyhow::Result<()> {
    for line in blocks_in("rust", "//").concat() {
        assert!(include_str!("docs.rs").contains(&line), "this test lacks {line}");
    }
    common::config(Kind::Window);
    let (folder, c1) = (tempfile::tempdir()?, filecoin::sample(Kind::Window, SectorSize::KiB2, 0, &|_, _, _| ())?);
    std::env::set_current_dir(&folder)?;
    fs::write("c1.json", &c1)?;

    use std::time::Duration;

    use ringprover::compat as filecoin_proofs_api;
    use ringprover::filecoin::Input;
    use ringprover::{Config, Engine, Priority, Request};

    let _ = filecoin_proofs_api::seal::seal_commit_phase2;
    let mut config = Config::from_env()?;
    config.memory = Some(48 << 30);
    config.set("RINGPROVER_BANDWIDTH", "40GB/s")?;

    let engine = Engine::start(Config::from_env()?)?;
    let proof = engine.prove(Input::parse(&c1, Some(1000), None)?)?;
    let first = proof.into_bytes();
    let input = Input::parse(&std::fs::read("c1.json")?, Some(1000), None)?;
    let job = engine.submit(Request::from(input).priority(Priority::Low))?;
    while job.wait_timeout(Duration::from_secs(1)).is_none() {
        println!("{} partitions proved", job.progress().proved);
    }
    let proof = job.wait()?;
    for proof in [&first, proof.bytes()] {
        assert!(filecoin::verify(&Input::parse(&c1, None, None)?, proof)?);
    }
    Ok(std::env::set_current_dir(env!("CARGO_MANIFEST_DIR"))?)
}

/// What makes the docs' commands quick, and keeps them within their folder.
const STAND_INS: [(&str, &str); 20] = [
    ("porep 32GiB", "window 2KiB"),
    ("porep 2KiB", "window 2KiB"),
    ("porep-32g", "window-2k"),
    ("-n 6", "-n 1"),
    ("-n 4", "-n 1"),
    ("--neighbour 0,8", "--neighbour 0,1"),
    ("--urgent winning.json", "--urgent winning.json --urgent-count 1"),
    ("--seconds 300", "--seconds 1"),
    ("ringprover soak\n", "ringprover soak -n 5\n"),
    ("contention c1.json", "contention"),
    ("ringprover contention", "ringprover contention --seconds 1"),
    ("/dev/shm/", ""),
    ("sudo -u ringprover RINGPROVER_CACHE=/var/cache/ringprover ", ""),
    ("FILE", "../cache/*.derived"),
    ("journalctl -u ringprover", "cat run.log"),
    ("sudo systemctl enable --now ringprover\n", "ringprover serve --listen unix:socket &\n"),
    ("unix:///run/curio/cuzk.sock --preload window-2k", "unix:socket --preload window-2k &"),
    ("ringprover status", "ringprover status --connect unix:socket"),
    ("127.0.0.1:9830", "unix:socket"),
    ("127.0.0.1:9831", "127.0.0.1:0"),
];

/// The commands that need a gateway or a miner. tests/daemon runs them against stand-ins for those.
const NEED_A_PEER: [&str; 2] = ["ringprover params fetch ", "ringprover lotus-worker "];

/// What each block finds in its folder.
const PREPARATION: &str = "
    mkdir -p backlog .zfunc .local/share/bash-completion/completions .config/fish/completions
    for name in c1 a window winning backlog/a; do cp ../1.json $name.json; done
    cp ../2.json b.json; cp ../2.json backlog; xz -k c1.json
    cp -r ../cache .
";
const AWAIT_DAEMON: &str = "until ringprover status --connect unix:socket 2>/dev/null; do kill -0 $!; sleep 0.1; done";

/// The lines of a block that run the program or set its variables. The others build or install it, as .ci/run does.
fn script_of(block: &[String]) -> Option<String> {
    let runs_it = |line: &&String| line.contains("ringprover ") && !line.starts_with("cargo ");
    let is_kept = |line: &&String| {
        (runs_it(line) || line.starts_with("export FIL_PROOFS") || line.contains("systemctl"))
            && !NEED_A_PEER.iter().any(|start| line.starts_with(start))
    };
    let script: String = block.iter().filter(is_kept).map(|line| format!("{line}\n")).collect();
    let script = STAND_INS.iter().fold(script, |script, (shown, stand_in)| script.replace(shown, stand_in));
    let reaches_out = ["sudo", "systemctl", "/dev/", "/etc/", "/run/", "/usr/", "/var/", "127.0.0.1:9"];
    assert!(!reaches_out.iter().any(|word| script.contains(word)), "this needs a stand-in: {script}");
    (!script.is_empty()).then(|| script.replace(" &\n", &format!(" &\n{AWAIT_DAEMON}\n")))
}

#[test]
fn the_commands_that_are_shown_run() {
    let (root, program) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_BIN_EXE_ringprover")));
    let path = format!("{}:{}", program.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let run = |folder: &Path, script: &str| {
        fs::create_dir_all(folder).unwrap();
        let mut shell = Command::new("bash");
        shell.args(["-xeuo", "pipefail", "-c", &format!("trap 'jobs -p | xargs -r kill; wait' EXIT\n{script}")]);
        shell.current_dir(folder).env("HOME", folder).env("PATH", &path).env("RINGPROVER_BACKEND", "cpu");
        shell.env("FIL_PROOFS_PARAMETER_CACHE", root.path().join("keys")).env("RINGPROVER_CACHE", folder.join("cache"));
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    run(root.path(), "ringprover setup window 2KiB --dir keys --derived");
    run(root.path(), "for seed in 1 2; do ringprover sample window 2KiB --seed $seed -o $seed.json; done");
    let scripts: Vec<_> = blocks_in("sh", " #").iter().filter_map(|block| script_of(block)).collect();
    assert!(scripts.len() > 15);
    for (number, script) in scripts.iter().enumerate() {
        run(&root.path().join(number.to_string()), &format!("{PREPARATION}{script}"));
    }
}

/// At their true sizes. With `--help` last, the program stops after it has read the other words.
#[test]
fn the_program_takes_every_command_that_is_shown() {
    let lines = blocks_in("sh", " #").concat();
    let commands =
        lines.iter().flat_map(|line| line.split([';', '|', '&'])).filter_map(|part| part.rsplit_once("ringprover "));
    let commands: Vec<_> = commands
        .filter(|(before, _)| !before.ends_with("-u "))
        .map(|(_, words)| words.split(" >").next().unwrap())
        .collect();
    assert!(commands.len() > 30);
    for words in commands {
        let mut program = Command::new(env!("CARGO_BIN_EXE_ringprover"));
        let output = program.current_dir("/").args(words.split_whitespace()).arg("--help").output().unwrap();
        assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn every_variable_is_a_setting_and_every_link_has_its_target() {
    let settings: Vec<_> = ringprover::Config::default().settings().into_iter().map(|setting| setting.name).collect();
    let anchor = |title: &str| {
        title.trim().to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-")
    };
    for (path, text) in pages() {
        let words =
            text.split(|c: char| !c.is_ascii_uppercase() && c != '_').filter(|word| word.starts_with("RINGPROVER_"));
        let of_c =
            |word: &str| ["RINGPROVER_STATUS_", "RINGPROVER_PRIORITY_"].iter().any(|start| word.starts_with(start));
        for word in words.filter(|word| *word != "RINGPROVER_" && !of_c(word)) {
            assert!(settings.contains(&word), "{}: {word}", path.display());
        }
        for link in
            text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://"))
        {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_section = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line.trim_start_matches('#')) == section)
            };
            assert!(target.exists() && (section.is_empty() || has_section()), "{}: {link}", path.display());
        }
    }
}
