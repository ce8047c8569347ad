//! `ringprover serve`: Curio's proving protocol over gRPC, on blocking threads.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytesize::ByteSize;
use ringprover::Config;

use super::{EngineArgs, Stops, seconds};
use crate::cli::failure::BadUsage;
use crate::cli::{files, terminal};
use crate::curio::service::Daemon;
use crate::host::Host;
use crate::net::connection::Shared;
use crate::net::listen::{Address, Listener};
use crate::net::server::{Acceptor, Connections};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:9820";
/// How long a stopping daemon leaves new clients waiting. A block is due in 30 s, and grpc-go gives a connection up after 20.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How long it then lets them in.
const OPENING: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// HOST:PORT or unix:///path, unless systemd passes a socket [default: 127.0.0.1:9820]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,

    /// cuzk's TOML file. Flags and variables win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    engine: EngineArgs,

    /// How long jobs may go on after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    grace: u32,

    /// How long a finished job's result is kept
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    keep_results: u32,

    /// Memory for requests that the engine has not yet taken
    #[arg(long, value_name = "BYTES", default_value = "1GiB")]
    buffer: ByteSize,

    /// The longest request
    #[arg(long, value_name = "BYTES", default_value = "256MiB")]
    max_message: ByteSize,

    /// How long a client may stall in the middle of a message
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    stall: u32,
}

impl Args {
    /// Takes from cuzk's file what neither a flag nor a variable says.
    fn complete_from(&mut self, file: &Path, config: &mut Config) -> Result<()> {
        let refusal = |problem: String| BadUsage(format!("{}: {problem}", file.display()));
        let flags = crate::curio::config::read(&files::read_text(file)?, config).map_err(refusal)?;
        if self.listen.is_none() {
            self.listen = flags.listen.map(|text| text.parse()).transpose().map_err(refusal)?;
        }
        if self.engine.preload.is_empty() {
            self.engine.preload =
                flags.preload.iter().map(|text| text.parse()).collect::<Result<_, _>>().map_err(refusal)?;
        }
        flags.log_level.inspect(|level| terminal::filter_log(&format!("error,ringprover={level}")));
        if !flags.unused.is_empty() {
            log::warn!(
                "{}: these keys have no counterpart, and are ignored: {}",
                file.display(),
                flags.unused.join(", ")
            );
        }
        Ok(())
    }

    fn listener(&self) -> Result<Listener> {
        if let Some(listener) = Listener::inherited(&self.engine.allow)? {
            return self.engine.require_guarded(listener.address()).map(|()| listener);
        }
        let address = self.listen.clone().map_or_else(|| DEFAULT_ADDRESS.parse(), Ok).map_err(BadUsage)?;
        // Binding takes the address from a daemon that is stopping, so no refusal may come after it.
        [&address]
            .into_iter()
            .chain(&self.engine.metrics)
            .try_for_each(|address| self.engine.require_guarded(address))?;
        Listener::bind(&address, &self.engine.allow)
    }
}

pub fn run(mut args: Args) -> Result<()> {
    let mut config = super::config()?;
    args.config.take().map_or(Ok(()), |file| args.complete_from(&file, &mut config))?;
    let mut stops = Stops::from_signals()?;

    // Calls to a closed port use up Curio's attempts, so the sockets open first and calls wait for the engine.
    let (listener, host) = (args.listener()?, Host::new(seconds(args.keep_results))?);
    log::info!("listening on {}", listener.address());
    let monitor = args.engine.monitor(&host)?;
    let (connections, daemon) = (Arc::new(Connections::default()), Arc::new(Daemon::new(Arc::clone(&host))));
    let acceptor = {
        let [buffer, message] = [args.buffer, args.max_message].map(|bytes| bytes.as_u64() as usize);
        let shared = Shared::new(daemon.clone(), buffer, message, seconds(args.stall));
        let connections = Arc::clone(&connections);
        Acceptor::start(listener, move |socket| connections.add(socket, &shared))?
    };
    daemon.door.get_or_init(|| Arc::clone(&acceptor.door));
    args.engine.start(&host, config, stops.on_failure())?;

    let reason = stops.first();
    monitor.iter().for_each(Acceptor::offer);
    drain(&host, acceptor, &connections, &mut stops, seconds(if reason.is_ok() { args.grace } else { 0 }));
    host.jobs.close();
    connections.close();
    host.stop();
    reason
}

/// Lets the jobs finish, and takes PoSts meanwhile unless a successor asks for the address.
fn drain(host: &Host, acceptor: Acceptor, connections: &Connections, stops: &mut Stops, grace: Duration) {
    let end = Instant::now() + grace;
    let last_call = end - LONGEST_PAUSE.min(grace / 4);
    let is_quiet = || host.jobs.unfinished().is_empty() && connections.are_quiet();
    host.jobs.drain();
    let present = host.jobs.unfinished();
    acceptor.offer();
    connections.give_notice();
    log::info!("stopping; unfinished jobs, which have {} s: {}", grace.as_secs(), present.len());
    stops.wait(last_call, || present.iter().all(|job| job.outcome().is_some()));

    // Under a stream of PoSts it would never fall idle. So new clients now wait for the next daemon, but not for long.
    while !stops.is_hurried && Instant::now() < last_call {
        acceptor.pause(true);
        connections.give_notice();
        stops.wait(last_call.min(Instant::now() + LONGEST_PAUSE), is_quiet);
        if is_quiet() {
            break;
        }
        acceptor.pause(false);
        stops.wait(Instant::now() + OPENING, || false);
    }
    drop(acceptor);
    connections.give_notice();
    stops.wait(end, is_quiet);
}
