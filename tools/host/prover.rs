//! The host's engine, which starts after the sockets have opened.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use itertools::Itertools;
use log::Level;
use parking_lot::{Condvar, Mutex};
use ringprover::filecoin::{Kind, SectorSize};
use ringprover::internal::CircuitId;
use ringprover::{Config, Engine, Status, internal};

#[derive(Default)]
enum State {
    #[default]
    Starting,
    /// The engine takes jobs. It is ready once its first circuits are loaded.
    Running {
        engine: Arc<Engine>,
        is_ready: bool,
    },
    Stopped,
}

#[derive(Default)]
pub struct Prover {
    state: Mutex<State>,
    changed: Condvar,
    config: OnceLock<Config>,
    /// WinningPoSt's parameter files that could not be loaded at the start, and have not been since.
    unloaded: Mutex<Vec<PathBuf>>,
}

impl Prover {
    /// Starts the engine, and loads the WinningPoSt circuits whose parameters are there and then `circuits`.
    pub fn start(&self, config: Config, circuits: &[CircuitId]) -> Result<()> {
        let if_there = |&size: &SectorSize| {
            let [file, _] = internal::parameter_files(Kind::Winning, size, &config.parameter_dir);
            file.exists().then_some((size, file))
        };
        let winning: Vec<_> = SectorSize::ALL.iter().filter_map(if_there).collect();
        self.config.get_or_init(|| config.clone());
        let engine = Arc::new(Engine::start(config.clone())?);
        self.advance(State::Running { engine: Arc::clone(&engine), is_ready: false });
        for (size, file) in winning {
            if let Err(error) = engine.preload(Kind::Winning, size, &|_, _, _| ()) {
                log::warn!("WinningPoSt at {size} is not ready: {error}");
                self.unloaded.lock().push(file);
            }
        }
        for finding in internal::probe::of_files(&config) {
            log::log!(if finding.stops_proofs { Level::Error } else { Level::Warn }, "{finding}");
        }
        // Sealing's keys go first, since a WindowPoSt's makes do with the room that they leave.
        for id in circuits.iter().sorted_by_key(|id| internal::priority_of(id.0)) {
            engine.preload(id.0, id.1, &|_, _, _| ()).with_context(|| format!("cannot preload {id}"))?;
        }
        self.advance(State::Running { engine, is_ready: true });
        Ok(())
    }

    pub fn stop(&self) {
        let engine = self.engine();
        self.advance(State::Stopped);
        engine.into_iter().for_each(stop);
    }

    fn advance(&self, next: State) {
        let mut state = self.state.lock();
        if !matches!(*state, State::Stopped) {
            *state = next;
        }
        self.changed.notify_all();
    }

    /// The engine, if it is running now.
    pub fn engine(&self) -> Option<Arc<Engine>> {
        match &*self.state.lock() {
            State::Running { engine, .. } => Some(Arc::clone(engine)),
            _ => None,
        }
    }

    /// An empty one unless the engine is running.
    pub fn status(&self) -> Status {
        self.engine().map(|engine| engine.status()).unwrap_or_default()
    }

    /// The engine once it has started, or `None` if the daemon is stopping.
    pub fn wait_for_engine(&self) -> Option<Arc<Engine>> {
        self.changed.wait_while(&mut self.state.lock(), |state| matches!(state, State::Starting));
        self.engine()
    }

    /// Whether a WinningPoSt would be proved without delay.
    pub fn is_ready(&self) -> bool {
        let is_loaded = matches!(*self.state.lock(), State::Running { is_ready: true, .. });
        let Some(status) = self.engine().filter(|_| is_loaded).map(|engine| engine.status()) else { return false };
        let mut unloaded = self.unloaded.lock();
        unloaded.retain(|file| file.exists() && !status.circuits.iter().any(|it| it.loaded && it.parameters == *file));
        unloaded.is_empty() && status.devices.iter().any(|device| device.in_service)
    }

    /// For each loaded circuit that lacks a derived key, what that costs and how to get one.
    pub fn advice(&self) -> Vec<String> {
        let Some((engine, config)) = self.engine().zip(self.config.get()) else { return Vec::new() };
        let lacking = engine.status().circuits.into_iter().filter(|circuit| circuit.loaded && !circuit.derived);
        let advice = |CircuitId(kind, size)| internal::probe::missing_key(config, kind, size);
        let findings = lacking.filter_map(|circuit| advice(circuit.name.parse().ok()?));
        findings.map(|finding| finding.to_string()).collect()
    }
}

/// Ends an engine before the process does. A load of parameters that nobody needs any more is not waited for.
pub fn stop(engine: Arc<Engine>) {
    if engine.status().circuits.iter().any(|circuit| !circuit.loaded) {
        std::mem::forget(engine);
    } else {
        engine.shutdown(Duration::ZERO);
    }
}
