//! Reads our timeline and cuzk's out of a log. A line of theirs that makes no sense is counted and skipped.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytes;
use itertools::Itertools;

use super::line::{Line, MAX_TIME, printable};
use super::trace::{Bar, Class, Job, Lane, Passage, Role, Trace};

const MAX_LINE_BYTES: usize = 16 << 10;
const READ_BYTES: u64 = 1 << 16;
const MAX_LANES: usize = 2048;
const MAX_SYNTH_LANES: usize = 256;
/// cuzk's lines are out of order by less than this, so a longer step back is a restart.
const DISORDER: u64 = 2_000_000;
const STATIONS: [&str; 6] = ["SYNTH_START", "SYNTH_END", "GPU_QUEUE", "GPU_PICKUP", "GPU_START", "GPU_END"];
/// cuzk's timers for phases that do not contain one another, and whether each runs on the card.
const CUZK_TIMERS: [(&str, bool); 6] = [
    ("ntt_msm_h", true),
    ("batch_add", true),
    ("tail_msm", true),
    ("split_vectors", false),
    ("prep_msm", false),
    ("b_g2_msm", false),
];

/// One run of a prover, on its own clock.
#[derive(Default)]
struct Run {
    /// The first and the last time seen.
    span: Option<(u64, u64)>,
    /// Our runs say when they start, so nothing else is taken for a restart.
    is_ours: bool,
    has_spans: bool,
    last_line: u64,
    /// For each id and partition, how many have passed each of the [`STATIONS`].
    passed: HashMap<(String, Option<u32>), [u32; STATIONS.len()]>,
    first_job: usize,
    jobs: HashMap<String, u32>,
    passages: BTreeMap<(u32, Option<u32>), Passage>,
    /// Each with its lane.
    bars: Vec<(usize, Bar)>,
    /// The partition that each worker's lane has in hand.
    held: HashMap<usize, Bar>,
}

impl Run {
    fn cover(&mut self, start: u64, end: u64) {
        self.span = Some(self.span.map_or((start, end), |(first, last)| (first.min(start), last.max(end))));
    }

    fn push(&mut self, lane: usize, bar: Bar) {
        let bar = Bar { end: bar.end.max(bar.start), ..bar };
        self.cover(bar.start, bar.end);
        self.bars.push((lane, bar));
    }
}

/// Builds a [`Trace`] line by line.
#[derive(Default)]
pub struct Parser {
    trace: Trace,
    run: Run,
    names: HashMap<String, u32>,
    lanes: HashMap<String, usize>,
    starts: usize,
}

/// Reads a whole log, in UTF-8 or marked UTF-16 and with any line ends. Over-long lines are taken in pieces.
pub fn read(log: impl Read) -> io::Result<Trace> {
    let mut log = DecodeReaderBytes::new(log);
    let mut parser = Parser::default();
    let mut text = Vec::new();
    loop {
        let is_over = log.by_ref().take(READ_BYTES).read_to_end(&mut text)? == 0;
        let ends_line = |byte: &u8| matches!(byte, b'\n' | b'\r');
        let whole = text.iter().rposition(ends_line).unwrap_or(0);
        let taken = if is_over || text.len() - whole > MAX_LINE_BYTES { text.len() } else { whole };
        for line in text[..taken].split(ends_line).flat_map(|line| line.chunks(MAX_LINE_BYTES)) {
            parser.line(&String::from_utf8_lossy(line));
        }
        text.drain(..taken);
        if is_over {
            return Ok(parser.finish());
        }
    }
}

impl Parser {
    pub fn line(&mut self, text: &str) {
        // Docker and the journal keep each line as a string in a JSON object.
        let is_of_note = |text: &&str| text.contains("TIMELINE,") || text.contains("CUZK_TIMING: ");
        let object =
            Some(text).filter(is_of_note).and_then(|text| serde_json::from_str::<serde_json::Map<_, _>>(text).ok());
        let text = object
            .iter()
            .flat_map(|object| object.values())
            .filter_map(|it| it.as_str())
            .find(is_of_note)
            .unwrap_or(text);
        let events = self.trace.events;
        self.plain_line(text);
        self.trace.skipped += text.matches("TIMELINE,").count() as u64 - (self.trace.events - events);
    }

    fn plain_line(&mut self, text: &str) {
        if let Some(mut line) = Line::parse(text) {
            if self.is_restart(&line) {
                self.end_run();
            }
            self.watch_the_clock(&line);
            let twin = self.twin(&line);
            line.job = twin.as_deref().unwrap_or(line.job);
            if self.event(&line).is_some() {
                self.run.cover(line.at, line.at);
                self.trace.events += 1;
            }
        } else if let Some((_, timers)) = text.split_once("CUZK_TIMING: ") {
            for (name, value) in timers.split_whitespace().filter_map(|timer| timer.split_once("_ms=")) {
                let timer = CUZK_TIMERS.iter().find(|(known, _)| *known == name);
                if let (Some(&(_, is_kernel)), Ok(millis)) = (timer, value.parse::<u32>()) {
                    self.add_to_phase(name, u64::from(millis) * 1000, is_kernel);
                }
            }
        }
    }

    pub fn finish(mut self) -> Trace {
        self.end_run();
        let mut trace = self.trace;
        trace.restarts.retain(|_| !trace.is_mixed);
        trace.lanes.retain(|lane| !lane.bars.is_empty());
        trace.lanes.sort_by_cached_key(|lane| {
            let numbers =
                lane.name.split(|c: char| !c.is_ascii_digit()).map(|digits| digits.parse().unwrap_or(u64::MAX));
            (lane.role, numbers.collect::<Vec<_>>(), lane.name.clone())
        });
        let governor = self.names.get("governor").copied();
        for lane in &mut trace.lanes {
            lane.bars.sort_by_key(|bar| (bar.start, bar.class));
            // A span's pauses are logged as one sum. Show that first, and the work after it.
            for index in 1..lane.bars.len() {
                let (pause, work) = (lane.bars[index - 1], &mut lane.bars[index]);
                if Some(pause.name) == governor && work.class == Class::Work && work.start == pause.start {
                    work.start = pause.end.min(work.end);
                }
            }
            lane.bars.sort_by_key(|bar| bar.start);
        }
        trace
    }

    fn is_restart(&self, line: &Line) -> bool {
        let Some((_, last)) = self.run.span else { return false };
        line.event == "ENGINE_START" || (!self.run.is_ours && line.at + DISORDER < last && line.at < last / 2)
    }

    /// An engine's lines are in order. After a second start, any that are not must come from two engines.
    fn watch_the_clock(&mut self, line: &Line) {
        let went_back = line.at < std::mem::replace(&mut self.run.last_line, line.at);
        self.trace.is_mixed |= went_back && self.starts > 1;
        self.starts += usize::from(line.event == "ENGINE_START");
        self.trace.has_unknown_device |= !self.run.is_ours && line.job.contains('#') && line.event == "PHASE";
    }

    /// cuzk's ids are not unique. Each partition passes each station once, so the nth to pass belongs to the nth job of that id.
    fn twin(&mut self, line: &Line) -> Option<String> {
        let station = STATIONS
            .iter()
            .position(|&name| name == line.event)
            .filter(|_| !self.run.is_ours && !line.job.contains('#'))?;
        let passed = self.run.passed.entry((line.job.to_owned(), line.number("partition"))).or_default();
        // A log may begin after a job's first stations.
        let nth = if station == 0 { passed.iter().copied().max().unwrap_or(0) } else { passed[station] };
        if station == 0 && nth > passed[0] {
            passed.fill(nth);
        }
        passed[station] = nth + 1;
        (nth > 0).then(|| format!("{} ({})", line.job, nth + 1))
    }

    /// `None` if the event is unknown or incomplete.
    fn event(&mut self, line: &Line) -> Option<()> {
        match line.event {
            "ENGINE_START" => {
                self.run.is_ours = true;
                self.trace.emulated = line.text("emulated").map(str::to_owned).or(self.trace.emulated.take());
                self.trace.is_cpu =
                    line.text("backend") == Some("cpu") && (self.trace.is_cpu || self.trace.partitions == 0);
            }
            "JOB_START" => {
                let job = self.job(line)?;
                self.trace.jobs[job as usize].submitted = Some(line.at);
            }
            "JOB_END" => {
                let job = self.job(line);
                if let Some((job, outcome)) =
                    job.zip(["failed", "cancelled"].into_iter().find(|&it| Some(it) == line.text("outcome")))
                {
                    self.trace.jobs[job as usize].id += &format!(" ({outcome})");
                    *self.trace.unproved.entry(outcome).or_default() += 1;
                }
                let abandoned: Vec<_> = self.run.held.extract_if(|_, bar| bar.job == job).collect();
                abandoned.into_iter().for_each(|(lane, bar)| self.run.push(lane, Bar { end: line.at, ..bar }));
            }
            "SYNTH_START" => self.passage(line)?.synth_start = Some(line.at),
            "SYNTH_END" => {
                let passage = self.passage(line)?;
                passage.synth_start = passage.synth_start.or(line.start_by("synth_ms"));
                passage.queued = Some(line.at);
            }
            "GPU_QUEUE" => _ = self.passage(line)?.queued.get_or_insert(line.at),
            "GPU_PICKUP" => self.passage(line)?.picked_up = Some(line.at),
            "GPU_START" | "GPU_END" => self.hold(line)?,
            "EVICT" | "FAULT" | "RETUNE" => {}
            _ => self.interval(line)?,
        }
        Some(())
    }

    fn hold(&mut self, line: &Line) -> Option<()> {
        let lane = self.worker(line.number("worker")?)?;
        let bar = self.bar(line, (line.at, line.at), Class::Held, "partition");
        let before = self.run.held.remove(&lane).map(|bar| Bar { end: line.at, ..bar });
        if let Some(before) = before {
            self.run.push(lane, before);
        }
        if line.event == "GPU_START" {
            self.run.held.insert(lane, bar);
            self.trace.partitions += 1;
        } else if before.is_none() {
            self.run.push(lane, Bar { start: line.start_by("gpu_ms")?, ..bar });
            self.trace.partitions += 1;
        }
        Some(())
    }

    fn interval(&mut self, line: &Line) -> Option<()> {
        let (start, end) = line.interval()?;
        let load;
        let (lane, class, name) = match line.event {
            "CHECK" => (self.thread(line)?, Class::Work, "check"),
            "SPAN" => (self.thread(line)?, Class::Work, "synthesis"),
            "WAIT" => (self.thread(line)?, Class::Wait, line.text("cause")?),
            "LOAD" => {
                load = format!("{} {}", line.text("circuit")?, line.text("step")?);
                (self.lane(Role::Host, "loading")?, Class::Work, load.as_str())
            }
            "SWEEP" => (self.worker(line.number("worker")?)?, Class::Held, "sweep"),
            "PHASE" => match line.text("phase")? {
                name @ "stream" => (self.worker(line.number("worker")?)?, Class::Wait, name),
                name @ ("upload" | "assemble" | "verify") => (self.worker(line.number("worker")?)?, Class::Work, name),
                name => {
                    (self.lane(Role::Card, &format!("kernels {}", line.number::<u32>("device")?))?, Class::Kernel, name)
                }
            },
            _ => return None,
        };
        self.run.has_spans |= line.event == "SPAN";
        if line.event == "PHASE" {
            self.add_to_phase(name, end - start, class == Class::Kernel);
        }
        let bar = self.bar(line, (start, end), class, name);
        self.run.push(lane, bar);
        Some(())
    }

    fn add_to_phase(&mut self, name: &str, micros: u64, is_kernel: bool) {
        let total = self.trace.phases.entry(printable(name)).or_default();
        (total.micros, total.is_kernel) = (total.micros.saturating_add(micros), is_kernel);
    }

    fn bar(&mut self, line: &Line, (start, end): (u64, u64), class: Class, name: &str) -> Bar {
        Bar { start, end, class, name: self.name(name), job: self.job(line), partition: line.number("partition") }
    }

    fn name(&mut self, name: &str) -> u32 {
        self.names.get(name).copied().unwrap_or_else(|| {
            self.trace.names.push(printable(name));
            *self.names.entry(name.to_owned()).or_insert(self.trace.names.len() as u32 - 1)
        })
    }

    fn job(&mut self, line: &Line) -> Option<u32> {
        (line.job != "-").then(|| {
            self.run.jobs.get(line.job).copied().unwrap_or_else(|| {
                self.trace.jobs.push(Job { id: printable(line.job), submitted: None });
                *self.run.jobs.entry(line.job.to_owned()).or_insert(self.trace.jobs.len() as u32 - 1)
            })
        })
    }

    fn passage(&mut self, line: &Line) -> Option<&mut Passage> {
        let job = self.job(line)?;
        Some(self.run.passages.entry((job, line.number("partition"))).or_default())
    }

    fn thread(&mut self, line: &Line) -> Option<usize> {
        let thread = line.text("thread")?;
        match thread.strip_prefix("gpu") {
            Some(worker) => self.worker(worker.parse().ok()?),
            None => self.lane(if thread.starts_with("synth") { Role::Synth } else { Role::Host }, thread),
        }
    }

    fn worker(&mut self, worker: u32) -> Option<usize> {
        self.lane(Role::Worker, &format!("worker {worker}"))
    }

    fn lane(&mut self, role: Role, name: &str) -> Option<usize> {
        if !self.lanes.contains_key(name) && self.lanes.len() < MAX_LANES {
            self.lanes.insert(name.to_owned(), self.trace.lanes.len());
            self.trace.lanes.push(Lane { role, name: printable(name).chars().take(16).collect(), bars: Vec::new() });
        }
        self.lanes.get(name).copied()
    }

    /// cuzk does not name its threads, so each partition's synthesis goes on the first lane that is free.
    fn lay_out_synthesis(&mut self, run_end: u64) {
        let (name, class) = (self.name("synthesis"), Class::Work);
        let bars = self.run.passages.iter().filter_map(|(&(job, partition), passage)| {
            let (start, end) = (passage.synth_start?, passage.queued.unwrap_or(run_end));
            Some(Bar { start, end, class, name, job: Some(job), partition })
        });

        let mut busy_until = [0; MAX_SYNTH_LANES];
        for bar in bars.sorted_by_key(|bar| bar.start) {
            let free = busy_until.iter().position(|&end| end <= bar.start).unwrap_or(MAX_SYNTH_LANES - 1);
            busy_until[free] = bar.end;
            if let Some(lane) = self.lane(Role::Synth, &format!("synth {free}")) {
                self.run.push(lane, bar);
            }
        }
    }

    /// Moves the run to the end of the trace. What it left unfinished ends with it.
    fn end_run(&mut self) {
        let Some((_, last)) = self.run.span else { return };
        std::mem::take(&mut self.run.held)
            .into_iter()
            .for_each(|(lane, bar)| self.run.push(lane, Bar { end: last, ..bar }));
        if !self.run.has_spans {
            self.lay_out_synthesis(last);
        }
        let run = std::mem::replace(&mut self.run, Run { first_job: self.trace.jobs.len(), ..Run::default() });
        let (trace, first) = (&mut self.trace, run.span.map_or(0, |(first, _)| first));
        let base = if trace.end == 0 { 0 } else { trace.end + 1 };
        if base > MAX_TIME {
            return;
        }
        let shift = |time: u64| time.saturating_sub(first) + base;
        trace.restarts.extend((base > 0).then_some(base));
        trace.end = shift(last);
        for (lane, bar) in run.bars {
            trace.lanes[lane].bars.push(Bar { start: shift(bar.start), end: shift(bar.end), ..bar });
        }
        trace.jobs[run.first_job..].iter_mut().for_each(|job| job.submitted = job.submitted.map(shift));
        trace.passages.extend(run.passages.into_iter().map(|(key, passage)| {
            let [synth_start, queued, picked_up] =
                [passage.synth_start, passage.queued, passage.picked_up].map(|time| time.map(shift));
            (key, Passage { synth_start, queued, picked_up })
        }));
    }
}
