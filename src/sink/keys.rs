//! `sink.type`, which chooses a sink, and the rule that a sink's keys need that sink.

use super::exec::keys::{self as exec, ExecSettings};
use super::file::keys::{self as file, FileSettings};
use super::format::keys as format;
use super::http::keys as http;
use super::kafka::keys::{self as kafka, KafkaSettings};
use super::postgres::keys as postgres;
use super::remote::keys as remote;
use super::stdout::keys::{self as stdout, SinkFormat};
use crate::config::declare::{AnyKey, EXACTLY_ONCE, Extension, KeyReader, Millis, OneOf, keys};

/// Every key of every sink, for `Config::extended`.
pub(crate) const SINK_KEYS: Extension = Extension {
    sections: &[
        KEYS,
        format::KEYS,
        stdout::KEYS,
        file::KEYS,
        exec::KEYS,
        remote::KEYS,
        postgres::KEYS,
        http::KEYS,
        kafka::KEYS,
    ],
    check: |reader| {
        SinkSettings::read(reader);
        format::check(reader);
    },
};

keys! {
    KEYS = "Sinks";
    TYPE: OneOf<SinkType> = "sink.type",
        OneOf(&[
            (&["stdout"], SinkType::Stdout),
            (&["discard"], SinkType::Discard),
            (&["file"], SinkType::File),
            (&["exec"], SinkType::Exec),
            (&["postgres", "postgresql"], SinkType::Postgres),
            (&["http"], SinkType::Http),
            (&["kafka"], SinkType::Kafka),
        ]),
        Is("stdout"), Value, "The handler that `pinlane run` uses.";
    TIMEOUT: Millis = "sink.timeout.ms", Millis(1), Is("30000"), Value,
        "How long the child of `exec`, or the server of `postgres` or `http`, has to answer.";
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SinkType {
    Stdout,
    Discard,
    File,
    Exec,
    Postgres,
    Http,
    Kafka,
}

/// A sink that has keys. Some keys serve several sinks.
struct KeyOwner {
    sink: SinkType,
    /// Where the sink needs a Cargo feature, that has the same name.
    name: &'static str,
    is_built: bool,
    keys: &'static [&'static [&'static AnyKey]],
    required: &'static [&'static AnyKey],
}

const KEY_OWNERS: &[KeyOwner] = &[
    KeyOwner { sink: SinkType::Stdout, name: "stdout", is_built: true, keys: &[stdout::KEYS.keys], required: &[] },
    KeyOwner { sink: SinkType::File, name: "file", is_built: true, keys: &[file::KEYS.keys], required: &[file::PATH] },
    KeyOwner {
        sink: SinkType::Exec,
        name: "exec",
        is_built: true,
        keys: &[exec::KEYS.keys, &[TIMEOUT]],
        required: &[exec::COMMAND],
    },
    KeyOwner {
        sink: SinkType::Postgres,
        name: "postgres",
        is_built: cfg!(feature = "postgres"),
        keys: &[remote::KEYS.keys, postgres::KEYS.keys, &[TIMEOUT]],
        required: &[remote::URL, postgres::TABLE],
    },
    KeyOwner {
        sink: SinkType::Http,
        name: "http",
        is_built: cfg!(feature = "http"),
        keys: &[remote::KEYS.keys, http::KEYS.keys, &[TIMEOUT]],
        required: &[remote::URL],
    },
    KeyOwner {
        sink: SinkType::Kafka,
        name: "kafka",
        is_built: true,
        keys: &[kafka::KEYS.keys],
        required: &[kafka::TOPIC],
    },
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SinkSettings {
    Stdout(SinkFormat),
    Discard,
    File(FileSettings),
    Exec(ExecSettings),
    Kafka(KafkaSettings),
    #[cfg(feature = "postgres")]
    Postgres(postgres::PostgresSettings),
    #[cfg(feature = "http")]
    Http(http::HttpSettings),
}

impl SinkSettings {
    pub(crate) fn read(reader: &mut KeyReader<'_>) -> Self {
        let stated = reader.optional(TYPE);
        let chosen = stated.unwrap_or(SinkType::Stdout);
        let is_misspelled = stated.is_none() && reader.is_set(TYPE);
        if !is_misspelled {
            if let Some(owner) = KEY_OWNERS.iter().find(|owner| owner.sink == chosen) {
                owner.check_needs(reader);
            }
            check_keys_of_other_sinks(reader, chosen, stated.is_some());
        }
        // The keys of every sink are read, so that a bad value is reported whichever sink is chosen.
        let timeout = reader.value(TIMEOUT);
        let stdout = stdout::read(reader);
        let file = file::read(reader);
        let exec = exec::read(reader, timeout);
        let remote = remote::read(reader, timeout);
        #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
        let postgres = postgres::read(reader, remote.clone());
        #[cfg_attr(not(feature = "http"), expect(unused_variables))]
        let http = http::read(reader, remote);
        let kafka = kafka::read(reader);
        check_exactly_once(reader, chosen, &kafka, &exec);
        match chosen {
            SinkType::Stdout => Self::Stdout(stdout),
            SinkType::Discard => Self::Discard,
            SinkType::File => Self::File(file),
            SinkType::Exec => Self::Exec(exec),
            SinkType::Kafka => Self::Kafka(kafka),
            #[cfg(feature = "postgres")]
            SinkType::Postgres => Self::Postgres(postgres),
            #[cfg(feature = "http")]
            SinkType::Http => Self::Http(http),
            // A sink that this build lacks has been refused above, so the value is never used.
            #[cfg(not(all(feature = "http", feature = "postgres")))]
            _ => Self::Discard,
        }
    }

    /// Says what may surprise the user about this sink, given whether a group shares the partitions out.
    pub(crate) fn warning(&self, joins_a_group: bool) -> Option<&'static str> {
        (joins_a_group && matches!(self, Self::File(_))).then_some(file::GROUP_WARNING)
    }
}

impl KeyOwner {
    fn owns(&self, key: &AnyKey) -> bool {
        self.keys.iter().copied().flatten().any(|own| own.name == key.name)
    }

    fn check_needs(&self, reader: &mut KeyReader<'_>) {
        let name = self.name;
        if !self.is_built {
            reader
                .refuse(TYPE, format!("this build lacks the Cargo feature `{name}`; install with `--features {name}`"));
        }
        for key in self.required {
            if !reader.is_set(key) {
                reader.refuse(TYPE, format!("`{name}` needs `{}`", key.name));
            }
        }
    }
}

fn check_keys_of_other_sinks(reader: &mut KeyReader<'_>, chosen: SinkType, is_stated: bool) {
    for &key in SINK_KEYS.sections.iter().flat_map(|section| section.keys) {
        let owners: Vec<_> = KEY_OWNERS.iter().filter(|owner| owner.owns(key)).collect();
        if owners.is_empty() || owners.iter().any(|owner| owner.sink == chosen) {
            continue;
        }
        let names: Vec<_> = owners.iter().map(|owner| owner.name).collect();
        let names = names.join("` or `");
        if is_stated {
            reader.unused(key, &format!("`sink.type` is not `{names}`"));
        } else if reader.is_set(key) {
            // Records meant for a file or a program would be printed instead, and committed.
            reader.refuse(key, format!("needs `sink.type={names}`"));
        }
    }
}

/// A transaction of Kafka cannot cover what these sinks write.
fn check_exactly_once(reader: &mut KeyReader<'_>, chosen: SinkType, kafka: &KafkaSettings, exec: &ExecSettings) {
    let why = match chosen {
        SinkType::Postgres => "the `postgres` sink is exactly once by itself",
        SinkType::Http => "a request cannot be taken back; the server can use its Idempotency-Key",
        SinkType::Kafka if kafka.names_a_cluster() => "a transaction cannot reach another cluster",
        SinkType::Exec if exec.rejects_in_flush => "the rejections of `sink.answers=flush` would miss the transaction",
        _ => return,
    };
    if reader.value(EXACTLY_ONCE) {
        reader.conflict(EXACTLY_ONCE, TYPE, why);
    }
}
