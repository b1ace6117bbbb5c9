//! Writes records that have failed for good to `run.dead.letter.topic`.

use std::sync::Arc;

use crate::config::Settings;
use crate::error::{Error, ErrorKind, with_causes};
use crate::limits::DEAD_LETTER_ERROR_BYTES;
use crate::net::Connector;
use crate::produce::{Done, Message, Options, Producer};
use crate::record::Record;
use crate::worker::DeadLetterWriter;

pub(super) fn start(settings: &Settings, connector: &Connector) -> Result<Option<DeadLetterWriter>, Error> {
    let Some(topic) = settings.run.dead_letter_topic.clone() else { return Ok(None) };
    let producer = Producer::start(connector.clone(), &settings.net, topic, Options::default())?;
    Ok(Some(Arc::new(move |record, cause, on_stored| {
        let error = with_causes(&**cause);
        let message = letter(record, &error);
        let partition = record.partition().name().clone();
        let offset = record.offset();
        let done: Done = Box::new(move |outcome| match outcome {
            Ok(()) => {
                tracing::warn!("{partition} at offset {offset}: sent to the dead-letter topic: {error}");
                on_stored(Ok(()));
            }
            Err(refusal) => {
                let why = format!("the handler failed ({error}), and the dead letter was not stored");
                let error = Error::new(ErrorKind::Handler, why).caused_by(refusal);
                on_stored(Err(error.in_partition(&partition).at_offset(offset)));
            }
        });
        producer.try_send(message, Some(done)).is_ok()
    })))
}

/// The record unchanged, with its origin and its error after its own headers. The timestamp is that of the failure,
/// so that the topic's retention counts from then.
fn letter(record: Record<'_>, error: &str) -> Message {
    let error = error[..error.floor_char_boundary(DEAD_LETTER_ERROR_BYTES)].to_owned();
    let origin = [
        ("pinlane.topic", Some(record.partition().topic().to_owned())),
        ("pinlane.partition", Some(record.partition().index().to_string())),
        ("pinlane.offset", Some(record.offset().to_string())),
        ("pinlane.timestamp", record.timestamp_ms().map(|time| time.to_string())),
        ("pinlane.error", Some(error)),
    ];
    let own = record.headers().map(|(name, value)| (name.to_vec(), value.map(<[u8]>::to_vec)));
    let added = origin.into_iter().map(|(name, value)| (name.into(), value.map(String::into_bytes)));
    let key = record.key().map(<[u8]>::to_vec);
    let value = record.value().map(<[u8]>::to_vec);
    Message { key, value, headers: own.chain(added).collect(), ..Message::default() }
}
