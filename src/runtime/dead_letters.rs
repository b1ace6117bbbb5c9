//! Writes records that have failed for good to `run.dead.letter.topic`.

use std::sync::Arc;

use crate::config::{ProducerSettings, Settings};
use crate::error::{Error, ErrorKind, with_causes};
use crate::limits::{DEAD_LETTER_ERROR_BYTES, DELIVERY_TIMEOUTS};
use crate::net::Connector;
use crate::produce::{Message, Producer};
use crate::record::Record;
use crate::worker::DeadLetterWriter;

pub(super) fn start(settings: &Settings, connector: &Connector) -> Result<Option<DeadLetterWriter>, Error> {
    let Some(topic) = settings.run.dead_letter_topic.clone() else { return Ok(None) };
    // The producer's keys are left out on purpose: a file shared with another client must not put dead letters at risk.
    let delivery_timeout = settings.net.request_timeout * DELIVERY_TIMEOUTS;
    let own_settings = ProducerSettings { delivery_timeout, ..ProducerSettings::default() };
    let producer = Producer::start(connector.clone(), &settings.net, own_settings)?;
    Ok(Some(Arc::new(move |record, cause, on_stored| {
        let error = with_causes(&**cause);
        let origin = origin_headers(record, &error);
        // The timestamp is that of the failure, so that the topic's retention counts from then.
        let mut letter = Message::copy(&topic, &record).without_timestamp();
        for (name, value) in &origin {
            letter = letter.nullable_header(name, value.as_deref().map(str::as_bytes));
        }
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
        match producer.try_send(&letter) {
            Ok(Some(delivery)) => delivery.then(report),
            Ok(None) => return false,
            Err(refusal) => report(Err(refusal)),
        }
        true
    })))
}

/// These follow the record's own headers.
fn origin_headers(record: Record<'_>, error: &str) -> [(&'static str, Option<String>); 5] {
    [
        ("pinlane.topic", Some(record.partition().topic().to_owned())),
        ("pinlane.partition", Some(record.partition().index().to_string())),
        ("pinlane.offset", Some(record.offset().to_string())),
        ("pinlane.timestamp", record.timestamp_ms().map(|time| time.to_string())),
        ("pinlane.error", Some(error[..error.floor_char_boundary(DEAD_LETTER_ERROR_BYTES)].to_owned())),
    ]
}
