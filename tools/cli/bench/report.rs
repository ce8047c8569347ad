//! A benchmark's tables, and its comparison with a saved one.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use itertools::Itertools;
use ringprover::internal::probe::{median, spread};

use super::figures::{Comparison, Run, Summary};
use crate::cli::terminal::table;

/// A phase has regressed when it has lost this share of its own time, and this share of all phases' time.
const NOISE: (f64, f64) = (0.03, 0.005);
/// The bytes a second that are assumed for 16 lanes of PCIe 3 and of PCIe 4.
const BUS_RATES: [f64; 2] = [12e9, 24e9];

/// Each run beside the saved run that has its settings, or else beside the last saved one.
pub fn compare(saved: &Summary, now: &Summary) -> Vec<Comparison> {
    let counterpart = |run: &Run| saved.runs.iter().find(|old| old.settings == run.settings).unwrap_or(&saved.last);
    now.runs.iter().map(|run| compare_runs(counterpart(run), run)).collect()
}

fn compare_runs(old: &Run, new: &Run) -> Comparison {
    let names: BTreeSet<_> = old.phase_seconds.keys().chain(new.phase_seconds.keys()).collect();
    let seconds = |run: &Run, name: &str| run.phase_seconds.get(name).copied().unwrap_or(0.0);
    let mut rows: Vec<_> =
        names.into_iter().map(|name| (name.clone(), seconds(old, name), seconds(new, name))).collect();
    rows.push(("synthesis".to_owned(), old.synthesis_core_seconds, new.synthesis_core_seconds));

    let all: f64 = rows.iter().map(|(_, before, _)| before).sum();
    let slower = rows.iter().filter(|(_, before, now)| now - before > (NOISE.0 * before).max(NOISE.1 * all));
    let regression = slower.max_by(|a, b| (a.2 - a.1).total_cmp(&(b.2 - b.1))).map(|(name, ..)| name.clone());
    rows.push(("all kernels".to_owned(), old.gpu_seconds, new.gpu_seconds));
    rows.push(("a whole proof".to_owned(), old.seconds_per_proof, new.seconds_per_proof));
    Comparison { settings: new.settings.clone(), saved_settings: old.settings.clone(), seconds: rows, regression }
}

/// Everything but the lists of latencies, for people.
pub fn tables(summary: &Summary) -> String {
    let mut parts = vec![overview(summary), runs(&summary.runs), phases(&summary.runs)];
    parts.extend(latencies("Urgent", &summary.urgent_idle_latency_seconds, &summary.runs, |run| {
        &run.urgent_latency_seconds
    }));
    parts.extend(deadlines(summary));
    parts.extend(summary.comparison.iter().map(comparison));
    parts.join("\n\n")
}

fn overview(summary: &Summary) -> String {
    let key =
        |(name, is_derived): (&String, &bool)| format!("{name}{}", if *is_derived { " (derived key)" } else { "" });
    let circuits: Vec<_> = summary.derived_keys.iter().map(key).collect();
    let mut lines = vec![
        format!("Circuits     {}", circuits.join(", ")),
        format!("Devices      {}", summary.devices.join(", ")),
        format!("First proof  {:.2} s after the process started", summary.first_proof_seconds),
        format!("Peak memory  {} RSS, {} VRAM", ByteSize(summary.peak_rss_bytes), ByteSize(summary.peak_vram_bytes)),
    ];
    lines.extend(Some(summary.last.uploaded_bytes_per_proof).filter(|&bytes| bytes > 0).map(|bytes| {
        let [third, fourth] = BUS_RATES.map(|rate| bytes as f64 / rate);
        format!(
            "Uploaded     {} a proof: an estimated {third:.1} s of PCIe 3, or {fourth:.1} s of PCIe 4",
            ByteSize(bytes)
        )
    }));
    lines.extend(
        summary.accepted_by_filecoin.map(|count| format!("Verified     {count} proofs by Filecoin's verifier")),
    );
    lines.join("\n")
}

fn runs(runs: &[Run]) -> String {
    let header = [
        "Run",
        "Proofs",
        "s a proof",
        "Median latency",
        "GPU busy",
        "GPU s",
        "Synthesis core-s",
        "Neighbour GB/s",
        "s if it only computes",
    ];
    let columns = header.len() - 2 * usize::from(runs.iter().all(|run| run.neighbour_bytes_per_second.is_none()));
    let rows = runs.iter().enumerate().map(|(index, run)| {
        let cells = [
            format!("{}: {}", index + 1, run.settings),
            run.proofs.to_string(),
            format!("{:.3}", run.seconds_per_proof),
            format!("{:.3}", median(&run.latency_seconds)),
            format!("{:.1}%", 100.0 * run.gpu_busy),
            format!("{:.3}", run.gpu_seconds),
            format!("{:.3}", run.synthesis_core_seconds),
            run.neighbour_bytes_per_second.map_or("-".to_owned(), |rate| format!("{:.1}", rate / 1e9)),
            run.seconds_per_proof_beside_compute.map_or("-".to_owned(), |time| format!("{time:.3}")),
        ];
        cells[..columns].to_vec()
    });
    table(&header[..columns], rows) + "\nGPU and synthesis times are per partition."
}

fn phases(runs: &[Run]) -> String {
    let names = runs[0].phase_seconds.iter().sorted_by(|a, b| b.1.total_cmp(a.1));
    let header = (1..=runs.len()).map(|number| format!("Run {number}"));
    let rows = names.map(|(name, _)| {
        let times = runs.iter().map(|run| format!("{:.2}", 1e3 * run.phase_seconds.get(name).unwrap_or(&0.0)));
        [name.clone()].into_iter().chain(times).collect_vec()
    });
    table(&["ms a partition".to_owned()].into_iter().chain(header).collect::<Vec<_>>(), rows)
}

fn latencies(what: &str, idle: &[f64], runs: &[Run], of_run: fn(&Run) -> &[f64]) -> Option<String> {
    let lists = [("idle engine", idle)].into_iter().chain(runs.iter().map(|run| (run.settings.as_str(), of_run(run))));
    let rows = lists.filter(|(_, list)| !list.is_empty()).map(|(name, list)| {
        let times = spread(list).map(|time| format!("{time:.3}"));
        [name.to_owned(), list.len().to_string()].into_iter().chain(times).collect_vec()
    });
    (!idle.is_empty()).then(|| table(&[&format!("{what} latency, s"), "Proofs", "Best", "Median", "Worst"], rows))
}

fn deadlines(summary: &Summary) -> Option<String> {
    let idle = &summary.deadline_idle_latency_seconds;
    let table = latencies("Deadline", idle, &summary.runs, |run| &run.deadline_latency_seconds)?;
    let lost = summary.runs.iter().filter_map(|run| {
        Some(format!(
            "\n{}: each deadline cost the counted proofs {:.2} s.",
            run.settings, run.seconds_lost_per_deadline?
        ))
    });
    Some(table + &lost.collect::<String>())
}

fn comparison(comparison: &Comparison) -> String {
    let rows = comparison.seconds.iter().map(|(name, before, now)| {
        let change = if *before > 0.0 { format!("{:+.1}%", 100.0 * (now / before - 1.0)) } else { "new".to_owned() };
        vec![name.clone(), format!("{:.2}", 1e3 * before), format!("{:.2}", 1e3 * now), change]
    });
    let (saved, now) = (format!("Saved {}", comparison.saved_settings), format!("Now {}", comparison.settings));
    let finding = comparison
        .regression
        .as_ref()
        .map_or("No phase has regressed.".to_owned(), |name| format!("Largest regression: {name}."));
    format!("{}\n{finding}", table(&["ms", &saved, &now, "Change"], rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(phases: serde_json::Value) -> Run {
        let run = serde_json::json!({
            "settings": "j=2", "proofs": 1, "verified": 1, "partitions": 1, "seconds_per_proof": 1.0, "latency_seconds": [1.0],
            "parse_seconds_per_proof": 0.0, "cpu_seconds_per_proof": 0.0, "synthesis_core_seconds": 0.2, "gpu_seconds": 1.0,
            "gpu_busy": 1.0, "phase_seconds": phases,
        });
        serde_json::from_value(run).unwrap()
    }

    #[test]
    fn a_regression_is_the_phase_that_lost_most_time() {
        let old = run(serde_json::json!({"msm_h": 0.6, "ntt": 0.2, "rows": 0.02, "verify": 0.001}));
        let noisy = run(serde_json::json!({"msm_h": 0.61, "ntt": 0.19, "rows": 0.02, "verify": 0.003}));
        let slower = run(serde_json::json!({"msm_h": 0.5, "ntt": 0.26, "rows": 0.04, "verify": 0.003}));
        assert_eq!(compare_runs(&old, &noisy).regression, None);
        assert_eq!(compare_runs(&old, &slower).regression.as_deref(), Some("ntt"));
    }
}
