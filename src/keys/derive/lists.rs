//! Lists of the parameter file as they were at one moment. A derivation reads them over many minutes, in which a download or a
//! copy may write to their file, and points from two states of it would give a wrong key with sound checksums.

use blstrs::Fp;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::backend::cpu::point::{Base, Point};
use crate::error::{Error, Result};
use crate::groth16::derived::CHUNK_POINTS;
use crate::groth16::params::{G1_BYTES, ParamFile, Query};
use crate::r1cs::compiled::{set_bits, set_bits_from};

pub struct Lists<'a> {
    file: &'a ParamFile,
    /// For each list that was asked for, a checksum of each chunk.
    checksums: [Vec<u64>; Query::ALL.len()],
}

impl<'a> Lists<'a> {
    /// Reads some lists in G1 once, in the current pool.
    pub fn new(file: &'a ParamFile, queries: &[Query]) -> Result<Self> {
        let of_list = |query| {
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
        let (before, mut checksums) = (file.stamp(), Query::ALL.map(|_| Vec::new()));
        for &query in queries {
            checksums[query as usize] = of_list(query)?;
        }
        if file.stamp() == before && file.has_its_key()? { Ok(Self { file, checksums }) } else { Err(changed(file)) }
    }

    /// A checksum of all H, which is all that the checkpoints depend on.
    pub fn origin(&self) -> u64 {
        xxh3_64(bytemuck::cast_slice(&self.checksums[Query::H as usize]))
    }

    /// The points of one chunk of a list. `buffer` has that chunk's size.
    pub fn chunk(&self, query: Query, chunk: usize, buffer: &mut [u8]) -> Result<Vec<Point<Fp>>> {
        self.file.read(query, chunk * CHUNK_POINTS, buffer)?;
        if xxh3_64(buffer) != self.checksums[query as usize][chunk] {
            return Err(changed(self.file));
        }
        let decode = |(bytes, index)| Fp::decode(bytes).ok_or_else(|| self.file.bad_point(query, index));
        buffer.chunks_exact(G1_BYTES).zip(chunk * CHUNK_POINTS..).map(decode).collect()
    }

    /// A list whose points belong to the set bits of `present`, as a native point for each of `variables`.
    pub fn spread(&self, query: Query, present: &[u64], variables: usize) -> Result<Vec<u8>> {
        let mut all = vec![0; variables * G1_BYTES];
        let (starts, mut rest): (Vec<_>, _) = (set_bits(present).step_by(CHUNK_POINTS).collect(), &mut all[..]);
        let parts: Vec<_> = starts.iter().rev().filter_map(|&start| rest.split_off_mut(start * G1_BYTES..)).collect();
        parts.into_par_iter().rev().zip(starts).enumerate().try_for_each(|(chunk, (out, start))| {
            let count = CHUNK_POINTS.min(self.file.count(query) - chunk * CHUNK_POINTS);
            let points = self.chunk(query, chunk, &mut vec![0; count * G1_BYTES])?;
            for (point, variable) in points.into_iter().zip(set_bits_from(present, start)) {
                point.to_native(&mut out[(variable - start) * G1_BYTES..][..G1_BYTES]);
            }
            Result::<()>::Ok(())
        })?;
        Ok(all)
    }
}

fn changed(file: &ParamFile) -> Error {
    let problem = "it changed while its key was being derived; run `ringprover params derive` again once it is whole";
    Error::parameters(file.path(), problem)
}
