//! The calls that the miner still waits for, on disk. It never times one out, so each must outlive a crash.
//!
//! A call's file is one line of JSON and then its `SubmitProofRequest`. The worker that has it holds a lock on it, so
//! that workers can share a cache.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use prost::Message;
use ringprover::internal::Draft;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::wire::CallId;
use crate::curio::messages::SubmitProofRequest;

const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    version: u32,
    /// The miner's method that takes the result.
    pub method: String,
    pub call: CallId,
}

impl Header {
    pub fn new(method: &str, call: CallId) -> Self {
        Self { version: VERSION, method: method.to_owned(), call }
    }
}

/// One miner's folder.
pub struct Store {
    folder: PathBuf,
    /// Those that have had their warning.
    unreadable: Mutex<BTreeSet<PathBuf>>,
}

/// A call's file, which is ours for as long as this lives.
pub struct Stored {
    path: PathBuf,
    file: BufReader<File>,
}

impl Store {
    pub fn new(cache: &Path, miner_url: &str) -> Self {
        let folder = cache.join("lotus-calls").join(&hex::encode(Sha256::digest(miner_url))[..16]);
        Self { folder, unreadable: Mutex::default() }
    }

    fn path(&self, id: Uuid) -> PathBuf {
        self.folder.join(format!("{id}.call"))
    }

    pub fn has(&self, id: Uuid) -> bool {
        self.path(id).exists()
    }

    /// Without its request, a call can still be failed after a crash.
    pub fn put(&self, header: &Header, request: Option<&SubmitProofRequest>) -> Result<Stored> {
        let path = self.path(header.call.id);
        let draft = Draft::new(&path)?;
        writeln!(&draft, "{}", serde_json::to_string(header)?)?;
        (&draft).write_all(&request.map(Message::encode_to_vec).unwrap_or_default())?;
        draft.sync()?;
        let file = BufReader::new(draft.replace_locked()?);
        // A file system that refuses this keeps its folders in its own way.
        let _ = File::open(&self.folder).and_then(|folder| folder.sync_all());
        Ok(Stored { path, file })
    }

    /// The calls that no living worker has, the oldest first.
    pub fn orphans(&self) -> Vec<(Header, Stored)> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> = files.filter(|path| path.extension().is_some_and(|ending| ending == "call")).collect();
        files.sort_by_cached_key(|path| path.metadata().and_then(|file| file.modified()).ok());
        let with_header = |mut stored: Stored| {
            let header = stored.header();
            if let Err(error) = &header
                && self.unreadable.lock().insert(stored.path.clone())
            {
                log::warn!("{} is left alone: {error}", stored.path.display());
            }
            Some((header.ok()?, stored))
        };
        files.into_iter().filter_map(|path| Stored::take(path).ok()).filter_map(with_header).collect()
    }
}

impl Stored {
    fn take(path: PathBuf) -> Result<Self> {
        let file = File::options().read(true).write(true).open(&path)?;
        file.try_lock()?;
        ensure!(path.exists(), "its worker has just closed it");
        Ok(Self { path, file: BufReader::new(file) })
    }

    fn header(&mut self) -> Result<Header> {
        let mut line = String::new();
        self.file.by_ref().take(1024).read_line(&mut line)?;
        let header: Header = serde_json::from_str(&line)?;
        ensure!(header.version == VERSION, "it is from a later version of ringprover");
        Ok(header)
    }

    pub fn bytes(&self) -> usize {
        self.path.metadata().map_or(0, |file| file.len() as usize)
    }

    /// An orphan's request, if that was stored.
    pub fn request(&mut self) -> Option<SubmitProofRequest> {
        let mut bytes = Vec::new();
        self.file.read_to_end(&mut bytes).ok().filter(|&length| length > 0)?;
        SubmitProofRequest::decode(&bytes[..]).ok()
    }

    /// The miner has the result.
    pub fn close(self) {
        // A file that stays costs one more proof at the next start.
        let _ = fs::remove_file(&self.path);
    }
}
