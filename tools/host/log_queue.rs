//! Lines for stderr, in a service that must never wait for their reader.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::channel::{Sender, unbounded};

/// What may wait to be written.
const QUEUE_BYTES: usize = 1 << 20;
/// How long the end of the process waits for that.
const PATIENCE: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<Sender<String>> = OnceLock::new();
static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// From now on a thread writes the lines.
pub fn start() -> io::Result<()> {
    let (sender, lines) = unbounded::<String>();
    let mut told = 0;
    let write = move |line: String| {
        let lost = dropped() - told;
        told += lost;
        let note = if lost > 0 { format!("warning: {lost} lines of the log were dropped\n") } else { String::new() };
        DROPPED.fetch_add(io::stderr().write_all((note + &line).as_bytes()).is_err().into(), SeqCst);
        QUEUED_BYTES.fetch_sub(line.len(), SeqCst);
    };
    thread::Builder::new().name("log".to_owned()).spawn(move || lines.into_iter().for_each(write))?;
    QUEUE.get_or_init(|| sender);
    Ok(())
}

/// Queues a line, or drops it if too much waits. Gives it back if there is no queue.
pub fn offer(line: String) -> Option<String> {
    let Some(queue) = QUEUE.get() else { return Some(line) };
    let more = |bytes: usize| (bytes < QUEUE_BYTES).then_some(bytes + line.len());
    if QUEUED_BYTES.fetch_update(SeqCst, SeqCst, more).is_err() || queue.send(line).is_err() {
        DROPPED.fetch_add(1, SeqCst);
    }
    None
}

pub fn dropped() -> u64 {
    DROPPED.load(SeqCst)
}

/// Gives the last lines a moment.
pub fn flush() {
    let start = Instant::now();
    while QUEUED_BYTES.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(1));
    }
}
