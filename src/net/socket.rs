//! A non-blocking TCP socket that remembers its readiness, so that it makes no system call in vain.

use std::io::{ErrorKind, IoSliceMut, Read, Write};
use std::net::Shutdown;

use mio::event::Event;
use mio::net::TcpStream;

use super::error::Cause;
use crate::limits::{KEPT_BUFFER_BYTES, MAX_READ_SLICES};

pub(super) struct Socket {
    stream: TcpStream,
    readable: bool,
    writable: bool,
    /// The peer's close has been announced, and no later event will repeat it.
    closing: bool,
    /// Bytes have been read or written since the link last cleared this.
    pub has_moved_bytes: bool,
    /// Bytes to send. Append here, then `flush`.
    pub outbox: Vec<u8>,
    sent: usize,
}

impl Socket {
    /// `stream` is connected and registered.
    pub(super) fn new(stream: TcpStream) -> Self {
        // The event that announced the connection may have announced its close too.
        Self {
            stream,
            readable: true,
            writable: true,
            closing: true,
            has_moved_bytes: false,
            outbox: Vec::new(),
            sent: 0,
        }
    }

    pub(super) fn note(&mut self, event: &Event) {
        self.closing |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.closing;
        self.writable |= event.is_writable() || event.is_write_closed() || event.is_error();
    }

    pub(super) fn is_readable(&self) -> bool {
        self.readable
    }

    /// Waits for the next event before reading again. Only Unix repeats an event without a read that would block.
    pub(super) fn assume_drained(&mut self) {
        if cfg!(unix) {
            self.readable = self.closing;
        }
    }

    /// Makes the next read report a close.
    pub(super) fn close(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
        self.readable = true;
        self.closing = true;
    }

    /// One `readv` at most. Zero means that it would block.
    pub(super) fn read(&mut self, bufs: &mut [IoSliceMut<'_>]) -> Result<usize, Cause> {
        let slices = bufs.len().min(MAX_READ_SLICES);
        let bufs = &mut bufs[..slices];
        let capacity: usize = bufs.iter().map(|buf| buf.len()).sum();
        while self.readable && capacity > 0 {
            match self.stream.read_vectored(bufs) {
                Ok(0) => return Err(Cause::Closed),
                Ok(count) => {
                    self.has_moved_bytes = true;
                    if count < capacity {
                        self.assume_drained();
                    }
                    return Ok(count);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.readable = false;
                    self.closing = false;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(0)
    }

    pub(super) fn flush(&mut self) -> Result<(), Cause> {
        while self.writable && self.sent < self.outbox.len() {
            match self.stream.write(&self.outbox[self.sent..]) {
                Ok(count) => {
                    self.sent += count;
                    self.has_moved_bytes = true;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        if self.sent > 0 && self.sent == self.outbox.len() {
            self.sent = 0;
            self.outbox.clear();
            self.outbox.shrink_to(KEPT_BUFFER_BYTES);
        }
        Ok(())
    }

    /// Like `flush`, but leaves a close for `read` to find, behind whatever the peer said about its reason.
    pub(super) fn flush_or_listen(&mut self) -> Result<(), Cause> {
        match self.flush() {
            Err(Cause::Closed) => {
                self.readable = true;
                self.closing = true;
                self.writable = false;
            }
            other => other?,
        }
        Ok(())
    }
}
