//! A client that sends exactly the request that a test names, wrong ones too, and returns the broker's error code.
//!
//! It speaks only versions in the flexible encoding, about one partition at a time.

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::{Buf, BufMut, Bytes};
use crc_fast::CrcAlgorithm;

use crate::support::batch::Batch;
use crate::support::{Brokers, PATIENCE, wait_until};

/// Kafka gives these for a moment when a topic or a coordinator is new, or while it writes markers.
const PASSING_ERRORS: [i16; 7] = [3, 6, 14, 15, 16, 19, 51];

/// The protocol of KIP-890 whose request versions the client uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub id: i64,
    pub epoch: i16,
}

impl Identity {
    pub const NONE: Self = Self { id: -1, epoch: -1 };

    pub fn with_epoch(self, epoch: i16) -> Self {
        Self { epoch, ..self }
    }
}

/// Builds a request's body.
#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn raw(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.put_slice(bytes.as_ref());
        self
    }

    fn int(self, value: i32) -> Self {
        self.raw(value.to_be_bytes())
    }

    fn bytes(self, bytes: &[u8]) -> Self {
        assert!(bytes.len() < 127, "a longer length takes a second byte");
        self.raw([bytes.len() as u8 + 1]).raw(bytes)
    }

    fn text(self, text: Option<&str>) -> Self {
        match text {
            Some(text) => self.bytes(text.as_bytes()),
            None => self.raw([0]),
        }
    }

    fn identity(self, identity: Identity) -> Self {
        self.raw(identity.id.to_be_bytes()).raw(identity.epoch.to_be_bytes())
    }

    /// Begins a list of one topic with a list of one partition, which is partition 0.
    fn partition_of(self, topic: &str) -> Self {
        self.raw([2]).text(Some(topic)).raw([2]).int(0)
    }

    /// Ends this many structures, each with no tagged fields.
    fn end(self, structures: usize) -> Self {
        self.raw(vec![0; structures])
    }
}

pub struct RawClient {
    addresses: Vec<String>,
    /// All requests are about partition 0 of this topic, which broker 1 leads. The group has the same name.
    pub topic: String,
    pub transactional_id: Option<String>,
    pub protocol: Protocol,
    pub timeout_ms: i32,
}

impl RawClient {
    pub fn new(kafka: &dyn Brokers, protocol: Protocol) -> Self {
        let topic = kafka.topic(1);
        let addresses = kafka.bootstrap().split(',').map(str::to_owned).collect();
        Self { addresses, transactional_id: Some(topic.clone()), topic, protocol, timeout_ms: 600_000 }
    }

    /// Whether the brokers offer version 5 of EndTxn, as Kafka does from 4.0.
    pub fn has_second_protocol(&self) -> bool {
        let mut reply = self.exchange(1, 18, 0, &Fields::default());
        reply.advance(2 + 4);
        reply.chunks(6).any(|api| api[..2] == [0, 26] && api[5] >= 5)
    }

    pub fn init(&self, current: Identity) -> Result<Identity, i16> {
        let body = self.with_id().int(self.timeout_ms).identity(current).end(1);
        let broker = || self.transactional_id.as_ref().map_or(1, |_| self.coordinator(1));
        let mut reply = self.call(broker, 22, 4, &body, 4)?;
        Ok(Identity { id: reply.get_i64(), epoch: reply.get_i16() })
    }

    /// Sends a batch of one record, and returns its offset.
    pub fn produce(&self, identity: Identity, sequence: i32, value: &str) -> Result<i64, i16> {
        let batch = Batch::of([value]);
        let mut batch = if self.transactional_id.is_some() { batch.in_transaction(identity.id) } else { batch }.bytes();
        batch[43..57].copy_from_slice(&Fields::default().identity(identity).int(sequence).0);
        let crc = crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, &batch[21..]) as u32;
        batch[17..21].copy_from_slice(&crc.to_be_bytes());
        let all_replicas = (-1_i16).to_be_bytes();
        let body = self.with_id().raw(all_replicas).int(30_000).partition_of(&self.topic).bytes(&batch).end(3);
        Ok(self.call(|| 1, 0, self.version(9, 12), &body, self.partition_head())?.get_i64())
    }

    pub fn add_partition(&self, identity: Identity) -> Result<(), i16> {
        let body = self.with_id().identity(identity).partition_of(&self.topic).end(2);
        self.call(|| self.coordinator(1), 24, 3, &body, 4 + self.partition_head()).map(drop)
    }

    pub fn add_group(&self, identity: Identity) -> Result<(), i16> {
        let body = self.with_id().identity(identity).text(Some(&self.topic)).end(1);
        self.call(|| self.coordinator(1), 25, 3, &body, 4).map(drop)
    }

    /// Sends TxnOffsetCommit for a member and its generation.
    pub fn commit_offset(&self, identity: Identity, member: (&str, i32), offset: i64) -> Result<(), i16> {
        let head =
            self.with_id().text(Some(&self.topic)).identity(identity).int(member.1).text(Some(member.0)).text(None);
        let body = head.partition_of(&self.topic).raw(offset.to_be_bytes()).int(-1).text(None).end(3);
        self.call(|| self.coordinator(0), 28, self.version(3, 5), &body, 4 + self.partition_head()).map(drop)
    }

    /// Sends EndTxn, and returns the identity for the next transaction.
    pub fn end(&self, identity: Identity, commits: bool) -> Result<Identity, i16> {
        let body = self.with_id().identity(identity).raw([commits.into()]).end(1);
        let mut reply = self.call(|| self.coordinator(1), 26, self.version(3, 5), &body, 4)?;
        Ok(match self.protocol {
            Protocol::V1 => identity,
            Protocol::V2 => Identity { id: reply.get_i64(), epoch: reply.get_i16() },
        })
    }

    /// Asks for the group's offset, which is -1 if it has none. The group's coordinator must be ready.
    pub fn fetch_offset(&self, require_stable: bool) -> Result<i64, i16> {
        let body = Fields::default().text(Some(&self.topic)).partition_of(&self.topic).end(1);
        let mut reply = self.exchange(self.coordinator(0), 9, 7, &body.raw([require_stable.into()]).end(1));
        reply.advance(4 + self.partition_head());
        let offset = reply.get_i64();
        reply.advance(4);
        let metadata_bytes = usize::from(reply.get_u8().saturating_sub(1));
        reply.advance(metadata_bytes);
        let code = reply.get_i16();
        if code == 0 { Ok(offset) } else { Err(code) }
    }

    fn version(&self, first_protocol: i16, second_protocol: i16) -> i16 {
        if self.protocol == Protocol::V1 { first_protocol } else { second_protocol }
    }

    fn with_id(&self) -> Fields {
        Fields::default().text(self.transactional_id.as_deref())
    }

    /// The bytes with which a reply names the one partition.
    fn partition_head(&self) -> usize {
        Fields::default().partition_of(&self.topic).0.len()
    }

    /// The key type is 0 for the group and 1 for the transactional id.
    fn coordinator(&self, key_type: u8) -> i32 {
        let body = Fields::default().text(Some(&self.topic)).raw([key_type]).end(1);
        let mut reply = self.call(|| 1, 10, 3, &body, 4).unwrap();
        let message_bytes = usize::from(reply.get_u8().saturating_sub(1));
        reply.advance(message_bytes);
        reply.get_i32()
    }

    /// Repeats a request until the error code at `code_at` is not a passing one, and returns what follows that code.
    fn call(
        &self,
        broker: impl Fn() -> i32,
        key: i16,
        version: i16,
        body: &Fields,
        code_at: usize,
    ) -> Result<Bytes, i16> {
        let mut reply = Bytes::new();
        wait_until("the broker gives a lasting answer", || {
            reply = self.exchange(broker(), key, version, body).slice(code_at..);
            !PASSING_ERRORS.contains(&reply.clone().get_i16())
        });
        let code = reply.get_i16();
        if code == 0 { Ok(reply) } else { Err(code) }
    }

    fn exchange(&self, broker: i32, key: i16, version: i16, body: &Fields) -> Bytes {
        // The headers of version 0, which is used for ApiVersions alone, have no tagged fields.
        let tags = usize::from(version > 0);
        let no_client_id = (-1_i16).to_be_bytes();
        let header = Fields::default().raw(key.to_be_bytes()).raw(version.to_be_bytes()).int(1).raw(no_client_id);
        let request = header.end(tags).raw(&body.0).0;
        let mut socket = TcpStream::connect(&self.addresses[broker as usize - 1]).unwrap();
        socket.set_read_timeout(Some(*PATIENCE)).unwrap();
        socket.write_all(&Fields::default().int(request.len() as i32).raw(request).0).unwrap();
        let mut size = [0; 4];
        socket.read_exact(&mut size).unwrap();
        let mut reply = vec![0; u32::from_be_bytes(size) as usize];
        socket.read_exact(&mut reply).unwrap();
        Bytes::from(reply).slice(4 + tags..)
    }
}
