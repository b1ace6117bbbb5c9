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
        "keys and values are bytes, unless `format.key`, `format.value` or a `RegistryDecoder` decodes them"),
    (&["acks", "request.required.acks", "retries", "message.send.max.retries", "batch.num.messages", "compression.*",
        "enable.idempotence", "max.block.ms", "max.request.size", "message.max.bytes", "max.in.flight",
        "max.in.flight.requests.per.connection", "metadata.max.idle.ms", "partitioner.*", "queue.buffering.*"],
        "pinlane always writes idempotently, waits for all in-sync replicas, and sizes its own requests"),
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
    (&["sasl.oauthbearer.jwks.*", "sasl.oauthbearer.expected.*", "sasl.oauthbearer.allow.unverified.*",
        "sasl.oauthbearer.clock.skew.seconds", "sasl.oauthbearer.scope.claim.name", "sasl.oauthbearer.sub.claim.name"],
        "brokers check tokens, and pinlane only passes them on"),
    (&["enable.sasl.oauthbearer.unsecure.jwt"], "pinlane makes no unsigned tokens; see `sasl.oauthbearer.token.file`"),
    (&["ssl.ca.certificate.stores"], "the system's CAs are trusted unless `ssl.ca.location` is set"),
    (&["share.*", "group.protocol.type"], "pinlane joins consumer groups, and no other kind"),
    (&["internal.throw.on.fetch.stable.offset.unsupported"], "pinlane asks for stable offsets wherever a broker has them"),
    (&["offset.store.path", "offset.store.sync.interval.ms"], "offsets are committed to Kafka, and not to files"),
    (&["bootstrap.resolve.timeout.ms", "topic.metadata.propagation.max.ms", "topic.metadata.refresh.fast.cnt",
        "topic.metadata.refresh.sparse"],
        "pinlane keeps asking for the brokers and topics that it needs, and says what it waits for"),
    (&["reconnect.backoff.jitter.ms", "socket.blocking.max.ms"], "librdkafka no longer uses it either"),
    (&["buffer.memory.allocation.strategy", "message.copy.max.bytes", "sticky.partitioning.linger.ms", "queuing.strategy",
        "delivery.report.only.error", "produce.offset.report"],
        "it tunes the inside of another client's producer"),
    (&["*_cb", "opaque", "default_topic_conf", "interceptors", "msg_order_cmp", "enabled_events", "builtin.features",
        "consume.callback.max.messages", "enable.random.seed", "internal.termination.signal", "log.queue",
        "log.thread.name"],
        "it belongs to librdkafka's programming interface"),
];

/// Keys that ask for a protection that pinlane lacks, and why they are refused. To ignore one would be to pretend.
#[rustfmt::skip]
pub(super) const REFUSED: &[(&[&str], &str)] = &[
    (&["ssl.crl.location"], "pinlane checks no revocation lists"),
    (&["ssl.engine.factory.class", "ssl.engine.id", "ssl.engine.location", "ssl.providers", "ssl_engine_callback_data"],
        "pinlane's TLS is rustls with ring, and it loads no other engine or provider"),
    (&["ssl.certificate.verify_cb", "ssl_ca", "ssl_certificate", "ssl_key"],
        "pinlane takes certificates from files or PEM text, and checks them itself"),
    (&["enable.gapless.guarantee"], "pinlane does not stop a producer at its first failed batch"),
    (&["transaction.two.phase.commit.enable"], "pinlane has no two-phase commit"),
];

/// Returns why a key is refused, if it is one of [`REFUSED`].
pub(super) fn refusal(key: &str) -> Option<&'static str> {
    REFUSED.iter().find(|(names, _)| names.contains(&key)).map(|&(_, why)| why)
}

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
