//! The `kafka` sink: copies records to a topic of the same cluster or of another.

pub(super) mod keys;
mod messages;
mod other_cluster;

use self::keys::KafkaSettings;
use self::messages::MessageMaker;
use self::other_cluster::OtherClusterSink;
use super::Formats;
use crate::{Config, Context, Failure, Handler, Partition, Producer, Record, Worker};

/// What the workers' handlers share.
pub(super) struct KafkaTarget {
    settings: KafkaSettings,
    /// The producer for another cluster, and that cluster's brokers.
    other_cluster: Option<(Producer, String)>,
}

impl KafkaTarget {
    /// Opens no connection. Nothing of the first cluster's settings reaches another, least of all its credentials.
    pub(super) fn new(settings: &KafkaSettings) -> Result<Self, String> {
        if !settings.names_a_cluster() {
            return Ok(Self { settings: settings.clone(), other_cluster: None });
        }
        let mistake = |error| format!("in the settings of the sink's cluster: {error}");
        let mut config = Config::new();
        if let Some(path) = &settings.client_file {
            config = config.load(path).map_err(mistake)?;
        }
        if let Some(servers) = &settings.servers {
            config = config.set("bootstrap.servers", servers);
        }
        let servers = config.get("bootstrap.servers").unwrap_or_default().to_owned();
        let producer = Producer::new(config).map_err(mistake)?;
        Ok(Self { settings: settings.clone(), other_cluster: Some((producer, servers)) })
    }

    pub(super) fn describe(&self) -> String {
        match &self.other_cluster {
            Some((_, servers)) => format!("writes to {} at {servers}", self.settings.topic),
            None => format!("writes to {} in the same cluster", self.settings.topic),
        }
    }

    pub(super) fn handler(&self, formats: &Formats, worker: &Worker) -> Result<Box<dyn Handler>, Failure> {
        let messages = MessageMaker::new(self.settings.clone(), formats);
        Ok(match &self.other_cluster {
            Some((producer, servers)) => {
                let is_same = worker.config().get("bootstrap.servers") == Some(servers);
                Box::new(OtherClusterSink::start(producer.clone(), messages, is_same)?)
            }
            None => Box::new(SameClusterSink { messages }),
        })
    }
}

/// The runtime ties what is sent to the commit, and under `run.exactly.once` puts both in one transaction.
struct SameClusterSink {
    messages: MessageMaker,
}

impl Handler for SameClusterSink {
    fn assigned(&mut self, partitions: &[Partition], _: &mut Context<'_>) -> Result<(), Failure> {
        refuse_loop(partitions, &self.messages.settings.topic)
    }

    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.messages.for_each(&record, |message| cx.send(message))
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

/// This is checked at each assignment, because a pattern can come to match the topic at any time.
fn refuse_loop(partitions: &[Partition], topic: &str) -> Result<(), Failure> {
    if partitions.iter().any(|partition| partition.topic() == topic) {
        return Err(Failure::fatal(format!("{topic} is both read and sink.topic, so it would be copied without end")));
    }
    Ok(())
}
