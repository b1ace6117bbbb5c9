//! The form of a dead letter.

use super::message::Message;
use crate::limits::DEAD_LETTER_ERROR_BYTES;
use crate::record::Record;

/// Lends `send` the dead letter of a record that has failed with `error`.
pub(crate) fn with_dead_letter<T>(
    topic: &str,
    record: Record<'_>,
    error: &str,
    send: impl FnOnce(&Message<'_>) -> T,
) -> T {
    // These follow the record's own headers.
    let origin = [
        ("pinlane.topic", Some(record.partition().topic().to_owned())),
        ("pinlane.partition", Some(record.partition().index().to_string())),
        ("pinlane.offset", Some(record.offset().to_string())),
        ("pinlane.timestamp", record.timestamp_ms().map(|time| time.to_string())),
        ("pinlane.error", Some(error[..error.floor_char_boundary(DEAD_LETTER_ERROR_BYTES)].to_owned())),
    ];
    // The timestamp is that of the failure, so that the topic's retention counts from then.
    let mut letter = Message::copy(topic, &record).without_timestamp();
    for (name, value) in &origin {
        letter = letter.nullable_header(name, value.as_deref().map(str::as_bytes));
    }
    send(&letter)
}
