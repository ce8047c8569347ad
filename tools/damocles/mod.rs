//! The front end for Damocles: an external processor, which gets tasks and gives answers as lines of JSON.

mod task;

use std::io::{self, BufRead, Read, Write};
use std::thread;

use anyhow::Result;
use crossbeam::channel::unbounded;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub use self::task::Stage;
use crate::host::job::Failure;
use crate::route::Route;

pub struct Processor<'a> {
    pub stage: Stage,
    pub route: &'a Route,
    pub is_unaggregated: bool,
    pub line_bytes: u64,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    id: u64,
    #[serde(borrow)]
    task: &'a RawValue,
}

impl Processor<'_> {
    /// Answers every line of `tasks`, in any order. Returns when they have ended and all are answered.
    pub fn serve(&self, mut tasks: impl BufRead, mut out: impl Write + Send + 'static) -> Result<()> {
        let (answers, unwritten) = unbounded::<Value>();
        let write =
            move || unwritten.into_iter().try_for_each(|answer| out.write_all(format!("{answer}\n").as_bytes()));
        let writer = thread::Builder::new().name("answers".to_owned()).spawn(write)?;
        while let Some((line, is_whole)) = self.next_line(&mut tasks)?.filter(|_| !writer.is_finished()) {
            if line.trim_ascii().is_empty() {
                continue;
            }
            let envelope = match is_whole {
                true => serde_json::from_slice(&line).map_err(|error| format!("the line is no task: {error}")),
                false => Err(format!("the task is longer than {} bytes; raise --max-message", self.line_bytes)),
            };
            let id = envelope.as_ref().map_or_else(|_| id_in(&line), |envelope: &Envelope| envelope.id);
            let request =
                envelope.and_then(|it| self.stage.request(it.task.get()).map_err(|error| format!("{error:#}")));
            let (stage, answers, length) = (self.stage, answers.clone(), line.len());
            let answer = move |proved| {
                let answer = match stage.output(proved) {
                    Ok(output) => json!({"id": id, "err_msg": null, "output": output}),
                    Err(failure) => json!({"id": id, "err_msg": failure.message, "output": null}),
                };
                // The writer's own error is reported below.
                let _ = answers.send(answer);
            };
            drop(line);
            match request {
                Ok(mut request) => {
                    request.unaggregated = self.is_unaggregated;
                    self.route.submit(request, self.route.room_for(length), answer);
                }
                Err(problem) => {
                    log::warn!("task {id} failed: {problem:.1000}");
                    answer(Err(Failure::of(problem)));
                }
            }
        }
        drop(answers);
        Ok(writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    }

    /// A line and `true`, or the start of one that is too long.
    fn next_line(&self, tasks: &mut impl BufRead) -> io::Result<Option<(Vec<u8>, bool)>> {
        let mut line = Vec::new();
        tasks.take(self.line_bytes.saturating_add(1)).read_until(b'\n', &mut line)?;
        let is_whole = line.ends_with(b"\n") || line.len() as u64 <= self.line_bytes;
        if !is_whole {
            tasks.skip_until(b'\n')?;
        }
        Ok((!line.is_empty()).then_some((line, is_whole)))
    }
}

/// The id of a line that cannot be parsed, since its caller would otherwise wait for ever. Damocles writes it first.
fn id_in(line: &[u8]) -> u64 {
    let start = String::from_utf8_lossy(&line[..line.len().min(256)]);
    let value = start.split_once("\"id\"").map(|(_, rest)| rest.trim_start_matches([':', ' ']));
    value.and_then(|value| value.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()).unwrap_or(0)
}
