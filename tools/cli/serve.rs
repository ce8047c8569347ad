//! `ringprover serve`: Curio's proving protocol over gRPC, on blocking threads.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use crossbeam::channel::{Receiver, Sender, unbounded};
use ipnet::IpNet;
use ringprover::{Config, TimelineSink, internal};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::failure::BadUsage;
use crate::curio::service::Daemon;
use crate::host::jobs::Jobs;
use crate::host::names::CircuitId;
use crate::host::prover::Prover;
use crate::net::connection::Shared;
use crate::net::listen::{self, Address, Listener};
use crate::net::scrape;
use crate::net::server::{Acceptor, Connections};

#[derive(clap::Args)]
pub struct Args {
    /// HOST:PORT or unix:///path
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9820")]
    listen: Address,

    /// A network that may connect; needed for any address but loopback
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = listen::parse_network)]
    allow: Vec<IpNet>,

    /// Serve /metrics over HTTP at this address, for Prometheus
    #[arg(long, value_name = "ADDR")]
    metrics: Option<Address>,

    /// Load circuits such as porep-32g or wpost-32g at start. WinningPoSt's are always loaded
    #[arg(long, value_name = "CIRCUIT", value_delimiter = ',')]
    preload: Vec<CircuitId>,

    /// How long jobs may go on after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    grace: u32,

    /// How long a finished job's result is kept
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    keep_results: u32,

    /// Memory for requests that the engine has not yet taken
    #[arg(long, value_name = "BYTES", default_value = "1GiB")]
    buffer: ByteSize,

    /// How long a client may stall in the middle of a message
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    stall: u32,
}

/// Why the daemon ends.
enum Stop {
    Signal,
    Failure(anyhow::Error),
}

pub fn run(args: Args) -> Result<()> {
    let mut config = Config::from_env()?;
    internal::beside_host(&mut config);
    if std::env::var_os("RINGPROVER_TIMELINE").is_none_or(|value| value.is_empty()) {
        config.timeline = Some(TimelineSink::Stderr);
    }
    let mut addresses = [&args.listen].into_iter().chain(&args.metrics);
    if let Some(address) = addresses.find(|address| !address.is_local() && args.allow.is_empty()) {
        bail!(BadUsage(format!(
            "anyone could use {address}, as there is no authentication; say who may with --allow CIDR"
        )));
    }
    let (stop, stops) = unbounded();
    forward_signals(stop.clone())?;

    // Calls to a closed port use up Curio's attempts, so the sockets open first and calls wait for the engine.
    let listener = Listener::bind(&args.listen, &args.allow)?;
    let metrics = args.metrics.as_ref().map(|address| Listener::bind(address, &args.allow)).transpose()?;
    log::info!("listening on {}", listener.address());
    metrics.iter().for_each(|listener| log::info!("metrics on {}", listener.address()));

    let prover = Arc::new(Prover::default());
    let jobs = Jobs::new(Arc::clone(&prover), seconds(args.keep_results));
    let daemon = Arc::new(Daemon::new(Arc::clone(&prover), Arc::clone(&jobs)));
    let connections = Arc::new(Connections::default());
    let acceptor = {
        let shared = Shared::new(daemon, args.buffer.as_u64() as usize, seconds(args.stall));
        let connections = Arc::clone(&connections);
        Acceptor::start(listener, move |socket| connections.add(socket, &shared))?
    };
    let scraped = Arc::clone(&prover);
    let _scraper = metrics.map(|listener| scrape::start(listener, move || scraped.metrics())).transpose()?;
    let starting = Arc::clone(&prover);
    thread::Builder::new().name("watch".to_owned()).spawn(move || {
        if let Err(error) = starting.start(config, &args.preload).and_then(|()| watch(&starting)) {
            let _ = stop.send(Stop::Failure(error));
        }
    })?;

    let reason = stops.recv()?;
    drop(acceptor);
    jobs.close();
    if matches!(reason, Stop::Signal) {
        drain(&jobs, &stops, seconds(args.grace));
    }
    jobs.cancel_all();
    connections.close();
    prover.stop();
    match reason {
        Stop::Signal => Ok(()),
        Stop::Failure(error) => Err(error),
    }
}

/// Returns when the engine has stopped, or fails when only a restart can bring a card back.
fn watch(prover: &Prover) -> Result<()> {
    match prover.is_ready() {
        true => log::info!("ready"),
        false => log::warn!("taking calls, but not ready for WinningPoSt"),
    }
    while let Some(is_lost) = prover.engine().map(|engine| internal::has_lost_its_cards(&engine)) {
        if is_lost {
            bail!("the driver has given up every card after an error; check nvidia-smi, and start the daemon again");
        }
        thread::sleep(seconds(1));
    }
    Ok(())
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

fn forward_signals(stop: Sender<Stop>) -> Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let forward = move || signals.forever().try_for_each(|_| stop.send(Stop::Signal)).is_ok();
    thread::Builder::new().name("signals".to_owned()).spawn(forward)?;
    Ok(())
}

/// Waits until no job is unfinished, the grace is over, or a second signal comes.
fn drain(jobs: &Jobs, stops: &Receiver<Stop>, grace: Duration) {
    log::info!("stopping; unfinished jobs, which have {} s: {}", grace.as_secs(), jobs.unfinished().len());
    let deadline = Instant::now() + grace;
    while !jobs.unfinished().is_empty() && Instant::now() < deadline {
        if stops.recv_timeout(Duration::from_millis(20)).is_ok() {
            break;
        }
    }
}
