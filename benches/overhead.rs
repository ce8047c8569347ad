//! What the engine's bookkeeping costs a thread that does not have to wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use divan::Bencher;
use ringprover::Bandwidth;
use ringprover::internal::probe::{Claim, Interlock, Ring, Throttle, Timeline};

fn main() {
    divan::main();
}

/// A slot's whole life, for a witness of 19 spans.
#[divan::bench]
fn ring_slot(bencher: Bencher) {
    let ring = Ring::new((), 3, 1, Arc::default());
    bencher.bench(|| ring.reserve(false, 19).into_iter().flatten().filter_map(|writer| writer.commit()).count());
}

#[divan::bench]
fn interlock_pause(bencher: Bencher) {
    let interlock = Interlock::default();
    let mut turn = interlock.acquire(Claim { priority: 0, key: 0 });
    bencher.bench_local(|| turn.offer());
}

/// Synthesis pays this for each 128 KiB.
#[divan::bench(threads = [1, 0])]
fn governor_credit(bencher: Bencher) {
    let throttle = Throttle::new(Bandwidth::Fixed(1 << 50));
    bencher.bench(|| throttle.write(128 << 10, || true, || false));
}

#[divan::bench(threads = [1, 0])]
fn timeline_event(bencher: Bencher) {
    let (timeline, start) = (Timeline::new(), Instant::now());
    bencher.bench(|| {
        let detail =
            format_args!("phase={},worker={},device=0,partition=7", divan::black_box("msm_h"), divan::black_box(1));
        timeline.interval("PHASE", "porep#12", detail, start, Duration::from_millis(250));
    });
}
