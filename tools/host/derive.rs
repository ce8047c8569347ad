//! Makes missing derived keys while the host has nothing else to do.

use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ringprover::internal::CircuitId;
use ringprover::{Config, internal};

use super::Host;

/// What it takes of the card beside the engine. The points then pass through in tiles.
const VRAM_BYTES: u64 = 640 << 20;
/// What the engine must leave of a card for that, with the driver's part. It leaves a host's own tasks as much.
const SPARE_BYTES: u64 = 2 << 30;
const LOOK: Duration = Duration::from_millis(100);
const LOG_EVERY: Duration = Duration::from_secs(60);

/// Between its steps it waits for as long as any job is unfinished.
pub fn in_idle_time(host: &Host, config: &Config, circuits: &[CircuitId]) {
    let status = host.prover.status();
    let first = status.devices.first();
    let has_room =
        first.is_some_and(|it| it.ordinal.is_none() || it.total_bytes.saturating_sub(it.budget_bytes) >= SPARE_BYTES);
    let mut config = config.clone();
    config.vram = Some(VRAM_BYTES);
    let await_idle = || {
        while !host.jobs.unfinished().is_empty() || host.jobs.is_draining() {
            sleep(LOOK);
        }
    };
    let lacks_key = |id: &CircuitId| !status.circuits.iter().any(|it| it.derived && it.name.parse() == Ok(*id));
    for id @ CircuitId(kind, size) in circuits.iter().copied().filter(lacks_key) {
        if !has_room {
            log::warn!(
                "the card has no room to derive the key of {id} beside proofs; run `ringprover params derive` while this is stopped"
            );
            continue;
        }
        log::info!("deriving the key of {id} whenever no job is left");
        let told = Mutex::new(Instant::now());
        let report = |stage: &str, done: u64, total: u64| {
            await_idle();
            if told.lock().elapsed() >= LOG_EVERY {
                *told.lock() = Instant::now();
                log::info!("the key of {id}: {stage}, {done} of {total}");
            }
        };
        await_idle();
        let derived = internal::derive_key(&config, (kind, size), &report).and_then(|_| {
            let Some(engine) = host.prover.engine() else { return Ok(()) };
            let is_loaded = || engine.status().circuits.iter().any(|circuit| circuit.name.parse() == Ok(id));
            while is_loaded() && engine.evict(kind, size).is_none() {
                sleep(LOOK);
            }
            engine.preload(kind, size, &|_, _, _| ()).map(drop)
        });
        match derived {
            Ok(()) => log::info!("{id} now proves with its derived key"),
            Err(error) => log::warn!("{id} goes on without a derived key: {error}"),
        }
    }
}
