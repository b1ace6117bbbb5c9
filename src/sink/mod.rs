//! The binary's handlers. They run on the workers, and use only the public `Handler` API.

pub(crate) mod exec;
mod fault;
mod file;
pub(crate) mod format;
mod http;
mod kafka;
mod keys;
mod limits;
pub(crate) mod line;
mod postgres;
mod progress;
mod remote;
mod stdout;
pub(crate) mod stream;

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::exec::kill_children;
use self::exec::{ExecProgram, ExecSink};
use self::file::{FileSink, SinkDirectory};
pub(crate) use self::format::Formats;
#[cfg(feature = "http")]
use self::http::handler::HttpSink;
use self::kafka::KafkaTarget;
pub(crate) use self::keys::{SINK_KEYS, SinkSettings};
use self::line::LineEncoder;
#[cfg(feature = "postgres")]
use self::postgres::{handler::PostgresSink, target::PostgresTarget};
pub(crate) use self::stdout::StdoutSink;
pub(crate) use self::stdout::keys::SinkFormat;
pub(crate) use self::stdout::reader_left;
use crate::{BoxError, Error, ErrorKind, Failure, Handler, Runtime, Worker, handler_fn};

/// What a sink has to know of the runtime's settings.
pub(crate) struct RunTerms {
    /// Whether a record that fails is retried or becomes a dead letter.
    pub handles_failures: bool,
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub has_dead_letter_topic: bool,
    /// `run.dead.letter.max`
    pub dead_letter_max: u32,
    /// `run.drain.ms`
    pub drain: Duration,
}

/// What the workers' handlers share.
pub(crate) struct Sink {
    shared: SinkResources,
    formats: Formats,
}

enum SinkResources {
    Stdout(SinkFormat),
    Discard,
    File(Arc<SinkDirectory>),
    Exec(ExecProgram),
    Kafka(KafkaTarget),
    #[cfg(feature = "postgres")]
    Postgres {
        target: Arc<PostgresTarget>,
        dead_letters_in_a_row: u32,
    },
    #[cfg(feature = "http")]
    Http(Box<HttpSink>),
}

/// Tests what the sink needs of this machine, without starting it. Returns what it found, if it needs anything.
pub(crate) fn check(settings: &SinkSettings) -> Option<Result<String, String>> {
    match settings {
        SinkSettings::Stdout(_) | SinkSettings::Discard => None,
        SinkSettings::File(it) => Some(file::check::check(&it.path).map_err(|why| format!("sink.path: {why}"))),
        SinkSettings::Exec(it) => Some(exec::check::check(&it.command).map_err(|why| format!("sink.command: {why}"))),
        SinkSettings::Kafka(it) => Some(KafkaTarget::new(it).map(|target| target.describe())),
        #[cfg(feature = "postgres")]
        SinkSettings::Postgres(it) => Some(PostgresTarget::new(it).map(|it| format!("connects to {}", it.address))),
        #[cfg(feature = "http")]
        SinkSettings::Http(it) => Some(http::handler::check(it)),
    }
}

/// Tests the sink's server, if it has one that can be asked without writing to it.
pub(crate) fn check_server(settings: &SinkSettings) -> Option<Result<String, String>> {
    match settings {
        #[cfg(feature = "postgres")]
        SinkSettings::Postgres(it) => Some(PostgresTarget::new(it).and_then(|it| postgres::handler::probe(&it))),
        _ => None,
    }
}

impl Sink {
    pub(crate) fn open(settings: &SinkSettings, formats: Formats, run: &RunTerms) -> Result<Self, BoxError> {
        let shared = match settings.clone() {
            SinkSettings::Stdout(format) => SinkResources::Stdout(format),
            SinkSettings::Discard => SinkResources::Discard,
            SinkSettings::File(file) => SinkResources::File(Arc::new(SinkDirectory::lock(file)?)),
            SinkSettings::Exec(exec) => {
                let work_ahead = limits::EXEC_WORK_AHEAD.min(exec.timeout / 4).min(run.drain / 8);
                SinkResources::Exec(ExecProgram {
                    command: exec.command,
                    timeout: exec.timeout,
                    work_ahead,
                    answers_records: run.handles_failures && !exec.rejects_in_flush,
                    rejects_in_flush: exec.rejects_in_flush,
                    dead_letter_max: run.dead_letter_max,
                })
            }
            SinkSettings::Kafka(kafka) => SinkResources::Kafka(KafkaTarget::new(&kafka)?),
            #[cfg(feature = "postgres")]
            SinkSettings::Postgres(postgres) => SinkResources::Postgres {
                target: Arc::new(PostgresTarget::new(&postgres)?),
                dead_letters_in_a_row: if run.has_dead_letter_topic { run.dead_letter_max } else { 0 },
            },
            #[cfg(feature = "http")]
            SinkSettings::Http(http) => SinkResources::Http(Box::new(HttpSink::new(&http)?)),
        };
        Ok(Self { shared, formats })
    }

    /// Runs the runtime with this sink, until it stops.
    pub(crate) fn run(self: &Arc<Self>, runtime: Runtime) -> Result<(), Error> {
        #[cfg(feature = "http")]
        if let SinkResources::Http(http) = &self.shared {
            return http.run(runtime, self.formats.clone());
        }
        let sink = Arc::clone(self);
        runtime.run(move |worker| sink.handler(worker))
    }

    /// The error that ended a run, in the words of someone who has set up a sink and written no handler.
    pub(crate) fn explain(&self, error: &Error) -> String {
        match (&self.shared, error.kind(), error.partition(), error.source()) {
            (_, ErrorKind::Handler, None, Some(cause)) => format!("the sink failed: {cause}"),
            (SinkResources::File(root), ErrorKind::Offset, Some((topic, index)), _) => {
                match root.directory(topic, index) {
                    path if path.exists() => format!(
                        "{error}\nReading resumes after the files in {path:?}. Move that directory aside to start from the \
                     commit instead"
                    ),
                    _ => error.to_string(),
                }
            }
            _ => error.to_string(),
        }
    }

    pub(crate) fn handler(&self, worker: &Worker) -> Result<Box<dyn Handler>, Failure> {
        let encoder = || LineEncoder::new(self.formats.clone());
        Ok(match &self.shared {
            SinkResources::Stdout(format) => Box::new(StdoutSink::new(*format, self.formats.clone())),
            SinkResources::Discard if self.formats.has_work() => {
                let mut encoder = encoder();
                Box::new(handler_fn(move |record| encoder.prepare(&record)))
            }
            SinkResources::Discard => Box::new(handler_fn(|_| Ok(()))),
            SinkResources::File(root) => Box::new(FileSink::new(Arc::clone(root), encoder())),
            SinkResources::Exec(program) => Box::new(ExecSink::start(program, self.formats.clone(), worker)?),
            SinkResources::Kafka(target) => target.handler(&self.formats, worker)?,
            #[cfg(feature = "postgres")]
            SinkResources::Postgres { target, dead_letters_in_a_row } => {
                Box::new(PostgresSink::new(Arc::clone(target), encoder(), *dead_letters_in_a_row, worker)?)
            }
            #[cfg(feature = "http")]
            SinkResources::Http(_) => unreachable!("the http sink is an async handler, which `run` starts"),
        })
    }
}
