//! The keys for reaching brokers: addresses, timeouts and socket sizes.

use std::time::Duration;

use super::address::{self, Server};
use super::backoff::{self, Backoff};
use super::security::{self, PROTOCOLS, SECURITY_PROTOCOL, Security, TokenProvider};
use super::source::AUTO_CREATE;
use crate::config::key::keys;
use crate::config::kinds::{INT32, Millis, Name, Or, Parsed, Size};
use crate::config::reader::KeyReader;
use crate::ids::Address;
use crate::limits::METADATA_INTERVAL;

keys! {
    CONNECTION_KEYS = "Connections";
    BOOTSTRAP: Parsed<Vec<Server>> = "bootstrap.servers" | "metadata.broker.list",
        Parsed("a list of `host:port`", address::servers), Unset, Value,
        "The brokers to ask first. Required. The port defaults to 9092.";
    CLIENT_ID: Name = "client.id", Name, Is("pinlane"), Value, "This client's name in brokers' logs and quotas.";
    RACK: Name = "client.rack", Name, Unset, Value, "Fetch from a replica in this rack where the broker allows it.";
    REQUEST_TIMEOUT: Millis = "request.timeout.ms" | "socket.timeout.ms", Millis(1), Is("30000"), Value,
        "How long a broker has to answer.";
    SETUP_TIMEOUT: Millis = "socket.connection.setup.timeout.ms", Millis(1), Is("10000"), Value,
        "How long a connection has from the name lookup to the end of authentication.";
    RETRY_BACKOFF: Millis = "retry.backoff.ms", Millis(1), Is("100"), Value,
        "The wait before a failed request is repeated. It doubles with each failure.";
    RETRY_BACKOFF_MAX: Millis = "retry.backoff.max.ms", Millis(1), Is("1000"), Value, "Where that doubling ends.";
    RECONNECT_BACKOFF: Millis = "reconnect.backoff.ms", Millis(1), Is("50"), Value,
        "The wait before a lost connection is opened again. It doubles with each failure.";
    RECONNECT_BACKOFF_MAX: Millis = "reconnect.backoff.max.ms", Millis(1), Is("1000"), Value,
        "Where that doubling ends.";
    METADATA_MAX_AGE: Millis = "metadata.max.age.ms" | "topic.metadata.refresh.interval.ms", Millis(1),
        Is("300000"), Value,
        "The longest that new topics and partitions go unnoticed. Unless it is set, the topics being read are also \
         checked for new partitions every 5 s.";
    RECEIVE_BUFFER: Or<Size> = "receive.buffer.bytes" | "socket.receive.buffer.bytes",
        Or(&["-1", "0"], Size(1, INT32 as u64)), Is("-1"), Value,
        "A socket's receive buffer. A fixed size turns the kernel's tuning off.";
    SEND_BUFFER: Or<Size> = "send.buffer.bytes" | "socket.send.buffer.bytes",
        Or(&["-1", "0"], Size(1, INT32 as u64)), Is("-1"), Value, "A socket's send buffer, likewise.";
}

#[derive(Clone, Debug)]
pub(crate) struct NetSettings {
    pub bootstrap: Vec<Address>,
    pub client_id: String,
    pub request_timeout: Duration,
    /// `socket.connection.setup.timeout.ms`: from the name lookup to the end of authentication.
    pub setup_timeout: Duration,
    pub retry_backoff: Backoff,
    pub reconnect_backoff: Backoff,
    pub metadata_max_age: Duration,
    /// How often the metadata of the topics in use is refreshed.
    pub metadata_interval: Duration,
    /// `None` leaves the size to the kernel.
    pub receive_buffer: Option<usize>,
    pub send_buffer: Option<usize>,
    pub auto_create_topics: bool,
    pub security: Security,
}

pub(super) fn read(reader: &mut KeyReader<'_>, provider: Option<&TokenProvider>) -> NetSettings {
    let metadata_max_age = reader.value(METADATA_MAX_AGE);
    let bootstrap = bootstrap(reader);
    NetSettings {
        client_id: reader.value(CLIENT_ID),
        request_timeout: reader.value(REQUEST_TIMEOUT),
        setup_timeout: reader.value(SETUP_TIMEOUT),
        retry_backoff: backoff::read(reader, RETRY_BACKOFF, RETRY_BACKOFF_MAX),
        reconnect_backoff: backoff::read(reader, RECONNECT_BACKOFF, RECONNECT_BACKOFF_MAX),
        metadata_max_age,
        metadata_interval: if reader.is_set(METADATA_MAX_AGE) { metadata_max_age } else { METADATA_INTERVAL },
        receive_buffer: reader.value(RECEIVE_BUFFER),
        send_buffer: reader.value(SEND_BUFFER),
        auto_create_topics: reader.value(AUTO_CREATE),
        security: security::read(reader, provider, bootstrap.first()),
        bootstrap,
    }
}

fn bootstrap(reader: &mut KeyReader<'_>) -> Vec<Address> {
    if !reader.is_set(BOOTSTRAP) {
        reader.refuse(BOOTSTRAP, "is required: the `host:port` of at least one broker");
    }
    let servers = reader.optional(BOOTSTRAP).unwrap_or_default();
    let is_secure = |name: &&str| PROTOCOLS.find(name).is_ok_and(|protocol| protocol.tls || protocol.sasl);
    let secure = servers.iter().filter_map(|server| server.listener.as_deref()).find(is_secure);
    if let Some(name) = secure.filter(|_| !reader.is_set(SECURITY_PROTOCOL)) {
        reader.refuse(BOOTSTRAP, format!("`{name}://` only names a listener; set `security.protocol={name}` too"));
    }
    servers.into_iter().map(|server| server.address).collect()
}
