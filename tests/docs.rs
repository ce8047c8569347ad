//! What the docs show keeps working: their Rust runs here, the program knows their commands and variables, and their
//! links lead somewhere.

use std::fs;
use std::path::PathBuf;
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

/// The lines of the fenced blocks in one language, without their comments.
fn lines_in(language: &str, comment: &str) -> Vec<String> {
    let in_page = |(_, text): (_, String)| {
        let blocks =
            text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
        blocks
            .flat_map(str::lines)
            .map(|line| line.split(comment).next().unwrap().trim().to_owned())
            .collect::<Vec<_>>()
    };
    pages().into_iter().flat_map(in_page).collect()
}

#[test]
fn the_rust_examples_run() -> anyhow::Result<()> {
    for line in lines_in("rust", "//") {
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

/// With `--help` last, the program stops after it has read the other words.
#[test]
fn the_program_takes_every_command_that_is_shown() {
    let lines = lines_in("sh", " #");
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
