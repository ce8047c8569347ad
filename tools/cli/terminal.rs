//! What goes to stderr: log lines, and progress bars when it is a terminal.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use log::{Level, Log, Metadata, Record};
use parking_lot::Mutex;

/// Draws nothing unless stderr is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes one line above any bars. Text from a request cannot break the line, or pass for a timeline event.
pub fn message(text: &str) {
    let line = one_line(text) + "\n";
    // There is nowhere to report a closed stderr.
    let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
}

fn one_line(text: &str) -> String {
    let text = text.replace("TIMELINE,", "TIMELINE;").replace("CUZK_TIMING:", "CUZK_TIMING;");
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Filters by `RUST_LOG`.
struct Logger(env_logger::Logger);

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        self.0.enabled(metadata)
    }

    fn log(&self, record: &Record) {
        if self.0.matches(record) {
            let level = if record.level() == Level::Warn { "warning" } else { record.level().as_str() };
            message(&format!("{}: {}", level.to_lowercase(), record.args()));
        }
    }

    fn flush(&self) {}
}

/// Sends the log to stderr, filtered by `RUST_LOG` or else by `filter`.
pub fn start_log(filter: &str) {
    let logger = env_logger::Builder::from_env(env_logger::Env::new().default_filter_or(filter)).build();
    log::set_max_level(logger.filter());
    log::set_logger(Box::leak(Box::new(Logger(logger)))).expect("the log is started once");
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
                _ => "{spinner:.cyan} {msg} {bar:30.cyan/dim} {percent:>3}% {elapsed:.dim}",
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
