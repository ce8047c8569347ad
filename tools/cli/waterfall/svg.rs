//! The chart as a picture. It has no background, and its colours suit light and dark pages alike.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, Write};

use super::trace::{Cell, Class, NEUTRAL, Role, Trace, colour, css, tick_label};
use super::verdict::Verdict;

const WIDTH: usize = 900;
const LEFT: usize = 110;
/// The plot's width. It has two cells for each pixel.
const PLOT: usize = WIDTH - LEFT - 20;
const TOP: usize = 28;
const LINE: usize = 18;
/// About the width of a character.
const CHARACTER: usize = 7;

/// A colour, an opacity in tenths and a thickness. All the bars that share one are one path.
type Pen = ([u8; 3], u8, usize);

fn pitch(role: Role) -> usize {
    if role == Role::Card { 30 } else { 16 }
}

fn pen(trace: &Trace, role: Role, cell: Cell) -> Option<Pen> {
    let (job, height) = (colour(cell.bar.job), pitch(role) - 4);
    let is_full = cell.cover >= 0.5;
    match cell.bar.class {
        Class::Held => is_full.then_some((job, 3, height)),
        Class::Wait => is_full.then_some((NEUTRAL, 5, 1)),
        Class::Work => Some((job, if is_full { 10 } else { 6 }, height)),
        // Two tones show where each partition begins.
        Class::Kernel if matches!(trace.name(cell.bar), "rows" | "ntt") => is_full.then_some((job, 6, height)),
        Class::Kernel => Some((job, if is_full { 10 } else { 4 }, height)),
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn write(out: &mut dyn Write, trace: &Trace, verdict: &Verdict) -> io::Result<()> {
    let findings = verdict.lines(trace);
    let bottom = TOP + trace.lanes.iter().map(|lane| pitch(lane.role)).sum::<usize>();
    let height = bottom + LINE * (findings.len() + 4);
    let grey = css(NEUTRAL);
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" font-family="system-ui,Segoe UI,Helvetica,Arial,sans-serif" font-size="12" fill="{grey}">"#
    )?;
    writeln!(out, "<title>Where the prover's time went</title>")?;

    let place = |time: u64| LEFT + (time as f64 / trace.end.max(1) as f64 * PLOT as f64).round() as usize;
    for (x, label) in trace.ticks(10).map(|tick| (place(tick), tick_label(tick))) {
        writeln!(out, r#"<path d="M{x} {}V{bottom}" stroke="{grey}" opacity=".25"/>"#, TOP - 6)?;
        writeln!(out, r#"<text x="{x}" y="{}" text-anchor="middle">{label}</text>"#, TOP - 11)?;
    }
    write_lanes(out, trace)?;
    let mut restarts: Vec<_> = trace.restarts.iter().map(|&restart| place(restart)).collect();
    restarts.dedup();
    for x in restarts {
        writeln!(out, r#"<path d="M{x} {TOP}V{bottom}" stroke="{grey}" stroke-width="2" stroke-dasharray="4"/>"#)?;
    }

    write_legend(out, trace, bottom + LINE + 2)?;
    for (index, (heading, text)) in findings.iter().enumerate() {
        let y = bottom + LINE * (index + 4) - 6;
        writeln!(out, r#"<text x="{}" y="{y}" text-anchor="end" font-weight="600">{heading}</text>"#, LEFT - 10)?;
        writeln!(out, r#"<text x="{LEFT}" y="{y}">{}</text>"#, escape(text))?;
    }
    writeln!(out, "</svg>")
}

fn write_lanes(out: &mut dyn Write, trace: &Trace) -> io::Result<()> {
    let mut paths: BTreeMap<(Class, Pen), String> = BTreeMap::new();
    let mut top = TOP;
    for lane in &trace.lanes {
        let y = top + pitch(lane.role) / 2;
        top += pitch(lane.role);
        writeln!(out, r#"<text x="{}" y="{}" text-anchor="end">{}</text>"#, LEFT - 10, y + 4, escape(&lane.name))?;
        for class in Class::ALL {
            let cells = trace.cells(lane, class, 2 * PLOT).into_iter();
            let pens: Vec<_> = cells.map(|cell| pen(trace, lane.role, cell?)).collect();
            let mut x = 0;
            for run in pens.chunk_by(|a, b| a == b) {
                if let Some(pen) = run[0] {
                    let path = paths.entry((class, pen)).or_default();
                    write!(path, "M{x} {y}h{}", run.len()).expect("a string takes any text");
                }
                x += run.len();
            }
        }
    }
    writeln!(out, r#"<g transform="matrix(.5 0 0 1 {LEFT} 0)" fill="none">"#)?;
    for ((_, (colour, opacity, width)), path) in paths {
        let (colour, opacity) = (css(colour), f32::from(opacity) / 10.0);
        writeln!(out, r#"<path stroke="{colour}" opacity="{opacity}" stroke-width="{width}" d="{path}"/>"#)?;
    }
    writeln!(out, "</g>")
}

fn write_legend(out: &mut dyn Write, trace: &Trace, y: usize) -> io::Result<()> {
    let mut entry = |x: &mut usize, y: usize, (colour, opacity, width): Pen, label: &str| {
        let (colour, opacity) = (css(colour), f32::from(opacity) / 10.0);
        write!(out, r#"<path d="M{x} {}h12" stroke="{colour}" opacity="{opacity}" stroke-width="{width}"/>"#, y - 4)?;
        writeln!(out, r#"<text x="{}" y="{y}">{}</text>"#, *x + 17, escape(label))?;
        *x += 30 + CHARACTER * label.chars().count();
        io::Result::Ok(())
    };
    let mut x = LEFT;
    for (index, job) in trace.jobs.iter().enumerate() {
        let label: String = job.id.chars().take(32).collect();
        if x + CHARACTER * label.chars().count() > WIDTH - 140 {
            entry(&mut x, y, (NEUTRAL, 0, 0), &format!("{} more", trace.jobs.len() - index))?;
            break;
        }
        entry(&mut x, y, (colour(Some(index as u32)), 10, 10), &label)?;
    }
    let mut x = LEFT;
    let key = [(10, 10, "MSMs, host work"), (6, 10, "rows and NTTs"), (3, 10, "partition in hand"), (5, 1, "waiting")];
    key.into_iter().try_for_each(|(opacity, width, label)| entry(&mut x, y + LINE, (NEUTRAL, opacity, width), label))
}
