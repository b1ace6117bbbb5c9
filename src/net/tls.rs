//! TLS on a socket, through rustls's unbuffered interface: its usual one reads 4 KiB at a time and copies once more.

use std::io::IoSliceMut;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::pki_types::ServerName;
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic};

use super::error::Cause;
use super::link::foreign_protocol;
use super::socket::Socket;
use crate::limits::{TLS_READ_BYTES_FIRST, TLS_READ_BYTES_MAX};

pub(super) struct Session {
    tls: UnbufferedClientConnection,
    /// `cipher[start..end]` has been read from the socket and not yet decrypted.
    cipher: Vec<u8>,
    start: usize,
    end: usize,
    /// That range holds no whole record.
    starved: bool,
    /// `plain[taken..]` is decrypted, and did not fit the caller's buffers.
    plain: Vec<u8>,
    taken: usize,
    /// The peer's first bytes looked like TLS.
    greeted: bool,
}

impl Session {
    pub(super) fn new(config: Arc<ClientConfig>, host: &str) -> Result<Self, Cause> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| Cause::Unsupported("TLS needs a valid DNS name or an IP address as the host".into()))?;
        Ok(Self {
            tls: UnbufferedClientConnection::new(config, name).map_err(Cause::Tls)?,
            cipher: vec![0; TLS_READ_BYTES_FIRST],
            start: 0,
            end: 0,
            starved: false,
            plain: Vec::new(),
            taken: 0,
            greeted: false,
        })
    }

    /// True once the handshake has finished on our side.
    pub(super) fn handshake(&mut self, socket: &mut Socket) -> Result<bool, Cause> {
        while self.tls.is_handshaking() || !self.starved {
            if self.starved && !self.fill(socket)? {
                return Ok(false);
            }
            self.step(socket, &mut Scatter::new(&mut []), &mut None)?;
        }
        Ok(true)
    }

    pub(super) fn has_buffered(&self) -> bool {
        self.taken < self.plain.len() || (!self.starved && self.start < self.end)
    }

    /// Encrypts `bytes` into the socket's outbox.
    pub(super) fn write(&mut self, socket: &mut Socket, bytes: &[u8]) -> Result<(), Cause> {
        let mut unsent = Some(bytes);
        while unsent.is_some() {
            self.step(socket, &mut Scatter::new(&mut []), &mut unsent)?;
        }
        Ok(())
    }

    /// Fills `bufs` as far as it can without blocking.
    pub(super) fn read(&mut self, socket: &mut Socket, bufs: &mut [IoSliceMut<'_>]) -> Result<usize, Cause> {
        let mut out = Scatter::new(bufs);
        self.taken += out.put(&self.plain[self.taken..]);
        if self.taken == self.plain.len() {
            self.plain.clear();
            self.taken = 0;
        }
        while out.room > 0 {
            if self.starved {
                match self.fill(socket) {
                    Ok(true) => {}
                    Ok(false) => break,
                    // What came before a close is still delivered, and the next read finds the close again.
                    Err(Cause::Closed) if out.count > 0 => break,
                    Err(cause) => return Err(cause),
                }
            }
            match self.step(socket, &mut out, &mut None) {
                Err(Cause::Closed) if out.count > 0 => break,
                other => other?,
            }
        }
        Ok(out.count)
    }

    /// Reads from the socket once. False if that would block.
    fn fill(&mut self, socket: &mut Socket) -> Result<bool, Cause> {
        if !socket.is_readable() {
            return Ok(false);
        }
        // Only a connection that fills its buffer gets a larger one.
        if self.end == self.cipher.len() && self.end < TLS_READ_BYTES_MAX {
            self.cipher.resize(self.end * 2, 0);
        }
        self.cipher.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == self.cipher.len() {
            return Err(Cause::Tls(rustls::Error::PeerSentOversizedRecord));
        }
        let count = socket.read(&mut [IoSliceMut::new(&mut self.cipher[self.end..])])?;
        self.end += count;
        if !self.greeted {
            let Some(&first) = self.cipher[..self.end].first_chunk() else { return Ok(false) };
            match foreign_protocol(first) {
                Cause::ExpectsTls => self.greeted = true,
                Cause::Http => return Err(Cause::Http),
                _ => return Err(Cause::ExpectsPlaintext),
            }
        }
        self.starved = count == 0;
        Ok(count > 0)
    }

    /// Does the one thing that rustls asks for next. Takes `unsent` when it has been encrypted.
    fn step(
        &mut self,
        socket: &mut Socket,
        out: &mut Scatter<'_, '_>,
        unsent: &mut Option<&[u8]>,
    ) -> Result<(), Cause> {
        let UnbufferedStatus { discard, state } = self.tls.process_tls_records(&mut self.cipher[self.start..self.end]);
        self.start += discard;
        match state {
            Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                while let Some(record) = traffic.next_record() {
                    let record = record.map_err(Cause::Tls)?;
                    self.start += record.discard;
                    let fitted = out.put(record.payload);
                    self.plain.extend_from_slice(&record.payload[fitted..]);
                }
            }
            Ok(ConnectionState::EncodeTlsData(mut data)) => encode(&mut data, &mut socket.outbox),
            Ok(ConnectionState::TransmitTlsData(data)) => {
                data.done();
                socket.flush_or_listen()?;
            }
            Ok(ConnectionState::WriteTraffic(mut traffic)) => {
                self.starved = true;
                if let Some(bytes) = unsent.take() {
                    encrypt(&mut traffic, bytes, &mut socket.outbox)?;
                }
            }
            Ok(ConnectionState::BlockedHandshake) if unsent.is_none() => self.starved = true,
            // Having said so once, rustls would go on as if more could come.
            Ok(_) => {
                socket.close();
                self.starved = true;
                return Err(Cause::Closed);
            }
            Err(error) => {
                self.send_alert(socket);
                return Err(Cause::Tls(error));
            }
        }
        Ok(())
    }

    /// Tells the broker why we give up, for its log.
    fn send_alert(&mut self, socket: &mut Socket) {
        if self.tls.wants_write()
            && let Ok(ConnectionState::EncodeTlsData(mut alert)) = self.tls.process_tls_records(&mut []).state
        {
            encode(&mut alert, &mut socket.outbox);
            let _ = socket.flush();
        }
    }
}

fn encode(data: &mut EncodeTlsData<'_, ClientConnectionData>, outbox: &mut Vec<u8>) {
    let at = outbox.len();
    while let Err(EncodeError::InsufficientSize(wanted)) = data.encode(&mut outbox[at..]) {
        outbox.resize(at + wanted.required_size, 0);
    }
}

fn encrypt(
    traffic: &mut WriteTraffic<'_, ClientConnectionData>,
    bytes: &[u8],
    outbox: &mut Vec<u8>,
) -> Result<(), Cause> {
    let at = outbox.len();
    loop {
        match traffic.encrypt(bytes, &mut outbox[at..]) {
            Ok(count) => {
                outbox.truncate(at + count);
                return Ok(());
            }
            Err(EncryptError::InsufficientSize(wanted)) => outbox.resize(at + wanted.required_size, 0),
            Err(EncryptError::EncryptExhausted) => return Err(Cause::Tls(rustls::Error::EncryptError)),
        }
    }
}

/// Writes across the caller's buffers in turn, and leaves the slices themselves as they were.
struct Scatter<'a, 'b> {
    bufs: &'a mut [IoSliceMut<'b>],
    index: usize,
    offset: usize,
    count: usize,
    room: usize,
}

impl<'a, 'b> Scatter<'a, 'b> {
    fn new(bufs: &'a mut [IoSliceMut<'b>]) -> Self {
        Self { room: bufs.iter().map(|buf| buf.len()).sum(), bufs, index: 0, offset: 0, count: 0 }
    }

    /// Returns how many of `bytes` fitted.
    fn put(&mut self, bytes: &[u8]) -> usize {
        let fitted = bytes.len().min(self.room);
        let mut rest = &bytes[..fitted];
        while !rest.is_empty() {
            let space = &mut self.bufs[self.index][self.offset..];
            let (now, later) = rest.split_at(rest.len().min(space.len()));
            space[..now.len()].copy_from_slice(now);
            (self.index, self.offset) =
                if later.is_empty() { (self.index, self.offset + now.len()) } else { (self.index + 1, 0) };
            rest = later;
        }
        self.count += fitted;
        self.room -= fitted;
        fitted
    }
}
