//! Loading and evicting parameter sets.

use std::fs;

use super::fake::{Act, At, KEY_BYTES, eventually};
use super::rig::{Rig, toy};
use crate::engine::policy::priority::Priority;
use crate::engine::policy::residency::GROUP;
use crate::error::Error;
use crate::groth16::job::Statement;
use crate::r1cs::witness::Layout;
use crate::sys::progress::silent;

#[test]
fn a_set_is_loaded_once_while_synthesis_and_other_circuits_go_on() {
    let rig = Rig::new(1, &[]);
    rig.cues.always(At::Load, "slow", Act::Stall);
    let jobs = [(); 3].map(|()| rig.start("waiting", "slow", 1));
    rig.await_events("GPU_QUEUE", 3);
    rig.cues.await_count(At::Load, "slow", 1);
    assert_eq!(jobs[0].0.progress().loading.unwrap().stage, "loading parameters");
    rig.start("other", "quick", 2).proves();
    rig.cues.release_all();
    jobs.iter().for_each(|job| job.proves());
    assert!(rig.cues.count(At::Load, "slow") == 1 && rig.waited_for("parameters"));
    rig.settles();
}

#[test]
fn preloading_and_evicting_on_request() {
    let rig = Rig::new(2, &[]);
    let job = rig.job("job", "a", 1);
    let preload =
        || rig.core.preload(job.circuit(), Priority::Normal, |shape| Layout::of(&job.spans(shape)), &silent).unwrap();
    assert_eq!((rig.core.evict(&rig.path("a")), preload(), preload()), (None, false, true));

    rig.cues.always(At::Run, "a", Act::Stall);
    let running = rig.submit(job.clone());
    assert_eq!(rig.core.evict(&rig.path("a")), None);
    rig.cues.release_all();
    running.proves();
    assert!(rig.core.evict(&rig.path("a")).unwrap() > 2 * KEY_BYTES);
    assert_eq!((rig.core.status().devices[1].used_bytes, rig.cues.count(At::Load, "a")), (0, 2));
}

#[test]
fn the_least_recently_used_set_goes_and_the_kept_one_stays() {
    let rig = Rig::new(1, &[]);
    rig.submit(rig.job("win", "winning-", 1).with(|job| job.kept = true)).proves();
    ["a", "b", "a", "c"].into_iter().for_each(|circuit| rig.start("job", circuit, 1).proves());
    assert_eq!(rig.loaded(), ["winning-", "a", "c"]);
    rig.start("job", "large+", 1).proves();
    assert_eq!(rig.loaded(), ["winning-", "large+"]);
    rig.settles();
}

#[test]
fn equal_jobs_are_grouped_by_circuit_and_none_starves() {
    let rig = Rig::new(1, &[]);
    rig.cues.always(At::Run, "a+", Act::Stall);
    let mut jobs = vec![rig.start("a", "a+", 1)];
    rig.cues.await_count(At::Run, "a+", 1);
    jobs.push(rig.start("b", "b+", 1));
    eventually("b waits for room", || jobs[1].0.progress().loading.unwrap().stage == "waiting for memory");
    jobs.extend((0..3 * GROUP).map(|n| if n == 2 { rig.start("b", "b+", 1) } else { rig.start("a", "a+", 1) }));
    rig.cues.release_all();
    jobs.iter().for_each(|job| job.proves());

    let order = rig.order_of("JOB_END");
    let first_b = order.iter().position(|label| label == "b").unwrap();
    assert!((GROUP as usize + 1..2 * GROUP as usize).contains(&first_b), "{order:?}");
    assert_eq!((rig.cues.count(At::Load, "a+"), rig.cues.count(At::Load, "b+")), (2, 1));
    rig.settles();
}

#[test]
fn an_urgent_circuit_displaces_a_busy_one_whose_job_then_goes_on() {
    let rig = Rig::new(1, &[]);
    rig.cues.always(At::Run, "porep+", Act::Stall);
    let porep = rig.start("porep", "porep+", 10);
    rig.await_events("GPU_QUEUE", 5);
    rig.cues.await_count(At::Stage, "porep+", 2);
    let window = rig.submit(rig.job("window", "window+", 2).at(Priority::High));
    eventually("the set drains", || rig.core.shared.step(|state| state.sets.iter().any(|(_, set)| set.is_draining())));
    rig.cues.release_all();
    window.proves();
    porep.proves();
    assert_eq!(rig.order_of("GPU_END")[..5], ["porep", "porep", "window", "window", "porep"]);
    assert_eq!(rig.cues.count(At::Run, "porep+"), 10);
    rig.settles();
}

#[test]
fn an_urgent_circuit_ends_a_lesser_ones_load_which_then_begins_again() {
    let rig = Rig::new(1, &[]);
    rig.cues.always(At::Load, "porep+", Act::Stall);
    let porep = rig.start("porep", "porep+", 2);
    rig.cues.await_count(At::Load, "porep+", 1);
    rig.submit(rig.job("window", "window+", 2).at(Priority::High)).proves();
    rig.cues.await_count(At::Load, "porep+", 2);
    rig.cues.release_all();
    porep.proves();
    assert_eq!(rig.settles().devices[0].faults, 0);
}

#[test]
fn a_load_yields_to_an_equal_only_once_its_jobs_are_cancelled() {
    let rig = Rig::new(1, &[]);
    rig.cues.always(At::Load, "a+", Act::Stall);
    let first = rig.start("first", "a+", 1);
    rig.cues.await_count(At::Load, "a+", 1);
    let second = rig.start("second", "b+", 1);
    eventually("it waits for room", || second.0.progress().loading.unwrap().stage == "waiting for memory");
    assert!(first.0.cancel());
    second.proves();
    assert_eq!((rig.cues.count(At::Load, "a+"), rig.loaded()), (1, vec!["b+".to_owned()]));
    rig.settles();
}

#[test]
fn dropping_the_engine_ends_a_load() {
    let rig = Rig::new(1, &[]);
    rig.cues.always(At::Load, "a", Act::Stall);
    let job = rig.start("job", "a", 1);
    rig.cues.await_count(At::Load, "a", 1);
    let dropping = std::thread::spawn(move || drop(rig.core));
    eventually("the engine is gone", || dropping.is_finished());
    assert_eq!(job.error(), Error::Cancelled);
}

#[test]
fn a_later_small_set_does_not_evict_its_way_past_a_large_one() {
    let rig = Rig::new(1, &[]);
    rig.start("idle", "idle", 1).proves();
    rig.cues.always(At::Collect, "busy", Act::Stall);
    let mut jobs = vec![rig.start("busy", "busy", 1)];
    rig.cues.await_count(At::Collect, "busy", 1);
    for circuit in ["large+", "small"] {
        let job = rig.start(circuit.trim_end_matches('+'), circuit, 1);
        eventually("it waits for room", || job.0.progress().loading.is_none_or(|it| it.stage == "waiting for memory"));
        jobs.push(job);
    }
    rig.cues.release_all();
    jobs.iter().for_each(|job| job.proves());
    assert_eq!(rig.order_of("GPU_END"), ["idle", "busy", "large", "small"]);
    rig.settles();
}

#[test]
fn a_set_that_can_never_fit_is_refused_with_what_it_needs() {
    let rig = Rig::new(1, &[("MEMORY", "4MiB")]);
    let error = rig.start("job", "huge++", 1).error();
    assert!(
        matches!(&error, Error::Memory { needed, remedy, .. } if *needed == 3 * KEY_BYTES && remedy.contains("VRAM=120MiB"))
    );
    let error = rig.submit(rig.job("job", "a", 1).with(|job| job.slack = 1 << 20)).error();
    assert!(matches!(&error, Error::Memory { needed, remedy, .. } if *needed > 32 << 20 && remedy.contains("MEMORY")));
    rig.start("job", "a", 1).proves();
    rig.settles();
}

#[test]
fn a_refusal_names_a_cap_that_works_beside_the_kept_set() {
    let attempt = |cap: u64| {
        let rig = Rig::new(1, &[("MEMORY", &format!("{cap}MiB"))]);
        rig.submit(rig.job("win", "winning-", 1).with(|job| (job.kept, job.slack) = (true, 1 << 15))).proves();
        rig.submit(rig.job("job", "a", 1).with(|job| job.slack = 1 << 20)).0.wait()
    };
    let Err(Error::Memory { remedy, .. }) = attempt(24) else { panic!("24 MiB was not refused") };
    let cap = remedy.split_once("RINGPROVER_MEMORY=").unwrap().1.split_once("MiB").unwrap().0.parse().unwrap();
    assert!(matches!(attempt(cap - 1), Err(Error::Memory { .. })), "{remedy}");
    attempt(cap).unwrap();
}

#[test]
fn a_job_with_a_larger_witness_gets_larger_slots() {
    let rig = Rig::new(1, &[]);
    rig.start("small", "a", 1).proves();
    rig.submit(rig.job("large", "a", 2).with(|job| job.slack = 1000)).proves();
    rig.start("small", "a", 1).proves();
    assert_eq!(rig.cues.count(At::Load, "a"), 2);
    rig.settles();
}

#[test]
fn a_damaged_file_is_named_and_its_repair_needs_no_restart() {
    let rig = Rig::new(1, &[]);
    let (job, path) = (rig.job("job", "a", 1), rig.path("a"));
    rig.start("other", "b", 1).proves();
    let good = fs::read(&path).unwrap();
    let lists = 864 + 4 + 96 * (toy().span().inputs + 1);
    let mut flipped = good.clone();
    flipped[lists + 4 + 50] ^= 1;
    // Every point of this one is sound, so only a proof can show that it is wrong.
    let foreign = [&good[..lists], &fs::read(rig.path("b")).unwrap()[lists..]].concat();
    for damaged in [None, Some(&good[..good.len() / 2]), Some(&flipped), Some(&foreign)] {
        damaged.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
        let message = rig.submit(job.clone()).error().to_string();
        let remedy = if damaged.is_some() { "download it" } else { "check the path" };
        assert!(message.contains(path.to_str().unwrap()) && message.contains(remedy), "{message}");
        rig.start("other", "b", 1).proves();
    }
    fs::write(&path, &good).unwrap();
    rig.submit(job).proves();
    assert_eq!(rig.settles().devices[0].faults, 0);
}

#[test]
fn a_replaced_file_is_loaded_afresh() {
    let rig = Rig::new(1, &[]);
    rig.start("old", "a", 1).proves();
    rig.job("unused", "b", 1);
    fs::rename(rig.path("b"), rig.path("a")).unwrap();
    rig.start("new", "a", 1).proves();
    rig.settles();
}

#[test]
fn bad_input_is_reported_before_a_missing_file() {
    let rig = Rig::new(1, &[]);
    let job = rig.job("job", "a", 1).with(|job| job.checks[0] = Err(Error::Input("miner".into())));
    fs::remove_file(rig.path("a")).unwrap();
    rig.cues.always(At::Check, "job", Act::Stall);
    let job = rig.submit(job);
    eventually("the load has failed", || rig.core.status().circuits.is_empty());
    rig.cues.release_all();
    assert!(job.error().is_bad_input());
    rig.settles();
}

#[test]
fn a_borrowed_card_is_given_back_when_no_job_is_left_but_for_the_kept_set() {
    let rig = Rig::new(1, &[("VRAM", "auto")]);
    rig.submit(rig.job("win", "winning-", 1).with(|job| job.kept = true)).proves();
    rig.cues.always(At::Finish, "last", Act::Stall);
    let last = rig.start("last", "b", 2);
    ["a", "a"].into_iter().for_each(|circuit| rig.start("job", circuit, 1).proves());
    assert_eq!(rig.cues.count(At::Load, "a"), 1);
    rig.cues.release_all();
    last.proves();
    eventually("only the kept set is left", || rig.core.status().devices[0].used_bytes == 1 << 20);
    rig.start("job", "a", 1).proves();
    assert_eq!((rig.cues.count(At::Load, "a"), rig.cues.count(At::Load, "winning-")), (2, 1));
}

#[test]
fn memory_that_the_host_has_taken_since_the_start_is_not_planned_for() {
    let rig = Rig::new(1, &[]);
    let unloaded_mib = || {
        let unloaded = rig.core.status().circuits[0].unloaded_bytes >> 20;
        rig.core.evict(&rig.path("streamed")).unwrap();
        unloaded
    };
    *rig.cues.system_free.lock() = Some(200 << 20);
    rig.start("job", "streamed", 1).proves();
    assert!((320..360).contains(&unloaded_mib()));

    // The host takes it while the load is under way.
    *rig.cues.system_free.lock() = None;
    rig.cues.always(At::Register, "ring", Act::Stall);
    let job = rig.start("job", "streamed", 1);
    rig.cues.await_count(At::Register, "ring", 2);
    *rig.cues.system_free.lock() = Some(100 << 20);
    rig.cues.release_all();
    job.proves();
    assert_eq!(unloaded_mib(), 410);

    *rig.cues.system_free.lock() = None;
    rig.start("job", "streamed", 1).proves();
    assert_eq!(unloaded_mib(), 0);
}

#[test]
fn a_verifying_key_in_use_is_shared_with_files_that_have_the_same() {
    let rig = Rig::new(1, &[]);
    rig.start("job", "a", 1).proves();
    let open = || crate::groth16::params::ParamFile::open(&rig.path("a"));
    let (first, mut bytes) = (open().unwrap(), std::fs::read(rig.path("a")).unwrap());
    assert!(std::sync::Arc::ptr_eq(&first.vk, &open().unwrap().vk));
    bytes[50] ^= 1;
    std::fs::write(rig.path("a"), bytes).unwrap();
    assert!(open().unwrap_err().to_string().contains("its verifying key is damaged"));
}
