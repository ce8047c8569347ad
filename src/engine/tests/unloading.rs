//! The copy of a leaving key's points to the host.

use std::sync::Arc;
use std::time::Duration;

use super::fake::{Act, At, POINT_BYTES, eventually};
use super::rig::{Rig, Running};
use crate::backend::fault::Fault;
use crate::error::Error;
use crate::groth16::params::ParamFile;

const FIRST: &str = "warm+";

fn on_host(rig: &Rig) -> u64 {
    rig.core.status().circuits.iter().find(|set| set.name == FIRST).map_or(0, |set| set.host_bytes)
}

/// A newcomer that waits for the stalled copy, and what the first set held on the host before.
fn stalled() -> (Rig, Running, u64) {
    let rig = Rig::new(1, &[]);
    rig.start("first", FIRST, 1).proves();
    let before = on_host(&rig);
    rig.cues.always(At::Unload, FIRST, Act::Stall);
    let newcomer = rig.start("newcomer", "other+", 1);
    rig.cues.await_count(At::Unload, FIRST, 1);
    (rig, newcomer, before)
}

#[test]
fn a_key_is_copied_once_however_often_it_leaves() {
    let (rig, newcomer, before) = stalled();
    rig.cues.release_all();
    newcomer.proves();
    assert_eq!(on_host(&rig), before + POINT_BYTES);
    [FIRST, "other+"].into_iter().for_each(|circuit| rig.start("again", circuit, 1).proves());
    assert_eq!((on_host(&rig), rig.cues.count(At::Unload, FIRST)), (before + POINT_BYTES, 1));
}

#[test]
fn a_copy_that_fails_or_panics_costs_no_job_and_no_memory() {
    for act in [Act::Fail(Fault::Device("on cue".to_owned())), Act::Panic] {
        let (rig, newcomer, before) = stalled();
        rig.cues.always(At::Unload, FIRST, act);
        newcomer.proves();
        assert_eq!(on_host(&rig), before);
        rig.start("again", FIRST, 1).proves();
        rig.settles();
    }
}

#[test]
fn a_winning_post_an_eviction_and_a_shutdown_do_not_wait_for_the_copy() {
    let (rig, newcomer, before) = stalled();
    rig.submit(rig.job("win", "winning-", 1).with(|job| job.kept = true)).proves();
    newcomer.proves();
    assert_eq!(on_host(&rig), before);

    let (rig, newcomer, _) = stalled();
    let first = rig.core.status().circuits.into_iter().find(|set| set.name == FIRST).unwrap();
    assert_eq!(rig.core.evict(&rig.path(FIRST)), Some(first.host_bytes - POINT_BYTES + first.device_bytes));
    newcomer.proves();
    rig.settles();

    let (rig, newcomer, _) = stalled();
    assert!(!rig.core.shutdown(Duration::ZERO));
    assert_eq!(newcomer.error(), Error::Cancelled);
}

#[test]
fn the_eviction_of_another_key_does_not_wait_for_the_copy() {
    let rig = Rig::new(1, &[]);
    rig.submit(rig.job("win", "winning-", 1).with(|job| job.kept = true)).proves();
    rig.start("first", FIRST, 1).proves();
    rig.cues.always(At::Unload, FIRST, Act::Stall);
    let newcomer = rig.start("newcomer", "other+", 1);
    rig.cues.await_count(At::Unload, FIRST, 1);
    assert!(rig.core.evict(&rig.path("winning-")).is_some());
    newcomer.proves();
}

#[test]
fn the_copy_comes_from_a_card_that_is_in_service() {
    let rig = Rig::new(2, &[]);
    rig.start("first", FIRST, 1).proves();
    rig.cues.always(At::Run, "device0", Act::Fail(Fault::Device("on cue".to_owned())));
    eventually("the first card is out of service", || {
        rig.start("more", FIRST, 4).proves();
        !rig.core.status().devices[0].in_service
    });
    rig.start("newcomer", "other+", 1).proves();
    assert_eq!(["device0", "device1"].map(|device| rig.cues.count(At::Unload, device)), [0, 1]);
}

#[test]
fn a_derived_key_that_fails_on_its_return_gives_up_its_copy_and_loads_again() {
    let rig = Rig::new(1, &[]);
    [FIRST, "other+"].into_iter().for_each(|circuit| rig.start("before", circuit, 1).proves());
    rig.cues.times(1, At::Load, FIRST, Act::Fail(Fault::DerivedKey(Error::damaged(&rig.path(FIRST), "on cue"))));
    rig.start("again", FIRST, 1).proves();
    assert_eq!((rig.cues.count(At::Load, FIRST), rig.core.status().devices[0].faults), (3, 0));
}

#[test]
fn a_key_that_has_left_keeps_its_tested_verifying_key() {
    let rig = Rig::new(1, &[]);
    rig.start("first", FIRST, 1).proves();
    let vk = Arc::downgrade(&ParamFile::open(&rig.path(FIRST)).unwrap().vk);
    rig.start("newcomer", "other+", 1).proves();
    assert!(vk.upgrade().is_some());
}
