//! Writes with a producer of its own. Each record's `Ack` holds the commit until the other cluster has stored it.

use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use super::messages::MessageMaker;
use super::refuse_loop;
use crate::{Ack, Context, Delivery, Error, ErrorKind, Failure, Handler, OwnedRecord, Partition, Producer, Record};

/// A record whose messages are on their way.
struct SentRecord {
    /// It is kept in case it has to become a dead letter.
    record: OwnedRecord,
    deliveries: Vec<Delivery>,
    ack: Ack,
}

pub(super) struct OtherClusterSink {
    producer: Producer,
    messages: MessageMaker,
    /// Whether the settings name the very brokers that are read.
    has_same_servers: bool,
    /// `run.deferred.max` and the producer's `buffer.memory` bound this queue.
    sent: Sender<SentRecord>,
}

impl OtherClusterSink {
    pub(super) fn start(producer: Producer, messages: MessageMaker, has_same_servers: bool) -> io::Result<Self> {
        let (sent, receiver) = mpsc::channel();
        thread::Builder::new().name("pl-sink-acks".into()).spawn(move || finish_acks(receiver))?;
        Ok(Self { producer, messages, has_same_servers, sent })
    }
}

impl Handler for OtherClusterSink {
    fn assigned(&mut self, partitions: &[Partition], _: &mut Context<'_>) -> Result<(), Failure> {
        if self.has_same_servers { refuse_loop(partitions, &self.messages.settings.topic) } else { Ok(()) }
    }

    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        let mut deliveries = Vec::new();
        self.messages.for_each(&record, |message| {
            let delivery = self.producer.send(message).map_err(|error| match error.kind() {
                ErrorKind::Usage => Failure::reject(error),
                _ => Failure::fatal(error),
            });
            deliveries.push(delivery?);
            Ok(())
        })?;
        if !deliveries.is_empty() {
            let sent = SentRecord { record: record.detach(), deliveries, ack: cx.defer() };
            self.sent
                .send(sent)
                .map_err(|_| Failure::fatal("the thread that waits for the sink's cluster has ended"))?;
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

fn finish_acks(sent: Receiver<SentRecord>) {
    for SentRecord { record, deliveries, ack } in sent {
        let errors = deliveries.into_iter().filter_map(|delivery| delivery.wait().err());
        // A dead letter must not hide that another of the record's messages was lost.
        match errors.min_by_key(is_about_the_record) {
            None => ack.done(),
            Some(error) if is_about_the_record(&error) => ack.reject(record, error),
            Some(error) => ack.fail(error),
        }
    }
}

fn is_about_the_record(error: &Error) -> bool {
    error.kind() == ErrorKind::Record
}
