//! The engine as a guest: of a host's thread pools, of few CPUs, and of a system that refuses things.

use std::collections::VecDeque;
use std::fs;
use std::future::poll_fn;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rayon::prelude::*;

use super::fake::{Act, At, eventually};
use super::rig::{Rig, toy};
use crate::api::compat;
use crate::api::engine::Engine;
use crate::api::request::Request;
use crate::backend::fault::Fault;
use crate::config::{BackendKind, Config};
use crate::diagnostics::testing::{Warnings, alone, child, child_argument, passes};
use crate::diagnostics::toy::{Mix, Toy, make_toy_parameters};
use crate::engine::Job;
use crate::engine::policy::priority::Priority;
use crate::error::Error;
use crate::filecoin::{self, Input, Kind, SectorSize};
use crate::keys;
use crate::numa::pin::{pin, process_cpus};
use crate::numa::topology::{Cpu, Source, Topology};
use crate::sys::limit::Limits;
use crate::sys::progress::silent;
use crate::telemetry::outcome::Proof;
use crate::telemetry::timeline::Subscription;

/// The calls of [`sixteen_at_once`] that have returned.
static RETURNED: AtomicUsize = AtomicUsize::new(0);

/// Runs `work` in a new process on one CPU and then on two, with a folder that the environment names.
fn on_few_cpus(prepare: impl FnOnce(&Path), work: impl FnOnce(&Path) + Send + 'static) {
    if let Some(folder) = child_argument() {
        let host = std::thread::spawn(move || work(folder.as_ref()));
        for calls in 1..=32 {
            eventually("another call returns", || RETURNED.load(Relaxed) >= calls || host.is_finished());
        }
        return host.join().unwrap();
    }
    let (folder, cpus) = (tempfile::tempdir().unwrap(), process_cpus());
    prepare(folder.path());
    for count in [1, 2] {
        pin(&cpus[..count.min(cpus.len())]).unwrap();
        let folders = ["FIL_PROOFS_PARAMETER_CACHE", "RINGPROVER_CACHE"].map(|name| (name, folder.path()));
        passes(child(folder.path().to_str().unwrap()).envs(folders).env("RINGPROVER_BACKEND", "cpu"));
    }
}

/// The shared engine is started by the first of these calls, while the others wait in the pool's queue.
fn sixteen_at_once(prove: impl Fn() + Sync) {
    let prove = || {
        prove();
        RETURNED.fetch_add(1, Relaxed);
    };
    (0..16).into_par_iter().with_max_len(1).for_each(|_| prove());
    let start = Barrier::new(16);
    let call = || {
        start.wait();
        prove();
    };
    std::thread::scope(|scope| (0..16).for_each(|_| drop(scope.spawn(call))));
    assert_eq!(compat::engine().unwrap().status().completed, 32);
}

#[test]
fn sixteen_urgent_jobs_finish_on_few_cpus_and_inside_the_global_pool() {
    let prepare = |folder: &Path| {
        make_toy_parameters(toy(), &folder.join("toy")).unwrap();
    };
    on_few_cpus(prepare, |folder| {
        let request = || Request::circuits(vec![toy()], folder.join("toy.params")).priority(Priority::High);
        sixteen_at_once(|| drop(compat::engine().unwrap().prove(request()).unwrap()));
    });
}

#[test]
#[ignore = "slow: 64 WindowPoSts"]
fn sixteen_window_posts_finish_on_few_cpus_and_inside_the_global_pool() {
    let prepare = |folder: &Path| {
        let mut config = Config::default();
        (config.cache_dir, config.backend) = (folder.to_owned(), BackendKind::Cpu);
        keys::commands::make_test_parameters(&config, (Kind::Window, SectorSize::KiB2), folder, false, &silent)
            .unwrap();
    };
    on_few_cpus(prepare, |_| {
        let sample = filecoin::sample(Kind::Window, SectorSize::KiB2, 1, &silent).unwrap();
        sixteen_at_once(|| {
            let input = Input::parse(&sample, None, None).unwrap();
            let proof = compat::engine().unwrap().prove(input.clone()).unwrap();
            assert_eq!(filecoin::verify(&input, proof.bytes()), Ok(true));
        });
    });
}

/// An async runtime moves its tasks between threads, and a task that blocks holds up all the others. So no
/// call may depend on its thread, or on another task's collecting a result.
#[test]
fn async_tasks_finish_when_one_at_a_time_runs_and_the_queue_is_full() {
    fn can_be_held_across_an_await<T: Send + Sync + Unpin + 'static>() {}
    can_be_held_across_an_await::<(Engine, Job, Input, Request, Proof, Error, Subscription)>();

    let folder = tempfile::tempdir().unwrap();
    make_toy_parameters(toy(), &folder.path().join("toy")).unwrap();
    let mut config = Config::default();
    (config.cache_dir, config.backend, config.queue) = (folder.path().to_owned(), BackendKind::Cpu, Some(2 << 10));
    let (engine, file) = (Arc::new(Engine::start(config).unwrap()), folder.path().join("toy.params"));
    let task = |_| {
        let (engine, request) = (engine.clone(), Request::circuits(vec![toy()], &file));
        Box::pin(async move {
            let job = engine.submit(request).unwrap();
            // Every task submits before the first collects.
            let mut has_yielded = false;
            poll_fn(|_| if std::mem::replace(&mut has_yielded, true) { Poll::Ready(()) } else { Poll::Pending }).await;
            poll_fn(|_| job.wait_timeout(Duration::ZERO).map_or(Poll::Pending, Poll::Ready)).await.unwrap();
        })
    };
    let mut tasks: VecDeque<_> = (0..16).map(task).collect();
    while let Some(mut task) = tasks.pop_front() {
        let poll = move || task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending().then_some(task);
        let worker = std::thread::spawn(poll);
        eventually("a task yields", || worker.is_finished());
        tasks.extend(worker.join().unwrap());
    }
    assert_eq!(engine.status().completed, 16);
    assert!(engine.timeline().iter().any(|event| event.field("thread") == Some("caller")), "no call blocked");
}

#[test]
fn two_engines_prove_at_once_and_one_outlives_the_other() {
    let rig = Rig::new(1, &[]);
    let script = rig.job("job", "a", 3);
    let engines = [(); 2].map(|()| {
        let mut config = rig.core.config().clone();
        config.backend = BackendKind::Cpu;
        Engine::start(config).unwrap()
    });
    let submit = |engine: &Engine| engine.submit(Request::circuits(script.toys.clone(), rig.path("a"))).unwrap();
    let proves = |job: &Job| assert!(script.accepts(job.wait().unwrap().bytes()));
    engines.each_ref().map(submit).iter().for_each(proves);
    let (jobs, [first, second]) = (engines.each_ref().map(submit), engines);
    drop(first);
    proves(&jobs[1]);
    assert_eq!(second.status().completed, 2);
}

#[test]
fn each_refusal_to_pin_or_bind_is_one_warning() {
    alone(|| {
        let warnings = Warnings::keep();
        for _ in 0..2 {
            // No machine has these, so the kernel refuses them.
            let cpus = [1022, 1023].map(|id| Cpu { id, node: id as u32, core: id, cache: id });
            let rig = Rig::on(Topology::from_cpus(&cpus, |_| true, Source::Hwloc), 2, &[]);
            rig.cues.always(At::Register, "ring", Act::Fail(Fault::Device("on cue".to_owned())));
            ["a", "b"].into_iter().for_each(|circuit| rig.start("job", circuit, 3).proves());
            rig.settles();
        }
        let mut found = warnings.take();
        found.sort();
        let starts: Vec<_> = found.iter().map(|warning| warning.split(" (").next().unwrap()).collect();
        assert_eq!(
            starts,
            ["rings cannot be bound to their nodes", "rings cannot be pinned", "threads cannot be pinned"]
        );
    });
}

#[test]
fn a_mapping_that_the_system_refuses_fails_one_job() {
    let rig = Rig::new(1, &[("MEMORY", "4000TiB")]);
    // Its ring is larger than the address space.
    let error = rig.submit(rig.job("job", "a", 2).with(|job| job.slack = 1 << 43)).error();
    assert!(matches!(&error, Error::Memory { remedy, .. } if remedy.contains("the system refused")), "{error}");
    rig.start("job", "a", 2).proves();
    assert_eq!(rig.settles().devices[0].faults, 0);
}

#[test]
fn a_backend_that_lacks_host_memory_fails_one_job_and_is_not_blamed() {
    let lack = Error::Memory { what: "on cue".to_owned(), needed: 1, available: 0, remedy: String::new() };
    for at in [At::Check, At::Span, At::Load, At::Stage, At::Run, At::Collect, At::Finish] {
        let rig = Rig::new(1, &[]);
        rig.cues.times(1, at, "a", Act::Fail(lack.clone().into()));
        assert_eq!(rig.start("a", "a", 2).error(), lack, "{at:?}");
        rig.start("a", "a", 1).proves();
        assert_eq!(rig.settles().devices[0].faults, 0);
    }
}

#[test]
fn fifty_jobs_stay_inside_a_cgroups_limit() {
    const LIMIT: u64 = 100 << 20;
    let root = tempfile::tempdir().unwrap();
    for (path, text) in [
        ("proc/meminfo", "MemAvailable: 500000000 kB\n"),
        ("proc/self/cgroup", "0::/worker\n"),
        ("proc/self/mountinfo", "42 32 0:39 / /cgroup rw - cgroup2 cgroup2 rw\n"),
        ("cgroup/worker/memory.max", &LIMIT.to_string()),
    ] {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
    let rig = Rig::within(Limits::read(root.path()), Topology::of_process(false), 1, &[("MEMORY", "auto")]);
    assert_eq!(rig.core.status().memory_budget_bytes, LIMIT / 10 * 9);

    // Together they are the whole limit, and two fit in the queue.
    let jobs: Vec<_> = (0..50).map(|_| rig.job("job", "a", 1).with(|job| job.bytes = 2 << 20)).collect();
    rig.cues.always(At::Run, "a", Act::Stall);
    std::thread::scope(|scope| {
        let callers: Vec<_> = jobs.into_iter().map(|job| scope.spawn(|| rig.submit(job).proves())).collect();
        eventually("the queue is full", || rig.core.queues[0].waiting() == 48);
        let refusal = rig.try_submit(rig.job("huge", "a", 1).with(|job| job.bytes = LIMIT as usize)).err();
        let full = rig.core.status();
        rig.cues.release_all();
        assert!(matches!(refusal, Some(Error::Memory { needed, .. }) if needed >= LIMIT));
        assert!(full.queued_bytes >= 4 << 20 && full.memory_used_bytes >= full.queued_bytes);
        eventually("all are proved", || {
            assert!(rig.core.status().queued_bytes < 6 << 20);
            callers.iter().all(|caller| caller.is_finished())
        });
    });
    assert_eq!(rig.settles().completed, 50);
}

#[test]
fn ended_jobs_and_evicted_sets_give_their_memory_back_to_the_system() {
    // glibc keeps a reserve in each further arena, whose size depends on which thread got which work.
    if child_argument().is_none() {
        return passes(child("").env("MALLOC_ARENA_MAX", "1"));
    }
    let resident = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        kib.unwrap().trim().parse::<u64>().unwrap() << 10
    };
    let rig = Rig::new(1, &[("QUEUE", "200MiB")]);
    let job = rig.job_of(Toy::new(Mix::Bits, 16_000, 1), "job", "a", 1);
    rig.start("warm-up", "b", 1).proves();
    rig.settles();
    crate::sys::heap::release();
    let idle = resident();
    rig.submit(job).0.wait().unwrap();
    let loaded = resident();
    rig.settles();
    let evicted = resident();
    assert!(evicted.saturating_sub(idle) < (loaded - idle) / 3, "{idle}, {loaded} and {evicted} bytes");

    // What the caller keeps of each job lies between the inputs, so the heap cannot just shrink.
    rig.cues.always(At::Run, "b", Act::Stall);
    let job = || rig.job("job", "b", 1).with(|job| job.payload = vec![vec![1; 4 << 10]; 512]);
    let jobs: Vec<_> = (0..50).map(|_| rig.submit(job())).collect();
    assert!(resident() > evicted + (90 << 20));
    rig.cues.release_all();
    jobs.iter().for_each(|job| drop(job.0.wait().unwrap()));
    eventually("the inputs' memory is back", || resident() < evicted + (20 << 20));
}
