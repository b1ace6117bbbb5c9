//! Other clients' keys that mean nothing here. They are accepted, so that a file can be shared with those clients.

/// Names, with `*` for any text at one end, and why they have no effect.
#[rustfmt::skip]
pub(super) const GROUPS: &[(&[&str], &str)] = &[
    (&["enable.auto.commit", "auto.commit.enable", "enable.auto.offset.store", "offset.store.method"],
        "pinlane commits what the handler has finished; `run.commit=false` turns that off"),
    (&["auto.commit.interval.ms"], "a commit follows each flush; see `run.flush.ms`"),
    (&["max.poll.records"], "records are handed over one at a time; `run.memory` bounds what is fetched ahead"),
    (&["queued.min.messages", "queued.max.messages.kbytes", "receive.message.max.bytes", "fetch.queue.backoff.ms"],
        "`run.memory` bounds what is fetched ahead"),
    (&["enable.partition.eof"], "`run.until=end` stops at the end of the log"),
    (&["exclude.internal.topics"], "`run.pattern` never matches an internal topic; name it in `run.topics`"),
    (&["*.serializer", "*.deserializer", "*.serde", "schema.registry.*", "basic.auth.*", "bearer.auth.*",
        "specific.avro.reader", "auto.register.schemas", "use.latest.version"],
        "keys and values reach the handler as bytes; decode them there"),
    (&["acks", "request.required.acks", "retries", "message.send.max.retries", "batch.num.messages", "compression.*",
        "enable.idempotence", "max.block.ms", "max.request.size", "message.max.bytes", "max.in.flight",
        "max.in.flight.requests.per.connection", "metadata.max.idle.ms", "partitioner.*", "queue.buffering.*",
        "transactional.id", "transaction.timeout.ms"],
        "it is a producer's setting"),
    (&["client.dns.lookup", "broker.address.family", "broker.address.ttl"],
        "every address of a host is tried, and looked up anew for each connection"),
    (&["default.api.timeout.ms", "socket.connection.setup.timeout.max.ms", "fetch.error.backoff.ms",
        "coordinator.query.interval.ms", "topic.metadata.refresh.fast.interval.ms"],
        "see `request.timeout.ms`, `socket.connection.setup.timeout.ms` and `retry.backoff.ms`"),
    (&["connections.max.idle.ms", "socket.keepalive.enable", "socket.nagle.disable", "socket.max.fails",
        "metadata.recovery.*", "metadata.cluster.check.enable"],
        "pinlane opens and closes its connections as it needs them"),
    (&["api.version.*", "broker.version.fallback"], "versions are agreed with each broker"),
    (&["metric.reporters", "metrics.*", "enable.metrics.push", "auto.include.jmx.reporter", "statistics.interval.ms"],
        "`admin.listen` serves metrics"),
    (&["debug", "log_level", "log.connection.close"], "see `log.level`"),
    (&["interceptor.classes", "plugin.library.paths", "security.providers"], "pinlane loads no plug-ins"),
    (&["config.providers", "config.providers.*"], "`${env:NAME}` and `${file:PATH}` work without it"),
    (&["ssl.protocol", "ssl.enabled.protocols", "ssl.cipher.suites", "ssl.curves.list", "ssl.sigalgs.list",
        "ssl.provider", "ssl.keymanager.algorithm", "ssl.trustmanager.algorithm", "ssl.secure.random.implementation"],
        "TLS 1.2 and 1.3 are offered, with the cipher suites of rustls"),
    (&["ssl.truststore.type", "ssl.keystore.type"], "a store's format is told from its contents"),
    (&["sasl.kerberos.*"], "the Kerberos library gets tickets from the keytab as it needs them, without kinit"),
    (&["sasl.login.*"], "a token is replaced after 80% of its life, within `socket.connection.setup.timeout.ms`"),
    (&["sasl.oauthbearer.method"], "tokens come from `sasl.oauthbearer.token.endpoint.url` whenever that is set"),
    (&["sasl.oauthbearer.client.*", "sasl.oauthbearer.jwt.*"], "pinlane loads no Java classes, and brokers check tokens"),
];

pub(super) fn reason(key: &str) -> Option<&'static str> {
    let matches = |name: &&str| match (name.strip_prefix('*'), name.strip_suffix('*')) {
        (Some(tail), _) => key.ends_with(tail),
        (_, Some(head)) => key.starts_with(head),
        _ => key == *name,
    };
    GROUPS.iter().find(|(names, _)| names.iter().any(matches)).map(|&(_, why)| why)
}

/// The names that have no `*`.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    GROUPS.iter().flat_map(|(names, _)| names.iter().copied()).filter(|name| !name.contains('*'))
}
