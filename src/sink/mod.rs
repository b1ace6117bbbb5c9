//! The binary's handlers. They run on the workers, and use only the public `Handler` API.

pub(crate) mod exec;
mod fault;
mod file;
mod keys;
pub(crate) mod line;
mod stdout;

use std::error::Error as _;
use std::sync::Arc;

pub(crate) use self::exec::kill_children;
use self::exec::{ExecSink, Program};
use self::file::{FileSink, Root};
pub(crate) use self::keys::{SINK_KEYS, SinkSettings};
pub(crate) use self::stdout::keys::SinkFormat;
pub(crate) use self::stdout::reader_left;
use self::stdout::{Output, StdoutSink};
use crate::{BoxError, Error, ErrorKind, Failure, Handler, Worker, handler_fn};

/// What the workers' handlers share.
pub(crate) struct Sink(Shared);

enum Shared {
    Stdout(Arc<Output>, SinkFormat),
    Discard,
    File(Arc<Root>),
    Exec(Program),
}

impl Sink {
    /// `answers_records` says that retries or dead letters are on, which need to know which record failed.
    pub(crate) fn open(settings: &SinkSettings, answers_records: bool) -> Result<Self, BoxError> {
        Ok(Self(match settings.clone() {
            SinkSettings::Stdout(format) => Shared::Stdout(Arc::new(Output::open()?), format),
            SinkSettings::Discard => Shared::Discard,
            SinkSettings::File(file) => Shared::File(Arc::new(Root::lock(&file.path, file.roll_bytes)?)),
            SinkSettings::Exec(exec) => {
                Shared::Exec(Program { command: exec.command, timeout: exec.timeout, answers_records })
            }
        }))
    }

    /// The error that ended a run, in the words of someone who has set up a sink and written no handler.
    pub(crate) fn explain(&self, error: &Error) -> String {
        match (&self.0, error.kind(), error.partition(), error.source()) {
            (_, ErrorKind::Handler, None, Some(cause)) => format!("the sink failed: {cause}"),
            (Shared::File(root), ErrorKind::Offset, Some((topic, index)), _) => match root.directory(topic, index) {
                path if path.exists() => format!(
                    "{error}\nReading resumes after the files in {path:?}. Move that directory aside to start from the \
                     commit instead"
                ),
                _ => error.to_string(),
            },
            _ => error.to_string(),
        }
    }

    pub(crate) fn handler(&self, worker: &Worker) -> Result<Box<dyn Handler>, Failure> {
        Ok(match &self.0 {
            Shared::Stdout(output, format) => Box::new(StdoutSink::new(Arc::clone(output), *format)),
            Shared::Discard => Box::new(handler_fn(|_| Ok(()))),
            Shared::File(root) => Box::new(FileSink::new(Arc::clone(root))),
            Shared::Exec(program) => Box::new(ExecSink::start(program, worker)?),
        })
    }
}
