//! The `exec` sink: the handler's calls go to a child as JSON lines. It answers those that carry an `id`.

mod child;
pub(super) mod keys;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::child::kill_children;
use self::child::{ChildError, ChildProcess};
use super::fault::Fault;
use super::line;
use crate::sink::limits::SINK_BUFFER_BYTES;
use crate::{Context, Failure, Handler, Partition, Record, Revoke, Worker};

#[derive(Clone)]
pub(super) struct ExecProgram {
    /// The program, then its arguments.
    pub command: Vec<String>,
    pub timeout: Duration,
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
    lines: Vec<u8>,
    last_id: u64,
    fault: Fault,
}

impl ExecSink {
    pub(super) fn start(program: &ExecProgram, worker: &Worker) -> Result<Self, Failure> {
        let environment = [("PINLANE_WORKER", worker.index()), ("PINLANE_WORKERS", worker.count())];
        let child = ChildProcess::spawn(&program.command, environment, program.timeout)?;
        let answers_records = program.answers_records;
        Ok(Self { child, answers_records, lines: Vec::new(), last_id: 0, fault: Fault::default() })
    }

    fn push_call(&mut self, call: &ExecCall<'_>) {
        line::push_json(&mut self.lines, call);
        self.lines.push(b'\n');
    }

    fn push_record(&mut self, record: &Record<'_>, attempt: u32) {
        self.lines.extend_from_slice(b"{\"call\":\"record\",");
        line::push_fields(&mut self.lines, record);
        if self.answers_records {
            self.last_id += 1;
            self.lines.extend_from_slice(b",\"attempt\":");
            line::push_json(&mut self.lines, &attempt);
            self.lines.extend_from_slice(b",\"id\":");
            line::push_json(&mut self.lines, &self.last_id);
        }
        self.lines.extend_from_slice(b"}\n");
    }

    fn send(&mut self) -> Result<(), ChildError> {
        let sent = self.child.write(&self.lines);
        self.lines.clear();
        sent
    }

    /// Sends what is buffered and waits for the answer to its last call. Returns the child's error, if it gave one.
    fn ask(&mut self, call: &'static str) -> Result<Option<String>, ChildError> {
        self.send()?;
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
        self.push_record(&record, cx.attempt());
        let refusal = if self.answers_records {
            self.ask("record")
        } else if self.lines.len() >= SINK_BUFFER_BYTES {
            self.send().map(|()| None)
        } else {
            Ok(None)
        };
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
        if let Some(message) = self.ask("flush")? {
            return Err(format!("sink.command answered a flush with an error: {}", printable(&message)).into());
        }
        self.lines.shrink_to(2 * SINK_BUFFER_BYTES);
        Ok(())
    }

    fn idle(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        self.fault.raise()?;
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

fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
