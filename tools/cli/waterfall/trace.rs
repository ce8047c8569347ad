//! A log as lanes of bars. Times are microseconds, and the runs of a restarted prover follow one another.

use std::collections::BTreeMap;

/// What a bar stands for. A lane's bars are drawn in this order, later ones on top.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Class {
    /// A worker has a partition in hand.
    Held,
    /// A thread is blocked. The bar's name is the cause.
    Wait,
    /// Work on the host.
    Work,
    /// Work on the card.
    Kernel,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Held, Self::Wait, Self::Work, Self::Kernel];
}

#[derive(Clone, Copy, Debug)]
pub struct Bar {
    pub start: u64,
    pub end: u64,
    pub class: Class,
    /// A position in [`Trace::names`].
    pub name: u32,
    /// A position in [`Trace::jobs`].
    pub job: Option<u32>,
    pub partition: Option<u32>,
}

/// Whose lane it is, in the order of the chart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Loading, and waits that belong to a job and not to a thread of the engine.
    Host,
    Synth,
    Worker,
    Card,
}

#[derive(Debug)]
pub struct Lane {
    pub role: Role,
    pub name: String,
    /// In order of their starts.
    pub bars: Vec<Bar>,
}

#[derive(Debug)]
pub struct Job {
    /// Untrusted text, without control characters.
    pub id: String,
    pub submitted: Option<u64>,
}

/// When a partition passed each station on its way to the card.
#[derive(Clone, Copy, Debug, Default)]
pub struct Passage {
    pub synth_start: Option<u64>,
    pub queued: Option<u64>,
    pub picked_up: Option<u64>,
}

/// The time that all partitions spent in one phase.
#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub micros: u64,
    pub is_kernel: bool,
}

#[derive(Debug, Default)]
pub struct Trace {
    pub lanes: Vec<Lane>,
    pub names: Vec<String>,
    pub jobs: Vec<Job>,
    /// By job and partition.
    pub passages: BTreeMap<(u32, Option<u32>), Passage>,
    pub phases: BTreeMap<String, Total>,
    /// The partitions that reached a worker.
    pub partitions: u64,
    /// Where each run but the first begins.
    pub restarts: Vec<u64>,
    pub end: u64,
    pub events: u64,
    /// Whether the kernels of every run were the CPU backend's.
    pub is_cpu: bool,
    /// The model that the cards of some run imitated.
    pub emulated: Option<String>,
    /// Whether a run of ours lacks its first line, which names the backend.
    pub has_unknown_device: bool,
    /// Whether the lines of two provers alternate.
    pub is_mixed: bool,
    /// The events that could not be read.
    pub skipped: u64,
    /// How many jobs `failed`, and how many were `cancelled`.
    pub unproved: BTreeMap<&'static str, u64>,
}

/// The strongest bar in one column of a chart.
#[derive(Clone, Copy, Debug)]
pub struct Cell<'a> {
    pub bar: &'a Bar,
    /// The share of the column that bars of its class cover.
    pub cover: f32,
}

impl Trace {
    pub fn name(&self, bar: &Bar) -> &str {
        &self.names[bar.name as usize]
    }

    pub fn bars(&self, role: Role) -> impl Iterator<Item = &Bar> {
        self.lanes.iter().filter(move |lane| lane.role == role).flat_map(|lane| &lane.bars)
    }

    /// One class of a lane's bars, reduced to `columns` cells, so that a chart's size does not grow with the log's.
    pub fn cells<'a>(&self, lane: &'a Lane, class: Class, columns: usize) -> Vec<Option<Cell<'a>>> {
        let scale = columns as f64 / self.end.max(1) as f64;
        let mut cells: Vec<Option<Cell>> = vec![None; columns];
        let mut strongest = vec![0.0; columns];
        let mut covered = 0;
        for bar in lane.bars.iter().filter(|bar| bar.class == class) {
            let (from, to) = (bar.start.max(covered) as f64 * scale, bar.end as f64 * scale);
            covered = covered.max(bar.end);
            for column in from as usize..(to.ceil() as usize).min(columns) {
                let share = (to.min(column as f64 + 1.0) - from.max(column as f64)) as f32;
                if share > 0.0 {
                    let cell = cells[column].get_or_insert(Cell { bar, cover: 0.0 });
                    cell.cover += share;
                    if share > strongest[column] {
                        (cell.bar, strongest[column]) = (bar, share);
                    }
                }
            }
        }
        cells
    }

    /// Round times for an axis, at most `count` steps apart in all.
    pub fn ticks(&self, count: u64) -> impl Iterator<Item = u64> {
        let steps = (0..18).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let step = steps.into_iter().find(|step| step.saturating_mul(count) >= self.end).unwrap_or(self.end);
        (0..=self.end).step_by(step as usize)
    }
}

/// A tick's label.
pub fn tick_label(micros: u64) -> String {
    format!("{} s", micros as f64 / 1e6)
}

/// A time, to about three digits.
pub fn duration(micros: u64) -> String {
    match micros as f64 {
        ..1e3 => format!("{micros} µs"),
        time @ ..1e5 => format!("{:.1} ms", time / 1e3),
        time @ ..1e6 => format!("{:.0} ms", time / 1e3),
        time @ ..1e8 => format!("{:.2} s", time / 1e6),
        time => format!("{:.0} s", time / 1e6),
    }
}

/// The jobs' colours, in turn. They are mid-tones, which stand out on white and on black.
pub const PALETTE: [[u8; 3]; 8] = [
    [0x3b, 0x8e, 0xea],
    [0xf0, 0x8c, 0x2e],
    [0x2f, 0xb3, 0x7e],
    [0xb0, 0x72, 0xe8],
    [0xe8, 0x5d, 0x75],
    [0x22, 0xb3, 0xc7],
    [0xc9, 0xa8, 0x1d],
    [0xd9, 0x77, 0xb8],
];

/// The colour of what belongs to no job, and of an SVG's text.
pub const NEUTRAL: [u8; 3] = [0x7a, 0x84, 0x90];

pub fn colour(job: Option<u32>) -> [u8; 3] {
    job.map_or(NEUTRAL, |job| PALETTE[job as usize % PALETTE.len()])
}

pub fn css(colour: [u8; 3]) -> String {
    format!("#{}", hex::encode(colour))
}
