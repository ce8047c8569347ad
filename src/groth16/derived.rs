//! The derived key: the H and L lists in the derivative basis. docs/formats.md has the layout.
//!
//! With `T(v) = NTT(k * iNTT(v))` and the [`Offsets`] `a0` and `b0`, the third sum of a proof is
//! `(b - b0) * T(a) + (a - a0) * T(b)` times the list G, plus the whole witness times the list L'.
//! Version 1 is for [`Offsets::boolean`]. Version 2 holds any others.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use super::params::{G1_BYTES, ParamFile};
use crate::error::{Error, Result};
use crate::r1cs::compiled::{A, B, Compiled};
use crate::r1cs::encoding::digest;
use crate::r1cs::offsets::Offsets;
use crate::sys::files::{self, Draft};

/// The points under one checksum. Ranges that begin and end at multiples of this are read fastest.
pub const CHUNK_POINTS: usize = 1 << 16;
const CHUNK_BYTES: usize = CHUNK_POINTS * G1_BYTES;
const VERSION_1: &[u8; 32] = b"ringderived v001a0=boolean b0=0 ";
/// The digest of the offsets follows.
const VERSION_2: &[u8; 16] = b"ringderived v002";
const HEADER_BYTES: usize = 128;
const PAGE_BYTES: usize = 4096;

/// A list of the file. Its points are in the native encoding, and may be the identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    /// One point for each row of the domain, in natural order.
    G,
    /// L': one for each variable, from the constant one on.
    L,
}

/// Where the derived key of these parameters and this circuit is kept: in the latest version that is there.
pub fn path(cache_dir: &Path, parameters: &ParamFile, circuit: &Compiled) -> PathBuf {
    let first = Binding::new(&parameters.vk_digest, circuit);
    let second = Binding { offsets: Some([0; 16]), ..first }.path(cache_dir);
    if second.exists() { second } else { first.path(cache_dir) }
}

/// How the names of the derived keys of a verifying key begin.
pub fn name_prefix(vk_digest: &[u8]) -> String {
    format!("key-{}-", hex::encode(&vk_digest[..16]))
}

/// What a derived key belongs to, which also fixes its name and its layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    vk_digest: [u8; 64],
    circuit_digest: [u8; 16],
    counts: [usize; 2],
    /// In version 2, their digest.
    offsets: Option<[u8; 16]>,
}

impl Binding {
    /// The binding to a verifying key and a circuit, in version 1.
    pub fn new(vk_digest: &[u8; 64], circuit: &Compiled) -> Self {
        let counts = [circuit.shape.domain(), circuit.shape.variables()];
        Self { vk_digest: *vk_digest, circuit_digest: digest(circuit), counts, offsets: None }
    }

    /// In the first version that can hold these offsets, so that every program that could use the key can.
    pub fn with_offsets(vk_digest: &[u8; 64], circuit: &Compiled, offsets: &Offsets) -> Self {
        let digest = (*offsets != Offsets::boolean(circuit)).then(|| xxh3_128(&encoded(offsets)).to_le_bytes());
        Self { offsets: digest, ..Self::new(vk_digest, circuit) }
    }

    /// The key's place in a cache.
    pub fn path(&self, cache_dir: &Path) -> PathBuf {
        let (key, circuit) = (name_prefix(&self.vk_digest), hex::encode(&self.circuit_digest[..8]));
        cache_dir.join(format!("{key}{circuit}{}.derived", if self.offsets.is_some() { "-v2" } else { "" }))
    }

    /// The file's first bytes.
    pub fn header(&self) -> Vec<u8> {
        let counts = self.counts.map(|count| (count as u64).to_le_bytes());
        let version = self.offsets.map_or(VERSION_1.to_vec(), |digest| [*VERSION_2, digest].concat());
        [&version[..], &self.vk_digest, &self.circuit_digest, counts.as_flattened()].concat()
    }

    fn chunks(&self) -> usize {
        self.counts.iter().map(|count| count.div_ceil(CHUNK_POINTS)).sum()
    }

    /// The position of a point's chunk among those of both lists.
    fn chunk(&self, list: List, point: usize) -> usize {
        list as usize * self.counts[0].div_ceil(CHUNK_POINTS) + point / CHUNK_POINTS
    }

    fn offset(&self, list: List, point: usize) -> u64 {
        let front = (HEADER_BYTES + 8 * self.chunks()).next_multiple_of(PAGE_BYTES);
        (front + (list as usize * self.counts[0] + point) * G1_BYTES) as u64
    }

    /// Where version 2 has its offsets.
    fn end_of_points(&self) -> u64 {
        self.offset(List::L, self.counts[1])
    }

    /// The file's size.
    pub fn length(&self) -> u64 {
        self.end_of_points() + self.offsets.map_or(0, |_| 8 * Offsets::words(self.counts[0]) as u64)
    }

    /// Depends on the header and the position too, so that a chunk passes nowhere else.
    fn checksum(&self, chunk: usize, bytes: &[u8]) -> u64 {
        xxh3_64_with_seed(bytes, xxh3_64(&self.header()).wrapping_add(chunk as u64))
    }
}

/// An open derived key.
#[derive(Debug)]
pub struct DerivedFile {
    path: PathBuf,
    file: File,
    binding: Binding,
    checksums: Vec<u64>,
}

impl DerivedFile {
    /// Opens the file, and checks that it is whole and belongs to these parameters and this circuit.
    pub fn open(path: &Path, parameters: &ParamFile, circuit: &Compiled) -> Result<Self> {
        Self::of(files::open_trusted(path), path, parameters, circuit)
    }

    /// The same for a file from anyone, whose points must then be checked.
    pub fn open_foreign(path: &Path, parameters: &ParamFile, circuit: &Compiled) -> Result<Self> {
        Self::of(File::open(path), path, parameters, circuit)
    }

    fn of(file: io::Result<File>, path: &Path, parameters: &ParamFile, circuit: &Compiled) -> Result<Self> {
        let failed = |error| Error::io(path, "read the derived key", &error);
        let file = file.map_err(failed)?;
        let (mut header, length) = ([0; HEADER_BYTES], file.metadata().map_err(failed)?.len());
        file.read_exact_at(&mut header[..HEADER_BYTES.min(length as usize)], 0).map_err(failed)?;
        let offsets = header.strip_prefix(VERSION_2).and_then(<[u8]>::first_chunk).copied();
        let binding = Binding { offsets, ..Binding::new(&parameters.vk_digest, circuit) };
        if length != binding.length() {
            return Err(unusable(path, format!("it has {length} bytes instead of {}", binding.length())));
        }
        let mut checksums = vec![0u64; binding.chunks()];
        if header[..] != binding.header() {
            return Err(unusable(path, "it is of another version, key or circuit".to_owned()));
        }
        file.read_exact_at(bytemuck::cast_slice_mut(&mut checksums), HEADER_BYTES as u64).map_err(failed)?;
        Ok(Self { path: path.to_owned(), file, binding, checksums })
    }

    pub fn binding(&self) -> Binding {
        self.binding
    }

    /// A number that changes with any point.
    pub fn fingerprint(&self) -> u64 {
        xxh3_64(bytemuck::cast_slice(&self.checksums))
    }

    /// The offsets that it was made for.
    pub fn offsets(&self, circuit: &Compiled) -> Result<Offsets> {
        let Some(digest) = self.binding.offsets else { return Ok(Offsets::boolean(circuit)) };
        let mut words = vec![0u32; 2 * Offsets::words(self.count(List::G))];
        (self.file.read_exact_at(bytemuck::cast_slice_mut(&mut words), self.binding.end_of_points()))
            .map_err(|error| Error::io(&self.path, "read the derived key", &error))?;
        if xxh3_128(bytemuck::cast_slice(&words)).to_le_bytes() != digest {
            return Err(unusable(&self.path, "its offsets are damaged".to_owned()));
        }
        Ok(Offsets::from_words(words))
    }

    /// The number of points in a list.
    pub fn count(&self, list: List) -> usize {
        self.binding.counts[list as usize]
    }

    /// Fills `out` with a list's points from `first` on, and checks them against their checksums. Any
    /// number of threads may read at once.
    pub fn read(&self, list: List, mut first: usize, mut out: &mut [u8]) -> Result<()> {
        let in_range = out.len().is_multiple_of(G1_BYTES) && first + out.len() / G1_BYTES <= self.count(list);
        assert!(in_range, "a read past the list");
        while !out.is_empty() {
            let start = first - first % CHUNK_POINTS;
            let whole = (self.count(list) - start).min(CHUNK_POINTS) * G1_BYTES;
            let skipped = (first - start) * G1_BYTES;
            let part;
            (part, out) = out.split_at_mut(out.len().min(whole - skipped));
            if part.len() == whole {
                self.read_chunk(list, start, part)?;
            } else {
                let mut chunk = vec![0; whole];
                self.read_chunk(list, start, &mut chunk)?;
                part.copy_from_slice(&chunk[skipped..][..part.len()]);
            }
            first += part.len() / G1_BYTES;
        }
        Ok(())
    }

    /// The error for an entry that is not a point of the curve.
    pub fn bad_point(&self, list: List, index: usize) -> Error {
        unusable(&self.path, format!("entry {index} of its {list:?} list is not a point of the curve"))
    }

    fn read_chunk(&self, list: List, start: usize, out: &mut [u8]) -> Result<()> {
        (self.file.read_exact_at(out, self.binding.offset(list, start)))
            .map_err(|error| Error::io(&self.path, "read the derived key", &error))?;
        let chunk = self.binding.chunk(list, start);
        if self.binding.checksum(chunk, out) != self.checksums[chunk] {
            return Err(unusable(&self.path, format!("its {list:?} list is damaged from entry {start} on")));
        }
        Ok(())
    }
}

fn encoded(offsets: &Offsets) -> Vec<u8> {
    [A, B].map(|matrix| bytemuck::cast_slice::<_, u8>(offsets.codes(matrix))).concat()
}

fn unusable(path: &Path, found: String) -> Error {
    Error::Parameters { path: path.to_owned(), problem: format!("{found}; run `ringprover params derive` again") }
}

/// A derived key that is being written. Dropping it leaves no file.
pub struct DerivedWriter {
    draft: Draft,
    binding: Binding,
    checksums: Mutex<Vec<Option<u64>>>,
}

impl DerivedWriter {
    /// Starts the key in a cache.
    pub fn create(cache_dir: &Path, binding: Binding, offsets: &Offsets) -> Result<Self> {
        let draft = Draft::new(&binding.path(cache_dir))?;
        draft.set_len(binding.length())?;
        if binding.offsets.is_some() {
            draft.write_at(&encoded(offsets), binding.end_of_points())?;
        }
        Ok(Self { draft, checksums: Mutex::new(vec![None; binding.chunks()]), binding })
    }

    /// Writes whole chunks of a list, from point `first` on. Any number of threads may write at once.
    pub fn write(&self, list: List, first: usize, points: &[u8]) -> Result<()> {
        let (end, count) = (first + points.len() / G1_BYTES, self.binding.counts[list as usize]);
        let whole = first.is_multiple_of(CHUNK_POINTS) && (end == count || end.is_multiple_of(CHUNK_POINTS));
        assert!(whole && end <= count, "a write of something other than whole chunks");
        for (chunk, bytes) in (self.binding.chunk(list, first)..).zip(points.chunks(CHUNK_BYTES)) {
            let checksum = self.binding.checksum(chunk, bytes);
            self.checksums.lock()[chunk] = Some(checksum);
        }
        self.draft.write_at(points, self.binding.offset(list, first))
    }

    /// Puts the key in its place, which it returns. If `durable`, it first waits for the disk; a key that a
    /// power cut has torn is noticed either way.
    pub fn commit(self, durable: bool) -> Result<PathBuf> {
        let checksums: Option<Vec<u64>> = self.checksums.into_inner().into_iter().collect();
        let checksums = checksums.ok_or_else(|| Error::Internal("a derived key lacks a chunk".to_owned()))?;
        let front = [&self.binding.header()[..], bytemuck::cast_slice(&checksums)].concat();
        self.draft.write_at(&front, 0)?;
        if durable {
            self.draft.sync()?;
        }
        let path = self.draft.path().to_owned();
        self.draft.replace().map(|()| path)
    }
}
