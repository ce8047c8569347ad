//! `params check`, with toy files standing in for the published ones.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use crate::backend::cpu;
use crate::diagnostics::toy::{Mix, Toy};
use crate::filecoin::parameter_files;
use crate::filecoin::published::digest_for as published;
use crate::filecoin::{Kind, SectorSize};
use crate::groth16::params::G1_BYTES;
use crate::keys::check::Condition;
use crate::keys::check::check_against;
use crate::keys::setup;
use crate::sys::progress::silent;

/// The content of the `.params` and the `.vk` file of two setups.
fn two_setups() -> [[Vec<u8>; 2]; 2] {
    let (backend, circuit) = (cpu::open(1).unwrap(), Toy::new(Mix::Mixed, 200, 1).compiled().unwrap());
    [(); 2].map(|()| {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["toy.params", "toy.vk"].map(|name| folder.path().join(name));
        setup::generate(&setup::Trapdoor::secret(), &*backend, &circuit, &paths[0], None, &silent).unwrap();
        paths.map(|path| fs::read(path).unwrap())
    })
}

#[test]
fn every_file_that_is_read_has_a_published_digest() {
    let folder = Path::new("folder");
    for (&kind, &size) in Kind::ALL.iter().flat_map(|kind| SectorSize::ALL.iter().map(move |size| (kind, size))) {
        assert!(parameter_files(kind, size, folder).iter().all(|path| published(path).is_some()), "{kind} {size}");
    }
    assert!(published(&folder.join("v28-fil-inner-product-v1.srs")).is_some());
}

#[test]
fn the_file_that_differs_from_the_published_one_is_named() {
    let [[mut lists, key], [other_lists, other_key]] = two_setups();
    lists.extend(b"the record of the ceremony");
    let digests = |path: &Path| {
        let content = if path.ends_with("toy.vk") { &key } else { &lists };
        blake2b_simd::blake2b(content).as_bytes().first_chunk().copied()
    };
    let folder = tempfile::tempdir().unwrap();
    // What a quick and a thorough check say of the two files.
    let verdicts = |lists: &[u8], key: &[u8]| {
        fs::write(folder.path().join("toy.params"), lists).unwrap();
        fs::write(folder.path().join("toy.vk"), key).unwrap();
        let findings = [false, true].map(|thorough| check_against(&digests, folder.path(), thorough, &silent).unwrap());
        let word = |condition: &Condition| match condition {
            Condition::Published => "published",
            Condition::PublishedKey => "key",
            Condition::Unpublished => "other",
            Condition::Unreadable => "UNREADABLE",
            Condition::Damaged(problem) => {
                assert!(problem.contains("download it again"), "{problem}");
                "DAMAGED"
            }
        };
        findings.map(|found| format!("{} {}", word(&found[0].condition), word(&found[1].condition))).join(", ")
    };
    assert_eq!(verdicts(&lists, &key), "key published, published published");
    assert_eq!(verdicts(&other_lists, &other_key), "other other, other other");
    assert_eq!(verdicts(&lists, &other_key), "key DAMAGED, published DAMAGED");
    assert_eq!(verdicts(&other_lists, &key), "DAMAGED published, DAMAGED published");

    // Only the digest shows points that are on the curve and in the wrong place.
    let (mut swapped, h) = (lists.clone(), key.len() + 4);
    swapped[h..][..2 * G1_BYTES].rotate_left(G1_BYTES);
    assert_eq!(verdicts(&swapped, &key), "key published, DAMAGED published");

    // A downloader may allot the whole length first, and fill it in pieces.
    for hole in
        [h + 255 * G1_BYTES..lists.len(), h + 100 * G1_BYTES..h + 110 * G1_BYTES, lists.len() - 200..lists.len()]
    {
        let mut unfinished = lists.clone();
        unfinished[hole].fill(0);
        assert_eq!(verdicts(&unfinished, &key), "DAMAGED published, DAMAGED published");
    }
    assert_eq!(verdicts(&lists[..lists.len() / 2], &key), "DAMAGED published, DAMAGED published");
}

#[test]
fn sound_files_of_another_circuit_are_found_out() {
    let ([files, _], folder) = (two_setups(), tempfile::tempdir().unwrap());
    let paths = parameter_files(Kind::Window, SectorSize::KiB2, folder.path());
    paths.iter().zip(files).for_each(|(path, content)| fs::write(path, content).unwrap());
    let found = &check_against(&published, folder.path(), false, &silent).unwrap()[0];
    assert!(
        matches!(&found.condition, Condition::Damaged(problem) if problem.contains("another circuit")),
        "{found:?}"
    );
}

#[test]
fn a_file_that_may_not_be_read_is_not_called_damaged() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("toy.params"), "").unwrap();
    fs::set_permissions(folder.path().join("toy.params"), Permissions::from_mode(0o000)).unwrap();
    // Root reads anything, so the pool's one thread gives that up.
    let found = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none }).unwrap();
        check_against(&published, folder.path(), false, &silent).unwrap()
    });
    assert_eq!(found[0].condition, Condition::Unreadable);
}
