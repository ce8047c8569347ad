//! `ringprover params fetch`. A file grows under a name of its own, and gets its real one when its digest is right.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use crossbeam::channel::{Receiver, RecvTimeoutError, bounded};
use ringprover::{Config, Report, internal};

use crate::cli::failure::BadUsage;
use crate::cli::input::Circuit;
use crate::cli::terminal::with_progress;
use crate::say;

const GATEWAY: &str = "https://proofs.filecoin.io/ipfs/";
/// The tries in a row that may add nothing to a file.
const TRIES: u32 = 4;
const PIECE_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    circuit: Circuit,

    /// The folder for the files [default: that of FIL_PROOFS_PARAMETER_CACHE]
    #[arg(long, value_parser = crate::cli::output::folder)]
    dir: Option<PathBuf>,

    /// How long the gateway may send nothing before it is asked again
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=3600))]
    stall: u64,
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let dir = args.dir.as_ref().unwrap_or(&config.parameter_dir);
    if internal::is_test_folder(dir) {
        bail!(BadUsage(format!("{} holds test keys from `setup`; use another folder", dir.display())));
    }
    internal::make_folder(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let gateway =
        std::env::var("IPFS_GATEWAY").ok().filter(|gateway| !gateway.is_empty()).unwrap_or(GATEWAY.to_owned());
    for (path, cid, digest) in internal::published_files(args.circuit.kind, args.circuit.size, dir) {
        let url = format!("{}/{cid}", gateway.trim().trim_end_matches('/'));
        let download = Download { url, path: &path, digest, stall: Duration::from_secs(args.stall) };
        with_progress("checking", |report| download.run(report))
            .with_context(|| format!("cannot fetch {}", path.display()))?;
        say!("{}", path.display())?;
    }
    Ok(())
}

struct Download<'a> {
    url: String,
    path: &'a Path,
    digest: [u8; 16],
    stall: Duration,
}

impl Download<'_> {
    fn is_right(&self, path: &Path) -> bool {
        File::open(path).is_ok_and(|file| internal::digest_of(path, &file) == Ok(self.digest))
    }

    fn run(&self, report: Report) -> Result<()> {
        if self.is_right(self.path) {
            return Ok(());
        }
        let partial = self.path.with_added_extension("part");
        let mut file = File::options().create(true).append(true).open(&partial)?;
        ensure!(!matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)), "another process is fetching it");
        let mut fetch = || {
            // What an earlier run left may be what is wrong, so a bad digest gets one more try.
            for _ in 0..2 {
                self.complete(&mut file, report)?;
                report("checking its digest", 0, 0);
                if self.is_right(&partial) {
                    return Ok(file.sync_all().and_then(|()| fs::rename(&partial, self.path))?);
                }
                file.set_len(0)?;
            }
            bail!("what {} sends has not the published digest; set IPFS_GATEWAY to another gateway", self.url)
        };
        let fetched = fetch();
        if partial.metadata().is_ok_and(|left| left.len() == 0) {
            fs::remove_file(&partial)?;
        }
        fetched
    }

    /// Asks for the rest until there is none.
    fn complete(&self, file: &mut File, report: Report) -> Result<()> {
        let (mut longest, mut tries) = (file.metadata()?.len(), 0);
        loop {
            let Err(error) = self.append(file, report) else { return Ok(()) };
            let length = file.metadata()?.len();
            (tries, longest) = if length > longest { (0, length) } else { (tries + 1, longest) };
            if tries == TRIES || error.is::<Unwritable>() {
                return Err(error.context("run this again to go on, perhaps with another IPFS_GATEWAY"));
            }
            log::warn!("asking {} again: {error:#}", self.url);
            thread::sleep(Duration::from_millis(250) * tries);
        }
    }

    fn append(&self, file: &mut File, report: Report) -> Result<()> {
        let (mut length, stall) = (file.metadata()?.len(), Some(self.stall));
        let request = ureq::get(&self.url);
        let request = if length > 0 { request.header("Range", format!("bytes={length}-")) } else { request };
        let config = request.config().http_status_as_error(false);
        // A proxy would take this for its own machine.
        let is_local = self
            .url
            .parse::<ureq::http::Uri>()
            .is_ok_and(|url| matches!(url.host(), Some("localhost" | "127.0.0.1" | "[::1]")));
        let config = if is_local { config.proxy(None) } else { config };
        let response = config.timeout_connect(stall).timeout_recv_response(stall).build().call()?;
        let range = response.headers().get("content-range").and_then(|range| range.to_str().ok()).unwrap_or_default();
        match response.status().as_u16() {
            206 if range.starts_with(&format!("bytes {length}-")) => {}
            416 if length > 0 => return Ok(()),
            // The gateway has ignored the range.
            200 => length = file.set_len(0).map(|()| 0)?,
            status => bail!("{} answers with status {status}", self.url),
        }
        let total = range.rsplit_once('/').and_then(|(_, total)| total.parse().ok());
        let total = total.or(response.body().content_length().map(|rest| length + rest));
        let ending = self.path.extension().unwrap_or_default().to_string_lossy();
        let (stage, limit) =
            (format!("fetching the .{ending} file"), if ending == "params" { 256 << 30 } else { 512 << 20 });
        let pieces = pieces_of(response.into_body().into_reader())?;
        loop {
            let piece = match pieces.recv_timeout(self.stall) {
                Err(RecvTimeoutError::Timeout) => bail!("it has stalled"),
                Err(RecvTimeoutError::Disconnected) if total.is_none_or(|total| length >= total) => return Ok(()),
                piece => piece.map_err(|_| anyhow!("it ended early"))??,
            };
            file.write_all(&piece).map_err(Unwritable)?;
            length += piece.len() as u64;
            report(&stage, length, total.unwrap_or(0));
            // No published file is so long, as its digest will show.
            if length > limit {
                return Ok(());
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it cannot be written: {0}")]
struct Unwritable(io::Error);

/// Reads on a thread, since the HTTP client has no limit on the time of one read.
fn pieces_of(mut body: impl Read + Send + 'static) -> io::Result<Receiver<io::Result<Vec<u8>>>> {
    let (sender, pieces) = bounded(4);
    thread::Builder::new().name("download".to_owned()).spawn(move || {
        let mut buffer = vec![0; PIECE_BYTES];
        let read = std::iter::repeat_with(|| body.read(&mut buffer).map(|count| buffer[..count].to_vec()));
        read.take_while(|piece| !piece.as_ref().is_ok_and(Vec::is_empty))
            .try_for_each(|piece| sender.send(piece))
            .is_ok()
    })?;
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;

    use super::*;

    /// What a gateway does with one request.
    #[derive(Clone, Copy, PartialEq)]
    enum Mood {
        Honest,
        Stalls,
        CutsOff,
        IgnoresRange,
        Lies,
        Fails,
    }

    /// Fetches into `path` from a gateway with these moods in turn. Gives the outcome, and where each request began.
    fn fetch(path: &Path, moods: &'static [Mood]) -> (Result<()>, Vec<usize>) {
        let content: Vec<_> = (0..90_000_u32).map(|index| (index % 251) as u8).collect();
        let digest = *blake2b_simd::blake2b(&content).as_array().first_chunk().unwrap();
        let (listener, (sender, starts)) = (TcpListener::bind("127.0.0.1:0").unwrap(), std::sync::mpsc::channel());
        let url = format!("http://{}/file", listener.local_addr().unwrap());
        thread::spawn(move || {
            let mut stalled = Vec::new();
            for (&mood, mut client) in moods.iter().zip(listener.incoming().flatten()) {
                let head = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let asked =
                    head.filter_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-')?.parse().ok()).last();
                sender.send(asked.unwrap_or(0)).unwrap();
                let (start, length) = (asked.filter(|_| mood != Mood::IgnoresRange).unwrap_or(0), content.len());
                let status = match mood {
                    Mood::IgnoresRange => "200 OK".to_owned(),
                    Mood::Fails => "502 Bad Gateway".to_owned(),
                    _ => format!("206 Partial\r\nContent-Range: bytes {start}-{}/{length}", length - 1),
                };
                let mut body = content[start..].to_vec();
                body[0] ^= u8::from(mood == Mood::Lies);
                body.truncate(if matches!(mood, Mood::Stalls | Mood::CutsOff) { 20_000 } else { length });
                write!(client, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", length - start).unwrap();
                let _ = client.write_all(&body);
                stalled.extend((mood == Mood::Stalls).then_some(client));
            }
        });
        let outcome = Download { url, path, digest, stall: Duration::from_secs(2) }.run(&|_, _, _| ());
        (outcome, starts.try_iter().collect())
    }

    #[test]
    fn a_download_goes_on_through_every_fault_and_from_an_earlier_run() {
        use Mood::*;
        let folder = tempfile::tempdir().unwrap();
        let (path, files) = (folder.path().join("a.params"), || fs::read_dir(&folder).unwrap().count());
        assert!(fetch(&path, &[Lies, Lies]).0.unwrap_err().to_string().contains("digest"));
        assert_eq!(files(), 0);

        assert!(fetch(&path, &[CutsOff, Fails, Fails, Fails, Fails]).0.is_err() && !path.exists());
        let (outcome, starts) = fetch(&path, &[Stalls, Fails, CutsOff, Lies, CutsOff, IgnoresRange]);
        assert_eq!((outcome.ok(), starts), (Some(()), vec![20_000, 40_000, 40_000, 60_000, 0, 20_000]));
        assert_eq!((path.metadata().unwrap().len(), files()), (90_000, 1));

        assert_eq!(fetch(&path, &[Fails]).1, [0; 0], "a file that is right is kept");
        fs::write(&path, "wrong").unwrap();
        assert!(fetch(&path, &[Honest]).0.is_ok() && path.metadata().unwrap().len() == 90_000);
    }
}
