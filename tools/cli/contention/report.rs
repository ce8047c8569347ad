//! What `contention` prints.

use itertools::Itertools;
use ringprover::internal::probe::spread;
use ringprover::internal::probe::{Effect, Neighbour, cpu_list, median};
use serde::Serialize;

use super::place::Place;
use super::verdict::{Series, Verdict, judge};
use crate::cli::terminal::table;

/// The characters in the plot's longest bar.
const BAR: f64 = 40.0;

/// Its fields are the keys of the JSON.
#[derive(Serialize)]
pub struct Report {
    version: u32,
    workload: String,
    devices: Vec<String>,
    engine_cpus: String,
    neighbour_cpus: String,
    rounds: usize,
    cases: Vec<Row>,
    slowdown_from_cores: f64,
    slowdown_from_memory: f64,
    neighbour_slowdown: f64,
    neighbour_slowdown_from_memory: f64,
    verdict: String,
    advice: Vec<String>,
    #[serde(skip)]
    effects: Verdict,
}

/// Medians over the rounds.
#[derive(Serialize)]
struct Row {
    case: String,
    seconds_per_partition: f64,
    least_seconds: f64,
    most_seconds: f64,
    upload_seconds: f64,
    gpu_idle: f64,
    neighbour_slowdown: Option<Effect>,
    /// Of the chasing neighbour's reads, without the engine and beside it.
    latency_nanoseconds: Option<[f64; 2]>,
}

impl Row {
    fn of(series: &Series) -> Self {
        let [least_seconds, seconds_per_partition, most_seconds] = spread(&series.seconds);
        let kind = match series.kind {
            None => "quiet",
            Some(Neighbour::Compute) => "computing",
            Some(Neighbour::Stream) => "streaming",
            Some(Neighbour::Chase) => "random reads",
        };
        let nodes = series.nodes.map(|[cpus, memory]| format!(", node {cpus} to {memory}")).unwrap_or_default();
        Self {
            case: format!("{kind}{nodes}{}", if series.governor { "" } else { ", governor off" }),
            seconds_per_partition,
            least_seconds,
            most_seconds,
            upload_seconds: median(&series.uploads),
            gpu_idle: median(&series.idle),
            neighbour_slowdown: series.kind.map(|_| Effect::of(&series.alone, &series.beside)),
            latency_nanoseconds: (series.kind == Some(Neighbour::Chase))
                .then(|| [&series.alone, &series.beside].map(|rates| 1e9 / median(rates))),
        }
    }
}

impl Report {
    pub fn of(workload: &str, devices: Vec<String>, place: &Place, series: &[Series]) -> Self {
        let effects = judge(series.first_chunk().expect("there are four kinds"));
        Self {
            version: 1,
            workload: workload.to_owned(),
            devices,
            engine_cpus: cpu_list(place.engine_cpus.clone()),
            neighbour_cpus: cpu_list(place.local.iter().flat_map(|group| group.cpus.clone())),
            rounds: series[0].seconds.len(),
            cases: series.iter().map(Row::of).collect(),
            slowdown_from_cores: effects.cores.ratio,
            slowdown_from_memory: effects.memory.ratio,
            neighbour_slowdown: effects.neighbour.ratio,
            neighbour_slowdown_from_memory: effects.neighbour_memory.ratio,
            verdict: effects.sentence(),
            advice: advice(&effects, place, series),
            effects,
        }
    }

    pub fn text(&self) -> String {
        let Self { workload, engine_cpus, neighbour_cpus, rounds, verdict, .. } = self;
        let Verdict { cores, memory, neighbour, neighbour_memory } = &self.effects;
        let (table, advice, plot, devices) =
            (self.table(), self.advice.join("\n"), self.plot(), self.devices.join(", "));
        format!(
            "Proving {workload} with {devices} on CPUs {engine_cpus}, with neighbours on {neighbour_cpus}. Medians of {rounds} rounds.\n\n\
             {table}\n\n\
             Ratios of time, with their 95% intervals\n\
             Proofs beside computing neighbours:  {cores}\n\
             Beyond that, from memory traffic:    {memory}\n\
             Neighbours beside proofs:            {neighbour}\n\
             The part of that from memory:        {neighbour_memory}\n\n\
             {verdict}\n{advice}\n\n\
             A partition's time: # up to the least sample, = to the median, - to the greatest\n{plot}"
        )
    }

    fn table(&self) -> String {
        let row = |row: &Row| {
            let ms = |seconds: f64| format!("{:.1}", 1e3 * seconds);
            [
                row.case.clone(),
                format!("{} ({} to {})", ms(row.seconds_per_partition), ms(row.least_seconds), ms(row.most_seconds)),
                ms(row.upload_seconds),
                format!("{:.1}%", 100.0 * row.gpu_idle),
                row.neighbour_slowdown.map(|effect| effect.to_string()).unwrap_or_default(),
                row.latency_nanoseconds.map(|[alone, beside]| format!("{alone:.0}; {beside:.0}")).unwrap_or_default(),
            ]
        };
        let header =
            ["Neighbours", "ms a partition", "Upload, ms", "Idle", "Their own time", "Latency, ns: alone; beside"];
        table(&header, self.cases.iter().map(row))
    }

    fn plot(&self) -> String {
        let most = self.cases.iter().map(|row| row.most_seconds).fold(0.0, f64::max);
        let width = self.cases.iter().map(|row| row.case.len()).max().unwrap_or(0);
        let bar = |row: &Row| {
            let ends = [row.least_seconds, row.seconds_per_partition, row.most_seconds];
            let [least, middle, most] = ends.map(|seconds| (BAR * seconds / most).round() as usize);
            let parts = ["#".repeat(least), "=".repeat(middle - least), "-".repeat(most - middle)];
            format!("{:width$} {}", row.case, parts.concat())
        };
        self.cases.iter().map(bar).join("\n")
    }
}

fn advice(effects: &Verdict, place: &Place, series: &[Series]) -> Vec<String> {
    let mut advice = Vec::new();
    if effects.cores.is_slower() && place.shares_cores {
        advice.push("Give the engine cores of its own with RINGPROVER_CPUS, and keep other work off them.".to_owned());
    }
    let ungoverned = series.iter().filter(|series| !series.governor);
    let offs: Vec<_> = ungoverned.zip(series).map(|(off, on)| Effect::of(&off.seconds, &on.seconds)).collect();
    if offs.iter().any(|off| off.is_faster()) && !offs.iter().any(|off| off.is_slower()) {
        advice.push("The governor costs time here: export RINGPROVER_BANDWIDTH=off".to_owned());
    }
    if effects.memory.is_slower() {
        let pairs = series.iter().filter_map(|pair| Some((pair.nodes?[1], median(&pair.seconds))));
        advice.push(match pairs.max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((node, _)) => format!(
                "Traffic to node {node} hurts most: export RINGPROVER_NODES={node}, and keep sealing on other nodes."
            ),
            None => "Run fewer sealing tasks beside the prover, or fill more memory channels.".to_owned(),
        });
    }
    if effects.neighbour_memory.is_slower() {
        advice.push("To spare sealing, lower RINGPROVER_SYNTH_THREADS or give RINGPROVER_BANDWIDTH a rate.".to_owned());
    }
    if advice.is_empty() {
        let is_unclear = effects.cores.is_unclear() || effects.memory.is_unclear();
        advice.push(if is_unclear { "Try more --seconds." } else { "No setting needs to change." }.to_owned());
    }
    advice
}
