//! The `stdout` sink. Each worker fills a buffer of whole lines and writes it under a lock that they share.

pub(super) mod keys;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use self::keys::SinkFormat;
use super::fault::PendingError;
use super::format::Formats;
use super::format::object::{RecordObject, field_bytes};
use super::limits::SINK_BUFFER_BYTES;
use super::line::{self, LineEncoder};
use super::stream;
use crate::{BoxError, Context, Failure, Handler, Record};

static READER_LEFT: AtomicBool = AtomicBool::new(false);

/// Whether the other end of the pipe was closed, as `head` does. The error that follows is then no failure.
pub(crate) fn reader_left() -> bool {
    READER_LEFT.load(Relaxed)
}

/// A worker holds this lock from the start of a line to the end of a line.
fn lock_output() -> MutexGuard<'static, ()> {
    static OUTPUT: Mutex<()> = Mutex::new(());
    OUTPUT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Empties the buffer into standard output. `max.poll.interval.ms` bounds the wait for a slow reader.
fn write(lines: &mut Vec<u8>, _lock: &MutexGuard<'_, ()>) -> Result<(), BoxError> {
    let written = stream::write_all(io::stdout(), lines);
    lines.clear();
    Ok(written.map_err(|error| explain(&error))?)
}

pub(crate) struct StdoutSink {
    format: SinkFormat,
    encoder: LineEncoder,
    lines: Vec<u8>,
    fault: PendingError,
}

impl StdoutSink {
    pub(crate) fn new(format: SinkFormat, formats: Formats) -> Self {
        let lines = Vec::with_capacity(2 * SINK_BUFFER_BYTES);
        Self { format, encoder: LineEncoder::new(formats), lines, fault: PendingError::default() }
    }

    /// Passes the record's outputs on, but no more than `limit` of them. It returns how many that were.
    pub(crate) fn print_at_most(
        &mut self,
        record: &Record<'_>,
        limit: usize,
        cx: &mut Context<'_>,
    ) -> Result<usize, Failure> {
        if self.fault.is_held() {
            return Ok(0);
        }
        self.encoder.prepare(record)?;
        self.encoder.keep_results(limit);
        if let Err(error) = self.append(record) {
            self.fault.hold(error, cx);
        }
        Ok(self.encoder.output_count())
    }

    #[inline]
    fn append(&mut self, record: &Record<'_>) -> Result<(), BoxError> {
        // The lock is taken for the first piece of a long line, and kept until its last.
        let mut lock = None;
        let mut spill = |lines: &mut Vec<u8>| write(lines, lock.get_or_insert_with(lock_output));
        match self.format {
            SinkFormat::Json => self.encoder.push_record(&mut self.lines, record, &mut spill)?,
            SinkFormat::Value if self.encoder.has_jq() => {
                for result in self.encoder.outputs(record) {
                    let value = RecordObject::of_result(result).value;
                    // An object that only looks like base64 is printed as the JSON that it is.
                    let bytes = field_bytes(value).unwrap_or(Some(value.get().as_bytes().into()));
                    line::push_raw(&mut self.lines, &bytes.unwrap_or_default(), &mut spill)?;
                    self.lines.push(b'\n');
                }
            }
            SinkFormat::Value => {
                line::push_raw(&mut self.lines, self.encoder.value(record).unwrap_or_default(), &mut spill)?;
                self.lines.push(b'\n');
            }
        }
        match lock {
            Some(lock) => write(&mut self.lines, &lock),
            None if self.lines.len() >= SINK_BUFFER_BYTES => self.write_out(),
            None => Ok(()),
        }
    }

    fn write_out(&mut self) -> Result<(), BoxError> {
        if self.lines.is_empty() { Ok(()) } else { write(&mut self.lines, &lock_output()) }
    }
}

impl Handler for StdoutSink {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.print_at_most(&record, usize::MAX, cx).map(drop)
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        self.fault.raise()?;
        self.write_out()?;
        // This notices a reader that left while the topic was idle, or with lines still in the pipe.
        Ok(stream::check_reader(io::stdout()).map_err(|error| explain(&error))?)
    }

    fn idle(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        self.fault.raise()?;
        Ok(self.write_out()?)
    }
}

fn explain(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::BrokenPipe {
        READER_LEFT.store(true, Relaxed);
    }
    format!("cannot write to standard output: {error}")
}
