//! What goes to stderr: log lines, and progress bars when it is a terminal.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use comfy_table::presets::ASCII_MARKDOWN;
use comfy_table::{CellAlignment, Row, Table};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use log::{Level, Log, Metadata, Record};
use parking_lot::{Mutex, RwLock};

use crate::host::log_queue;

/// Without a terminal, how often long work says how far it is.
const LOG_EVERY: Duration = Duration::from_secs(30);

/// Draws nothing unless stderr is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes one line above any bars. Text from a request cannot break the line, or pass for a timeline event.
pub fn message(text: &str) {
    if let Some(line) = log_queue::offer(one_line(text) + "\n") {
        // There is nowhere to report a closed stderr.
        let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
    }
}

pub fn one_line(text: &str) -> String {
    let text = text.replace("TIMELINE,", "TIMELINE;").replace("CUZK_TIMING:", "CUZK_TIMING;");
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

struct Logger(RwLock<Option<env_logger::Logger>>);

static LOGGER: Logger = Logger(RwLock::new(None));

impl Log for Logger {
    /// The HTTP client's own log would show tokens.
    fn enabled(&self, metadata: &Metadata) -> bool {
        !metadata.target().starts_with("ureq") && self.0.read().as_ref().is_some_and(|filter| filter.enabled(metadata))
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let level = if record.level() == Level::Warn { "warning" } else { record.level().as_str() };
            message(&format!("{}: {}", level.to_lowercase(), record.args()));
        }
    }

    fn flush(&self) {}
}

/// Sends the log to stderr, filtered by `RUST_LOG` or else by `filter`. A later call changes the filter.
pub fn filter_log(filter: &str) {
    let logger = env_logger::Builder::from_env(env_logger::Env::new().default_filter_or(filter)).build();
    log::set_max_level(logger.filter());
    *LOGGER.0.write() = Some(logger);
    let _ = log::set_logger(&LOGGER);
}

/// One bar that follows the stages of some long work. It is erased on drop.
pub struct Bar {
    bar: ProgressBar,
    stage: Mutex<(String, bool)>,
}

impl Bar {
    pub fn new(stage: &str) -> Self {
        let bar = Self { bar: BARS.add(ProgressBar::no_length()), stage: Mutex::default() };
        bar.report(stage, 0, 0);
        if !bar.bar.is_hidden() {
            bar.bar.enable_steady_tick(Duration::from_millis(120));
        }
        bar
    }

    /// Shows `done` of `total`, or only a spinner if `total` is 0.
    pub fn report(&self, stage: &str, done: u64, total: u64) {
        let mut shown = self.stage.lock();
        if (shown.0.as_str(), shown.1) != (stage, total > 0) {
            log::debug!("{stage}");
            *shown = (stage.to_owned(), total > 0);
            let template = match total {
                0 => "{spinner:.cyan} {msg} {elapsed:.dim}",
                _ => "{spinner:.cyan} {msg} {bar:30.cyan/dim} {percent:>3}% {elapsed:.dim}, {eta:.dim} left",
            };
            let style = ProgressStyle::with_template(template).expect("the template is valid");
            self.bar.set_style(style.progress_chars("━╸─"));
            self.bar.set_message(stage.to_owned());
        }
        self.bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Runs `work` under a bar that it reports to.
pub fn with_bar<T>(stage: &str, work: impl FnOnce(ringprover::Report) -> T) -> T {
    let bar = Bar::new(stage);
    work(&|stage, done, total| bar.report(stage, done, total))
}

/// The same for work that may take hours. Where no bar can be drawn, it writes a line for each stage and then now and then.
pub fn with_progress<T>(stage: &str, work: impl FnOnce(ringprover::Report) -> T) -> T {
    let (bar, told) = (Bar::new(stage), Mutex::new((Vec::<String>::new(), Instant::now())));
    work(&|stage, done, total| {
        bar.report(stage, done, total);
        let (stages, time) = &mut *told.lock();
        let is_new = !stages.iter().any(|known| known == stage);
        if bar.bar.is_hidden() && (is_new || time.elapsed() >= LOG_EVERY) {
            stages.extend(is_new.then(|| stage.to_owned()));
            *time = Instant::now();
            message(
                &(100 * done).checked_div(total).map_or(stage.to_owned(), |percent| format!("{stage}: {percent}%")),
            );
        }
    })
}

/// Figures in Markdown, each row after its name.
pub fn table(header: &[impl ToString], rows: impl Iterator<Item = impl Into<Row>>) -> String {
    let mut table = Table::new();
    table.load_preset(ASCII_MARKDOWN).set_header(header.iter().map(ToString::to_string)).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.to_string()
}

/// Prints a line of results. Unlike `println!`, it fails without a panic when stdout is closed.
#[macro_export]
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write;
        anyhow::Context::context(writeln!(std::io::stdout(), $($format)*), "cannot write to stdout")
    }};
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_message_cannot_forge_an_event() {
        assert_eq!(super::one_line("a\nTIMELINE,1,GPU_END,x,\x1b[2J"), "a\\nTIMELINE;1,GPU_END,x,\\u{1b}[2J");
    }
}
