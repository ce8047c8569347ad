//! Two processes that fill one cache, and are killed at any moment.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rand::Rng;

use crate::backend::{Device, cpu};
use crate::diagnostics::testing::{Warnings, child, child_argument, names_in, passes};
use crate::diagnostics::toy::{Mix, Toy};
use crate::error::Result;
use crate::groth16::cache::Entry;
use crate::groth16::custom;
use crate::groth16::params::ParamFile;
use crate::groth16::recipe::Recipe;
use crate::keys::derive::{Terms, derive};
use crate::keys::setup;
use crate::sys::progress::silent;

const BEGUN: &str = "the work has begun";

fn toy() -> Toy {
    Toy::new(Mix::Mixed, 10, 1)
}

/// Leaves the circuit and its derived key in the cache, as `params derive` does.
fn fill(backend: &dyn Device, root: &Path, cache: &Path) -> Result<PathBuf> {
    let parameters = ParamFile::open(&root.join("toy.params"))?;
    let source = custom::source(toy(), parameters.path().to_owned());
    let entry = Entry::of_key(cache, &parameters.vk_digest);
    let circuit = entry.read().map_or_else(|| source.compile(&silent).inspect(|circuit| entry.keep(circuit)), Ok)?;
    derive(Terms::USUAL, backend, &parameters, (&circuit, &Recipe::first(&circuit)), cache, &silent)
}

/// Goes from one empty cache to the next until it is killed, or nobody has for a minute.
fn be_killed(root: &Path, round: &str) {
    let (backend, start) = (cpu::open(1).unwrap(), Instant::now());
    writeln!(std::io::stdout(), "\n{BEGUN}").unwrap();
    for cache in (0..).take_while(|_| start.elapsed() < Duration::from_secs(60)) {
        while let Err(error) = fill(&*backend, root, &root.join(format!("cache-{round}-{cache}"))) {
            // The other process holds the checkpoints, or has just removed them.
            assert!(error.to_string().contains(".deriving"), "{error}");
        }
    }
}

/// Each cache must come out as an undisturbed one does, and without a warning about damage.
fn recover(root: &Path) {
    let (warnings, backend) = (Warnings::keep(), cpu::open(1).unwrap());
    let content = |cache: &Path| {
        fill(&*backend, root, cache).unwrap();
        let read = |name: String| (fs::read(cache.join(&name)).unwrap(), name);
        // An empty temporary file stays for an hour.
        names_in(cache).into_iter().map(read).filter(|(bytes, _)| !bytes.is_empty()).collect::<Vec<_>>()
    };
    let (caches, expected) = (names_in(root), content(&root.join("undisturbed")));
    let caches: Vec<_> = caches.iter().filter(|name| name.starts_with("cache")).collect();
    assert!(!caches.is_empty() && expected.len() == 2);
    caches.iter().for_each(|cache| assert!(content(&root.join(cache)) == expected, "{cache}"));
    assert_eq!(warnings.take(), [""; 0]);
}

fn survives(rounds: usize) {
    match child_argument().as_ref().and_then(|argument| argument.split_once(' ')) {
        Some(("recover", root)) => return recover(root.as_ref()),
        Some((round, root)) => return be_killed(root.as_ref(), round),
        None => {}
    }
    let (root, backend) = (tempfile::tempdir().unwrap(), cpu::open(1).unwrap());
    let [params, timed] = ["toy.params", "timed"].map(|name| root.path().join(name));
    setup::generate(&setup::Trapdoor::secret(), &*backend, &toy().compiled().unwrap(), &params, None, &silent).unwrap();
    let start = Instant::now();
    fill(&*backend, root.path(), &timed).unwrap();
    let (one_run, root) = (start.elapsed(), root.path().display());

    for round in 0..rounds {
        let mut victims = [(); 2].map(|()| child(&format!("{round} {root}")).spawn().unwrap());
        for victim in &mut victims {
            assert!(BufReader::new(victim.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap() == BEGUN));
        }
        for mut victim in victims {
            std::thread::sleep(one_run.mul_f64(rand::thread_rng().r#gen()));
            victim.kill().unwrap();
            let output = victim.wait_with_output().unwrap();
            assert_eq!(output.status.signal(), Some(libc::SIGKILL), "{}", String::from_utf8_lossy(&output.stdout));
        }
    }
    passes(&mut child(&format!("recover {root}")));
}

#[test]
fn a_shared_cache_survives_kills() {
    survives(8);
}

#[test]
#[ignore = "slow: 1,000 kills"]
fn a_shared_cache_survives_many_kills() {
    survives(500);
}
