//! The commands that run for months, and how each starts, watches and stops its engine.

pub mod lotus_worker;
pub mod processor;
pub mod serve;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use crossbeam::channel::{Receiver, Sender, unbounded};
use ipnet::IpNet;
use ringprover::internal::CircuitId;
use ringprover::{Config, TimelineSink, internal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::failure::BadUsage;
use crate::host::Host;
use crate::net::http;
use crate::net::limits::Pool;
use crate::net::listen::{self, Address, Listener};
use crate::net::server::Acceptor;
use crate::route::Route;

/// The scrapes that are answered at once.
const SCRAPES: usize = 16;

/// The flags of a service with an engine of its own.
#[derive(Clone, clap::Args)]
#[group(id = "engine")]
struct EngineArgs {
    /// A network that may connect; needed for any address but loopback
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = listen::parse_network)]
    allow: Vec<IpNet>,

    /// Serve /metrics and /healthz over HTTP at this address
    #[arg(long, value_name = "ADDR")]
    metrics: Option<Address>,

    /// Load circuits such as porep-32g or window-32g at start. WinningPoSt's are always loaded
    #[arg(long, value_name = "CIRCUIT", value_delimiter = ',')]
    preload: Vec<CircuitId>,

    /// Make the preloaded circuits' missing derived keys, whenever there is no job
    #[arg(long)]
    derive: bool,
}

impl EngineArgs {
    fn require_guarded(&self, address: &Address) -> Result<()> {
        if !address.is_local() && self.allow.is_empty() {
            bail!(BadUsage(format!(
                "anyone could use {address}, as there is no authentication; say who may with --allow CIDR"
            )));
        }
        Ok(())
    }

    fn monitor(&self, host: &Arc<Host>) -> Result<Option<Acceptor>> {
        let Some(address) = &self.metrics else { return Ok(None) };
        self.require_guarded(address)?;
        let (listener, host) = (Listener::bind(address, &self.allow)?, Arc::clone(host));
        log::info!("metrics on {}", listener.address());
        Ok(Some(http::start(listener, Pool::new(SCRAPES), move |request| host.monitor(request))?))
    }

    /// Starts the engine on a thread, which tells `failed` if it does not start or loses its cards.
    fn start(
        &self,
        host: &Arc<Host>,
        config: Config,
        failed: impl FnOnce(anyhow::Error) + Send + 'static,
    ) -> Result<()> {
        let (args, host) = (self.clone(), Arc::clone(host));
        let run = move || {
            host.prover.start(config.clone(), &args.preload)?;
            match host.prover.is_ready() {
                true => log::info!("ready"),
                false => log::warn!("taking calls, but not ready for WinningPoSt"),
            }
            if args.derive && args.preload.is_empty() {
                log::warn!("--derive has nothing to do; name the circuits with --preload");
            } else if args.derive {
                let host = Arc::clone(&host);
                let derive = move || crate::host::derive::in_idle_time(&host, &config, &args.preload);
                thread::Builder::new().name("derive".to_owned()).spawn(derive)?;
            }
            watch(&host)
        };
        let run = move || internal::unwinding(run).unwrap_or_else(|text| Err(anyhow!(text))).unwrap_or_else(failed);
        thread::Builder::new().name("watch".to_owned()).spawn(run)?;
        Ok(())
    }

    /// The way to the daemon at `connect`, or to a new host, which has yet to be started.
    fn route(connect: Option<Address>) -> Result<(Arc<Route>, Option<Arc<Host>>)> {
        let Some(address) = connect else {
            let host = Host::new(Duration::ZERO)?;
            return Ok((Arc::new(Route::own(Arc::clone(&host))), Some(host)));
        };
        Ok((Arc::new(Route::to_daemon(address)?), None))
    }
}

/// The environment's settings, with a service's defaults.
fn config() -> Result<Config> {
    let mut config = Config::from_env()?;
    internal::beside_host(&mut config);
    if std::env::var_os("RINGPROVER_TIMELINE").is_none_or(|value| value.is_empty()) {
        config.timeline = Some(TimelineSink::Stderr);
    }
    Ok(config)
}

/// Returns when the engine has stopped, or fails when only a restart can bring a card back.
fn watch(host: &Host) -> Result<()> {
    while let Some(is_lost) = host.prover.engine().map(|engine| internal::core(&engine).has_lost_its_cards()) {
        if is_lost {
            bail!("the driver has given up every card after an error; check nvidia-smi, and start the prover again");
        }
        thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

/// The reasons for a service to end: `Ok` for a signal, and otherwise what has failed.
struct Stops {
    sender: Sender<Result<()>>,
    receiver: Receiver<Result<()>>,
    is_hurried: bool,
}

impl Stops {
    /// A closed terminal's SIGHUP is none.
    fn from_signals() -> Result<Self> {
        let (sender, receiver) = unbounded();
        let (mut signals, stop) = (Signals::new([SIGTERM, SIGINT, SIGHUP])?, sender.clone());
        let forward =
            move || signals.forever().filter(|&signal| signal != SIGHUP).try_for_each(|_| stop.send(Ok(()))).is_ok();
        thread::Builder::new().name("signals".to_owned()).spawn(forward)?;
        Ok(Self { sender, receiver, is_hurried: false })
    }

    fn on_failure(&self) -> impl FnOnce(anyhow::Error) + Send + use<> {
        let sender = self.sender.clone();
        move |error| _ = sender.send(Err(error))
    }

    fn first(&self) -> Result<()> {
        self.receiver.recv()?
    }

    /// Waits until `is_done` or the deadline. A second reason ends this wait and every later one.
    fn wait(&mut self, deadline: Instant, is_done: impl Fn() -> bool) {
        while !self.is_hurried && !is_done() && Instant::now() < deadline {
            self.is_hurried = self.receiver.recv_timeout(Duration::from_millis(10)).is_ok();
        }
    }
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}
