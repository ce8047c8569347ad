//! The chart for a terminal.

use std::io::{self, Write};

use super::trace::{Cell, Class, Lane, Trace, colour, tick_label};
use super::verdict::Verdict;

const JOBS_SHOWN: usize = 8;

/// How the terminal shows things.
#[derive(Clone, Copy)]
pub struct Style {
    pub columns: usize,
    /// Without colours, each job has a letter.
    pub colours: bool,
}

impl Style {
    fn mark(self, job: Option<u32>, is_full: bool) -> String {
        if self.colours {
            let [red, green, blue] = colour(job);
            return format!("\x1b[38;2;{red};{green};{blue}m{}\x1b[0m", if is_full { '█' } else { '▒' });
        }
        let letter = job.map_or('#', |job| char::from(b'a' + (job % 26) as u8));
        if is_full { letter.to_ascii_uppercase() } else { letter }.into()
    }

    fn row(self, trace: &Trace, lane: &Lane, columns: usize) -> String {
        let [held, wait, work, kernel] = Class::ALL.map(|class| trace.cells(lane, class, columns));
        let mostly = |cell: Option<Cell>| cell.is_some_and(|cell| cell.cover >= 0.5);
        let column = |at: usize| match kernel[at].or(work[at]) {
            Some(cell) => self.mark(cell.bar.job, cell.cover >= 0.75),
            None if mostly(wait[at]) => "·".to_owned(),
            None if mostly(held[at]) => "─".to_owned(),
            None => " ".to_owned(),
        };
        (0..columns).map(column).collect()
    }
}

pub fn write(out: &mut dyn Write, trace: &Trace, verdict: &Verdict, style: Style) -> io::Result<()> {
    let margin = trace.lanes.iter().map(|lane| lane.name.chars().count()).max().unwrap_or(0);
    let columns = style.columns.saturating_sub(margin + 3).max(20);
    let place = |time: u64| (time as f64 / trace.end.max(1) as f64 * columns as f64) as usize;

    let mut axis = String::new();
    for (at, label) in trace.ticks(columns as u64 / 10).map(|tick| (place(tick), tick_label(tick))) {
        if at >= axis.len() && at + label.len() <= columns {
            axis = format!("{axis:at$}{label} ");
        }
    }
    writeln!(out, "{:margin$}  {}", "", axis.trim_end())?;
    for lane in &trace.lanes {
        writeln!(out, "{:>margin$} │{}│", lane.name, style.row(trace, lane, columns))?;
    }
    if !trace.restarts.is_empty() {
        let mut marks = vec![' '; columns + 1];
        trace.restarts.iter().for_each(|&restart| marks[place(restart)] = '^');
        writeln!(out, "{:>margin$}  {}", "restart", String::from_iter(marks).trim_end())?;
    }

    let (full, partial) = (style.mark(Some(0), true), style.mark(Some(0), false));
    writeln!(out, "\n{full} working  {partial} part of the time  ─ partition in hand  · waiting")?;
    for (index, job) in trace.jobs.iter().enumerate().take(JOBS_SHOWN) {
        writeln!(out, "{} {}", style.mark(Some(index as u32), true), job.id)?;
    }
    if trace.jobs.len() > JOBS_SHOWN {
        writeln!(out, "  and {} more jobs", trace.jobs.len() - JOBS_SHOWN)?;
    }
    writeln!(out)?;
    write_verdict(out, trace, verdict)
}

pub fn write_verdict(out: &mut dyn Write, trace: &Trace, verdict: &Verdict) -> io::Result<()> {
    verdict.lines(trace).iter().try_for_each(|(heading, text)| writeln!(out, "{heading:14} {text}"))
}
