//! A record read back from its JSON: a line for `write --json`, or a result of the jq program.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The members of a record's object, still as JSON. A member that is absent is `None`, and a null is kept.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a record's object")]
pub(crate) struct RecordObject<'a> {
    pub topic: Option<String>,
    pub partition: Option<i32>,
    #[serde(rename = "offset")]
    _offset: Option<i64>,
    #[serde(borrow, default, deserialize_with = "present")]
    pub timestamp: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "present")]
    pub key: Option<&'a RawValue>,
    #[serde(borrow)]
    pub value: &'a RawValue,
    #[serde(borrow, default, deserialize_with = "present")]
    pub headers: Option<&'a RawValue>,
}

/// A header's name and value.
pub(crate) type HeaderBytes<'a> = (Cow<'a, [u8]>, Option<Cow<'a, [u8]>>);

fn present<'de, D: Deserializer<'de>>(member: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(member).map(Some)
}

impl<'a> RecordObject<'a> {
    /// Accepts an object that has `value`, and no member that a record lacks.
    pub(crate) fn parse(json: &'a [u8]) -> Result<Self, String> {
        // Serde would take an array for a struct as well.
        if !json.trim_ascii_start().starts_with(b"{") {
            return Err("it is not a JSON object".into());
        }
        serde_json::from_slice(json).map_err(|error| without_line(&error.to_string()))
    }

    /// Reads a result of the jq program. One that is not a record's object is taken for the value alone.
    pub(crate) fn of_result(json: &'a [u8]) -> Self {
        Self::parse(json).unwrap_or_else(|_| {
            let value = serde_json::from_slice(json).expect("a result is JSON");
            Self { topic: None, partition: None, _offset: None, timestamp: None, key: None, value, headers: None }
        })
    }
}

/// Rewords a JSON parser's message about one line, whose number the caller knows better. It may quote that line.
pub(crate) fn without_line(message: &str) -> String {
    const MAX_CHARS: usize = 300;
    let message = message.replace(" at line 1 column ", " at column ").replace(char::is_control, " ");
    message.chars().take(MAX_CHARS).collect()
}

/// Returns the bytes that a key or a value stands for. A string is its text, `{"base64":…}` is what that encodes, null
/// is null, and any other JSON stands for itself.
pub(crate) fn field_bytes(json: &RawValue) -> Result<Option<Cow<'_, [u8]>>, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Encoded {
        base64: String,
    }

    let json = json.get();
    let bytes = match json.as_bytes()[0] {
        b'n' => return Ok(None),
        b'"' if !json.contains('\\') => Cow::Borrowed(&json.as_bytes()[1..json.len() - 1]),
        b'"' => {
            let text: String = serde_json::from_str(json).map_err(|_| "a string has half of a surrogate pair")?;
            Cow::Owned(text.into_bytes())
        }
        b'{' if let Ok(Encoded { base64 }) = serde_json::from_str(json) => {
            Cow::Owned(STANDARD.decode(base64).map_err(|error| format!("the base64 is not valid: {error}"))?)
        }
        _ => Cow::Borrowed(json.as_bytes()),
    };
    Ok(Some(bytes))
}

/// Reads `headers`, which is null or a list of `[name, value]`.
pub(crate) fn header_bytes(json: &RawValue) -> Result<Vec<HeaderBytes<'_>>, String> {
    let pairs: Option<Vec<(&RawValue, &RawValue)>> =
        serde_json::from_str(json.get()).map_err(|_| "`headers` is not a list of [name, value]")?;
    let header = |(name, value)| Ok((field_bytes(name)?.ok_or("a header's name is null")?, field_bytes(value)?));
    pairs.unwrap_or_default().into_iter().map(header).collect()
}

/// Reads `timestamp`, which is null or a number of milliseconds.
pub(crate) fn timestamp_ms(json: &RawValue) -> Result<Option<i64>, String> {
    serde_json::from_str(json.get()).map_err(|_| "`timestamp` is not a whole number of milliseconds".into())
}
