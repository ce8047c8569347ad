//! The front end for Damocles: an external processor, which gets tasks and gives answers as lines of JSON.

mod task;

use std::io::{self, BufRead, Read, Write};
use std::thread;

use anyhow::Result;
use crossbeam::channel::{Sender, unbounded};
use ringprover::internal::joined;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub use self::task::Stage;
use crate::host::job::Failure;
use crate::net::limits::Lease;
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
        thread::scope(|scope| {
            while let Some((line, is_whole)) = self.next_line(&mut tasks)?.filter(|_| !writer.is_finished()) {
                if line.trim_ascii().is_empty() {
                    continue;
                }
                let (id, room, own) = (id_in(&line), self.route.room_for(line.len()), answers.clone());
                let take = move || self.take(line, is_whole, room, own);
                // A sector on a mount that hangs must hold up no other task.
                if !matches!(self.stage, Stage::WindowPost | Stage::WinningPost) {
                    take();
                } else if let Err(error) = thread::Builder::new().name("task".to_owned()).spawn_scoped(scope, take) {
                    answer(&answers, id, Err(Failure::of(error)));
                }
            }
            io::Result::Ok(())
        })?;
        drop(answers);
        Ok(joined(writer.join())?)
    }

    fn take(&self, line: Vec<u8>, is_whole: bool, room: Lease, answers: Sender<Value>) {
        let envelope = match is_whole {
            true => serde_json::from_slice(&line).map_err(|error| format!("the line is no task: {error}")),
            false => Err(format!("the task is longer than {} bytes; raise --max-message", self.line_bytes)),
        };
        let (stage, id) =
            (self.stage, envelope.as_ref().map_or_else(|_| id_in(&line), |envelope: &Envelope| envelope.id));
        let request = envelope.and_then(|it| stage.request(it.task.get()).map_err(|error| format!("{error:#}")));
        drop(line);
        match request {
            Ok(mut request) => {
                request.unaggregated = self.is_unaggregated;
                self.route.submit(request, room, move |proved| answer(&answers, id, stage.output(proved)));
            }
            Err(problem) => {
                log::warn!("task {id} failed: {problem:.1000}");
                answer(&answers, id, Err(Failure::of(problem)));
            }
        }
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

fn answer(answers: &Sender<Value>, id: u64, output: Result<Value, Failure>) {
    let answer = match output {
        Ok(output) => json!({"id": id, "err_msg": null, "output": output}),
        Err(failure) => json!({"id": id, "err_msg": failure.message, "output": null}),
    };
    // The writer's own error ends the processor.
    let _ = answers.send(answer);
}

/// The id of a line that cannot be parsed, since its caller would otherwise wait for ever. Damocles writes it first.
fn id_in(line: &[u8]) -> u64 {
    let start = String::from_utf8_lossy(&line[..line.len().min(256)]);
    let value = start.split_once("\"id\"").map(|(_, rest)| rest.trim_start_matches([':', ' ']));
    value.and_then(|value| value.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()).unwrap_or(0)
}
