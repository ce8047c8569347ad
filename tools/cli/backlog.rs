//! `ringprover prove INPUT... --out DIR`: many inputs, a few at a time.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use indicatif::HumanDuration;
use parking_lot::Mutex;
use ringprover::filecoin::{self, Input};
use ringprover::{Config, Engine, internal};

use super::failure::{BadUsage, is_users};
use super::input::{Identity, InputFile};
use super::output::{Output, Spared};
use super::terminal::message;
use super::{files, proof_file};
use crate::curio::remote;
use crate::host::prover::stop;
use crate::net::listen::Address;

/// Beside two for each card, the inputs that are being read or checked.
const AHEAD: usize = 2;

pub struct Backlog {
    /// Each proof's file, and its input.
    work: Vec<(PathBuf, PathBuf)>,
    identity: Identity,
    spared: Spared,
}

#[derive(Default)]
struct Tally {
    proved: usize,
    kept: usize,
    failed: usize,
    has_own_failure: bool,
    /// When the first proof ended. The pace counts from there, since that one waited for the keys.
    first: Option<Instant>,
}

type Prove<'a> = &'a (dyn Fn(InputFile, Input) -> Result<Vec<u8>> + Sync);

impl Backlog {
    /// Refuses inputs whose proofs would have one name.
    pub fn new(paths: &[PathBuf], dir: &Path, identity: Identity, config: &Config) -> Result<Self> {
        let mut work = BTreeMap::<PathBuf, PathBuf>::new();
        for input in paths.iter().map(|path| inputs_in(path)).collect::<Result<Vec<_>, _>>()?.into_iter().flatten() {
            let proof = dir.join(input.file_name().unwrap_or_default()).with_extension("proof");
            if let Some(other) = work.insert(proof.clone(), input.clone())
                && internal::resolved(&other) != internal::resolved(&input)
            {
                let [input, other, proof] = [&input, &other, &proof].map(|path| path.display());
                bail!(BadUsage(format!("{other} and {input} would both give {proof}; rename one")));
            }
        }
        if work.is_empty() {
            bail!(BadUsage("there is no input in that folder".to_owned()));
        }
        let spared = Spared::inputs(work.values()).and_timeline(config)?;
        fs::create_dir_all(dir).map_err(|error| BadUsage(format!("cannot create {}: {error}", dir.display())))?;
        Ok(Self { work: work.into_iter().collect(), identity, spared })
    }

    pub fn prove(&self, config: Config, daemon: Option<&Address>) -> Result<()> {
        if let Some(address) = daemon {
            return self
                .work_off(remote::status(address)?.devices.len(), &|file, input| file.prove_at(address, input.kind()));
        }
        let engine = Engine::start(config)?;
        let prove = |file: InputFile, input| {
            drop(file);
            Ok(engine.prove(input)?.bytes().to_vec())
        };
        let outcome = self.work_off(engine.status().devices.len(), &prove);
        stop(engine.into());
        outcome
    }

    fn work_off(&self, cards: usize, prove: Prove) -> Result<()> {
        let (next, tally) = (AtomicUsize::new(0), Mutex::new(Tally::default()));
        let work = || {
            while let Some((proof, input)) = self.work.get(next.fetch_add(1, SeqCst)) {
                let outcome = self.one(input, proof, prove);
                tally.lock().count(input, outcome, self.work.len());
            }
        };
        thread::scope(|scope| {
            // Without more threads it is only slower.
            (1..AHEAD + 2 * cards.max(1)).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
        let Tally { proved, kept, failed, has_own_failure, .. } = tally.into_inner();
        let summary = format!("{proved} proved, {kept} already there, {failed} failed");
        match (failed, has_own_failure) {
            (0, _) => crate::say!("{summary}"),
            (_, true) => Err(anyhow!(summary)),
            (_, false) => bail!(BadUsage(summary)),
        }
    }

    /// Tells whether it had to be proved.
    fn one(&self, input: &Path, proof: &Path, prove: Prove) -> Result<bool> {
        let file = InputFile::read(input, self.identity)?;
        let parsed = file.parse()?;
        let has_old = proof.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
        if has_old {
            match filecoin::verify(&parsed, &proof_file::read(proof)?) {
                Ok(true) => return Ok(false),
                Err(error) if !error.is_bad_input() => {
                    return Err(error).context(format!("cannot check {}", proof.display()));
                }
                _ => {}
            }
        }
        let output = Output::create(proof, &self.spared)?;
        let new = prove(file, parsed)?;
        if has_old {
            set_aside(&internal::resolved(proof))
                .with_context(|| format!("its new proof in hex is {}", hex::encode(&new)))?;
        }
        output.write_proof(&new, false).map(|()| true)
    }
}

/// A proof that is not this input's may be that of an earlier input of the same name.
fn set_aside(proof: &Path) -> Result<()> {
    let mut names = (1..).map(|number| proof.with_extension(format!("replaced-{number}.proof")));
    let aside = names.find(|name| name.symlink_metadata().is_err()).expect("the names never end");
    fs::rename(proof, &aside).with_context(|| format!("cannot rename {}", proof.display()))?;
    log::warn!("{} was no proof of its input, and is kept as {}", proof.display(), aside.display());
    Ok(())
}

impl Tally {
    fn count(&mut self, input: &Path, outcome: Result<bool>, total: usize) {
        let name = input.display().to_string();
        match outcome {
            Ok(false) => self.kept += 1,
            Ok(true) => {
                self.proved += 1;
                let (done, since) =
                    (self.proved + self.kept + self.failed, self.first.get_or_insert_with(Instant::now).elapsed());
                let left = (since * (total - done) as u32)
                    .checked_div(self.proved as u32 - 1)
                    .filter(|&left| left > Duration::ZERO);
                let left = left.map(|left| format!(", about {} left", HumanDuration(left))).unwrap_or_default();
                message(&format!("proved {name} ({done} of {total}{left})"));
            }
            Err(error) => {
                self.failed += 1;
                self.has_own_failure |= !is_users(&error);
                let problem = format!("{error:#}");
                log::error!("{name}: {}", problem.strip_prefix(&format!("{name}: ")).unwrap_or(&problem));
            }
        }
    }
}

/// A file itself, or a folder's files except hidden ones and proofs.
fn inputs_in(path: &Path) -> Result<Vec<PathBuf>, BadUsage> {
    if path == Path::new("-") {
        return Err(BadUsage("stdin has no name to give its proof; use -o FILE".to_owned()));
    }
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(|error| files::unreadable(path, &error))?.into_iter();
    let shown =
        entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).map(|entry| entry.path());
    Ok(shown.filter(|path| !path.is_dir() && path.extension().is_none_or(|ending| ending != "proof")).collect())
}
