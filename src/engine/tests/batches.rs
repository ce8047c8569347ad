//! Keys that sweep partitions in batches, and keys that take whatever room there is.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::fake::{Act, At, BATCH, PATIENCE, eventually};
use super::rig::Rig;
use crate::backend::fault::Fault;
use crate::engine::policy::priority::Priority;
use crate::error::Error;

fn sweeps(rig: &Rig) -> Vec<usize> {
    rig.events("SWEEP").iter().map(|event| event.field("partitions").unwrap().parse().unwrap()).collect()
}

/// Submits jobs that are all queued before any of them runs.
fn together(rig: &Rig, circuit: &str, partitions: &[usize]) {
    rig.cues.always(At::Stage, circuit, Act::Stall);
    let jobs: Vec<_> = partitions.iter().map(|&partitions| rig.start("job", circuit, partitions)).collect();
    rig.cues.release(At::Stage, circuit);
    jobs.iter().for_each(|job| job.proves());
}

#[test]
fn a_lone_proof_takes_as_few_sweeps_as_it_can_and_waits_for_nothing() {
    let rig = Rig::new(1, &[]);
    [1, 4, BATCH + 2].into_iter().for_each(|partitions| rig.start("job", "batched_slowly", partitions).proves());
    assert_eq!(sweeps(&rig), [1, 4, BATCH, 2]);
    rig.settles();
}

#[test]
fn two_queued_jobs_share_a_sweep_only_over_a_slow_bus() {
    for (circuit, expected) in [("batched", &[1, 3, 3, 3][..]), ("batched_slowly", &[1, 6, 3])] {
        // Partitions reach the card strictly in order. One that overtook would join an earlier job's sweep.
        let rig = Rig::new(1, &[("GPU_WORKERS", "1"), ("SYNTH_THREADS", "1"), ("RING_SLOTS", "16")]);
        rig.start("first", circuit, 1).proves();
        together(&rig, circuit, &[3, 3, 3]);
        assert_eq!(sweeps(&rig), expected);
        rig.settles();
    }
}

#[test]
fn an_urgent_job_is_swept_alone_past_parked_partitions_and_into_a_running_sweep() {
    let rig = Rig::new(1, &[]);
    rig.cues.always(At::Sweep, "batched", Act::Stall);
    let slow = rig.start("slow", "batched", 3);
    rig.cues.await_count(At::Sweep, "batched", 1);
    rig.submit(rig.job("urgent", "batched-", 2).at(Priority::High)).proves();
    assert_eq!((sweeps(&rig), slow.is_finished()), (vec![2], false));
    rig.cues.release_all();
    slow.proves();

    rig.cues.always(At::Stage, "batched", Act::Stall);
    let slow = rig.start("slow", "batched", 5);
    rig.cues.await_count(At::Stage, "batched", 3 + 2);
    let urgent = rig.submit(rig.job("urgent", "batched", BATCH).at(Priority::High));
    rig.cues.release_all();
    [urgent, slow].iter().for_each(|job| job.proves());
    rig.settles();
}

#[test]
fn no_lesser_partition_comes_between_an_urgent_job_and_its_sweep() {
    let rig = Rig::new(1, &[]);
    [At::Run, At::Sweep].into_iter().for_each(|at| rig.cues.always(at, "batched", Act::Stall));
    let waiting = |count| eventually("they wait", || rig.core.shared.devices[0].interlock.waiting() == count);
    let slow = rig.start("slow", "batched", 5);
    waiting(1);
    let urgent = rig.submit(rig.job("urgent", "batched", 1).at(Priority::High));
    waiting(2);
    rig.cues.release(At::Run, "batched");
    rig.cues.await_count(At::Sweep, "batched", 1);
    assert_eq!(rig.cues.count(At::Run, "batched"), 2, "the one that was running, and the urgent one");
    rig.cues.release_all();
    [urgent, slow].iter().for_each(|job| job.proves());
    // Each is recorded after its turn, and so in either order.
    assert!(matches!(sweeps(&rig)[..], [1, 5] | [5, 1]));
    rig.settles();
}

#[test]
fn a_key_that_must_leave_spends_no_sweep_over_the_bus_on_a_single_partition() {
    for (circuit, expected) in [("batched+", &[1, 4][..]), ("batched_streamed+", &[5])] {
        let rig = Rig::new(1, &[("GPU_WORKERS", "1")]);
        rig.cues.always(At::Collect, circuit, Act::Stall);
        let slow = rig.start("slow", circuit, 5);
        rig.cues.await_count(At::Collect, circuit, 1);
        let urgent = rig.submit(rig.job("urgent", "other+", 1).at(Priority::High));
        eventually("it must leave", || {
            rig.core.shared.step(|state| state.sets.iter().any(|(_, set)| set.is_draining()))
        });
        rig.cues.release_all();
        [urgent, slow].iter().for_each(|job| job.proves());
        assert_eq!(sweeps(&rig), expected);
        rig.settles();
    }
}

#[test]
fn a_spoilt_sweep_is_run_again_and_counts_as_one_fault() {
    for act in [Act::Corrupt, Act::Fail(Fault::Device("on cue".to_owned()))] {
        let rig = Rig::new(1, &[]);
        rig.cues.times(1, At::Sweep, "batched", act);
        rig.start("job", "batched", 5).proves();
        let device = &rig.settles().devices[0];
        assert_eq!((sweeps(&rig), device.faults, device.in_service), (vec![5, 5], 1, true));
    }
}

#[test]
fn a_false_witness_in_a_batch_fails_only_its_own_job() {
    let rig = Rig::new(1, &[]);
    rig.start("first", "batched_slowly", 1).proves();
    rig.cues.always(At::Stage, "batched_slowly", Act::Stall);
    let good = rig.start("good", "batched_slowly", 3);
    let bad = rig.submit(rig.job("bad", "batched_slowly", 3).with(|job| job.toys[1] = job.toys[1].broken_at(5)));
    rig.cues.release_all();
    good.proves();
    assert!(bad.error().to_string().contains("partition 1 breaks constraint 5"), "{}", bad.error());
    assert_eq!((sweeps(&rig), rig.settles().devices[0].faults), (vec![1, 6], 0));
}

#[test]
fn parked_partitions_move_off_a_card_that_fails() {
    let rig = Rig::new(2, &[]);
    rig.start("before", "batched", 4).proves();
    rig.cues.always(At::Sweep, "device1", Act::Fail(Fault::Device("on cue".to_owned())));
    for _ in 0..50 {
        together(&rig, "batched", &[4, 4, 4]);
        if !rig.core.status().devices[1].in_service {
            break;
        }
    }
    let status = rig.settles();
    assert_eq!((status.devices[0].faults, status.devices[1].in_service), (0, false));
}

#[test]
fn batches_survive_cancellations_evictions_and_any_mix_of_priorities() {
    let (rig, mut rng) = (Rig::new(2, &[]), ChaCha8Rng::seed_from_u64(1));
    let priorities = [Priority::Low, Priority::Normal, Priority::Normal, Priority::High];
    let mut jobs = Vec::new();
    for _ in 0..40 {
        let circuit = ["batched+", "batched_slowly+", "batched"][rng.gen_range(0..3)];
        jobs.push(rig.submit(rig.job("job", circuit, rng.gen_range(1..9)).at(priorities[rng.gen_range(0..4)])));
        let older = &jobs[rng.gen_range(0..jobs.len())].0;
        match rng.gen_range(0..5) {
            0 => _ = older.cancel(),
            1 => _ = older.wait_timeout(PATIENCE),
            _ => {}
        }
    }
    for job in
        jobs.iter().filter(|job| job.0.wait_timeout(PATIENCE).expect("the job hangs").err() != Some(Error::Cancelled))
    {
        job.proves();
    }
    assert_eq!(rig.settles().failed, 0);
}

#[test]
fn a_key_that_fills_the_card_leaves_room_for_the_kept_one_whichever_comes_first() {
    let rig = Rig::new(1, &[]);
    rig.start("job", "greedy", 1).proves();
    rig.submit(rig.job("win", "kept-", 1).with(|job| job.kept = true)).proves();
    assert_eq!(rig.loaded().len(), 2);

    // This one is larger than the room that is left for it, and is still loading when the other is planned.
    let rig = Rig::new(1, &[]);
    rig.cues.always(At::Load, "kept", Act::Stall);
    let win = rig.submit(rig.job("win", "kept", 1).with(|job| job.kept = true));
    rig.cues.await_count(At::Load, "kept", 1);
    let job = rig.start("job", "greedy", 1);
    eventually("it waits", || job.0.progress().loading.is_some_and(|it| it.stage == "waiting for memory"));
    rig.cues.release_all();
    [win, job].iter().for_each(|job| job.proves());
    assert_eq!(rig.loaded().len(), 2);
    rig.settles();
}
