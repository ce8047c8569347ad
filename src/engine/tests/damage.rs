//! Damage that no load can see: in a parameter file, in a derived key, and in a card's copy of them.

use std::fs;
use std::path::PathBuf;

use blstrs::{G1Affine, Scalar};
use ff::Field;

use super::fake::{Act, At, eventually};
use super::rig::{Rig, toy};
use crate::backend::cpu;
use crate::backend::fault::Fault;
use crate::diagnostics::toy::{Mix, Toy};
use crate::error::Error;
use crate::groth16::params::{G1_BYTES, KEY_HEAD_BYTES, ParamFile, Query};
use crate::groth16::recipe::Recipe;
use crate::keys::derive::{Terms, derive};
use crate::sys::progress::silent;

/// Where an entry of the list H or L is in circuit `a`'s file.
fn offset(rig: &Rig, query: Query, index: usize) -> usize {
    let file = ParamFile::open(&rig.path("a")).unwrap();
    let h = KEY_HEAD_BYTES as usize + 4 + file.vk.ic.len() * G1_BYTES + 4;
    h + index * G1_BYTES + if query == Query::L { file.count(Query::H) * G1_BYTES + 4 } else { 0 }
}

/// Puts another point of the group in an entry's place, and gives the file as it was.
fn negate(rig: &Rig, query: Query, index: usize) -> Vec<u8> {
    let (good, at) = (fs::read(rig.path("a")).unwrap(), offset(rig, query, index));
    let point = G1Affine::from_uncompressed(good[at..].first_chunk().unwrap()).unwrap();
    fs::write(rig.path("a"), [&good[..at], &(-point).to_uncompressed(), &good[at + G1_BYTES..]].concat()).unwrap();
    good
}

fn derive_key(rig: &Rig) -> PathBuf {
    let (file, circuit) = (ParamFile::open(&rig.path("a")).unwrap(), toy().compiled().unwrap());
    derive(
        Terms::USUAL,
        &*cpu::open(1).unwrap(),
        &file,
        (&circuit, &Recipe::first(&circuit)),
        &rig.core.config().cache_dir,
        &silent,
    )
    .unwrap()
}

fn is_derived(rig: &Rig) -> bool {
    rig.core.status().circuits.iter().any(|set| set.derived)
}

#[track_caller]
fn assert_blames_the_file(rig: &Rig, error: Error) {
    let named = matches!(&error, Error::Parameters { path, .. } if *path == rig.path("a"));
    assert!(named && error.to_string().contains("download it again"), "{error}");
}

#[track_caller]
fn assert_blames_no_card(rig: &Rig) {
    assert!(rig.settles().devices.iter().all(|device| device.faults == 0));
}

#[test]
fn an_entry_of_h_that_stays_on_the_curve_is_traced_to_the_file() {
    for cards in [1, 2] {
        let rig = Rig::new(cards, &[]);
        let job = rig.job("job", "a", 5);
        let good = negate(&rig, Query::H, 3);
        [(); 3].map(|()| rig.submit(job.clone())).iter().for_each(|job| assert_blames_the_file(&rig, job.error()));
        rig.start("other", "b", 1).proves();

        // The three bits that are flags, and so leave both coordinates as they are.
        for flag in [0x20, 0x40, 0x80] {
            let mut flipped = good.clone();
            flipped[offset(&rig, Query::H, 3)] ^= flag;
            fs::write(rig.path("a"), flipped).unwrap();
            assert_blames_the_file(&rig, rig.submit(job.clone()).error());
        }
        fs::write(rig.path("a"), good).unwrap();
        rig.submit(job).proves();
        assert_blames_no_card(&rig);
    }
}

#[test]
fn damage_that_only_some_witnesses_meet_is_traced_to_the_file() {
    let (rig, bits) = (Rig::new(1, &[]), Toy::new(Mix::Bits, 12, 1));
    let job_with_first_bit = |bit: Scalar| {
        let has_it = |toy: &Toy| toy.witness().unwrap().view().unpacked().nth(1 + toy.span().inputs) == Some(bit);
        let toy = (0..).map(|seed| bits.with_values(seed)).find(has_it).unwrap();
        rig.job_of(bits, "job", "a", 1).with(|job| job.toys = vec![toy; 4])
    };
    let [misses, meets] = [Scalar::ZERO, Scalar::ONE].map(job_with_first_bit);
    negate(&rig, Query::L, 0);
    rig.submit(misses).proves();
    assert_blames_the_file(&rig, rig.submit(meets).error());
    assert_blames_no_card(&rig);
}

#[test]
fn a_cards_spoilt_copy_is_loaded_again_and_counted_once() {
    let rig = Rig::new(1, &[]);
    let job = rig.job("job", "a", 6);
    let key = derive_key(&rig);
    rig.cues.times(1, At::Load, "a", Act::Corrupt);
    [(); 2].map(|()| rig.submit(job.clone())).iter().for_each(|job| job.proves());
    assert!(is_derived(&rig) && key.exists());
    assert_eq!((rig.cues.count(At::Load, "a"), rig.settles().devices[0].faults), (2, 1));
}

#[test]
fn a_key_that_was_derived_from_a_damaged_file_is_set_aside_once_that_is_repaired() {
    for cards in [1, 2] {
        let rig = Rig::new(cards, &[]);
        let job = rig.job("job", "a", 5);
        let good = negate(&rig, Query::H, 3);
        let key = derive_key(&rig);
        assert_blames_the_file(&rig, rig.submit(job.clone()).error());

        fs::write(rig.path("a"), good).unwrap();
        [(); 2].map(|()| rig.submit(job.clone())).iter().for_each(|job| job.proves());
        assert_blames_no_card(&rig);
        eventually("the key is set aside", || !key.exists() && key.with_extension("rejected").exists());

        derive_key(&rig);
        rig.submit(job).proves();
        assert!(is_derived(&rig));
    }
}

#[test]
fn a_good_key_that_takes_a_wrong_ones_place_during_its_trial_stays() {
    let rig = Rig::new(1, &[]);
    let (job, key) = (rig.job("job", "a", 1), derive_key(&rig));
    let spare = key.with_extension("good");
    fs::rename(&key, &spare).unwrap();
    let good = negate(&rig, Query::H, 3);
    derive_key(&rig);
    fs::write(rig.path("a"), good).unwrap();

    // The third load is the one without the derived key.
    rig.cues.after(2, At::Load, "a", Act::Stall);
    let job = rig.submit(job);
    rig.cues.await_count(At::Load, "a", 3);
    fs::rename(&spare, &key).unwrap();
    rig.cues.release_all();
    job.proves();
    drop(rig.core);
    assert!(key.exists() && !key.with_extension("rejected").exists());
}

#[test]
fn a_derived_key_that_turns_out_damaged_while_it_is_streamed_costs_only_time() {
    let rig = Rig::new(1, &[]);
    let (job, key) = (rig.job("job", "a", 4), derive_key(&rig));
    rig.cues.times(1, At::Run, "a", Act::Fail(Fault::DerivedKey(Error::damaged(&key, "on cue"))));
    rig.submit(job).proves();
    assert!(!is_derived(&rig));
    assert_blames_no_card(&rig);
}

#[test]
fn a_damaged_cut_or_outdated_derived_key_costs_only_time() {
    let rig = Rig::new(1, &[]);
    let (job, key) = (rig.job("job", "a", 1), derive_key(&rig));
    let good = fs::read(&key).unwrap();
    let changed = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();
    for bad in [changed(15), changed(good.len() - 1), good[..good.len() / 2].to_vec()] {
        fs::write(&key, bad).unwrap();
        rig.submit(job.clone()).proves();
        assert!(!is_derived(&rig));
        assert_blames_no_card(&rig);
        assert!(fs::read(derive_key(&rig)).unwrap() == good);
    }
}
