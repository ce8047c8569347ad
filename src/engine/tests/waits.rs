//! Each way out of each wait, and what a waiting caller can see.

use std::thread;
use std::time::{Duration, Instant};

use super::fake::{Act, At, PATIENCE, eventually};
use super::rig::{Rig, Running};
use crate::engine::policy::priority::Priority;
use crate::error::{Error, Result};
use crate::groth16::job::Statement;
use crate::r1cs::witness::Layout;
use crate::sys::progress::silent;

/// Where a job can be held up, beside the queue.
const STALLS: [At; 6] = [At::Check, At::Load, At::Span, At::Stage, At::Run, At::Finish];
const SOON: Duration = Duration::from_millis(300);

fn stalled(at: At, time: Option<Duration>) -> (Rig, Running) {
    let rig = Rig::new(1, &[]);
    rig.cues.always(at, "a", Act::Stall);
    let (job, deadline) = (rig.job("a", "a", 2), time.map(|time| Instant::now() + time));
    let job = rig.submit(job.with(|job| (job.deadline, job.checks) = (deadline, vec![Ok(())])));
    eventually("it stalls", || rig.cues.count(at, "a") > 0 || job.is_finished());
    (rig, job)
}

/// Runs `free` while a second job waits for the room of a stalled one, and gives what its `submit` returned.
fn crowded_out(deadline: Option<Instant>, free: impl FnOnce(&Rig, &Running)) -> Result<()> {
    let rig = Rig::new(1, &[("QUEUE", "1MiB")]);
    rig.cues.always(At::Run, "a", Act::Stall);
    let large = |label| rig.job(label, "a", 1).with(|job| job.bytes = 1 << 20);
    let (first, second) = (rig.submit(large("first")), large("second").with(|job| job.deadline = deadline));
    thread::scope(|scope| {
        let caller = scope.spawn(|| rig.try_submit(second).map(drop));
        eventually("it waits", || rig.core.queues[0].waiting() == 1 || caller.is_finished());
        free(&rig, &first);
        let result = caller.join().unwrap();
        assert_eq!(rig.core.queues[0].waiting(), 0);
        result
    })
}

#[test]
fn a_wait_for_room_ends_with_the_deadline_a_cancellation_or_a_shutdown() {
    assert_eq!(crowded_out(Some(Instant::now() + SOON), |_, _| ()), Err(Error::Expired));
    assert_eq!(crowded_out(None, |_, first| assert!(first.0.cancel())), Ok(()));
    assert_eq!(crowded_out(None, |rig, _| assert!(!rig.core.shutdown(Duration::ZERO))), Err(Error::Cancelled));
}

#[test]
fn a_deadline_ends_a_job_wherever_it_is_and_the_next_one_proves() {
    for at in STALLS {
        let (rig, job) = stalled(at, Some(SOON));
        assert_eq!(job.error(), Error::Expired, "{at:?}");
        rig.cues.release_all();
        rig.submit(rig.job("next", "a", 1).with(|job| job.deadline = Some(Instant::now() + PATIENCE))).proves();
        assert_eq!(rig.settles().failed, 1);
    }
}

#[test]
fn a_cancellation_and_a_shutdown_end_a_job_wherever_it_is() {
    for at in STALLS {
        let (rig, job) = stalled(at, None);
        assert_eq!((job.0.cancel(), job.error()), (true, Error::Cancelled), "{at:?}");
        drop(rig);

        let (rig, job) = stalled(at, None);
        thread::scope(|scope| {
            let stoppers = [(); 2].map(|()| scope.spawn(|| rig.core.shutdown(Duration::from_millis(20))));
            assert_eq!(job.error(), Error::Cancelled, "{at:?}");
            rig.cues.release_all();
            assert!(stoppers.map(|stopper| stopper.join().unwrap()).contains(&false));
        });
        assert_eq!(rig.try_submit(rig.job("late", "a", 1)).err(), Some(Error::Cancelled));
        assert!(rig.core.status().circuits.is_empty() && rig.regions().is_empty());
    }
}

#[test]
fn a_dropped_engine_ends_a_job_wherever_it_is() {
    for at in STALLS {
        let (rig, job) = stalled(at, None);
        thread::scope(|scope| {
            scope.spawn(|| drop(rig.core));
            assert_eq!(job.error(), Error::Cancelled, "{at:?}");
            rig.cues.release_all();
        });
    }
}

/// A job that waits behind a stalled one: for its turn on the card, or with another large circuit, for memory.
fn behind_another(circuit: &str, time: Option<Duration>) -> (Rig, Running, Running) {
    let rig = Rig::new(1, &[]);
    rig.cues.always(At::Run, "a+", Act::Stall);
    let (first, second) = (rig.start("first", "a+", 1), rig.job("second", circuit, 1));
    rig.cues.await_count(At::Run, "a+", 1);
    let second = rig.submit(second.with(|job| job.deadline = time.map(|time| Instant::now() + time)));
    let lacks_memory = || second.0.progress().loading.is_some_and(|it| it.stage == "waiting for memory");
    eventually("it waits", || rig.cues.count(At::Stage, "a+") == 2 || lacks_memory() || second.is_finished());
    (rig, first, second)
}

#[test]
fn a_wait_for_the_card_or_for_memory_ends_in_each_way() {
    for circuit in ["a+", "b+"] {
        for (time, error) in [(Some(SOON), Error::Expired), (None, Error::Cancelled)] {
            let (rig, first, second) = behind_another(circuit, time);
            assert!(time.is_some() || second.0.cancel());
            assert_eq!(second.error(), error, "{circuit}");
            rig.cues.release_all();
            first.proves();
            rig.settles();
        }
        let (rig, _first, second) = behind_another(circuit, None);
        assert_eq!((rig.core.shutdown(Duration::ZERO), second.error()), (false, Error::Cancelled), "{circuit}");
        let (rig, _first, second) = behind_another(circuit, None);
        drop(rig.core);
        assert_eq!(second.error(), Error::Cancelled, "{circuit}");
    }
}

#[test]
fn a_shutdown_ends_a_blocked_preload() {
    let rig = Rig::new(1, &[]);
    rig.cues.always(At::Load, "a", Act::Stall);
    let job = rig.job("job", "a", 1);
    let preload = || rig.core.preload(job.circuit(), Priority::Normal, |shape| Layout::of(&job.spans(shape)), &silent);
    thread::scope(|scope| {
        let caller = scope.spawn(preload);
        rig.cues.await_count(At::Load, "a", 1);
        rig.core.shutdown(Duration::ZERO);
        assert_eq!(caller.join().unwrap(), Err(Error::Cancelled));
    });
}

#[test]
fn a_job_that_ends_within_the_grace_gets_its_proof() {
    let (rig, job) = stalled(At::Run, None);
    thread::scope(|scope| {
        let stopper = scope.spawn(|| rig.core.shutdown(Duration::MAX));
        eventually("it takes no more", || rig.try_submit(rig.job("late", "b", 1)).is_err());
        rig.cues.release_all();
        assert!(stopper.join().unwrap());
    });
    job.proves();
}

#[test]
fn a_lone_partition_shows_progress_and_its_wait_counts_as_queued() {
    let rig = Rig::new(1, &[]);
    ["a", "b"].into_iter().for_each(|circuit| rig.start("warm-up", circuit, 1).proves());
    rig.cues.always(At::Run, "a", Act::Stall);
    let first = rig.start("first", "a", 1);
    eventually("it has come some way", || (21..100).contains(&first.0.progress().percent));
    let second = rig.start("second", "b", 1);
    rig.await_events("GPU_START", 4);
    let listed: Vec<_> =
        rig.core.status().jobs.into_iter().map(|job| (job.id, job.priority, job.progress.proved)).collect();
    assert_eq!(listed, [("first#2".to_owned(), "normal", 0), ("second#3".to_owned(), "normal", 0)]);
    thread::sleep(SOON);
    rig.cues.release_all();

    let timings = second.0.wait().unwrap().timings().clone();
    assert!(timings.queued >= SOON - Duration::from_millis(50) && !timings.working.is_zero(), "{timings:?}");
    assert_eq!((timings.queued + timings.loading + timings.working, second.0.progress().percent), (timings.total, 100));
}
