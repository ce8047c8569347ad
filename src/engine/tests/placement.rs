//! Threads and pages, as the kernel reports them, and rings on a simulated second node.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::fake::{Act, At};
use super::rig::Rig;
use crate::engine::sync::threads;
use crate::numa::bind::{allowed_nodes, bind, bound_nodes, node_of};
use crate::numa::pin::{cpus_of, process_cpus};
use crate::numa::topology::{Cpu, Source, Topology};
use crate::sys::region::Region;

#[test]
fn threads_run_where_the_plan_says_and_the_caller_is_left_alone() {
    let before = cpus_of(0);
    let rig = Rig::new(1, &[]);
    rig.start("job", "a", 6).proves();
    assert_eq!(cpus_of(0), before);
    let plan = &rig.core.shared.plan;
    for (at, seats) in [(At::Span, &plan.synth), (At::Run, &plan.workers)] {
        let masks = rig.cues.masks(at);
        assert!(!masks.is_empty());
        for (thread, cpus) in masks {
            let seat = seats.iter().find(|seat| thread == format!("rp-{}", seat.name)).unwrap();
            assert_eq!(cpus, seat.cpus, "{thread}");
        }
    }
    assert!(rig.cues.masks(At::Load).iter().all(|(_, cpus)| *cpus == process_cpus()));
}

#[test]
fn wide_work_escapes_the_pin_of_the_thread_that_starts_it() {
    let seen = Arc::new(Mutex::new(None));
    let report = seen.clone();
    let work =
        move || *report.lock() = Some((rayon::current_num_threads(), threads::wide(&process_cpus(), || cpus_of(0))));
    threads::spawn("test", process_cpus()[..1].to_vec(), work).unwrap().join().unwrap();
    assert_eq!(seen.lock().take(), Some((1, Ok(Some(process_cpus())))));
}

#[test]
#[ignore = "needs --features hwloc, and a kernel with memory policies"]
fn hwloc_pages_lie_on_the_node_that_they_are_bound_to() {
    for node in allowed_nodes().unwrap() {
        let region = Region::new(1 << 20).unwrap();
        assert_eq!(bound_nodes(&region.words()[0]).unwrap(), [0; 0]);
        bind(region.words(), node).unwrap();
        crate::sys::traffic::Sweep::Touch.over(region.words());
        let last = region.words().last().unwrap();
        assert_eq!((bound_nodes(last).unwrap(), node_of(last).unwrap()), (vec![node], node));
    }

    let rig = Rig::new(1, &[]);
    rig.start("job", "a", 1).proves();
    let plan = &rig.core.shared.plan;
    assert!(plan.source == Source::Hwloc && !rig.regions().is_empty());
    for (region, ring) in rig.regions().iter().zip(plan.rings(1, true, u64::MAX)) {
        let (word, node) = (&region.words()[0], plan.nodes[ring.node].id);
        assert_eq!((bound_nodes(word).unwrap(), node_of(word).unwrap()), (vec![node], node));
    }
}

#[test]
fn a_card_takes_from_every_nodes_ring_and_a_node_without_one_helps() {
    for (with_memory, rings) in [(2, 2), (1, 1)] {
        let cpus = [0, 1].map(|id| Cpu { id, node: id as u32, core: id, cache: id });
        let rig =
            Rig::on(Topology::from_cpus(&cpus, |node| node < with_memory, Source::Synthetic), 1, &[("PIN", "off")]);
        rig.cues.always(At::Span, "job", Act::Stall);
        let job = rig.start("job", "a", 12);
        rig.cues.await_count(At::Span, "job", 2);
        assert_eq!((rig.regions().len(), rig.events("SYNTH_START").len()), (rings, rings));
        rig.cues.release_all();
        job.proves();
        let threads: BTreeSet<_> =
            rig.events("SPAN").iter().map(|event| event.field("thread").unwrap().to_owned()).collect();
        assert_eq!(threads, ["synth0.0", "synth1.0"].map(String::from).into());
        rig.settles();
    }
}
