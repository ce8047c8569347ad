//! Where results go. A file is written whole or not at all, and never in place of something that the user still needs.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ringprover::internal::{self, Draft};
use ringprover::{Config, TimelineSink};
use rustix::fs::Access;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::closed;
use super::failure::BadUsage;

/// Keys take hours to download or to make, and no result belongs in their place.
const KEY_EXTENSIONS: [&str; 5] = ["params", "vk", "srs", "derived", "circuit"];

/// The files that a command reads or logs to, and that its outputs must spare.
#[derive(Default)]
pub struct Spared {
    files: Vec<(PathBuf, Metadata)>,
    /// It may not be there yet.
    timeline: Option<PathBuf>,
}

impl Spared {
    /// `-` is stdin, which may be a file too.
    pub fn inputs<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let found = |path: &PathBuf| if is_dash(path) { metadata_of(io::stdin()) } else { fs::metadata(path).ok() };
        let files = paths.into_iter().filter_map(|path| Some((path.clone(), found(path).filter(Metadata::is_file)?)));
        Self { files: files.collect(), timeline: None }
    }

    /// Adds the timeline's file, which is an output itself.
    pub fn and_timeline(mut self, config: &Config) -> Result<Self> {
        if let Some(TimelineSink::File(path)) = &config.timeline {
            self.check(path).map_err(|BadUsage(problem)| BadUsage(format!("RINGPROVER_TIMELINE: {problem}")))?;
            self.files.extend(Self::inputs([path]).files);
            self.timeline = Some(internal::resolved(path));
        }
        Ok(self)
    }

    fn check(&self, path: &Path) -> Result<(), BadUsage> {
        let resolved = internal::resolved(path);
        let what = match existing(path) {
            Some(found) if found.is_file() => match self.files.iter().find(|(_, spared)| is_same(spared, &found)) {
                Some((name, _)) => format!("{}, which this command needs", name.display()),
                None if KEY_EXTENSIONS.iter().any(|known| resolved.extension() == Some(known.as_ref())) => {
                    "a key".to_owned()
                }
                None => return Ok(()),
            },
            None if self.timeline == Some(resolved) => "the timeline".to_owned(),
            _ => return Ok(()),
        };
        Err(BadUsage(format!("writing {} would destroy {what}; name another file", path.display())))
    }
}

/// A place for one result.
pub struct Output {
    name: PathBuf,
    target: Target,
}

enum Target {
    /// The process's own stdout or stderr, at the place where it stands.
    Open(File),
    /// A device, a pipe or another inherited descriptor, which is never cut or replaced.
    Appended,
    /// With links followed, so that they stay links.
    Replaced(PathBuf),
}

impl Output {
    /// Fails now, before any long work, if the result could not or must not go there. Leaves nothing on the disk.
    pub fn create(path: &Path, spared: &Spared) -> Result<Self> {
        spared.check(path)?;
        let refusal = |why: &dyn std::fmt::Display| BadUsage(format!("cannot write {}: {why}", path.display()));
        let found = existing(path);
        let mut standard = [duplicate(io::stdout()), duplicate(io::stderr())].into_iter().flatten();
        let is_it = |stream: &File| stream.metadata().is_ok_and(|it| found.as_ref().is_some_and(|f| is_same(f, &it)));
        let target = match (&found, standard.find(is_it)) {
            (_, Some(_)) if closed::stdout() && !path.ends_with("null") && !path.ends_with("stderr") => {
                bail!(refusal(&"stdout is closed; name a file with -o"))
            }
            (_, Some(stream)) => Target::Open(stream),
            (Some(found), _) if found.is_dir() => bail!(refusal(&"it is a folder; name a file")),
            (Some(found), _)
                if found.permissions().readonly() || rustix::fs::access(path, Access::WRITE_OK).is_err() =>
            {
                bail!(refusal(&"it is read-only; name another file, or remove it"))
            }
            (Some(found), _) if !found.is_file() || is_descriptor(path) => Target::Appended,
            _ if path.as_os_str().as_encoded_bytes().ends_with(b"/") => bail!(refusal(&"that names a folder")),
            _ => {
                let file = internal::resolved(path);
                Draft::of_output(&file).map_err(|error| refusal(&format_args!("{error}; check its folder")))?;
                Target::Replaced(file)
            }
        };
        Ok(Self { name: path.to_owned(), target })
    }

    /// Whether it is the process's stdout, which then takes no other result.
    pub fn is_stdout(&self) -> bool {
        let Target::Open(stream) = &self.target else { return false };
        stream.metadata().ok().zip(metadata_of(io::stdout())).is_some_and(|(it, stdout)| is_same(&it, &stdout))
    }

    pub fn write(self, bytes: &[u8]) -> Result<()> {
        self.write_with(|out| out.write_all(bytes))
    }

    /// A proof that cannot be saved is still a proof, and goes to the log.
    pub fn write_proof(self, proof: &[u8], in_hex: bool) -> Result<()> {
        let (hex, name) = (hex::encode(proof), self.name.clone());
        let written = if in_hex { self.write(format!("{hex}\n").as_bytes()) } else { self.write(proof) };
        written.inspect_err(|_| log::warn!("the proof for {} in hex: {hex}", name.display()))
    }

    pub fn write_with(self, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let fill = |to: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(1 << 20, to);
            content(&mut out).and_then(|()| out.flush())
        };
        let write = || -> Result<()> {
            match self.target {
                Target::Open(mut stream) => fill(&mut stream)?,
                Target::Appended => fill(&mut File::options().append(true).open(&self.name)?)?,
                Target::Replaced(path) => {
                    let draft = Draft::of_output(&path)?;
                    fill(&mut &draft)?;
                    draft.sync()?;
                    draft.replace()?;
                }
            }
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.name.display()))
    }
}

/// Reads the name of a folder to write into.
pub fn folder(text: &str) -> Result<PathBuf, &'static str> {
    if is_dash(text.as_ref()) { Err("several files cannot go to stdout; name a folder") } else { Ok(text.into()) }
}

/// Has the signals that end a process remove its drafts first. Those that it was told to ignore stay ignored.
pub fn tidy_on_signals() {
    let ignored = procfs::process::Process::myself().and_then(|process| process.status()).map_or(0, |it| it.sigign);
    let heeded = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(move |signal| ignored >> (signal - 1) & 1 == 0);
    let watch = move || {
        if let Some(signal) = Signals::new(heeded).ok().and_then(|mut signals| signals.forever().next()) {
            internal::discard_drafts();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    // Without a thread, the next write to that folder removes them.
    let _ = std::thread::Builder::new().name("signals".to_owned()).spawn(watch);
}

fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

/// What an output's name stands for now.
fn existing(path: &Path) -> Option<Metadata> {
    if is_dash(path) { metadata_of(io::stdout()) } else { fs::metadata(path).ok() }
}

/// Whether it is such as `/dev/fd/3`.
fn is_descriptor(path: &Path) -> bool {
    path.parent().is_some_and(|folder| internal::resolved(folder).starts_with("/proc"))
}

fn duplicate(stream: impl AsFd) -> Option<File> {
    stream.as_fd().try_clone_to_owned().ok().map(File::from)
}

fn metadata_of(stream: impl AsFd) -> Option<Metadata> {
    duplicate(stream)?.metadata().ok()
}

fn is_same(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}
