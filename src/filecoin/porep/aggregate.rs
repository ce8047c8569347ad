//! The SnarkPack aggregate that a non-interactive PoRep ends in.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bellperson::groth16::aggregate::{
    AggregateProof, AggregateVersion, GenericSRS, aggregate_proofs, setup_fake_srs, verify_aggregate_proof,
};
use bellperson::groth16::{Proof, VerifyingKey, prepare_verifying_key};
use blstrs::{Bls12, Scalar};
use group::GroupEncoding;
use rand::rngs::OsRng;
use sha2::{Digest, Sha256};
use storage_proofs_core::parameter_cache::{SRS_KEY_EXT, SRS_SHARED_KEY_NAME, VERSION};

use crate::error::{Error, Result};
use crate::filecoin::kind::SectorSize;
use crate::filecoin::published;
use crate::sys::files::Draft;

/// The proofs that a test key can aggregate: the 126 partitions of one sector, padded.
const TEST_KEY_PROOFS: usize = 128;

/// Where the SnarkPack key is, in a parameter folder.
pub fn key_path(dir: &Path) -> PathBuf {
    dir.join(format!("v{VERSION}-{SRS_SHARED_KEY_NAME}.{SRS_KEY_EXT}"))
}

/// Writes an insecure SnarkPack key into a folder, and returns its path. `None` if one is there already.
pub fn write_test_key(dir: &Path) -> Result<Option<PathBuf>> {
    let path = key_path(dir);
    if path.exists() {
        return Ok(None);
    }
    let draft = Draft::new(&path)?;
    let mut bytes = Vec::new();
    setup_fake_srs::<Bls12, _>(&mut OsRng, TEST_KEY_PROOFS).write(&mut bytes).map_err(|error| draft.failed(&error))?;
    draft.write_at(&bytes, 0)?;
    draft.sync()?;
    Ok(draft.create()?.then_some(path))
}

/// As much of the SnarkPack key as one aggregate needs.
pub struct Aggregator {
    path: PathBuf,
    key: GenericSRS<Bls12>,
    padded: usize,
}

impl Aggregator {
    /// Reads the start of each of the key's four lists. `test_parameters` is the setting of that name.
    pub fn open(dir: &Path, size: SectorSize, proofs: usize, test_parameters: bool) -> Result<Self> {
        let (path, padded) = (key_path(dir), proofs.next_power_of_two());
        let file = published::open(&path, size)?;
        if !published::matches(&path, &published::digest_of(&path, &file)?) {
            published::admit_test_key(&path, size, test_parameters)?;
        }
        let mut at = 0;
        let mut read = || {
            Ok(GenericSRS {
                g_alpha_powers: read_list(&file, &mut at, 2 * padded)?,
                g_beta_powers: read_list(&file, &mut at, 2 * padded)?,
                h_alpha_powers: read_list(&file, &mut at, 2 * padded)?,
                h_beta_powers: read_list(&file, &mut at, 2 * padded)?,
            })
        };
        let key = read().map_err(|problem: String| Error::damaged(&path, problem))?;
        Ok(Self { path, key, padded })
    }

    /// Aggregates one sector's verified partitions, and verifies the aggregate.
    pub fn aggregate(
        &self,
        vk: &VerifyingKey<Bls12>,
        comm_r: Scalar,
        proofs: &[Proof<Bls12>],
        inputs: &[Vec<Scalar>],
    ) -> Result<Vec<u8>> {
        let (prover_key, _) = self.key.specialize(self.padded);
        let failed = |error: &dyn std::fmt::Display| Error::Internal(format!("SnarkPack failed: {error}"));
        let aggregate =
            aggregate_proofs(&prover_key, &transcript(comm_r), &pad(proofs, self.padded), AggregateVersion::V2)
                .map_err(|error| failed(&error))?;
        if !self.verifies(vk, comm_r, &aggregate, inputs) {
            return Err(Error::damaged(&self.path, "the aggregate of valid proofs does not verify under it"));
        }
        let mut bytes = Vec::new();
        aggregate.write(&mut bytes).map_err(|error| failed(&error))?;
        Ok(bytes)
    }

    /// Whether an aggregate holds for the partitions' inputs.
    pub fn verifies(
        &self,
        vk: &VerifyingKey<Bls12>,
        comm_r: Scalar,
        aggregate: &AggregateProof<Bls12>,
        inputs: &[Vec<Scalar>],
    ) -> bool {
        let ((_, key), vk, inputs) =
            (self.key.specialize(self.padded), prepare_verifying_key(vk), pad(inputs, self.padded));
        verify_aggregate_proof(&key, &vk, OsRng, &inputs, aggregate, &transcript(comm_r), AggregateVersion::V2)
            .unwrap_or(false)
    }
}

fn transcript(comm_r: Scalar) -> [u8; 32] {
    Sha256::digest(comm_r.to_bytes_le()).into()
}

/// Repeats the last item.
fn pad<T: Clone>(items: &[T], length: usize) -> Vec<T> {
    (0..length).map(|index| items[index.min(items.len() - 1)].clone()).collect()
}

/// Reads the first `count` compressed points of the list at `at`, and moves `at` past the whole list.
fn read_list<G: GroupEncoding>(file: &File, at: &mut u64, count: usize) -> Result<Vec<G>, String> {
    let read =
        |out: &mut [u8], at| file.read_exact_at(out, at).map_err(|error| format!("byte {at} cannot be read ({error})"));
    let (mut length, mut point) = ([0; 4], G::Repr::default());
    read(&mut length, *at)?;
    let (start, length, point_bytes) = (*at + 4, u64::from(u32::from_be_bytes(length)), point.as_ref().len() as u64);
    if length < count as u64 {
        return Err(format!("it has a list of {length} points where {count} are needed"));
    }
    *at = start + length * point_bytes;
    read(&mut [0], *at - 1)?;
    (0..count as u64)
        .map(|index| {
            read(point.as_mut(), start + index * point_bytes)?;
            Option::from(G::from_bytes(&point))
                .ok_or_else(|| format!("entry {index} of a list is not a point of the curve"))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_key_aggregates_for_a_real_sector_only_if_that_is_allowed() {
        let folder = tempfile::tempdir().unwrap();
        let path = write_test_key(folder.path()).unwrap().unwrap();
        let open = |size, is_allowed| Aggregator::open(folder.path(), size, 2, is_allowed).map(drop);
        assert_eq!([open(SectorSize::KiB2, false), open(SectorSize::GiB32, true)], [Ok(()), Ok(())]);
        assert!(matches!(open(SectorSize::GiB32, false), Err(Error::Parameters { path: named, .. }) if named == path));
    }
}
