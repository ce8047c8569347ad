//! bellperson's parameter file, which is also Filecoin's.
//!
//! The file is the verifying key and then five lists of points, each after a big-endian 32-bit count.
//! Points are uncompressed and big-endian, and in G2 a coordinate's `c1` comes before its `c0`.

use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;

use crate::error::{Error, Result};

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
    pub vk: VerifyingKey<Bls12>,
    /// BLAKE2b-512 of the verifying key's bytes. Filecoin publishes the first 16 for each `.vk` file.
    pub vk_digest: [u8; 64],
}

impl ParamFile {
    /// Opens the file, and checks that it holds all its lists. The published files go on with the record of their ceremony.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| Error::Parameters {
            path: path.to_owned(),
            problem: match error.kind() {
                ErrorKind::NotFound => "not found; download it with `lotus fetch-params`, point \
                    FIL_PROOFS_PARAMETER_CACHE at its folder, or make a test one with `ringprover setup`"
                    .to_owned(),
                _ => format!("cannot be opened ({error}); check its permissions"),
            },
        })?;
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
        let (inputs_at, inputs) = list("ic", G1_BYTES)?;
        let mut lists = [(0, 0); 5];
        for query in Query::ALL {
            lists[query as usize] = list(query.name(), query.point_bytes())?;
        }

        // Decoding stops at the first bad point, so a damaged count never sizes the buffer.
        let vk = VerifyingKey::read(BufReader::new(&file))
            .map_err(|error| Error::damaged(path, format!("its verifying key is damaged ({error})")))?;
        let mut key = vec![0; inputs_at as usize + inputs * G1_BYTES];
        read(&file, path, &mut key, 0)?;
        Ok(Self { path: path.to_owned(), file, lists, vk, vk_digest: *blake2b_simd::blake2b(&key).as_array() })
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

fn read(file: &File, path: &Path, out: &mut [u8], at: u64) -> Result<()> {
    file.read_exact_at(out, at).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => Error::damaged(path, format!("it ends before byte {}", at + out.len() as u64)),
        _ => Error::Parameters {
            path: path.to_owned(),
            problem: format!("cannot be read ({error}); check the disk and the path"),
        },
    })
}
