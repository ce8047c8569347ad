//! One benchmark's samples, as a table, JSON and a plot.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use comfy_table::{Table, presets};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use ringprover::Config;
use ringprover::internal::probe::median;
use serde_json::json;

const ROW_PIXELS: i32 = 20;
const LABEL_PIXELS: i32 = 340;
const PANEL_PIXELS: i32 = 250;
/// The part of a panel that its longest bar may take. The rest is for its figure.
const BAR_PIXELS: f64 = 170.0;

/// Samples of some measures in some cases.
pub struct Sheet {
    title: &'static str,
    /// Each with its unit.
    measures: Vec<&'static str>,
    /// Each case, with its samples of each measure.
    cases: Vec<(String, Vec<Vec<f64>>)>,
}

/// The median, and the 10th and 90th percentiles.
fn spread(samples: &[f64]) -> [f64; 3] {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    [median(samples), sorted[sorted.len() / 10], sorted[sorted.len() - 1 - sorted.len() / 10]]
}

fn figure(value: f64) -> String {
    format!("{value:.*}", [1.0, 10.0, 100.0].iter().filter(|&&bound| value < bound).count())
}

impl Sheet {
    pub fn new(title: &'static str, measures: &[&'static str]) -> Self {
        Self { title, measures: measures.to_vec(), cases: Vec::new() }
    }

    /// Adds one sample of each measure to a case.
    pub fn add(&mut self, case: &str, samples: &[f64]) {
        let at = self.cases.iter().position(|(name, _)| name == case).unwrap_or_else(|| {
            self.cases.push((case.to_owned(), vec![Vec::new(); self.measures.len()]));
            self.cases.len() - 1
        });
        self.cases[at].1.iter_mut().zip(samples).for_each(|(all, &sample)| all.push(sample));
    }

    /// Prints the table, and writes `name.json` and `name.svg` in `folder`.
    pub fn publish(&self, name: &str, hardware: &str, config: &Config, folder: &Path) -> Result<()> {
        let mut table = Table::new();
        table
            .load_preset(presets::ASCII_MARKDOWN)
            .set_header(["case"].iter().chain(&self.measures).chain(&["samples"]));
        let mut cases = Vec::new();
        for (case, samples) in &self.cases {
            let spreads = || samples.iter().map(|samples| spread(samples));
            let cells = spreads()
                .map(|spread| spread.map(figure))
                .map(|[middle, low, high]| format!("{middle} ({low} to {high})"));
            table.add_row([case.clone()].into_iter().chain(cells).chain([samples[0].len().to_string()]));
            let values = spreads().map(|[middle, low, high]| json!({"median": middle, "p10": low, "p90": high}));
            let measures: BTreeMap<_, _> = self.measures.iter().zip(values).collect();
            cases.push(json!({"case": case, "samples": samples[0].len(), "measures": measures}));
        }
        println!("{name}: {}. Median (10th to 90th percentile).\n{table}\n", self.title);

        let settings: BTreeMap<_, _> =
            config.settings().into_iter().map(|setting| (setting.name, setting.value)).collect();
        let json =
            json!({"version": 1, "title": self.title, "hardware": hardware, "settings": settings, "cases": cases});
        fs::create_dir_all(folder)?;
        fs::write(folder.join(name).with_extension("json"), serde_json::to_string_pretty(&json)?)?;
        self.plot(hardware, &folder.join(name).with_extension("svg"))
    }

    /// A panel for each measure, with a bar for each case's median and a line over its spread.
    fn plot(&self, hardware: &str, path: &Path) -> Result<()> {
        let width = (LABEL_PIXELS + PANEL_PIXELS * self.measures.len() as i32).max(760);
        let row_y = |row: usize| 92 + ROW_PIXELS * row as i32;
        let area = SVGBackend::new(path, (width as u32, row_y(self.cases.len()) as u32)).into_drawing_area();
        let text = |text: &str, size: i32, side: HPos, at| {
            area.draw_text(text, &TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center)), at)
        };
        area.fill(&WHITE)?;
        text(self.title, 20, HPos::Left, (12, 18))?;
        text(hardware, 14, HPos::Left, (12, 40))?;
        for (row, (case, _)) in self.cases.iter().enumerate() {
            text(case, 15, HPos::Right, (LABEL_PIXELS - 10, row_y(row)))?;
        }
        for (panel, measure) in self.measures.iter().enumerate() {
            let spreads: Vec<_> = self.cases.iter().map(|(_, samples)| spread(&samples[panel])).collect();
            let (left, most) =
                (LABEL_PIXELS + PANEL_PIXELS * panel as i32, spreads.iter().map(|s| s[2]).fold(1e-9, f64::max));
            text(measure, 16, HPos::Left, (left, 68))?;
            for (row, spread) in spreads.into_iter().enumerate() {
                let ([middle, low, high], y) =
                    (spread.map(|value| left + (value / most * BAR_PIXELS) as i32), row_y(row));
                area.draw(&Rectangle::new([(left, y - 7), (middle, y + 7)], RGBColor(0x6b, 0xa3, 0xd6).filled()))?;
                area.draw(&PathElement::new([(low, y), (high, y)], BLACK))?;
                text(&figure(spread[0]), 14, HPos::Left, (high + 6, y))?;
            }
        }
        Ok(area.present()?)
    }
}
