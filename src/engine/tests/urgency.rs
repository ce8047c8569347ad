//! Priorities, and what is kept for urgent work.

use super::fake::{Act, At, eventually};
use super::rig::Rig;
use crate::engine::policy::priority::Priority::{Critical, High, Low, Normal};
use crate::error::Error;

#[test]
fn jobs_are_served_by_priority_and_then_by_arrival() {
    let rig = Rig::new(1, &[("SYNTH_THREADS", "1")]);
    rig.cues.always(At::Check, "blocker", Act::Stall);
    let mut jobs = vec![rig.submit(rig.job("blocker", "a", 1).at(Critical))];
    rig.cues.await_count(At::Check, "blocker", 1);
    eventually("the circuit is loaded or on its way", || !rig.events("LOAD").is_empty());
    for (label, priority) in [("low", Low), ("normal1", Normal), ("high", High), ("normal2", Normal)] {
        jobs.push(rig.submit(rig.job(label, "a", 1).at(priority)));
    }
    rig.cues.release_all();
    jobs.iter().for_each(|job| job.proves());
    let mut checked = rig.order_of("CHECK");
    checked.dedup();
    assert_eq!(checked, ["blocker", "high", "normal1", "normal2", "low"]);
}

#[test]
fn a_win_gets_the_card_from_a_window_that_took_it_from_a_porep() {
    let rig = Rig::new(1, &[]);
    ["porep", "window"].into_iter().for_each(|circuit| rig.cues.always(At::Run, circuit, Act::Stall));
    let porep = rig.start("porep", "porep", 10);
    rig.cues.await_count(At::Stage, "porep", 2);
    rig.cues.await_count(At::Run, "porep", 1);
    let window = rig.submit(rig.job("window", "window", 3).at(High));
    rig.cues.await_count(At::Run, "window", 1);

    for _ in 0..10 {
        let wins = [(); 2].map(|()| rig.submit(rig.job("win", "winning-", 1).at(Critical)));
        wins.iter().for_each(|win| win.proves());
    }
    assert!(rig.order_of("GPU_END").iter().all(|label| label == "win"));
    rig.cues.release_all();
    window.proves();
    porep.proves();
    rig.settles();
}

#[test]
fn urgent_work_of_the_running_circuit_has_a_slot_and_the_next_turn() {
    let rig = Rig::new(1, &[("RING_SLOTS", "1")]);
    rig.cues.always(At::Run, "a", Act::Stall);
    let ordinary = rig.start("ordinary", "a", 6);
    rig.await_events("GPU_QUEUE", 3);
    rig.cues.await_count(At::Run, "a", 1);
    let urgent = rig.submit(rig.job("urgent", "a", 1).at(Critical));
    eventually("two wait for the card", || rig.core.shared.devices[0].interlock.waiting() == 2);
    assert_eq!(rig.cues.count(At::Run, "a"), 1, "a key's working space was lent");
    rig.cues.release_all();
    urgent.proves();
    ordinary.proves();

    let mut kernels = rig.events("PHASE");
    kernels.retain(|event| event.field("phase") == Some("msm_h"));
    kernels.sort_by_key(|event| event.field("start_us").unwrap().parse::<u64>().unwrap());
    kernels.dedup_by_key(|event| (event.job.clone(), event.field("partition").map(str::to_owned)));
    assert_eq!(kernels[1].job, urgent.0.id());
}

#[test]
fn urgent_work_is_synthesised_while_every_thread_is_stuck() {
    let rig = Rig::new(1, &[]);
    ["ordinary", "high"].into_iter().for_each(|label| rig.cues.always(At::Span, label, Act::Stall));
    let ordinary = rig.start("ordinary", "a", 1);
    rig.cues.await_count(At::Span, "ordinary", 2);
    let high = rig.submit(rig.job("high", "b", 1).at(High));
    rig.cues.await_count(At::Span, "high", 1);
    rig.submit(rig.job("win", "c-", 1).at(Critical)).proves();
    rig.cues.release_all();
    high.proves();
    ordinary.proves();
}

#[test]
fn a_full_queue_blocks_ordinary_jobs_but_not_urgent_ones() {
    let rig = Rig::new(1, &[("QUEUE", "1MiB")]);
    let large = |label, circuit| rig.job(label, circuit, 1).with(|job| job.bytes = 700 << 10);
    rig.cues.always(At::Run, "a", Act::Stall);
    let first = rig.submit(large("first", "a"));
    std::thread::scope(|scope| {
        let second = scope.spawn(|| rig.submit(large("second", "a")).proves());
        eventually("the second caller blocks", || rig.core.queues[0].waiting() == 1);
        rig.submit(large("urgent", "b").at(High)).proves();
        assert!(!second.is_finished() && rig.core.status().queued_bytes >= 700 << 10);
        rig.cues.release_all();
    });
    first.proves();
    assert!(rig.waited_for("memory"));

    let refusal = rig.try_submit(rig.job("huge", "a", 1).with(|job| job.bytes = 2 << 30)).err();
    assert!(matches!(refusal, Some(Error::Memory { needed, .. }) if needed >= 2 << 30));
    rig.settles();
}

#[test]
fn what_a_callers_circuits_hold_counts_in_the_queue() {
    let rig = Rig::new(1, &[]);
    let (toys, config) = (rig.job("job", "a", 1).toys, rig.core.config());
    let submit = |bytes| {
        let request = crate::api::request::Request::circuits(toys.clone(), rig.path("a")).heap_bytes(bytes);
        rig.core.submit(request.into_order(config).unwrap())
    };
    rig.cues.always(At::Run, "a", Act::Stall);
    let job = submit(5 << 20).unwrap();
    assert!(rig.core.status().queued_bytes >= 5 << 20);
    assert!(matches!(submit(u64::MAX), Err(Error::Memory { .. })));
    rig.cues.release_all();
    job.wait().unwrap();
    rig.settles();
}

#[test]
fn the_governor_parks_synthesis_but_never_a_win() {
    let rig = Rig::new(1, &[("BANDWIDTH", "1KB/s")]);
    // The line is booked for a week.
    rig.core.shared.throttles.iter().for_each(|throttle| _ = throttle.write(600 << 20, || false, || false));
    let parked = rig.start("parked", "a", 1);
    rig.cues.await_count(At::Span, "parked", 2);
    rig.submit(rig.job("win", "b", 1).at(Critical)).proves();
    assert_eq!(rig.order_of("SYNTH_END"), ["win"]);

    let mut config = rig.core.config().clone();
    config.bandwidth = crate::config::Bandwidth::Off;
    rig.core.retune(&config).unwrap();
    parked.proves();
    assert!(rig.waited_for("governor"));
}

#[test]
fn wins_pass_large_jobs_that_fill_the_queue_and_the_card() {
    let rig = Rig::new(1, &[("QUEUE", "1MiB")]);
    let large = |circuit| rig.job("large", circuit, 3).with(|job| job.bytes = 300 << 10);
    let (jobs, last) = (["a+", "b+", "a+"].map(large), large("b+"));
    let win = rig.job("win", "winning-", 1).at(Critical).with(|job| (job.kept, job.bytes) = (true, 100 << 10));
    ["a+", "b+"].into_iter().for_each(|circuit| rig.cues.always(At::Run, circuit, Act::Stall));
    let jobs = jobs.map(|job| rig.submit(job));
    std::thread::scope(|scope| {
        scope.spawn(|| rig.submit(last).proves());
        eventually("a caller blocks", || rig.core.queues[0].waiting() == 1);
        rig.cues.await_count(At::Run, "device0", 1);
        for together in [1; 18].into_iter().chain([2]) {
            std::thread::sleep(std::time::Duration::from_micros(rand::random::<u8>().into()));
            (0..together).map(|_| rig.submit(win.clone())).collect::<Vec<_>>().iter().for_each(|win| win.proves());
        }
        let ended = rig.order_of("JOB_END");
        rig.cues.release_all();
        assert_eq!(ended, ["win"; 20]);
    });
    jobs.iter().for_each(|job| job.proves());
    assert_eq!((rig.cues.count(At::Load, "winning-"), rig.loaded().contains(&"winning-".to_owned())), (1, true));
    rig.settles();
}
