//! `ringprover lotus-worker`: a worker of a Lotus miner.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::{EngineArgs, Stops, seconds};
use crate::cli::failure::BadUsage;
use crate::lotus::miner::Miner;
use crate::lotus::worker::{Task, Worker};
use crate::net::http;
use crate::net::limits::Pool;
use crate::net::listen::{Address, Listener};

/// That of Lotus's own worker.
const PORT: u16 = 3456;
/// The miner's calls that may be open at once.
const CALLS: usize = 256;
/// The miner asks for a worker's session every 10 s.
const HEARTBEAT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// Where the miner reaches us [default: port 3456 of the address that leads to the miner]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Address>,

    /// What to prove. A PoSt worker replaces the miner's own prover
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "c2,snap")]
    tasks: Vec<Task>,

    /// Have the daemon at this address make the proofs
    #[arg(long, value_name = "ADDR", conflicts_with = "engine")]
    connect: Option<Address>,

    /// How long calls may go on after SIGTERM. The next start takes up the rest
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    grace: u32,

    /// The longest call
    #[arg(long, value_name = "BYTES", default_value = "256MiB")]
    max_message: ByteSize,

    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    let config = super::config()?;
    let Some(miner) = std::env::var("MINER_API_INFO").ok().and_then(|info| Miner::new(&info)) else {
        bail!(BadUsage("MINER_API_INFO must be TOKEN:/ip4/HOST/tcp/PORT/http, as `lotus-miner auth api-info --perm admin` prints it".to_owned()));
    };
    let (listener, address) = listen(args.listen, &miner)?;
    let (mut stops, cache) = (Stops::from_signals()?, config.cache_dir.clone());
    let (route, host) = EngineArgs::route(args.connect)?;
    let _monitor = host.as_ref().map(|host| args.engine.monitor(host)).transpose()?;
    if let Some(host) = &host {
        args.engine.start(host, config, stops.on_failure())?;
    }

    let worker = Worker::start(miner, Arc::clone(&route), &args.tasks, &cache, args.max_message.as_u64() as usize)?;
    let (answering, joining, failed) = (Arc::clone(&worker), Arc::clone(&worker), stops.on_failure());
    let seats = Pool::new(CALLS);
    let acceptor = http::start(listener, Arc::clone(&seats), move |request| answering.answer(request))?;
    thread::Builder::new().name("join".to_owned()).spawn(move || {
        if host.is_none_or(|host| host.prover.wait_for_engine().is_some()) {
            failed(joining.stay_joined(&address.to_string()));
        }
    })?;

    let reason = stops.first();
    let grace = seconds(if reason.is_ok() { args.grace } else { 0 });
    worker.leave();
    let (start, open_calls) = (Instant::now(), || worker.unreturned() + seats.used());
    log::info!("stopping; open calls, which have {} s: {}", grace.as_secs(), open_calls());
    stops.wait(start + grace.min(HEARTBEAT), || !worker.may_get_posts());
    stops.wait(start + grace, || open_calls() == 0);
    drop(acceptor);
    worker.tell_of_calls_left();
    route.stop("the worker is stopping");
    reason
}

/// The socket, and its address as the miner is to call it. Every call needs a token, so anyone may connect.
fn listen(given: Option<Address>, miner: &Miner) -> Result<(Listener, SocketAddr)> {
    let address = given.map_or_else(|| miner.way_back().map(|ip| Address::Tcp((ip, PORT).into())), Ok)?;
    if matches!(address, Address::Unix(_)) {
        bail!(BadUsage("the miner cannot call a unix socket; give --listen HOST:PORT".to_owned()));
    }
    let listener = Listener::bind(&address, &[IpNet::V4(Ipv4Net::default()), IpNet::V6(Ipv6Net::default())])?;
    let &Address::Tcp(mut bound) = listener.address() else { unreachable!("it is the TCP address that was bound") };
    log::info!("listening on {bound}");
    if bound.ip().is_unspecified() {
        bound.set_ip(miner.way_back()?);
    }
    Ok((listener, bound))
}
