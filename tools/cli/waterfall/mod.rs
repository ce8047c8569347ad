//! `ringprover waterfall`: draws a timeline, and says what kept the GPU waiting.

mod html;
mod line;
mod parse;
mod perfetto;
mod svg;
#[cfg(test)]
mod tests;
mod text;
mod trace;
mod verdict;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use ringprover::Event;

use self::text::Style;
use self::trace::Trace;
use self::verdict::Verdict;
use super::failure::BadUsage;
use super::files;
use super::output::{Output, Spared};

#[derive(clap::Args)]
pub struct Args {
    /// A log with TIMELINE lines, ours or cuzk's; `-` reads stdin
    log: PathBuf,

    /// Write a chart to FILE: .html, .svg, or .json for Perfetto
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let file = args.output.as_deref().map(|path| {
        let draw = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "html" => html::write,
            "svg" => svg::write,
            "json" => perfetto::write,
            _ => bail!(BadUsage(format!("{} must end in .html, .svg or .json", path.display()))),
        };
        Ok((draw, Output::create(path, &Spared::inputs([&args.log]))?))
    });
    let file = file.transpose()?;

    let trace = parse::read(files::open(&args.log)?).map_err(|error| files::unreadable(&args.log, &error))?;
    if trace.events == 0 {
        let log = args.log.display();
        bail!(BadUsage(format!(
            "{log} has no TIMELINE lines; set RINGPROVER_TIMELINE to a file to record them, and keep it in UTF-8"
        )));
    }
    let Some((draw, output)) = file else { return print_chart(&trace) };

    let verdict = Verdict::of(&trace);
    output.write_with(|out| draw(out, &trace, &verdict))?;
    text::write_verdict(&mut io::stdout(), &trace, &verdict).context("cannot write to stdout")
}

/// Prints the chart of an engine's own events.
pub fn print_events(events: &[Event]) -> Result<()> {
    let mut parser = parse::Parser::default();
    events.iter().for_each(|event| parser.line(&event.to_string()));
    print_chart(&parser.finish())
}

fn print_chart(trace: &Trace) -> Result<()> {
    let columns = console::Term::stdout().size_checked().map_or(100, |(_, columns)| columns.into());
    let style = Style { columns, colours: io::stdout().is_terminal() && console::colors_enabled() };
    let mut out = BufWriter::new(io::stdout().lock());
    text::write(&mut out, trace, &Verdict::of(trace), style)
        .and_then(|()| out.flush())
        .context("cannot write to stdout")
}
