//! Engines and their jobs.

use std::ffi::c_char;
use std::time::{Duration, Instant};

use super::boundary::{
    RingproverBuffer, RingproverBytes, RingproverStatus, c_string, catch, guard, output, release, required, slice,
    string,
};
use super::input::{self, RingproverInput};
use crate::filecoin::{self, SectorSize};
use crate::{Config, Engine, Error, Job, Priority, Progress, Request, Result};

/// Critical for WinningPoSt, high for WindowPoSt, and normal for the rest.
pub const RINGPROVER_PRIORITY_DEFAULT: i32 = 0;
/// Runs when nothing else can.
pub const RINGPROVER_PRIORITY_LOW: i32 = 1;
/// In the order of submission.
pub const RINGPROVER_PRIORITY_NORMAL: i32 = 2;
/// Ahead of normal jobs, even running ones.
pub const RINGPROVER_PRIORITY_HIGH: i32 = 3;
/// Ahead of everything.
pub const RINGPROVER_PRIORITY_CRITICAL: i32 = 4;

/// A prover with its threads and its loaded parameters.
pub struct RingproverEngine(Engine);

/// A submitted input.
pub struct RingproverJob(Job);

/// A value that takes the place of an environment variable, such as RINGPROVER_BACKEND.
#[repr(C)]
pub struct RingproverSetting {
    /// The variable's name.
    pub name: *const c_char,
    /// The value, in UTF-8.
    pub value: *const c_char,
}

/// How far a job has come.
#[repr(C)]
#[derive(Default)]
pub struct RingproverProgress {
    /// The job's partitions.
    pub partitions: usize,
    /// Those that have been proved and verified.
    pub proved: usize,
    /// Whether a partition has been begun.
    pub started: bool,
    /// Whether the result is there.
    pub finished: bool,
    /// An estimate of the work that is done, which also moves within a partition.
    pub percent: u8,
}

fn request(input: &RingproverInput, priority: i32) -> Result<Request> {
    let request = Request::from(input.0.clone());
    Ok(match priority {
        RINGPROVER_PRIORITY_DEFAULT => request,
        RINGPROVER_PRIORITY_LOW => request.priority(Priority::Low),
        RINGPROVER_PRIORITY_NORMAL => request.priority(Priority::Normal),
        RINGPROVER_PRIORITY_HIGH => request.priority(Priority::High),
        RINGPROVER_PRIORITY_CRITICAL => request.priority(Priority::Critical),
        _ => return Err(Error::Input(format!("{priority} is no priority; use one of RINGPROVER_PRIORITY_*"))),
    })
}

/// Starts an engine with the environment's settings, and then `count` of the caller's. Free it with
/// `ringprover_engine_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_engine_start(
    settings: *const RingproverSetting,
    count: usize,
    engine: *mut *mut RingproverEngine,
    message: *mut *mut c_char,
) -> RingproverStatus {
    // SAFETY: the header's rules for pointers.
    unsafe {
        guard(message, || {
            let (engine, mut config) = (output(engine, "engine")?, Config::from_env()?);
            for setting in slice(settings, count, "settings")? {
                config.set(string(setting.name, "name")?, string(setting.value, "value")?)?;
            }
            *engine = Box::into_raw(Box::new(RingproverEngine(Engine::start(config)?)));
            Ok(())
        })
    }
}

/// Cancels the engine's jobs, joins its threads and returns its memory. The jobs' handles stay valid.
/// NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_engine_free(engine: *mut RingproverEngine) {
    // SAFETY: the header's rules for handles.
    unsafe { release(engine) }
}

/// Takes no more jobs, gives the unfinished ones `grace_ms` and then cancels them, and answers whether that was time
/// enough. Other threads may be in calls on the engine, which all return. It must still be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_engine_shutdown(engine: *const RingproverEngine, grace_ms: u64) -> bool {
    // SAFETY: the header's rules for handles.
    catch(|| Ok(unsafe { required(engine, "engine") }?.0.shutdown(Duration::from_millis(grace_ms)))).unwrap_or(false)
}

/// `ringprover_verify`, with the keys in the engine's own parameter folder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_engine_verify(
    engine: *const RingproverEngine,
    input: *const RingproverInput,
    proof: RingproverBytes,
    message: *mut *mut c_char,
) -> RingproverStatus {
    // SAFETY: the header's rules for pointers.
    unsafe {
        guard(message, || {
            let (config, input) = (required(engine, "engine")?.0.0.config(), &required(input, "input")?.0);
            input::verdict(filecoin::verify_with(config, input, slice(proof.data, proof.length, "proof")?)?)
        })
    }
}

/// Loads a circuit's parameters ahead of its first proof. `kind` is one of RINGPROVER_KIND_*.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_engine_preload(
    engine: *const RingproverEngine,
    kind: i32,
    sector_bytes: u64,
    message: *mut *mut c_char,
) -> RingproverStatus {
    let preload = |engine: &Engine| {
        let size = SectorSize::from_bytes(sector_bytes)
            .ok_or_else(|| Error::Input(format!("no sector has {sector_bytes} bytes; give a registered size")))?;
        engine.preload(input::kind(kind)?, size, &|_, _, _| ()).map(drop)
    };
    // SAFETY: the header's rules for pointers.
    unsafe { guard(message, || preload(&required(engine, "engine")?.0)) }
}

/// The engine's metrics in Prometheus's text format. Free them with `ringprover_string_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_engine_metrics(
    engine: *const RingproverEngine,
    text: *mut *mut c_char,
    message: *mut *mut c_char,
) -> RingproverStatus {
    // SAFETY: the header's rules for pointers.
    unsafe {
        guard(message, || {
            let text = output(text, "text")?;
            *text = c_string(&required(engine, "engine")?.0.metrics()).into_raw();
            Ok(())
        })
    }
}

/// Blocks until the input is proved and the proof has been verified. `priority` is one of
/// RINGPROVER_PRIORITY_*.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_prove(
    engine: *const RingproverEngine,
    input: *const RingproverInput,
    priority: i32,
    proof: *mut RingproverBuffer,
    message: *mut *mut c_char,
) -> RingproverStatus {
    // SAFETY: the header's rules for pointers.
    unsafe {
        guard(message, || {
            let proof = output(proof, "proof")?;
            let request = request(required(input, "input")?, priority)?;
            *proof = required(engine, "engine")?.0.prove(request)?.into_bytes().into();
            Ok(())
        })
    }
}

/// Queues the input, and blocks only while the queue is full. Free the job with `ringprover_job_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_submit(
    engine: *const RingproverEngine,
    input: *const RingproverInput,
    priority: i32,
    job: *mut *mut RingproverJob,
    message: *mut *mut c_char,
) -> RingproverStatus {
    // SAFETY: the same pointers, under the same rules.
    unsafe { ringprover_submit_within(engine, input, priority, -1, job, message) }
}

/// `ringprover_submit`, with a deadline this many milliseconds from now, or none if that is negative. Past it, this
/// call or the job ends with RINGPROVER_STATUS_EXPIRED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_submit_within(
    engine: *const RingproverEngine,
    input: *const RingproverInput,
    priority: i32,
    deadline_ms: i64,
    job: *mut *mut RingproverJob,
    message: *mut *mut c_char,
) -> RingproverStatus {
    let deadline = u64::try_from(deadline_ms).ok().and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
    // SAFETY: the header's rules for pointers.
    unsafe {
        guard(message, || {
            let job = output(job, "job")?;
            let request = request(required(input, "input")?, priority)?;
            let request = deadline.into_iter().fold(request, Request::deadline);
            *job = Box::into_raw(Box::new(RingproverJob(required(engine, "engine")?.0.submit(request)?)));
            Ok(())
        })
    }
}

/// Waits for the job's result, without limit if `timeout_ms` is negative. When the time runs out it gives
/// RINGPROVER_STATUS_PENDING and no message. A result may be collected more than once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_job_wait(
    job: *const RingproverJob,
    timeout_ms: i64,
    proof: *mut RingproverBuffer,
    message: *mut *mut c_char,
) -> RingproverStatus {
    let mut is_pending = false;
    // SAFETY: the header's rules for pointers.
    let status = unsafe {
        guard(message, || {
            let (proof, job) = (output(proof, "proof")?, &required(job, "job")?.0);
            match job.wait_timeout(u64::try_from(timeout_ms).map_or(Duration::MAX, Duration::from_millis)) {
                Some(result) => *proof = result?.into_bytes().into(),
                None => is_pending = true,
            }
            Ok(())
        })
    };
    if is_pending { RingproverStatus::Pending } else { status }
}

/// Cancels the job, and answers whether it was unfinished. Its waiters get RINGPROVER_STATUS_CANCELLED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_job_cancel(job: *const RingproverJob) -> bool {
    // SAFETY: the header's rules for handles.
    catch(|| Ok(unsafe { required(job, "job") }?.0.cancel())).unwrap_or(false)
}

/// Answers at once. NULL gives zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_job_progress(job: *const RingproverJob) -> RingproverProgress {
    // SAFETY: the header's rules for handles.
    let now = catch(|| Ok(unsafe { required(job, "job") }?.0.progress())).unwrap_or_default();
    let Progress { partitions, proved, started, finished, percent, .. } = now;
    RingproverProgress { partitions, proved, started, finished, percent }
}

/// Cancels the job if it is unfinished, and frees the handle. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_job_free(job: *mut RingproverJob) {
    // SAFETY: the header's rules for handles.
    unsafe { release(job) }
}
