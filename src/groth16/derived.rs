//! The derived key: the H and L lists in the derivative basis. docs/formats.md has the layout.
//!
//! With `T(v) = NTT(k * iNTT(v))` and the [`Offsets`] `a0` and `b0`, the third sum of a proof is
//! `(b - b0) * T(a) + (a - a0) * T(b)` times the list G, plus the whole witness times the list L'.
//! A key that folds the linear variables has a list A' too. Version 1 is for [`Recipe::first`], and version 2 holds any other.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use super::params::{G1_BYTES, ParamFile};
use super::recipe::Recipe;
use crate::error::{Error, Result};
use crate::r1cs::compiled::{A, B, Compiled, count_bits};
use crate::r1cs::encoding::digest;
use crate::r1cs::offsets::Offsets;
use crate::sys::files::{self, Draft};

/// The points under one checksum. Ranges that begin and end at multiples of this are read fastest.
pub const CHUNK_POINTS: usize = 1 << 16;
const CHUNK_BYTES: usize = CHUNK_POINTS * G1_BYTES;
const VERSION_1: &[u8; 32] = b"ringderived v001a0=boolean b0=0 ";
/// The digest of the recipe follows.
const VERSION_2: &[u8; 16] = b"ringderived v002";
/// Version 1 lacks the last count.
const HEADER_BYTES: usize = 136;
const PAGE_BYTES: usize = 4096;

/// A list of the file. Its points are in the native encoding, and may be the identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    /// One point for each row of the domain, in natural order.
    G,
    /// L': one for each variable of [`Recipe::in_l`].
    L,
    /// A': one for each variable of [`Recipe::in_a`].
    A,
}

impl List {
    pub const ALL: [Self; 3] = [Self::G, Self::L, Self::A];
}

/// Where the derived key of these parameters and this circuit is kept: in the latest version that is there.
pub fn path(cache_dir: &Path, parameters: &ParamFile, circuit: &Compiled) -> PathBuf {
    let first = Binding::new(&parameters.vk_digest, circuit);
    let second = Binding { recipe: Some([0; 16]), ..first }.path(cache_dir);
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
    variables: usize,
    /// The points of each list.
    counts: [usize; 3],
    /// In version 2, its digest.
    recipe: Option<[u8; 16]>,
}

impl Binding {
    /// The binding to a verifying key and a circuit, in version 1.
    pub fn new(vk_digest: &[u8; 64], circuit: &Compiled) -> Self {
        let variables = circuit.shape.variables();
        let counts = [circuit.shape.domain(), variables, 0];
        Self { vk_digest: *vk_digest, circuit_digest: digest(circuit), variables, counts, recipe: None }
    }

    /// In the first version that can hold this recipe, so that every program that could use the key can.
    pub fn with_recipe(vk_digest: &[u8; 64], circuit: &Compiled, recipe: &Recipe) -> Self {
        let first = Self::new(vk_digest, circuit);
        if *recipe == Recipe::first(circuit) { first } else { first.in_version_2(circuit, recipe) }
    }

    fn in_version_2(self, circuit: &Compiled, recipe: &Recipe) -> Self {
        let counts = [self.counts[0], count_bits(&recipe.in_l(circuit)), count_bits(&recipe.in_a(circuit))];
        Self { counts, recipe: Some(xxh3_128(&encoded(recipe)).to_le_bytes()), ..self }
    }

    /// The key's place in a cache.
    pub fn path(&self, cache_dir: &Path) -> PathBuf {
        let (key, circuit) = (name_prefix(&self.vk_digest), hex::encode(&self.circuit_digest[..8]));
        cache_dir.join(format!("{key}{circuit}{}.derived", if self.recipe.is_some() { "-v2" } else { "" }))
    }

    /// The file's first bytes.
    pub fn header(&self) -> Vec<u8> {
        let counts = self.counts.map(|count| (count as u64).to_le_bytes());
        let (version, counts) = match self.recipe {
            None => (VERSION_1.to_vec(), &counts[..2]),
            Some(digest) => ([*VERSION_2, digest].concat(), &counts[..]),
        };
        [&version[..], &self.vk_digest, &self.circuit_digest, counts.as_flattened()].concat()
    }

    fn chunks(&self) -> usize {
        self.counts.iter().map(|count| count.div_ceil(CHUNK_POINTS)).sum()
    }

    /// The position of a point's chunk among those of all lists.
    fn chunk(&self, list: List, point: usize) -> usize {
        self.counts[..list as usize].iter().map(|count| count.div_ceil(CHUNK_POINTS)).sum::<usize>()
            + point / CHUNK_POINTS
    }

    fn offset(&self, list: List, point: usize) -> u64 {
        let front = (self.header().len() + 8 * self.chunks()).next_multiple_of(PAGE_BYTES);
        (front + (self.counts[..list as usize].iter().sum::<usize>() + point) * G1_BYTES) as u64
    }

    /// Where version 2 has its recipe.
    pub fn end_of_points(&self) -> u64 {
        self.offset(List::A, self.counts[2])
    }

    /// The words of both offsets, and those of the folded variables.
    fn recipe_words(&self) -> [usize; 2] {
        [2 * Offsets::words(self.counts[0]), if self.counts[2] > 0 { self.variables.div_ceil(64) } else { 0 }]
    }

    /// The file's size.
    pub fn length(&self) -> u64 {
        let [offsets, folded] = self.recipe_words();
        self.end_of_points() + self.recipe.map_or(0, |_| (4 * offsets + 8 * folded) as u64)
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
        let mut binding = Binding::new(&parameters.vk_digest, circuit);
        binding.recipe = header.strip_prefix(VERSION_2).and_then(<[u8]>::first_chunk).copied();
        if binding.recipe.is_some() {
            // A count that has been cut down here no longer matches the header.
            let counts: [u64; 2] = bytemuck::pod_read_unaligned(&header[HEADER_BYTES - 16..]);
            binding.counts[1..].copy_from_slice(&counts.map(|count| binding.variables.min(count as usize)));
        }
        if length != binding.length() {
            return Err(unusable(path, format!("it has {length} bytes instead of {}", binding.length())));
        }
        let mut checksums = vec![0u64; binding.chunks()];
        if !header.starts_with(&binding.header()) {
            return Err(unusable(path, "it is of another version, key or circuit".to_owned()));
        }
        file.read_exact_at(bytemuck::cast_slice_mut(&mut checksums), binding.header().len() as u64).map_err(failed)?;
        Ok(Self { path: path.to_owned(), file, binding, checksums })
    }

    pub fn binding(&self) -> Binding {
        self.binding
    }

    /// A number that changes with any point.
    pub fn fingerprint(&self) -> u64 {
        xxh3_64(bytemuck::cast_slice(&self.checksums))
    }

    /// What it was made for. The lists have a point for each variable that this names.
    pub fn recipe(&self, circuit: &Compiled) -> Result<Recipe> {
        if self.binding.recipe.is_none() {
            return Ok(Recipe::first(circuit));
        }
        let ([offsets, folded], start) = (self.binding.recipe_words(), self.binding.end_of_points());
        let (mut offsets, mut folded) = (vec![0u32; offsets], vec![0u64; folded]);
        let read = |out, at| self.file.read_exact_at(out, at);
        let middle = start + size_of_val(&offsets[..]) as u64;
        (read(bytemuck::cast_slice_mut(&mut offsets), start).and(read(bytemuck::cast_slice_mut(&mut folded), middle)))
            .map_err(|error| Error::io(&self.path, "read the derived key", &error))?;
        let recipe = Recipe { offsets: Offsets::from_words(offsets), folded };
        if self.binding.in_version_2(circuit, &recipe) != self.binding {
            return Err(unusable(&self.path, "its offsets or its set of folded variables are damaged".to_owned()));
        }
        Ok(recipe)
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

fn encoded(recipe: &Recipe) -> Vec<u8> {
    let [of_a, of_b] = [A, B].map(|matrix| bytemuck::cast_slice::<_, u8>(recipe.offsets.codes(matrix)));
    [of_a, of_b, bytemuck::cast_slice(&recipe.folded)].concat()
}

fn unusable(path: &Path, found: String) -> Error {
    Error::parameters(path, format!("{found}; run `ringprover params derive` again"))
}

/// A derived key that is being written. Dropping it leaves no file.
pub struct DerivedWriter {
    draft: Draft,
    binding: Binding,
    checksums: Mutex<Vec<Option<u64>>>,
}

impl DerivedWriter {
    /// Starts the key in a cache.
    pub fn create(cache_dir: &Path, binding: Binding, recipe: &Recipe) -> Result<Self> {
        let draft = Draft::new(&binding.path(cache_dir))?;
        draft.set_len(binding.length())?;
        if binding.recipe.is_some() {
            draft.write_at(&encoded(recipe), binding.end_of_points())?;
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
