//! The `exec` sink: the handler's calls go to a child as JSON lines. It answers those that carry an `id`.

pub(super) mod check;
mod child;
pub(super) mod keys;
mod unflushed;
mod window;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub(crate) use self::child::kill_children;
use self::child::{ChildError, ChildProcess};
use self::unflushed::{RejectedRecord, UnflushedRecords};
use self::window::FlushWindow;
use super::fault::PendingError;
use super::format::Formats;
use super::line::{self, LineEncoder};
use crate::sink::limits::{EXEC_ANSWER_BYTES, EXEC_REJECTIONS_BYTES, SINK_BUFFER_BYTES};
use crate::{BoxError, Context, Failure, Handler, Partition, Record, Revoke, Worker};

#[derive(Clone)]
pub(super) struct ExecProgram {
    /// The program comes first, and then its arguments.
    pub command: Vec<String>,
    pub timeout: Duration,
    /// How much work may lie ahead of the child.
    pub work_ahead: Duration,
    /// Retries and dead letters need to know which record failed, so with either each record is answered.
    pub answers_records: bool,
    /// The child names failed records in its answer to a flush instead.
    pub rejects_in_flush: bool,
    /// `run.dead.letter.max`
    pub dead_letter_max: u32,
}

#[derive(Serialize)]
#[serde(tag = "call", rename_all = "lowercase")]
enum ExecCall<'a> {
    Assigned { partitions: Vec<PartitionName<'a>> },
    Flush { id: u64 },
    Revoked { partitions: Vec<PartitionName<'a>>, lost: bool },
}

#[derive(Serialize)]
struct PartitionName<'a> {
    topic: &'a str,
    partition: i32,
}

fn names(partitions: &[Partition]) -> Vec<PartitionName<'_>> {
    partitions
        .iter()
        .map(|partition| PartitionName { topic: partition.topic(), partition: partition.index() })
        .collect()
}

/// Unknown members are refused, or a child that echoes its input, or misspells `error`, would confirm everything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExecAnswer {
    pub id: u64,
    pub error: Option<String>,
    /// `false` beside an error says that the record can never succeed.
    retry: Option<bool>,
    rejected: Option<Vec<RejectedRecord>>,
}

impl ExecAnswer {
    /// Serde would take an array for a struct as well.
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok().filter(|_| line.trim_ascii_start().starts_with(b"{"))
    }
}

pub(super) struct ExecSink {
    child: ChildProcess,
    answers_records: bool,
    encoder: LineEncoder,
    lines: Vec<u8>,
    window: FlushWindow,
    /// It is `None` unless the child may reject records in a flush.
    unflushed: Option<UnflushedRecords>,
    last_id: u64,
    fault: PendingError,
}

impl ExecSink {
    pub(super) fn start(program: &ExecProgram, formats: Formats, worker: &Worker) -> Result<Self, Failure> {
        let environment = [("PINLANE_WORKER", worker.index()), ("PINLANE_WORKERS", worker.count())];
        let child = ChildProcess::spawn(&program.command, environment, program.timeout)?;
        let answers_records = program.answers_records;
        Ok(Self {
            child,
            answers_records,
            encoder: LineEncoder::new(formats),
            lines: Vec::new(),
            window: FlushWindow::new(program.work_ahead),
            unflushed: program.rejects_in_flush.then(|| UnflushedRecords::new(program.dead_letter_max)),
            last_id: 0,
            fault: PendingError::default(),
        })
    }

    fn push_call(&mut self, call: &ExecCall<'_>) {
        line::push_json(&mut self.lines, call);
        self.lines.push(b'\n');
    }

    fn push_record(&mut self, record: &Record<'_>, output: usize, attempt: u32) -> Result<(), BoxError> {
        self.lines.extend_from_slice(b"{\"call\":\"record\",");
        let mut spill = |lines: &mut Vec<u8>| Ok(send(&mut self.child, &mut self.window, lines)?);
        self.encoder.push_fields(&mut self.lines, record, output, &mut spill)?;
        if self.answers_records {
            self.last_id += 1;
            self.lines.extend_from_slice(b",\"attempt\":");
            line::push_json(&mut self.lines, &attempt);
            self.lines.extend_from_slice(b",\"id\":");
            line::push_json(&mut self.lines, &self.last_id);
        }
        self.lines.extend_from_slice(b"}\n");
        Ok(())
    }

    /// Has the child answer each output. It returns the failure, if the child refused one.
    fn ask(&mut self, record: &Record<'_>, attempt: u32) -> Result<Option<Failure>, BoxError> {
        for output in 0..self.encoder.output_count() {
            self.push_record(record, output, attempt)?;
            self.send()?;
            let answer = self.read_answer("record")?;
            if let Some(message) = answer.error {
                let failure = if answer.retry == Some(false) { Failure::reject } else { Failure::from };
                return Ok(Some(failure(printable(&message))));
            }
        }
        Ok(None)
    }

    /// Buffers each output, and waits for no answer.
    fn pass_on(&mut self, record: &Record<'_>, cx: &mut Context<'_>) -> Result<(), BoxError> {
        for output in 0..self.encoder.output_count() {
            self.window.add_record(Instant::now);
            self.push_record(record, output, cx.attempt())?;
            if self.lines.len() >= SINK_BUFFER_BYTES {
                self.send()?;
            }
        }
        if let Some(unflushed) = self.unflushed.as_mut().filter(|_| self.encoder.output_count() > 0) {
            unflushed.push(record);
        }
        if self.window.is_flush_due() || self.unflushed.as_ref().is_some_and(UnflushedRecords::is_full) {
            cx.flush_soon();
        }
        Ok(())
    }

    fn send(&mut self) -> Result<(), ChildError> {
        send(&mut self.child, &mut self.window, &mut self.lines)
    }

    /// Waits for the answer to the last call.
    fn read_answer(&mut self, call: &'static str) -> Result<ExecAnswer, BoxError> {
        let max_bytes = if self.unflushed.is_some() { EXEC_REJECTIONS_BYTES } else { EXEC_ANSWER_BYTES };
        let line = self.child.read_line(call, max_bytes)?;
        match ExecAnswer::parse(&line) {
            Some(answer) if answer.rejected.is_some() && self.unflushed.is_none() => {
                Err("sink.command answered with `rejected`, which needs sink.answers=flush".into())
            }
            Some(answer) if answer.id == self.last_id => Ok(answer),
            _ => Err(self.child.wrong_answer(&line, self.last_id).into()),
        }
    }
}

impl Handler for ExecSink {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        if self.fault.is_held() {
            return Ok(());
        }
        self.encoder.prepare(&record)?;
        let refusal = if self.answers_records {
            self.ask(&record, cx.attempt())
        } else {
            self.pass_on(&record, cx).map(|()| None)
        };
        match refusal {
            Ok(None) => {}
            Ok(Some(failure)) => return Err(failure),
            Err(error) => self.fault.hold(error, cx),
        }
        Ok(())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.fault.raise()?;
        self.last_id += 1;
        self.push_call(&ExecCall::Flush { id: self.last_id });
        self.send()?;
        let asked = Instant::now();
        let answer = self.read_answer("flush")?;
        if let Some(message) = answer.error {
            return Err(format!("sink.command answered a flush with an error: {}", printable(&message)).into());
        }
        self.window.handle_answer(asked, Instant::now());
        if let Some(unflushed) = &mut self.unflushed {
            for (record, error) in unflushed.take(answer.rejected.unwrap_or_default())? {
                cx.defer().reject(record, printable(&error));
            }
        }
        Ok(())
    }

    fn idle(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        self.fault.raise()?;
        self.window.end_burst();
        Ok(self.send()?)
    }

    fn assigned(&mut self, partitions: &[Partition], _: &mut Context<'_>) -> Result<(), Failure> {
        self.fault.raise()?;
        self.push_call(&ExecCall::Assigned { partitions: names(partitions) });
        Ok(self.send()?)
    }

    fn revoked(&mut self, partitions: &[Partition], how: Revoke) -> Result<(), Failure> {
        self.fault.raise()?;
        self.push_call(&ExecCall::Revoked { partitions: names(partitions), lost: how != Revoke::Clean });
        Ok(self.send()?)
    }
}

/// Empties the buffer into the child's input.
fn send(child: &mut ChildProcess, window: &mut FlushWindow, lines: &mut Vec<u8>) -> Result<(), ChildError> {
    let began = Instant::now();
    let sent = child.write(lines);
    window.add_write(lines.len(), began.elapsed());
    lines.clear();
    sent
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
