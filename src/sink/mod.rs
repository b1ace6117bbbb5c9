//! The binary's handlers. They run on the workers, and use only the public `Handler` API.

pub(crate) mod exec;
mod fault;
mod file;
mod keys;
mod limits;
pub(crate) mod line;
mod stdout;

use std::error::Error as _;
use std::sync::Arc;

pub(crate) use self::exec::kill_children;
use self::exec::{ExecProgram, ExecSink};
use self::file::{FileSink, SinkDirectory};
pub(crate) use self::keys::{SINK_KEYS, SinkSettings};
pub(crate) use self::stdout::keys::SinkFormat;
pub(crate) use self::stdout::reader_left;
use self::stdout::{Output, StdoutSink};
use crate::{BoxError, Error, ErrorKind, Failure, Handler, Worker, handler_fn};

/// What the workers' handlers share.
pub(crate) struct Sink(SharedState);

enum SharedState {
    Stdout(Arc<Output>, SinkFormat),
    Discard,
    File(Arc<SinkDirectory>),
    Exec(ExecProgram),
}

impl Sink {
    /// `answers_records` says that retries or dead letters are on, which need to know which record failed.
    pub(crate) fn open(settings: &SinkSettings, answers_records: bool) -> Result<Self, BoxError> {
        Ok(Self(match settings.clone() {
            SinkSettings::Stdout(format) => SharedState::Stdout(Arc::new(Output::open()?), format),
            SinkSettings::Discard => SharedState::Discard,
            SinkSettings::File(file) => SharedState::File(Arc::new(SinkDirectory::lock(&file.path, file.roll_bytes)?)),
            SinkSettings::Exec(exec) => {
                SharedState::Exec(ExecProgram { command: exec.command, timeout: exec.timeout, answers_records })
            }
        }))
    }

    /// The error that ended a run, in the words of someone who has set up a sink and written no handler.
    pub(crate) fn explain(&self, error: &Error) -> String {
        match (&self.0, error.kind(), error.partition(), error.source()) {
            (_, ErrorKind::Handler, None, Some(cause)) => format!("the sink failed: {cause}"),
            (SharedState::File(root), ErrorKind::Offset, Some((topic, index)), _) => match root.directory(topic, index)
            {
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
            SharedState::Stdout(output, format) => Box::new(StdoutSink::new(Arc::clone(output), *format)),
            SharedState::Discard => Box::new(handler_fn(|_| Ok(()))),
            SharedState::File(root) => Box::new(FileSink::new(Arc::clone(root))),
            SharedState::Exec(program) => Box::new(ExecSink::start(program, worker)?),
        })
    }
}
