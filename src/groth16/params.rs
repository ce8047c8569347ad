//! bellperson's parameter file, which is also Filecoin's.
//!
//! The file is the verifying key and then five lists of points, each after a big-endian 32-bit count.
//! Points are uncompressed and big-endian, and in G2 a coordinate's `c1` comes before its `c0`.

use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::sys::files::Stamp;

/// The bytes of a point of G1, in a file and in memory alike.
pub const G1_BYTES: usize = 96;
/// The bytes of a point of G2.
pub const G2_BYTES: usize = 192;
/// The verifying key's six points, before its list for the inputs.
pub const KEY_HEAD_BYTES: u64 = 3 * (G1_BYTES + G2_BYTES) as u64;

/// A list of points in the file. They stand in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    /// One point for each power of tau, one fewer than the domain.
    H,
    /// One for each private variable.
    L,
    /// One for each variable that is in matrix A.
    A,
    /// One for each variable that is in matrix B. Our blinding does without it.
    BG1,
    /// The same in G2.
    BG2,
}

impl Query {
    /// The lists in the file's order.
    pub const ALL: [Self; 5] = [Self::H, Self::L, Self::A, Self::BG1, Self::BG2];

    /// The bytes of one point.
    pub fn point_bytes(self) -> usize {
        if self == Self::BG2 { G2_BYTES } else { G1_BYTES }
    }

    /// The list's name in messages.
    pub fn name(self) -> &'static str {
        ["h", "l", "a", "b_g1", "b_g2"][self as usize]
    }
}

/// An open parameter file whose lists have been found. Its points are read on demand, with `pread`:
/// a mapping would count against resident memory, and would kill the process if the file were cut.
#[derive(Debug)]
pub struct ParamFile {
    path: PathBuf,
    file: File,
    /// Each list's first byte and number of points.
    lists: [(u64, usize); 5],
    /// The verifying key at the head of the file.
    pub vk: Arc<VerifyingKey<Bls12>>,
    /// BLAKE2b-512 of the verifying key's bytes. Filecoin publishes the first 16 for each `.vk` file.
    pub vk_digest: [u8; 64],
}

impl ParamFile {
    /// Opens the file, and checks that it holds all its lists. The published files go on with the record of their ceremony.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| {
            Error::parameters(path, format!("cannot be opened ({error}); check the path and its permissions"))
        })?;
        Self::of(file, path)
    }

    /// The same for a file that is open.
    pub fn of(file: File, path: &Path) -> Result<Self> {
        let length = file.metadata().map_err(|error| Error::io(path, "read its length", &error))?.len();
        let mut at = KEY_HEAD_BYTES;
        let mut list = |name: &str, point_bytes: usize| {
            let mut count = [0; 4];
            read(&file, path, &mut count, at)?;
            let (start, count) = (at + 4, u32::from_be_bytes(count) as usize);
            at = start + (count * point_bytes) as u64;
            if at > length {
                return Err(Error::damaged(path, format!("it has {length} bytes, but its {name} list ends at {at}")));
            }
            Ok((start, count))
        };
        list("ic", G1_BYTES)?;
        let mut lists = [(0, 0); 5];
        for query in Query::ALL {
            lists[query as usize] = list(query.name(), query.point_bytes())?;
        }

        let vk_digest = key_digest(&file, path)?;
        let vk = verifying_key(&file, path, vk_digest)?;
        Ok(Self { path: path.to_owned(), file, lists, vk, vk_digest })
    }

    /// What [`vk_digest`](Self::vk_digest) would be, whatever follows the key.
    pub fn digest_of_key(path: &Path) -> Result<[u8; 64]> {
        key_digest(&File::open(path).map_err(|error| Error::io(path, "open it", &error))?, path)
    }

    /// Whether the open file still begins with the key that it had.
    pub fn has_its_key(&self) -> Result<bool> {
        Ok(key_digest(&self.file, &self.path)? == self.vk_digest)
    }

    /// The open file's stamp as it is now.
    pub fn stamp(&self) -> Option<Stamp> {
        self.file.metadata().ok().as_ref().map(Stamp::from)
    }

    /// Another handle on the same open file.
    #[cfg(feature = "cuda")]
    pub fn try_clone(&self) -> Result<Self> {
        let file = self.file.try_clone().map_err(|error| Error::io(&self.path, "keep it open", &error))?;
        Ok(Self { path: self.path.clone(), file, vk: self.vk.clone(), ..*self })
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The number of points in a list.
    pub fn count(&self, query: Query) -> usize {
        self.lists[query as usize].1
    }

    /// Fills `out` with a list's encoded points, from point `first` on. Any number of threads may read at once.
    pub fn read(&self, query: Query, first: usize, out: &mut [u8]) -> Result<()> {
        let (start, count) = self.lists[query as usize];
        assert!(first * query.point_bytes() + out.len() <= count * query.point_bytes(), "a read past the list");
        read(&self.file, &self.path, out, start + (first * query.point_bytes()) as u64)
    }

    /// The error for an entry of a list that is not a point of the curve.
    pub fn bad_point(&self, query: Query, index: usize) -> Error {
        Error::damaged(&self.path, format!("entry {index} of its {} list is not a point of the curve", query.name()))
    }
}

/// A key that is still in use is not read again. Testing a WindowPoSt's 25,840 points takes two seconds, which
/// would delay it each time that it takes turns on a card.
fn verifying_key(file: &File, path: &Path, digest: [u8; 64]) -> Result<Arc<VerifyingKey<Bls12>>> {
    type Known = ([u8; 64], Weak<VerifyingKey<Bls12>>);
    static IN_USE: Mutex<Vec<Known>> = Mutex::new(Vec::new());
    if let Some(key) = IN_USE.lock().iter().filter(|(known, _)| *known == digest).find_map(|(_, key)| key.upgrade()) {
        return Ok(key);
    }
    let key = VerifyingKey::read(BufReader::new(file))
        .map_err(|error| Error::damaged(path, format!("its verifying key is damaged ({error})")))?;
    if key_digest(file, path)? != digest {
        return Err(Error::damaged(path, "it changed while it was read"));
    }
    let (key, mut in_use) = (Arc::new(key), IN_USE.lock());
    in_use.retain(|(_, key)| key.strong_count() > 0);
    in_use.push((digest, Arc::downgrade(&key)));
    Ok(key)
}

/// Point by point, so that a damaged count sizes no buffer.
fn key_digest(file: &File, path: &Path) -> Result<[u8; 64]> {
    let mut head = [0; KEY_HEAD_BYTES as usize + 4];
    read(file, path, &mut head, 0)?;
    let mut state = blake2b_simd::State::new();
    state.update(&head);
    let inputs = u32::from_be_bytes(*head.last_chunk().expect("the head ends with a count")) as usize;
    let mut point = [0; G1_BYTES];
    for input in 0..inputs {
        read(file, path, &mut point, (head.len() + input * G1_BYTES) as u64)?;
        state.update(&point);
    }
    Ok(*state.finalize().as_array())
}

fn read(file: &File, path: &Path, out: &mut [u8], at: u64) -> Result<()> {
    file.read_exact_at(out, at).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => Error::damaged(path, format!("it ends before byte {}", at + out.len() as u64)),
        _ => Error::parameters(path, format!("cannot be read ({error}); check the disk and the path")),
    })
}
