//! The messages that a record becomes.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::keys::KafkaSettings;
use crate::sink::Formats;
use crate::sink::format::FieldFormat;
use crate::sink::format::object::{HeaderBytes, RecordObject, field_bytes, header_bytes, timestamp_ms};
use crate::sink::line::LineEncoder;
use crate::{Failure, Message, Record};

pub(super) struct MessageMaker {
    pub settings: KafkaSettings,
    encoder: LineEncoder,
    key_format: FieldFormat,
    value_format: FieldFormat,
}

impl MessageMaker {
    pub(super) fn new(settings: KafkaSettings, formats: &Formats) -> Self {
        Self {
            settings,
            encoder: LineEncoder::new(formats.clone()),
            key_format: formats.key,
            value_format: formats.value,
        }
    }

    /// Gives `send` each message of the record. If one result of the jq program is no message, none is sent.
    pub(super) fn for_each(
        &mut self,
        record: &Record<'_>,
        mut send: impl FnMut(Message<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let Self { settings, encoder, key_format, value_format } = self;
        let formats = (*key_format, *value_format);
        encoder.prepare(record)?;
        let mut place_and_send = |message: Message<'_>| {
            send(if settings.keeps_partition { message.partition(record.partition().index()) } else { message })
        };
        if !encoder.has_jq() && formats.0 != FieldFormat::Registry && formats.1 != FieldFormat::Registry {
            return place_and_send(Message::copy(&settings.topic, record));
        }
        let input = MessageParts {
            timestamp_ms: record.timestamp_ms(),
            key: encoder.key(record).map(|key| key.to_vec().into()),
            value: encoder.value(record).map(|value| value.to_vec().into()),
            headers: record.headers().map(|(name, value)| (name.into(), value.map(Cow::from))).collect(),
        };
        if !encoder.has_jq() {
            return place_and_send(input.message(&settings.topic, formats));
        }
        let results: Result<Vec<_>, _> = encoder.outputs(record).map(|json| input.changed_by(json, formats)).collect();
        let results = results.map_err(|why| Failure::reject(format!("a result of sink.jq is no record: {why}")))?;
        results.iter().try_for_each(|parts| place_and_send(parts.message(&settings.topic, formats)))
    }
}

/// The formats of the key and of the value.
type KeyAndValueFormats = (FieldFormat, FieldFormat);

struct MessageParts<'a> {
    timestamp_ms: Option<i64>,
    key: Option<Cow<'a, [u8]>>,
    value: Option<Cow<'a, [u8]>>,
    headers: Vec<HeaderBytes<'a>>,
}

impl MessageParts<'_> {
    /// Reads one result of the jq program. What it leaves out stays as it is.
    fn changed_by<'r>(&'r self, json: &'r [u8], formats: KeyAndValueFormats) -> Result<MessageParts<'r>, String> {
        let (key_format, value_format) = formats;
        let object = RecordObject::of_result(json);
        let key = self.key.as_deref();
        // A program that builds an object builds one of nulls from a tombstone, which would then delete nothing.
        let value = match self.value.as_deref() {
            None => None,
            input => member_bytes(object.value, value_format, input)?,
        };
        // A mistyped path gives null for every record, which must not empty a compacted topic.
        if json == b"null" && value.is_none() && self.value.is_some() {
            return Err("it is null, although the input is no tombstone; `.value = null` makes one".into());
        }
        Ok(MessageParts {
            timestamp_ms: object.timestamp.map_or(Ok(self.timestamp_ms), timestamp_ms)?,
            key: object.key.map_or(Ok(key.map(Cow::from)), |member| member_bytes(member, key_format, key))?,
            value,
            headers: object.headers.map_or_else(|| Ok(self.headers.clone()), header_bytes)?,
        })
    }

    fn message<'m>(&'m self, topic: &'m str, (key_format, value_format): KeyAndValueFormats) -> Message<'m> {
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
        for (name, value) in &self.headers {
            // A reader would try the old schema on the JSON that the field has become.
            let is_stale = match &name[..] {
                b"__key_schema_id" => key_format == FieldFormat::Registry,
                b"__value_schema_id" => value_format == FieldFormat::Registry,
                _ => false,
            };
            if !is_stale {
                message = message.raw_header(name, value.as_deref());
            }
        }
        message
    }
}

/// Undoes what the format did to the field, so that a program that leaves it alone does not change it.
fn member_bytes<'a>(
    member: &'a RawValue,
    format: FieldFormat,
    input: Option<&[u8]>,
) -> Result<Option<Cow<'a, [u8]>>, String> {
    let is_json = matches!(format, FieldFormat::Json | FieldFormat::Registry);
    // A null is a tombstone, unless the input was the JSON text `null`.
    let is_tombstone = member.get() == "null" && input.map(<[u8]>::trim_ascii) != Some(&b"null"[..]);
    if is_json && !is_tombstone { Ok(Some(member.get().as_bytes().into())) } else { field_bytes(member) }
}
