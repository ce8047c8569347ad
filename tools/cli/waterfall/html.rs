//! The chart as one page that needs nothing else. The log reaches it as JSON, and is only ever shown as text.

use std::io::{self, Write};

use serde::Serialize;

use super::trace::{Class, Lane, NEUTRAL, PALETTE, Role, Trace, css};
use super::verdict::Verdict;

const PAGE: &str = include_str!("page.html");
const SCRIPT: &str = include_str!("page.js");

#[derive(Serialize)]
struct Data<'a> {
    end: u64,
    events: u64,
    restarts: &'a [u64],
    names: &'a [String],
    jobs: Vec<&'a str>,
    palette: Vec<String>,
    neutral: String,
    verdict: Vec<(&'static str, String)>,
    lanes: Vec<LaneData<'a>>,
}

#[derive(Serialize)]
struct LaneData<'a> {
    name: &'a str,
    card: bool,
    /// For each class, five numbers a bar: its start after the last one's, its length, its name, and
    /// its job and its partition or else -1.
    layers: [Vec<i64>; 4],
}

fn layer(lane: &Lane, class: Class) -> Vec<i64> {
    let mut last = 0;
    let bars = lane.bars.iter().filter(|bar| bar.class == class).flat_map(|bar| {
        let offset = bar.start - std::mem::replace(&mut last, bar.start);
        let [job, partition] = [bar.job, bar.partition].map(|index| index.map_or(-1, i64::from));
        [offset as i64, (bar.end - bar.start) as i64, bar.name.into(), job, partition]
    });
    bars.collect()
}

pub fn write(out: &mut dyn Write, trace: &Trace, verdict: &Verdict) -> io::Result<()> {
    let lanes = trace.lanes.iter().map(|lane| LaneData {
        name: &lane.name,
        card: lane.role == Role::Card,
        layers: Class::ALL.map(|class| layer(lane, class)),
    });
    let data = Data {
        end: trace.end.max(1),
        events: trace.events,
        restarts: &trace.restarts,
        names: &trace.names,
        jobs: trace.jobs.iter().map(|job| job.id.as_str()).collect(),
        palette: PALETTE.map(css).into(),
        neutral: css(NEUTRAL),
        verdict: verdict.lines(trace),
        lanes: lanes.collect(),
    };
    // Only a `<` can end a script element or open a comment in it.
    let data = serde_json::to_string(&data)?.replace('<', "\\u003c");
    write!(out, "{PAGE}<script id=\"data\" type=\"application/json\">{data}</script>\n<script>\n{SCRIPT}</script>\n")
}
