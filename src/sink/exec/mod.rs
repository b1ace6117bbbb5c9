//! The `exec` sink: the handler's calls go to a child as JSON lines. It answers those that carry an `id`.

pub(super) mod check;
mod child;
pub(super) mod keys;
mod window;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub(crate) use self::child::kill_children;
use self::child::{ChildError, ChildProcess};
use self::window::FlushWindow;
use super::fault::Fault;
use super::line::{self, LineEncoder};
use crate::sink::limits::SINK_BUFFER_BYTES;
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
    last_id: u64,
    fault: Fault,
}

impl ExecSink {
    pub(super) fn start(program: &ExecProgram, worker: &Worker) -> Result<Self, Failure> {
        let environment = [("PINLANE_WORKER", worker.index()), ("PINLANE_WORKERS", worker.count())];
        let child = ChildProcess::spawn(&program.command, environment, program.timeout)?;
        let answers_records = program.answers_records;
        Ok(Self {
            child,
            answers_records,
            encoder: LineEncoder::default(),
            lines: Vec::new(),
            window: FlushWindow::new(program.work_ahead),
            last_id: 0,
            fault: Fault::default(),
        })
    }

    fn push_call(&mut self, call: &ExecCall<'_>) {
        line::push_json(&mut self.lines, call);
        self.lines.push(b'\n');
    }

    fn push_record(&mut self, record: &Record<'_>, attempt: u32) -> Result<(), BoxError> {
        self.lines.extend_from_slice(b"{\"call\":\"record\",");
        let mut spill = |lines: &mut Vec<u8>| Ok(send(&mut self.child, &mut self.window, lines)?);
        self.encoder.push_fields(&mut self.lines, record, &mut spill)?;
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

    /// Returns the child's error, if it refused the record.
    fn pass_on(&mut self, record: &Record<'_>, cx: &mut Context<'_>) -> Result<Option<String>, BoxError> {
        if self.answers_records {
            self.push_record(record, cx.attempt())?;
            self.send()?;
            return Ok(self.read_answer("record")?);
        }
        self.window.add_record(Instant::now);
        self.push_record(record, cx.attempt())?;
        if self.lines.len() >= SINK_BUFFER_BYTES {
            self.send()?;
        }
        if self.window.is_flush_due() {
            cx.flush_soon();
        }
        Ok(None)
    }

    fn send(&mut self) -> Result<(), ChildError> {
        send(&mut self.child, &mut self.window, &mut self.lines)
    }

    /// Waits for the answer to the last call. Returns the child's error, if it gave one.
    fn read_answer(&mut self, call: &'static str) -> Result<Option<String>, ChildError> {
        let line = self.child.read_line(call)?;
        match ExecAnswer::parse(&line) {
            Some(answer) if answer.id == self.last_id => Ok(answer.error),
            _ => Err(self.child.wrong_answer(&line, self.last_id)),
        }
    }
}

impl Handler for ExecSink {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        if self.fault.is_held() {
            return Ok(());
        }
        let refusal = self.pass_on(&record, cx);
        match refusal {
            Ok(None) => {}
            Ok(Some(message)) => return Err(printable(&message).into()),
            Err(error) => self.fault.hold(error, cx),
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        self.fault.raise()?;
        self.last_id += 1;
        self.push_call(&ExecCall::Flush { id: self.last_id });
        self.send()?;
        let asked = Instant::now();
        let error = self.read_answer("flush")?;
        if let Some(message) = error {
            return Err(format!("sink.command answered a flush with an error: {}", printable(&message)).into());
        }
        self.window.handle_answer(asked, Instant::now());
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
