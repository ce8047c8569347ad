//! Panics, device errors and wrong results.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use super::fake::{Act, At, CARD_BYTES, eventually};
use super::rig::Rig;
use crate::backend::fault::Fault;
use crate::error::Error;

fn device_error() -> Act {
    Act::Fail(Fault::Device("on cue".to_owned()))
}

#[test]
fn a_panic_anywhere_fails_one_job_and_the_next_succeeds() {
    for at in [At::Check, At::Span, At::Load, At::Stage, At::Run, At::Collect, At::Finish] {
        for partitions in [1, 5] {
            let rig = Rig::new(1, &[]);
            rig.cues.times(1, at, "a", Act::Panic);
            let error = rig.start("a", "a", partitions).error();
            assert_eq!(error, Error::Internal("a worker panicked: on cue".to_owned()), "{at:?}");
            rig.start("a", "a", 2).proves();
            rig.settles();
        }
    }
}

#[test]
fn a_card_that_errs_once_is_retried_and_counted() {
    for (at, act) in [(At::Stage, device_error()), (At::Run, device_error()), (At::Collect, Act::Corrupt)] {
        let rig = Rig::new(1, &[]);
        rig.cues.times(1, at, "a", act);
        rig.start("job", "a", 3).proves();
        let device = &rig.settles().devices[0];
        assert_eq!((device.faults, device.in_service, rig.events("FAULT").len()), (1, true, 1), "{at:?}");
        assert!(rig.core.metrics().contains("ringprover_device_faults_total{device=\"0\"} 1"));
    }
}

#[test]
fn a_load_that_a_card_fails_is_tried_once_more() {
    let rig = Rig::new(1, &[]);
    rig.cues.times(1, At::Load, "a", device_error());
    [(); 3].map(|()| rig.start("job", "a", 2)).iter().for_each(|job| job.proves());
    assert_eq!(rig.settles().devices[0].faults, 1);

    rig.cues.always(At::Load, "a", device_error());
    assert_eq!(rig.start("job", "a", 1).error(), Error::Device("on cue".to_owned()));
    rig.cues.release_all();
    rig.start("job", "a", 1).proves();
    assert_eq!(rig.settles().devices[0].faults, 3);
}

#[test]
fn a_card_that_another_process_crowds_is_planned_again_and_not_blamed() {
    for cards in [1, 2] {
        let rig = Rig::new(cards, &[]);
        rig.cues.taken.store(30 << 20, SeqCst);
        [(); 3].map(|()| rig.start("job", "greedy", 2)).iter().for_each(|job| job.proves());
        let card = rig.core.status().devices.remove(0);
        assert_eq!((card.budget_bytes, card.used_bytes, card.faults), (70 << 20, 63 << 20, 0));

        rig.cues.taken.store(0, SeqCst);
        rig.start("job", "large+", 1).proves();
        assert_eq!(rig.settles().devices[0].budget_bytes, CARD_BYTES);
    }
}

#[test]
fn the_other_cards_do_not_finish_a_load_that_must_begin_again() {
    let rig = Rig::new(2, &[]);
    rig.cues.taken.store(30 << 20, SeqCst);
    rig.cues.always(At::Load, "device1", Act::Stall);
    let job = rig.start("job", "greedy", 2);
    rig.cues.await_count(At::Load, "device1", 2);
    rig.cues.release_all();
    job.proves();
    assert!(rig.settles().devices.iter().all(|card| card.faults == 0));
}

#[test]
fn on_a_crowded_card_idle_sets_make_room_and_what_cannot_fit_is_refused() {
    let rig = Rig::new(1, &[]);
    rig.start("job", "a", 1).proves();
    rig.cues.taken.store(30 << 20, SeqCst);
    rig.start("job", "b", 1).proves();
    assert_eq!(rig.loaded(), ["b"]);
    let error = rig.start("job", "large+", 1).error();
    assert!(matches!(error, Error::Memory { available, .. } if available == 70 << 20), "{error}");
    assert_eq!(rig.settles().devices[0].faults, 0);
}

#[test]
fn the_kept_set_outlasts_the_last_cards_time_out_of_service() {
    let rig = Rig::new(1, &[]);
    let win = || rig.submit(rig.job("win", "winning-", 1).with(|job| job.kept = true)).proves();
    win();
    rig.cues.always(At::Run, "a", device_error());
    rig.start("job", "a", 4).error();
    eventually("only the kept set is left", || rig.loaded() == ["winning-"]);
    assert!(!rig.core.status().devices[0].in_service && !rig.core.has_lost_its_cards());
    win();
    assert_eq!(rig.cues.count(At::Load, "winning-"), 1);
    rig.settles();
}

#[test]
fn cards_that_the_driver_has_given_up_are_known_and_the_error_asks_for_a_restart() {
    let rig = Rig::new(2, &[]);
    let lose = |card| [At::Load, At::Room].into_iter().for_each(|at| rig.cues.always(at, card, device_error()));
    lose("device0");
    rig.start("job", "a", 1).proves();
    assert!(!rig.core.has_lost_its_cards());
    lose("device1");
    let error = rig.start("job", "b", 1).error();
    assert!(error.to_string().contains("until this process is restarted") && rig.core.has_lost_its_cards(), "{error}");
}

#[test]
fn a_false_witness_is_blamed_on_the_input_and_not_run_again() {
    let rig = Rig::new(1, &[]);
    let error = rig.submit(rig.job("job", "a", 1).with(|job| job.toys[0] = job.toys[0].broken_at(5))).error();
    assert!(error.is_bad_input() && error.to_string().contains("partition 0 breaks constraint 5"), "{error}");
    assert_eq!(rig.cues.count(At::Run, "a"), 1);
    rig.start("job", "a", 1).proves();
    assert_eq!(rig.settles().devices[0].faults, 0);
}

#[test]
fn one_proof_spreads_over_the_cards() {
    let rig = Rig::new(3, &[]);
    rig.cues.always(At::Run, "a", Act::Stall);
    let job = rig.start("job", "a", 3);
    ["device0", "device1", "device2"].into_iter().for_each(|device| rig.cues.await_count(At::Run, device, 1));
    rig.cues.release_all();
    job.proves();
    let phases = job.0.wait().unwrap().timings().phases.clone();
    assert_eq!(phases.iter().map(|interval| interval.device).collect::<BTreeSet<_>>().len(), 3);
    rig.settles();
}

#[test]
fn work_moves_off_a_card_that_keeps_failing() {
    for (at, act) in [(At::Run, device_error()), (At::Collect, Act::Corrupt)] {
        let rig = Rig::new(2, &[]);
        rig.start("before", "a", 4).proves();
        rig.cues.always(at, "device1", act);
        let jobs: Vec<_> = (0..8).map(|_| rig.start("job", "a", 4)).collect();
        jobs.iter().for_each(|job| job.proves());
        let status = rig.settles();
        assert_eq!((status.devices[0].faults, status.devices[1].in_service), (0, false), "{at:?}");

        let runs = rig.cues.count(At::Stage, "device1");
        rig.start("after", "a", 4).proves();
        assert_eq!(rig.cues.count(At::Stage, "device1"), runs);
    }
}

#[test]
fn when_the_last_card_fails_its_jobs_do_and_the_next_request_tries_it_again() {
    for (at, act) in [(At::Run, device_error()), (At::Collect, Act::Corrupt)] {
        let rig = Rig::new(1, &[]);
        rig.start("before", "a", 1).proves();
        rig.cues.always(At::Stage, "a", Act::Stall);
        rig.cues.always(at, "a", act);
        let jobs = [rig.start("job", "a", 4), rig.start("job", "a", 4)];
        rig.cues.release(At::Stage, "a");
        jobs.iter().for_each(|job| assert!(matches!(job.error(), Error::Device(_)), "{}", job.error()));
        assert!(!rig.settles().devices[0].in_service);

        rig.cues.release_all();
        rig.start("after", "a", 2).proves();
        assert!(rig.settles().devices[0].in_service);
    }
}

#[test]
fn a_panic_inside_a_step_fails_every_job_and_every_later_call() {
    let rig = Rig::new(1, &[]);
    rig.cues.always(At::Run, "a", Act::Stall);
    let jobs = [rig.start("running", "a", 1), rig.start("queued", "a", 20)];
    rig.cues.await_count(At::Run, "a", 1);
    // The workers' next step looks for the job's set, and finds none.
    let sets = rig.core.shared.change(|state| state.sets.take_all());
    for error in [jobs[0].error(), jobs[1].error(), rig.try_submit(rig.job("later", "a", 1)).err().unwrap()] {
        assert!(matches!(error, Error::Internal(_)), "{error}");
    }
    drop((rig, sets));
}
