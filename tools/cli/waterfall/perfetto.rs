//! The chart in Chrome's trace event format, which Perfetto opens.

use std::cmp::Reverse;
use std::io::{self, Write};

use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use super::trace::{Bar, Lane, Trace};
use super::verdict::Verdict;

/// More bars than this that overlap on one lane share the last track.
const MAX_TRACKS: usize = 64;

#[derive(Serialize)]
struct Slice<'a> {
    ph: &'static str,
    pid: u32,
    tid: usize,
    ts: u64,
    dur: u64,
    name: &'a str,
    cat: &'static str,
    args: Owner<'a>,
}

#[derive(Serialize)]
struct Owner<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<u32>,
}

/// A track's slices must nest, so a bar that straddles another's end moves to a further track.
fn tracks(lane: &Lane) -> Vec<Vec<&Bar>> {
    // Each track's bars, and the ends of those that are still open.
    let mut tracks: Vec<(Vec<&Bar>, Vec<u64>)> = Vec::new();
    for bar in lane.bars.iter().sorted_by_key(|bar| (bar.start, Reverse(bar.end))) {
        let fitting = tracks.iter_mut().position(|(_, open)| {
            while open.pop_if(|end| *end <= bar.start).is_some() {}
            open.last().is_none_or(|&end| bar.end <= end)
        });
        let track = fitting.unwrap_or(tracks.len().min(MAX_TRACKS - 1));
        tracks.resize_with(tracks.len().max(track + 1), Default::default);
        tracks[track].0.push(bar);
        tracks[track].1.push(bar.end);
    }
    tracks.into_iter().map(|(bars, _)| bars).collect()
}

pub fn write(mut out: &mut dyn Write, trace: &Trace, verdict: &Verdict) -> io::Result<()> {
    let process = json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "prover"}});
    write!(out, "{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n{process}")?;
    let lanes = trace.lanes.iter().flat_map(|lane| tracks(lane).into_iter().map(move |bars| (lane, bars)));
    for (tid, (lane, bars)) in (2..).zip(lanes) {
        let thread = json!({"ph": "M", "pid": 1, "tid": tid, "name": "thread_name", "args": {"name": lane.name}});
        write!(out, ",\n{thread}")?;
        for bar in bars {
            let job = bar.job.map(|job| trace.jobs[job as usize].id.as_str());
            let (ts, dur, name, cat) = (bar.start, bar.end - bar.start, trace.name(bar), bar.class.into());
            let slice =
                Slice { ph: "X", pid: 1, tid, ts, dur, name, cat, args: Owner { job, partition: bar.partition } };
            out.write_all(b",\n")?;
            serde_json::to_writer(&mut out, &slice)?;
        }
    }
    for restart in &trace.restarts {
        write!(out, ",\n{}", json!({"ph": "i", "s": "g", "pid": 1, "ts": restart, "name": "restart"}))?;
    }
    let findings: Vec<_> =
        verdict.lines(trace).into_iter().map(|(heading, text)| format!("{heading:14} {text}")).collect();
    let verdict = json!({"ph": "i", "s": "g", "pid": 1, "ts": 0, "name": "verdict", "args": {"findings": findings}});
    writeln!(out, ",\n{verdict}\n]}}")
}
