//! The messages that a record becomes.

use std::borrow::Cow;

use super::keys::KafkaSettings;
use crate::sink::format::object::{HeaderBytes, RecordObject, field_bytes, header_bytes, timestamp_ms};
use crate::sink::line::LineEncoder;
use crate::{Failure, Message, Record};

/// Gives `send` each message of the record. If one result of the jq program is no message, none is sent.
pub(super) fn for_each_message(
    record: &Record<'_>,
    encoder: &mut LineEncoder,
    settings: &KafkaSettings,
    mut send: impl FnMut(Message<'_>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    encoder.prepare(record)?;
    let mut place_and_send = |message: Message<'_>| {
        send(if settings.keeps_partition { message.partition(record.partition().index()) } else { message })
    };
    if !encoder.has_jq() {
        let mut message = Message::copy(&settings.topic, record);
        if let Some(key) = encoder.key(record) {
            message = message.key(key);
        }
        if let Some(value) = encoder.value(record) {
            message = message.value(value);
        }
        return place_and_send(message);
    }
    let results: Result<Vec<_>, _> = encoder.outputs(record).map(|json| MessageParts::read(json, record)).collect();
    let results = results.map_err(|why| Failure::reject(format!("a result of sink.jq is no record: {why}")))?;
    results.iter().try_for_each(|parts| place_and_send(parts.message(&settings.topic)))
}

/// One result of the jq program. What it leaves out comes from the record.
struct MessageParts<'a> {
    timestamp_ms: Option<i64>,
    key: Option<Cow<'a, [u8]>>,
    value: Option<Cow<'a, [u8]>>,
    headers: Vec<HeaderBytes<'a>>,
}

impl<'a> MessageParts<'a> {
    fn read(json: &'a [u8], record: &Record<'a>) -> Result<Self, String> {
        let object = RecordObject::of_result(json);
        let own_headers = || record.headers().map(|(name, value)| (name.into(), value.map(Cow::from))).collect();
        Ok(Self {
            timestamp_ms: object.timestamp.map_or(Ok(record.timestamp_ms()), timestamp_ms)?,
            key: object.key.map_or(Ok(record.key().map(Cow::from)), field_bytes)?,
            value: field_bytes(object.value)?,
            headers: object.headers.map_or_else(|| Ok(own_headers()), header_bytes)?,
        })
    }

    fn message<'m>(&'m self, topic: &'m str) -> Message<'m> {
        let mut message = Message::to(topic);
        if let Some(time) = self.timestamp_ms {
            message = message.timestamp_ms(time);
        }
        if let Some(key) = &self.key {
            message = message.key(key);
        }
        if let Some(value) = &self.value {
            message = message.value(value);
        }
        self.headers.iter().fold(message, |message, (name, value)| message.raw_header(name, value.as_deref()))
    }
}
