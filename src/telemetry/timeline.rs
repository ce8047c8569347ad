//! The record of what happened when, in cuzk's line format.

use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, Sender, TrySendError};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::config::TimelineSink;
use crate::error::{Error, Result};

/// The version of our own events' format, as `ENGINE_START` gives it.
pub(crate) const VERSION: u32 = 1;
/// The job of an event that belongs to none.
pub(crate) const NO_JOB: &str = "-";
/// The events that are kept, and the most that a subscriber may fall behind.
const CAPACITY: usize = 1 << 16;
const MAX_TEXT_BYTES: usize = 96;

/// One thing that happened. It displays as `TIMELINE,<ms>,<name>,<job>,<detail>`, always on one line.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
#[display("TIMELINE,{},{name},{job},{detail}", at.as_millis())]
pub struct Event {
    /// When it was recorded, since the engine started.
    pub at: Duration,
    /// What happened, such as `GPU_START`.
    pub name: &'static str,
    /// The job's [id](crate::Job::id), or `-`.
    pub job: String,
    /// `key=value` pairs, with commas between them.
    pub detail: String,
}

impl Event {
    /// The value of one key of the detail.
    pub fn field(&self, key: &str) -> Option<&str> {
        self.detail.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }
}

/// An engine's events from one moment on. Iterating blocks, and ends when the engine is dropped.
///
/// The engine never waits for a subscriber: one that is 65,536 events behind misses the next.
#[derive(Debug)]
pub struct Subscription(Receiver<Arc<Event>>);

impl Subscription {
    /// The next event, if it has already happened.
    pub fn try_next(&self) -> Option<Event> {
        self.0.try_recv().ok().map(Arc::unwrap_or_clone)
    }

    /// The next event, if it happens in time.
    pub fn next_timeout(&self, timeout: Duration) -> Option<Event> {
        self.0.recv_timeout(timeout).ok().map(Arc::unwrap_or_clone)
    }
}

impl Iterator for Subscription {
    type Item = Event;
    fn next(&mut self) -> Option<Event> {
        self.0.recv().ok().map(Arc::unwrap_or_clone)
    }
}

/// Why a thread could not go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    RingFull,
    RingEmpty,
    Governor,
    Interlock,
    Parameters,
    Memory,
}

/// Untrusted text as one field of a line: cut short, and percent-encoded wherever it could mean anything.
pub(crate) struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const ENCODED: &AsciiSet =
            &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b':').remove(b'/').remove(b'-').remove(b'~');
        percent_encode(&self.0.as_bytes()[..self.0.len().min(MAX_TEXT_BYTES)], ENCODED).fmt(f)
    }
}

/// Keeps the latest events and hands each to the subscribers.
#[derive(smart_default::SmartDefault)]
pub struct Timeline {
    #[default(Instant::now())]
    start: Instant,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    events: VecDeque<Arc<Event>>,
    subscribers: Vec<Sender<Arc<Event>>>,
    /// The events that a subscriber had no room for.
    dropped: u64,
}

impl Timeline {
    /// The time from the engine's start to a moment.
    pub(crate) fn time_of(&self, moment: Instant) -> Duration {
        moment.saturating_duration_since(self.start)
    }

    /// Records a moment. Untrusted text in `job` and `detail` must have gone through [`Text`].
    pub(super) fn record(&self, name: &'static str, job: &str, detail: String) {
        let job = job.to_owned();
        let mut log = self.log.lock();
        let event = Arc::new(Event { at: self.start.elapsed(), name, job, detail });
        let Log { subscribers, dropped, .. } = &mut *log;
        subscribers.retain(|to| {
            let failure = to.try_send(event.clone()).err();
            *dropped += u64::from(failure.as_ref().is_some_and(TrySendError::is_full));
            failure.is_none_or(|failure| failure.is_full())
        });
        if log.events.len() == CAPACITY {
            log.events.pop_front();
        }
        log.events.push_back(event);
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.log.lock().dropped
    }

    pub(crate) fn subscribe(&self) -> Subscription {
        let (sender, receiver) = channel::bounded(CAPACITY);
        self.log.lock().subscribers.push(sender);
        Subscription(receiver)
    }

    pub(crate) fn events(&self) -> Vec<Event> {
        // Workers record under this lock, so the text is copied after it.
        let events = self.log.lock().events.clone();
        events.into_iter().map(Arc::unwrap_or_clone).collect()
    }

    /// Drops the events that are kept.
    pub(crate) fn forget(&self) {
        self.log.lock().events = VecDeque::new();
    }

    /// Ends every subscription.
    pub(crate) fn close(&self) {
        self.log.lock().subscribers.clear();
    }

    /// Opens `sink`, and returns the work of a thread that copies events to it until [`close`](Self::close).
    pub(crate) fn writer(&self, sink: &TimelineSink) -> Result<impl FnOnce() + Send + use<>> {
        let mut out: Box<dyn Write + Send> = match sink {
            TimelineSink::Stderr => Box::new(io::stderr()),
            TimelineSink::File(path) => {
                Box::new(OpenOptions::new().create(true).append(true).open(path).map_err(|error| {
                    Error::config(
                        "RINGPROVER_TIMELINE",
                        format!("cannot append to {} ({error}); give a writable file, or stderr", path.display()),
                    )
                })?)
            }
        };
        let events = self.subscribe();
        Ok(move || copy(events, &mut *out))
    }
}

fn copy(events: impl Iterator<Item = Event>, out: &mut dyn Write) {
    let (mut warned, mut is_torn) = (false, false);
    for event in events {
        // One write for each line, so that the lines of other writers fall between ours. A write that failed may
        // have left half a line, which must not swallow the next.
        let written = out.write_all(format!("{}{event}\n", if is_torn { "\n" } else { "" }).as_bytes());
        is_torn = written.is_err();
        if let Err(error) = written
            && !std::mem::replace(&mut warned, true)
        {
            log::warn!("timeline lines are being lost ({error}); check RINGPROVER_TIMELINE's disk");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_forge_a_line_or_a_field() {
        let timeline = Timeline::default();
        let job = Text("a,b\r\nTIMELINE,0,GPU_END,<x>\u{2028}\x1b[2J%").to_string();
        timeline.record("SYNTH_START", &job, "partition=1".to_owned());
        let line = timeline.events()[0].to_string();
        assert_eq!(line.split(',').count(), 5, "{line}");
        assert!(line.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'<'), "{line}");
        assert_eq!(Text(&"x".repeat(1000)).to_string().len(), MAX_TEXT_BYTES);
    }

    #[test]
    fn lines_are_whole_again_once_a_full_disk_has_room() {
        /// Takes part of the first write, and fails the second.
        struct Disk(Vec<u8>, usize);
        impl Write for Disk {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.1 += 1;
                match self.1 {
                    1 => self.0.write(&bytes[..11]),
                    2 => Err(io::ErrorKind::StorageFull.into()),
                    _ => self.0.write(bytes),
                }
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let event = |name| Event { at: Duration::ZERO, name, job: NO_JOB.to_owned(), detail: String::new() };
        let mut disk = Disk(Vec::new(), 0);
        copy(["A", "B", "C"].map(event).into_iter(), &mut disk);
        assert_eq!(disk.0, b"TIMELINE,0,\nTIMELINE,0,B,-,\nTIMELINE,0,C,-,\n");
    }

    #[test]
    fn memory_is_bounded_and_a_slow_subscriber_holds_nothing_up() {
        let timeline = Timeline::default();
        let subscription = timeline.subscribe();
        (0..CAPACITY + 10).for_each(|n| timeline.record("SPAN", NO_JOB, format!("span={n}")));
        timeline.close();
        let kept = timeline.events();
        assert_eq!((kept.len(), kept[0].field("span")), (CAPACITY, Some("10")));
        assert_eq!(subscription.count(), CAPACITY);
    }
}
