//! What the engine's bookkeeping costs a thread that does not have to wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use divan::Bencher;
use ringprover::internal::probe::{Claim, During, Interlock, Record, Ring, Telemetry, Throttle};
use ringprover::{Bandwidth, Phase};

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
    let telemetry = Telemetry::default();
    let during = During { start: Instant::now(), took: Duration::from_millis(250) };
    let record = Record::Phase { phase: Phase::MsmH, worker: 1, device: 0, partition: 7, during };
    bencher.bench(|| telemetry.emit("porep#12", divan::black_box(record)));
}
