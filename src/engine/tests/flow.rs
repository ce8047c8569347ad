//! The way of a partition through the engine.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use super::fake::{Act, At, eventually};
use super::rig::Rig;
use crate::backend::fault::Fault;
use crate::engine::policy::priority::Priority;
use crate::error::Error;
use crate::telemetry::phase::Phase;

#[test]
fn a_job_gives_its_partitions_in_order_and_accounts_for_its_time() {
    let rig = Rig::new(1, &[]);
    let job = rig.start("a job", "a", 7);
    job.proves();
    let timings = job.0.wait().unwrap().timings().clone();
    assert_eq!(timings.phases.iter().filter(|interval| interval.phase == Phase::Verify).count(), 7);
    assert!(!timings.kernels().is_zero() && !timings.synthesis_cpu.is_zero() && !timings.loading.is_zero());
    assert_eq!((job.0.progress().proved, job.0.cancel(), job.0.id()), (7, false, "a%20job#0"));

    let events = rig.core.timeline().events();
    let cuzk = events
        .iter()
        .filter(|e| e.field("partition") == Some("3") && (e.name.starts_with("SYNTH") || e.name.starts_with("GPU")));
    let names: Vec<_> = cuzk.map(|event| event.name).collect();
    assert_eq!(names, ["SYNTH_START", "SYNTH_END", "GPU_QUEUE", "GPU_PICKUP", "GPU_START", "GPU_END"]);
    let metrics = rig.core.metrics();
    for line in
        ["ringprover_proofs_total{kind=\"custom\"} 1", "cuzk_proofs_completed_total 1", "ringprover_circuits_loaded 1"]
    {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in {metrics}");
    }
    assert_eq!(rig.settles().completed, 1);
}

#[test]
fn threads_share_one_partition() {
    let rig = Rig::new(1, &[("SYNTH_THREADS", "3")]);
    rig.cues.always(At::Span, "job", Act::Stall);
    let job = rig.start("job", "a", 2);
    rig.cues.await_count(At::Span, "job", 3);
    assert_eq!(rig.events("SYNTH_START").len(), 1);
    rig.cues.release_all();
    job.proves();
}

#[test]
fn while_kernels_run_the_other_worker_uploads_and_synthesis_fills_the_ring() {
    let rig = Rig::new(1, &[("RING_SLOTS", "2")]);
    rig.cues.always(At::Run, "a", Act::Stall);
    let first = rig.start("first", "a", 3);
    // While one thread checks a job, another may begin the next.
    rig.await_events("SYNTH_START", 1);
    let jobs = [first, rig.start("second", "a", 3)];
    // Two slots have served four witnesses, so the workers gave theirs back before their turns.
    rig.await_events("GPU_QUEUE", 4);
    rig.cues.await_count(At::Run, "a", 1);
    assert_eq!((rig.cues.count(At::Stage, "a"), rig.cues.count(At::Run, "a")), (2, 1));
    assert_eq!(rig.order_of("SYNTH_START"), ["first", "first", "first", "second"]);
    assert_eq!(rig.core.status().devices[0].job.as_deref(), Some("first#0"));
    rig.cues.release_all();
    jobs.iter().for_each(|job| job.proves());
    assert!(rig.waited_for("ring_full") && rig.waited_for("interlock"));
    rig.settles();
}

#[test]
fn a_worker_assembles_outside_the_interlock() {
    let rig = Rig::new(1, &[]);
    rig.cues.always(At::Collect, "a", Act::Stall);
    let job = rig.start("job", "a", 2);
    rig.cues.await_count(At::Collect, "a", 2);
    rig.cues.release_all();
    job.proves();
}

#[test]
fn bad_input_is_refused_before_any_witness_with_every_bad_sector() {
    let rig = Rig::new(1, &[]);
    let bad = |sector| Err(Error::BadSectors { sectors: vec![sector], reason: format!("sector {sector}"), remedy: "" });
    let sectors =
        rig.submit(rig.job("job", "a", 2).with(|job| job.checks = vec![bad(9), Ok(()), Ok(()), Ok(()), bad(4)]));
    assert_eq!(Err(sectors.error()), bad(4).map_err(|first| first.merge(bad(9).unwrap_err())));
    let miner = rig.submit(rig.job("job", "a", 2).with(|job| job.checks[1] = Err(Error::Input("miner".into()))));
    assert_eq!(miner.error(), Error::Input("miner".into()));
    assert_eq!(rig.cues.count(At::Span, "job"), 0);
    assert_eq!(rig.settles().failed, 2);
}

#[test]
fn bad_sectors_that_only_the_witness_finds_are_all_listed_before_any_upload() {
    let rig = Rig::new(1, &[]);
    let job = rig.submit(rig.job("job", "a", 1).with(|job| (job.checks, job.bad_spans) = (Vec::new(), vec![0, 2])));
    assert!(matches!(job.error(), Error::BadSectors { sectors, .. } if sectors == [0, 2]));
    assert_eq!(rig.cues.count(At::Stage, "a"), 0);
    rig.settles();
}

#[test]
fn a_cancelled_or_dropped_job_stops_at_the_next_pause() {
    let rig = Rig::new(1, &[]);
    rig.cues.always(At::Run, "a", Act::Stall);
    let (cancelled, dropped, next) =
        (rig.start("cancelled", "a", 9), rig.start("dropped", "a", 9), rig.job("next", "b", 1));
    rig.cues.await_count(At::Run, "a", 1);
    assert!(cancelled.0.wait_timeout(Duration::ZERO).is_none() && cancelled.0.cancel());
    assert_eq!(cancelled.error(), Error::Cancelled);
    drop(dropped);
    rig.submit(next).proves();
    assert_eq!((rig.settles().cancelled, rig.cues.count(At::Collect, "a")), (2, 0));
}

#[test]
fn dropping_the_engine_cancels_its_jobs_and_returns_its_memory() {
    let rig = Rig::new(2, &[]);
    rig.cues.always(At::Run, "a", Act::Stall);
    let (job, events, cues) = (rig.start("job", "a", 20), rig.core.timeline().subscribe(), rig.cues.clone());
    rig.cues.await_count(At::Run, "a", 2);
    drop(rig.core);
    assert_eq!(job.error(), Error::Cancelled);
    assert!(cues.registered.lock().iter().all(|region| region.strong_count() == 0));
    assert!(events.into_iter().any(|event| event.field("outcome") == Some("cancelled")));
}

#[test]
fn callers_inside_the_hosts_rayon_pool_all_finish() {
    let rig = Rig::new(1, &[("SYNTH_THREADS", "1")]);
    let jobs: Vec<_> = (0..16).map(|_| rig.job("same id", "a", 2).at(Priority::High)).collect();
    // The tests' own verifier uses the global pool, so these callers get another.
    let host = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    host.install(|| jobs.into_par_iter().for_each(|job| rig.submit(job).proves()));
    assert_eq!(rig.events("JOB_END").into_iter().map(|event| event.job).collect::<BTreeSet<_>>().len(), 16);
}

#[test]
fn retuning_changes_the_threads_at_work_and_keeps_the_key() {
    let rig = Rig::new(1, &[("SYNTH_THREADS", "3")]);
    rig.start("before", "a", 1).proves();
    let mut config = rig.core.config().clone();
    (config.synth_threads, config.gpu_workers) = (Some(1), 1);
    rig.core.retune(&config).unwrap();
    rig.start("after", "a", 6).proves();
    let used = |name, key| {
        let events = rig.events(name).into_iter().filter(|event| event.job.starts_with("after"));
        events.map(|event| event.field(key).unwrap().to_owned()).collect::<BTreeSet<_>>().len()
    };
    assert_eq!((used("SPAN", "thread"), used("GPU_START", "worker"), rig.cues.count(At::Load, "a")), (1, 1, 1));
    config.gpu_workers = 3;
    assert!(rig.core.retune(&config).unwrap_err().to_string().starts_with("RINGPROVER_GPU_WORKERS"));
}

#[test]
fn the_timeline_is_appended_to_its_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for _ in 0..2 {
        Rig::new(1, &[("TIMELINE", file.path().to_str().unwrap())]).start("x\nTIMELINE,0,GPU_END,y", "a", 1).proves();
    }
    let text = std::fs::read_to_string(file.path()).unwrap();
    let count = |name| text.lines().filter(|line| line.split(',').nth(2) == Some(name)).count();
    assert_eq!([count("ENGINE_START"), count("GPU_END"), count("JOB_END")], [2; 3]);
}

/// Random jobs, priorities, cancellations and faults, on more circuits than the cards hold.
fn soak(jobs: usize) {
    let rig = Rig::new(2, &[("SYNTH_THREADS", "3"), ("QUEUE", "24KiB")]);
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let mut running = Vec::new();
    for _ in 0..jobs {
        let circuit = ["a", "b", "c+", "d-"][rng.gen_range(0..4)];
        let priority = [Priority::Low, Priority::Normal, Priority::High, Priority::Critical][rng.gen_range(0..4)];
        let job = rig
            .submit(rig.job("job", circuit, rng.gen_range(1..4)).at(priority).with(|job| job.kept = circuit == "d-"));
        match rng.gen_range(0..24) {
            0 => rig.cues.times(1, [At::Stage, At::Run, At::Load][rng.gen_range(0..3)], circuit, Act::Panic),
            1 => rig.cues.times(1, At::Span, "job", Act::Panic),
            2 => rig.cues.times(1, At::Run, "device0", Act::Fail(Fault::Device("on cue".into()))),
            3..6 => running.last().into_iter().for_each(|earlier: &super::rig::Running| _ = earlier.0.cancel()),
            _ => {}
        }
        running.push(job);
    }
    eventually("every job ends", || running.iter().all(|job| job.is_finished()));
    for job in &running {
        match job.0.wait() {
            Ok(_) => job.proves(),
            Err(error) => assert!(matches!(error, Error::Cancelled | Error::Internal(_)), "{error}"),
        }
    }
    let status = rig.settles();
    assert_eq!(status.completed + status.failed + status.cancelled, jobs as u64);
    assert!(status.completed > jobs as u64 / 3);
}

#[test]
fn no_job_is_lost_in_a_random_mix() {
    soak(100);
}

#[test]
#[ignore = "slow: 2,000 jobs"]
fn no_job_is_lost_in_a_long_random_mix() {
    soak(2000);
}

#[test]
fn each_proof_of_one_witness_is_blinded_anew() {
    let rig = Rig::new(1, &[]);
    let job = rig.job("job", "a", 1).with(|job| job.toys = vec![job.toys[0]; 2]);
    let proofs = rig.submit(job.clone()).0.wait().unwrap().into_bytes();
    assert!(job.accepts(&proofs));
    let (first, second) = proofs.split_at(192);
    for (point, bytes) in [("A", 0..48), ("B", 48..144), ("C", 144..192)] {
        assert_ne!(first[bytes.clone()], second[bytes], "{point}");
    }
}
