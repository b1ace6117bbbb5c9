//! The keys of the `kafka` sink.

use std::path::PathBuf;

use crate::config::declare::{FilePath, Flag, KeyReader, Parsed, Value, keys, topic_name};

keys! {
    KEYS = "The `kafka` sink";
    TOPIC: Parsed<String> = "sink.topic", Parsed("a topic", topic), Unset, Value, "The topic to write to. Required.";
    KEEP_PARTITION: Flag = "sink.keep.partition", Flag, Is("false"), Value,
        "Writes each record to the partition of the same number. Otherwise its key chooses.";
    SERVERS: Parsed<String> = "sink.bootstrap.servers", Parsed("a list of `HOST:PORT`", servers), Unset, Value,
        "The brokers of [another cluster](sinks.md#another-cluster). Unset, the topic is in the cluster that is read.";
    CLIENT_FILE: FilePath = "sink.client.file", FilePath, Unset, Value,
        "A configuration file for another cluster, with its brokers, its security and the producer's keys.";
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KafkaSettings {
    pub topic: String,
    pub keeps_partition: bool,
    pub servers: Option<String>,
    pub client_file: Option<PathBuf>,
}

impl KafkaSettings {
    pub(crate) fn names_a_cluster(&self) -> bool {
        self.servers.is_some() || self.client_file.is_some()
    }
}

pub(crate) fn read(reader: &mut KeyReader<'_>) -> KafkaSettings {
    KafkaSettings {
        topic: reader.optional(TOPIC).unwrap_or_default(),
        keeps_partition: reader.value(KEEP_PARTITION),
        servers: reader.optional(SERVERS),
        client_file: reader.optional(CLIENT_FILE),
    }
}

fn topic(value: &Value) -> Result<String, String> {
    Ok(topic_name(value.single()?)?.to_string())
}

fn servers(value: &Value) -> Result<String, String> {
    Ok(value.list().join(","))
}
