//! What the miner sees of a worker, and staying joined to it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use procfs::{Current, Meminfo};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use uuid::Uuid;

use super::miner::{Miner, TokenRefused};
use super::post::Poster;
use super::sealing::{RETURN_C2, RETURN_SNAP, Sealing};
use super::wire::new_uuid;
use crate::net::http::{Request, Response};
use crate::net::limits::{Lease, Pool};
use crate::route::Route;

/// The worker's API is 1.7.0.
const API_VERSION: u32 = 0x01_07_00;
const HEARTBEAT: Duration = Duration::from_secs(2);
/// What a task holds while it waits. The keys are shared.
const TASK_BYTES: u64 = 256 << 20;
/// Lotus's seal types are numbered from 0.
const SEAL_TYPES: u32 = 20;
/// A call up to this long never waits for room, so the miner's heartbeat gets through.
const SMALL_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Task {
    C2,
    Snap,
    Window,
    Winning,
}

impl Task {
    /// The miner gives a worker that lists a PoSt nothing else, so each of those has a path, and is a worker to it.
    fn path(self) -> &'static str {
        ["/rpc/v0", "/rpc/v0", "/window/rpc/v0", "/winning/rpc/v0"][self as usize]
    }

    fn name(self) -> &'static str {
        ["seal/v0/commit/2", "seal/v0/provereplicaupdate/2", "post/v0/windowproof", "post/v0/winningproof"]
            [self as usize]
    }
}

/// What the miner takes for one worker.
struct Role {
    session: Uuid,
    tasks: Vec<Task>,
    /// Whether the miner has taken it, and has not been told since that it is stopping.
    is_in_use: AtomicBool,
}

pub struct Worker {
    miner: Arc<Miner>,
    route: Arc<Route>,
    sealing: Arc<Sealing>,
    roles: BTreeMap<&'static str, Role>,
    message_bytes: usize,
    is_leaving: AtomicBool,
}

#[derive(Deserialize)]
struct Call<'a> {
    #[serde(default)]
    id: Value,
    method: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

impl Call<'_> {
    fn params<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.params.map_or("[]", RawValue::get)).context("its parameters cannot be read")
    }
}

impl Worker {
    pub fn start(
        miner: Miner,
        route: Arc<Route>,
        tasks: &[Task],
        cache: &Path,
        message_bytes: usize,
    ) -> Result<Arc<Self>> {
        let (miner, mut roles) = (Arc::new(miner), BTreeMap::new());
        for &task in tasks {
            roles
                .entry(task.path())
                .or_insert_with(|| Role { session: new_uuid(), tasks: Vec::new(), is_in_use: false.into() })
                .tasks
                .push(task);
        }
        let returns = [(Task::C2, RETURN_C2), (Task::Snap, RETURN_SNAP)].into_iter();
        let methods = returns.filter_map(|(task, method)| tasks.contains(&task).then_some(method)).collect();
        let sealing = Sealing::start(Arc::clone(&route), Arc::clone(&miner), cache, methods)?;
        Ok(Arc::new(Self { miner, route, sealing, roles, message_bytes, is_leaving: false.into() }))
    }

    /// Joins the miner as `address`, and again whenever it has restarted. Ends only if it refuses our token.
    pub fn stay_joined(&self, address: &str) -> anyhow::Error {
        // The miner does not notice a PoSt worker that joins twice, so each joins each of its sessions once.
        let (mut joined, mut last_problem) = (BTreeMap::new(), String::new());
        loop {
            let outcome = self.miner.call::<Uuid>("Session", json!([])).and_then(|session| {
                let is_new =
                    |(path, _): &(&&str, &Role)| joined.get(*path) != Some(&session) && !self.is_leaving.load(SeqCst);
                let new: Vec<_> = self.roles.iter().filter(is_new).collect();
                // The miner asks for the cards only once.
                ensure!(new.is_empty() || !self.devices().is_empty(), "the daemon does not answer");
                for &(&path, role) in &new {
                    self.miner.call::<Value>("WorkerConnect", json!([format!("http://{address}{path}")]))?;
                    joined.insert(path, session);
                    role.is_in_use.store(true, SeqCst);
                }
                if !new.is_empty() {
                    log::info!("joined the miner at {} as {address}", self.miner.url);
                }
                Ok(())
            });
            match outcome {
                Err(error) if error.is::<TokenRefused>() => return error,
                Err(error) if last_problem != error.to_string() => {
                    last_problem = error.to_string();
                    log::warn!("waiting to join the miner: {error}");
                }
                Err(_) => {}
                Ok(()) => last_problem.clear(),
            }
            std::thread::sleep(HEARTBEAT);
        }
    }

    /// Fails the miner's heartbeats from now on, so that it sends no more tasks.
    pub fn leave(&self) {
        self.is_leaving.store(true, SeqCst);
        self.sealing.leave();
    }

    /// A PoSt that finds its worker gone is lost, while the miner tries a sealing task again.
    pub fn may_get_posts(&self) -> bool {
        self.roles.iter().any(|(&path, role)| path != Task::C2.path() && role.is_in_use.load(SeqCst))
    }

    /// The sealing calls whose results the miner does not have yet.
    pub fn unreturned(&self) -> usize {
        self.sealing.open_calls()
    }

    /// Warns of the calls that only another worker can end now.
    pub fn tell_of_calls_left(&self) {
        let left = self.sealing.open_calls() + self.sealing.failed_calls();
        if left > 0 {
            log::warn!("calls that the miner still waits for: {left}; start a worker with this cache to end them");
        }
    }

    /// The token is checked before the body is read.
    pub fn answer(&self, request: &mut Request) -> Response {
        let Some(role) = self.roles.get(request.path.as_str()).filter(|_| request.method == "POST") else {
            return Response::line("404 Not Found", "This is a Lotus worker, which takes JSON-RPC by POST.");
        };
        match self.miner.is_admin(&request.authorization) {
            Ok(true) => {}
            Ok(false) => {
                log::warn!("refused a call without a token to which the miner gives admin rights");
                return Response::line("401 Unauthorized", "Every call needs one of the miner's admin tokens.");
            }
            Err(silence) => {
                log::warn!("refused a call whose token cannot be checked: {silence}");
                return Response::line("503 Service Unavailable", "The miner cannot be asked about this token.");
            }
        }
        let refusal = |message: String| reply("400 Bad Request", &Value::Null, Err(message));
        let room = match request.length {
            None => return refusal("the call has no Content-Length".to_owned()),
            Some(length) if length > self.message_bytes => {
                return refusal(format!("the call is longer than {} bytes; raise --max-message", self.message_bytes));
            }
            Some(length) if length > SMALL_BYTES && request.path == Task::C2.path() => self.route.room_for(length),
            Some(_) => Pool::new(0).lease(),
        };
        let body = request.body().unwrap_or_default();
        let call: Call = match serde_json::from_slice(&body) {
            Ok(call) => call,
            Err(error) => return refusal(format!("the call is no JSON-RPC: {error}")),
        };
        let result = self.dispatch(role, &call, room).map_err(|error| format!("{:.2000}", format!("{error:#}")));
        reply("200 OK", &call.id, result)
    }

    fn dispatch(&self, role: &Role, call: &Call, room: Lease) -> Result<Value> {
        let (poster, takes) = (Poster { miner: &self.miner, route: &self.route }, |task| role.tasks.contains(&task));
        Ok(match call.method.strip_prefix("Filecoin.").unwrap_or_default() {
            "Version" => json!(API_VERSION),
            "Session" if self.is_leaving.load(SeqCst) => {
                role.is_in_use.store(false, SeqCst);
                bail!("the worker is stopping")
            }
            "Session" | "ProcessSession" => json!(role.session),
            "Enabled" => json!(!self.is_leaving.load(SeqCst)),
            "TaskTypes" => role.tasks.iter().map(|task| (task.name(), json!({}))).collect(),
            "Paths" => json!([]),
            "Info" => self.info(role)?,
            "SealCommit2" if takes(Task::C2) => json!(self.sealing.commit(call.params()?, room)),
            "ProveReplicaUpdate2" if takes(Task::Snap) => json!(self.sealing.snap(call.params()?, room)),
            "GenerateWindowPoSt" if takes(Task::Window) => poster.window(call.params()?)?,
            "GenerateWinningPoSt" if takes(Task::Winning) => poster.winning(call.params()?)?,
            _ => bail!("this worker has no method {:.100}", call.method),
        })
    }

    /// There is none until the prover has started.
    fn devices(&self) -> Vec<String> {
        self.route.report().into_iter().flat_map(|report| report.devices).map(|device| device.name).collect()
    }

    /// An entry that is left out would get Lotus's default: a whole GPU, and 182 GiB.
    fn info(&self, role: &Role) -> Result<Value> {
        let devices = self.devices();
        let needs = json!({
            "MinMemory": TASK_BYTES, "MaxMemory": TASK_BYTES, "BaseMinMemory": 0, "GPUUtilization": 0,
            "MaxParallelism": 0, "MaxParallelismGPU": 0, "MaxConcurrent": 2 + 2 * devices.len().max(1),
        });
        let by_type: Value = (0..SEAL_TYPES).map(|number| (number.to_string(), needs.clone())).collect();
        let memory = Meminfo::current()?;
        Ok(json!({
            "Hostname": rustix::system::uname().nodename().to_string_lossy(),
            "IgnoreResources": false,
            "Resources": {
                "MemPhysical": memory.mem_total,
                "MemUsed": memory.mem_total - memory.mem_available.unwrap_or(memory.mem_free),
                "MemSwap": memory.swap_total,
                "MemSwapUsed": memory.swap_total - memory.swap_free,
                "CPUs": std::thread::available_parallelism()?.get(),
                "GPUs": devices,
                "Resources": role.tasks.iter().map(|task| (task.name(), by_type.clone())).collect::<Value>(),
            },
        }))
    }
}

fn reply(status: &'static str, id: &Value, result: Result<Value, String>) -> Response {
    let body = match result {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(message) => json!({"jsonrpc": "2.0", "id": id, "error": {"code": 1, "message": message}}),
    };
    Response { status, media: "application/json", body: body.to_string() }
}
