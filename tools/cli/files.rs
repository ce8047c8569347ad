//! Reading the files that a command line names.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use ringprover::filecoin::Input;

use super::failure::BadUsage;

const MAX_INPUT_BYTES: u64 = Input::MAX_BYTES as u64;

pub fn unreadable(path: &Path, error: &io::Error) -> BadUsage {
    BadUsage(format!("cannot read {}: {error}; check the path and its permissions", path.display()))
}

/// A file, or stdin for `-`.
pub fn open(path: &Path) -> Result<Box<dyn Read>, BadUsage> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).map_err(|error| unreadable(path, &error))?))
}

/// All of a file, or of stdin for `-`.
pub fn read(path: &Path) -> Result<Vec<u8>, BadUsage> {
    read_up_to(path, MAX_INPUT_BYTES)?.ok_or_else(|| {
        let (path, limit) = (path.display(), MAX_INPUT_BYTES >> 30);
        BadUsage(format!("{path} is longer than the limit of {limit} GiB; if it is indented JSON, remove the spaces"))
    })
}

/// A file of settings or figures, in whichever encoding its byte order mark names.
pub fn read_text(path: &Path) -> Result<String, BadUsage> {
    Ok(encoding_rs::UTF_8.decode(&read(path)?).0.into_owned())
}

/// `None` if it is longer than `limit`.
pub fn read_up_to(path: &Path, limit: u64) -> Result<Option<Vec<u8>>, BadUsage> {
    // Doubling the buffer for a pipe would ask for twice the limit.
    const STEP: u64 = 32 << 20;
    let (mut file, mut bytes) = (open(path)?, Vec::new());
    let mut step = fs::metadata(path).map_or(0, |found| found.len()) + 1;
    while bytes.len() as u64 <= limit && step <= STEP.max(limit + 1) {
        bytes.reserve_exact(step as usize);
        if (file.by_ref().take(step).read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))? as u64) < step {
            return Ok(Some(bytes).filter(|bytes| bytes.len() as u64 <= limit));
        }
        step = STEP;
    }
    Ok(None)
}
