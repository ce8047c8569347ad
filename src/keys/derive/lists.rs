//! The lists H and L as they were when a derivation began. It reads them over many minutes, in which a download or a
//! copy may write to their file, and points from two states of it would give a wrong key with sound checksums.

use blstrs::Fp;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::backend::cpu::point::{Base, Point};
use crate::error::{Error, Result};
use crate::groth16::derived::CHUNK_POINTS;
use crate::groth16::params::{G1_BYTES, ParamFile, Query};

pub struct Lists<'a> {
    file: &'a ParamFile,
    /// For H and for L, a checksum of each chunk.
    checksums: [Vec<u64>; 2],
}

impl<'a> Lists<'a> {
    /// Reads both lists once, in the current pool.
    pub fn new(file: &'a ParamFile) -> Result<Self> {
        let checksums = |query| {
            let checksum = |bytes: &mut Vec<u8>, first: usize| {
                bytes.resize(CHUNK_POINTS.min(file.count(query) - first) * G1_BYTES, 0);
                file.read(query, first, bytes).map(|()| xxh3_64(bytes))
            };
            (0..file.count(query))
                .into_par_iter()
                .step_by(CHUNK_POINTS)
                .map_init(Vec::new, checksum)
                .collect::<Result<_>>()
        };
        let before = file.stamp();
        let checksums = [checksums(Query::H)?, checksums(Query::L)?];
        if file.stamp() == before && file.has_its_key()? { Ok(Self { file, checksums }) } else { Err(changed(file)) }
    }

    /// A checksum of all H, which is all that the checkpoints depend on.
    pub fn origin(&self) -> u64 {
        xxh3_64(bytemuck::cast_slice(&self.checksums[0]))
    }

    /// The points of one chunk of H or L. `buffer` has that chunk's size.
    pub fn chunk(&self, query: Query, chunk: usize, buffer: &mut [u8]) -> Result<Vec<Point<Fp>>> {
        self.file.read(query, chunk * CHUNK_POINTS, buffer)?;
        if xxh3_64(buffer) != self.checksums[query as usize][chunk] {
            return Err(changed(self.file));
        }
        let decode = |(bytes, index)| Fp::decode(bytes).ok_or_else(|| self.file.bad_point(query, index));
        buffer.chunks_exact(G1_BYTES).zip(chunk * CHUNK_POINTS..).map(decode).collect()
    }
}

fn changed(file: &ParamFile) -> Error {
    let problem = "it changed while its key was being derived; run `ringprover params derive` again once it is whole";
    Error::Parameters { path: file.path().to_owned(), problem: problem.to_owned() }
}
