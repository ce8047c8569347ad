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
    let too_long = || {
        let (path, limit) = (path.display(), MAX_INPUT_BYTES >> 30);
        BadUsage(format!("{path} is longer than the limit of {limit} GiB; if it is indented JSON, remove the spaces"))
    };
    let length = fs::metadata(path).map_or(0, |found| found.len());
    if length > MAX_INPUT_BYTES {
        return Err(too_long());
    }
    let mut bytes = Vec::with_capacity(length as usize);
    open(path)?.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
    if bytes.len() as u64 > MAX_INPUT_BYTES { Err(too_long()) } else { Ok(bytes) }
}
