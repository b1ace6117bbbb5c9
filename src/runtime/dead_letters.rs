//! Writes records that have failed for good to `run.dead.letter.topic`.

use std::sync::Arc;

use crate::config::{ProducerSettings, Settings};
use crate::error::{Error, ErrorKind, with_causes};
use crate::limits::DEAD_LETTER_REQUEST_TIMEOUTS;
use crate::net::Connector;
use crate::produce::{Producer, with_dead_letter};
use crate::worker::DeadLetterWriter;

pub(super) fn start(settings: &Settings, connector: &Connector) -> Result<Option<DeadLetterWriter>, Error> {
    // In a transaction, dead letters are part of the worker's own output.
    let topic = settings.run.dead_letter_topic.clone().filter(|_| settings.transactions.is_none());
    let Some(topic) = topic else { return Ok(None) };
    // The producer's keys are left out on purpose: a file shared with another client must not put dead letters at risk.
    let delivery_timeout = settings.net.request_timeout * DEAD_LETTER_REQUEST_TIMEOUTS;
    let own_settings = ProducerSettings { delivery_timeout, ..ProducerSettings::default() };
    let producer = Producer::start(connector.clone(), &settings.net, own_settings)?;
    Ok(Some(Arc::new(move |record, cause, on_stored| {
        let error = with_causes(&**cause);
        let sent = with_dead_letter(&topic, record, &error, |letter| producer.try_send(letter));
        let partition = record.partition().name().clone();
        let offset = record.offset();
        let report = move |outcome: Result<(i32, i64), Error>| match outcome {
            Ok(_) => {
                tracing::warn!("{partition} at offset {offset}: sent to the dead-letter topic: {error}");
                on_stored(Ok(()));
            }
            Err(refusal) => {
                let why = format!("the handler failed ({error}), and the dead letter was not stored");
                let error = Error::new(ErrorKind::Handler, why).caused_by(refusal);
                on_stored(Err(error.in_partition(&partition).at_offset(offset)));
            }
        };
        match sent {
            Ok(Some(delivery)) => delivery.then(report),
            Ok(None) => return false,
            Err(refusal) => report(Err(refusal)),
        }
        true
    })))
}
