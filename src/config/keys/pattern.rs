//! Regular expressions over topic names. As in Java, they may look ahead and behind.

use fancy_regex::{BytesMode, Regex, RegexBuilder};

use crate::config::text::quoted;
use crate::config::value::Value;
use crate::limits::MAX_NAME_BYTES;

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    /// The pattern as the user wrote it.
    pub text: String,
    regex: Regex,
}

impl Pattern {
    pub(crate) fn matches(&self, topic: &str) -> bool {
        self.regex.is_match(topic).unwrap_or_else(|error| {
            tracing::warn!("the pattern {:?} is too costly to try on the topic {topic:?}: {error}", self.text);
            false
        })
    }
}

/// Reads a pattern that must match a whole name, as Kafka's do.
pub(super) fn whole_name(value: &Value) -> Result<Pattern, String> {
    let text = value.single()?;
    // The pattern is checked bare first, or `a)|(b` would pass by closing the group that anchors it.
    compile(text, text)?;
    compile(text, &format!("^(?:{text})$"))
}

/// Reads a list of patterns that may match anywhere in a name, as librdkafka's do.
pub(super) fn parts_of_names(value: &Value) -> Result<Vec<Pattern>, String> {
    value.as_array().unwrap_or_else(|| value.list()).iter().map(|text| compile(text, text)).collect()
}

fn compile(text: &str, expression: &str) -> Result<Pattern, String> {
    if text.len() > MAX_NAME_BYTES {
        return Err(format!("is longer than {MAX_NAME_BYTES} bytes"));
    }
    // Topic names are ASCII, which spares the build Unicode's tables.
    match RegexBuilder::new(expression).bytes_mode(BytesMode::Ascii).build() {
        Ok(regex) => Ok(Pattern { text: text.into(), regex }),
        Err(error) => {
            Err(format!("{} is not a regular expression: {}", quoted(text), error.to_string().escape_debug()))
        }
    }
}
