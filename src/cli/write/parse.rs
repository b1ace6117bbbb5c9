//! Turns one line of `write`'s input into records.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::Message;
use crate::format::json;
use crate::sink::format::FieldFormat;
use crate::sink::format::jq::JqProgram;
use crate::sink::format::object::{self, HeaderBytes, RecordObject};

#[derive(Clone)]
pub(crate) struct WriteTarget {
    pub topic: String,
    pub partition: Option<i32>,
}

pub(crate) enum LineSyntax {
    Value,
    /// The key ends at the first of these separators.
    KeyAndValue(Vec<u8>),
    Object,
}

pub(crate) struct LineParser {
    pub syntax: LineSyntax,
    pub jq: Option<JqProgram>,
    /// What `-t` names.
    pub destination: Option<WriteTarget>,
    pub keeps_partitions: bool,
    pub key_format: FieldFormat,
    pub value_format: FieldFormat,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct InputRecord<'a> {
    pub topic: Cow<'a, str>,
    pub partition: Option<i32>,
    pub timestamp_ms: Option<i64>,
    pub key: Option<Cow<'a, [u8]>>,
    pub value: Option<Cow<'a, [u8]>>,
    pub headers: Vec<HeaderBytes<'a>>,
}

impl LineParser {
    /// Returns all of the line's records, or none. They may borrow from `results`, which holds the jq program's.
    pub(crate) fn parse<'a>(
        &'a self,
        line: &'a [u8],
        results: &'a mut Vec<u8>,
    ) -> Result<Vec<InputRecord<'a>>, String> {
        let is_json = self.jq.is_some() || matches!(self.syntax, LineSyntax::Object);
        if is_json && line.trim_ascii().is_empty() {
            return Ok(Vec::new());
        }
        let Some(program) = &self.jq else { return Ok(vec![self.record(line)?]) };
        json::validate(line).map_err(|why| format!("it is not JSON: {}", object::without_line(&why)))?;
        results.clear();
        program.run(line, results).map_err(|failure| failure.to_string())?;
        let results = results.split(|&byte| byte == b'\n').filter(|result| !result.is_empty());
        let records = results.map(|result| self.record(result).map_err(|why| format!("in a result of --jq, {why}")));
        records.collect()
    }

    fn record<'a>(&'a self, text: &'a [u8]) -> Result<InputRecord<'a>, String> {
        let mut record = InputRecord::default();
        let mut own_topic = None;
        match &self.syntax {
            LineSyntax::Value if self.jq.is_some() => {
                let result = serde_json::from_slice(text).map_err(|error| error.to_string())?;
                record.value = member_bytes(result, self.value_format)?;
            }
            LineSyntax::Value => record.value = Some(text.into()),
            LineSyntax::KeyAndValue(separator) => {
                let at = text.windows(separator.len()).position(|window| window == separator);
                let at = at.ok_or("it has no key separator")?;
                record.key = Some(text[..at].into());
                record.value = Some(text[at + separator.len()..].into());
            }
            LineSyntax::Object => {
                let object = RecordObject::parse(text)?;
                own_topic = object.topic;
                record.partition = object.partition;
                record.timestamp_ms = object.timestamp.map(object::timestamp_ms).transpose()?.flatten();
                record.key = object.key.map(|key| member_bytes(key, self.key_format)).transpose()?.flatten();
                record.value = member_bytes(object.value, self.value_format)?;
                record.headers = object.headers.map(object::header_bytes).transpose()?.unwrap_or_default();
            }
        }
        self.key_format.check("key", record.key.as_deref())?;
        self.value_format.check("value", record.value.as_deref())?;
        match &self.destination {
            Some(WriteTarget { topic, partition }) => {
                // A partition's number means something only in its own topic.
                let keeps_partition = self.keeps_partitions || own_topic.is_none_or(|own| own == *topic);
                record.partition = partition.or(record.partition.filter(|_| keeps_partition));
                record.topic = topic.into();
            }
            None => record.topic = own_topic.ok_or("it has no `topic`, and there is no -t")?.into(),
        }
        Ok(record)
    }
}

/// Undoes what the format did when `read` printed the member.
fn member_bytes(member: &RawValue, format: FieldFormat) -> Result<Option<Cow<'_, [u8]>>, String> {
    if format == FieldFormat::Json && member.get() != "null" {
        return Ok(Some(member.get().as_bytes().into()));
    }
    object::field_bytes(member)
}

impl InputRecord<'_> {
    pub(super) fn message(&self) -> Message<'_> {
        let mut message = Message::to(&self.topic);
        if let Some(index) = self.partition {
            message = message.partition(index);
        }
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
