//! The `stdout` sink. Each worker fills a buffer of whole lines and writes it under a lock that they share.

pub(super) mod keys;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use self::keys::SinkFormat;
use super::fault::Fault;
use super::line;
use crate::sink::limits::SINK_BUFFER_BYTES;
use crate::{Context, Failure, Handler, Record};

static READER_LEFT: AtomicBool = AtomicBool::new(false);

/// Whether the other end of the pipe was closed, as `head` does. The error that follows is then no failure.
pub(crate) fn reader_left() -> bool {
    READER_LEFT.load(Relaxed)
}

/// Standard output without the standard library's wrapper, which reports success on a descriptor it cannot write to.
pub(super) struct Output {
    file: File,
    turn: Mutex<()>,
}

impl Output {
    pub(super) fn open() -> io::Result<Self> {
        Ok(Self { file: io::stdout().as_fd().try_clone_to_owned()?.into(), turn: Mutex::new(()) })
    }

    fn write(&self, mut lines: &[u8]) -> io::Result<()> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        while !lines.is_empty() {
            match (&self.file).write(lines) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => lines = &lines[written..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // Some parents hand over a non-blocking pipe. `max.poll.interval.ms` bounds this wait.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.poll(PollTimeout::NONE)?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Waits for room, and fails if the reader has gone.
    fn poll(&self, wait: PollTimeout) -> io::Result<()> {
        let mut fds = [PollFd::new(self.file.as_fd(), PollFlags::POLLOUT)];
        match poll(&mut fds, wait) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let gone = fds[0].revents().is_some_and(|events| events.intersects(PollFlags::POLLERR | PollFlags::POLLHUP));
        if gone { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

pub(super) struct StdoutSink {
    output: Arc<Output>,
    format: SinkFormat,
    lines: Vec<u8>,
    fault: Fault,
}

impl StdoutSink {
    pub(super) fn new(output: Arc<Output>, format: SinkFormat) -> Self {
        Self { output, format, lines: Vec::with_capacity(2 * SINK_BUFFER_BYTES), fault: Fault::default() }
    }

    fn write_out(&mut self) -> io::Result<()> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let written = self.output.write(&self.lines);
        self.lines.clear();
        written
    }
}

impl Handler for StdoutSink {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        if self.fault.is_held() {
            return Ok(());
        }
        match self.format {
            SinkFormat::Json => line::push_record(&mut self.lines, &record),
            SinkFormat::Value => {
                self.lines.extend_from_slice(record.value().unwrap_or_default());
                self.lines.push(b'\n');
            }
        }
        if self.lines.len() >= SINK_BUFFER_BYTES
            && let Err(error) = self.write_out()
        {
            self.fault.hold(explain(&error), cx);
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        self.fault.raise()?;
        // The poll notices a reader that left while the topic was idle, or with lines still in the pipe.
        self.write_out().and_then(|()| self.output.poll(PollTimeout::ZERO)).map_err(|error| explain(&error))?;
        self.lines.shrink_to(2 * SINK_BUFFER_BYTES);
        Ok(())
    }

    fn idle(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        self.fault.raise()?;
        Ok(self.write_out().map_err(|error| explain(&error))?)
    }
}

fn explain(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::BrokenPipe {
        READER_LEFT.store(true, Relaxed);
    }
    format!("cannot write to standard output: {error}")
}
