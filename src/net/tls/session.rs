//! TLS on a socket, through rustls's unbuffered interface: its usual one reads 4 KiB at a time and copies once more.

use std::io::IoSliceMut;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::pki_types::ServerName;
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic};

use crate::limits::{TLS_READ_BYTES_FIRST, TLS_READ_BYTES_MAX};
use crate::net::error::Cause;
use crate::net::link::foreign_protocol;
use crate::net::socket::Socket;

pub(in crate::net) struct TlsSession {
    tls: UnbufferedClientConnection,
    /// `cipher[start..end]` has been read from the socket and not yet decrypted.
    cipher: Vec<u8>,
    start: usize,
    end: usize,
    /// Whether that range holds no whole record.
    needs_input: bool,
    /// `plain[taken..]` is decrypted, and did not fit the caller's buffers.
    plain: Vec<u8>,
    taken: usize,
    /// Whether the peer's first bytes looked like TLS.
    peer_speaks_tls: bool,
}

impl TlsSession {
    pub(in crate::net) fn new(config: Arc<ClientConfig>, host: &str) -> Result<Self, Cause> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| Cause::Unsupported("TLS needs a valid DNS name or an IP address as the host".into()))?;
        Ok(Self {
            tls: UnbufferedClientConnection::new(config, name).map_err(Cause::Tls)?,
            cipher: vec![0; TLS_READ_BYTES_FIRST],
            start: 0,
            end: 0,
            needs_input: false,
            plain: Vec::new(),
            taken: 0,
            peer_speaks_tls: false,
        })
    }

    /// Advances the handshake, and returns whether it has finished on our side.
    pub(in crate::net) fn handshake(&mut self, socket: &mut Socket) -> Result<bool, Cause> {
        while self.tls.is_handshaking() || !self.needs_input {
            if self.needs_input {
                let has_read = self.fill(socket)?;
                if !has_read {
                    return Ok(false);
                }
            }
            self.process_next(socket, &mut Scatter::new(&mut []), &mut None)?;
        }
        Ok(true)
    }

    pub(in crate::net) fn has_buffered(&self) -> bool {
        self.taken < self.plain.len() || (!self.needs_input && self.start < self.end)
    }

    /// Encrypts `bytes` into the socket's outbox.
    pub(in crate::net) fn write(&mut self, socket: &mut Socket, bytes: &[u8]) -> Result<(), Cause> {
        let mut unsent = Some(bytes);
        while unsent.is_some() {
            self.process_next(socket, &mut Scatter::new(&mut []), &mut unsent)?;
        }
        Ok(())
    }

    /// Fills `bufs` as far as it can without blocking.
    pub(in crate::net) fn read(&mut self, socket: &mut Socket, bufs: &mut [IoSliceMut<'_>]) -> Result<usize, Cause> {
        let mut out = Scatter::new(bufs);
        self.taken += out.put(&self.plain[self.taken..]);
        if self.taken == self.plain.len() {
            self.plain.clear();
            self.taken = 0;
        }
        while out.space_left > 0 {
            if self.needs_input {
                match self.fill(socket) {
                    Ok(true) => {}
                    Ok(false) => break,
                    // What came before a close is still delivered, and the next read finds the close again.
                    Err(Cause::Closed) if out.count > 0 => break,
                    Err(cause) => return Err(cause),
                }
            }
            match self.process_next(socket, &mut out, &mut None) {
                Err(Cause::Closed) if out.count > 0 => break,
                other => other?,
            }
        }
        Ok(out.count)
    }

    /// Reads from the socket once. Returns false if that would block.
    fn fill(&mut self, socket: &mut Socket) -> Result<bool, Cause> {
        if !socket.is_readable() {
            return Ok(false);
        }
        // Only a connection that fills its buffer gets a larger one.
        if self.end == self.cipher.len() && self.end < TLS_READ_BYTES_MAX {
            self.cipher.resize(self.end * 2, 0);
        }
        self.cipher.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        if self.end == self.cipher.len() {
            return Err(Cause::Tls(rustls::Error::PeerSentOversizedRecord));
        }
        let count = socket.read(&mut [IoSliceMut::new(&mut self.cipher[self.end..])])?;
        self.end += count;
        if !self.peer_speaks_tls {
            let Some(&first) = self.cipher[..self.end].first_chunk() else { return Ok(false) };
            match foreign_protocol(first) {
                Cause::ExpectsTls => self.peer_speaks_tls = true,
                Cause::Http => return Err(Cause::Http),
                _ => return Err(Cause::ExpectsPlaintext),
            }
        }
        self.needs_input = count == 0;
        Ok(count > 0)
    }

    /// Does the one thing that rustls asks for next. Takes `unsent` when it has been encrypted.
    fn process_next(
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
                self.needs_input = true;
                if let Some(bytes) = unsent.take() {
                    encrypt(&mut traffic, bytes, &mut socket.outbox)?;
                }
            }
            Ok(ConnectionState::BlockedHandshake) if unsent.is_none() => self.needs_input = true,
            // Having said so once, rustls would go on as if more could come.
            Ok(_) => {
                socket.close();
                self.needs_input = true;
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
    space_left: usize,
}

impl<'a, 'b> Scatter<'a, 'b> {
    fn new(bufs: &'a mut [IoSliceMut<'b>]) -> Self {
        Self { space_left: bufs.iter().map(|buf| buf.len()).sum(), bufs, index: 0, offset: 0, count: 0 }
    }

    /// Returns how many of `bytes` fitted.
    fn put(&mut self, bytes: &[u8]) -> usize {
        let fitted = bytes.len().min(self.space_left);
        let mut rest = &bytes[..fitted];
        while !rest.is_empty() {
            let space = &mut self.bufs[self.index][self.offset..];
            let (now, later) = rest.split_at(rest.len().min(space.len()));
            space[..now.len()].copy_from_slice(now);
            if later.is_empty() {
                self.offset += now.len();
            } else {
                self.index += 1;
                self.offset = 0;
            }
            rest = later;
        }
        self.count += fitted;
        self.space_left -= fitted;
        fitted
    }
}
