//! The members of a record's object, appended to a buffer without allocating.
//!
//! A line can be six times as long as its record. So a long line is written out in pieces as it is made, and the
//! buffer stays small whatever the record's size.

use super::Spill;
use crate::format::json;
use crate::sink::format::{DecodedFields, FieldFormat};
use crate::sink::limits::{PIECE_BYTES, SINK_BUFFER_BYTES};
use crate::{BoxError, Partition, Record};

#[derive(Default)]
pub(super) struct FieldWriter {
    key_format: FieldFormat,
    value_format: FieldFormat,
    head: LineHead,
}

/// The text from the topic to the label of the key. Records that follow each other mostly differ there only in the last
/// two digits of their offsets, so it is copied and not made anew.
#[derive(Default)]
struct LineHead {
    text: Vec<u8>,
    partition: Option<Partition>,
    /// Where the offset starts and ends in the text.
    offset_start: usize,
    offset_end: usize,
    /// The offset without its last two digits.
    hundreds: i64,
    timestamp: Option<i64>,
}

impl FieldWriter {
    pub(super) fn new(key_format: FieldFormat, value_format: FieldFormat) -> Self {
        Self { key_format, value_format, head: LineHead::default() }
    }

    #[inline]
    pub(super) fn push_fields(
        &mut self,
        out: &mut Vec<u8>,
        record: &Record<'_>,
        decoded: &DecodedFields,
        spill: Spill<'_>,
    ) -> Result<(), BoxError> {
        self.head.push(out, record);
        push_field(out, record.key(), self.key_format, &decoded.key, spill)?;
        out.extend_from_slice(b",\"value\":");
        push_field(out, record.value(), self.value_format, &decoded.value, spill)?;
        out.extend_from_slice(b",\"headers\":[");
        for (index, (name, value)) in record.headers().enumerate() {
            out.extend_from_slice(if index == 0 { b"[" } else { b",[" });
            push_bytes(out, Some(name), spill)?;
            out.push(b',');
            push_bytes(out, value, spill)?;
            out.push(b']');
            spill_if_full(out, spill)?;
        }
        out.push(b']');
        Ok(())
    }
}

impl LineHead {
    #[inline]
    fn push(&mut self, out: &mut Vec<u8>, record: &Record<'_>) {
        let offset = record.offset();
        let is_same_partition = self.partition.as_ref() == Some(record.partition());
        if is_same_partition
            && offset >= 100
            && offset / 100 == self.hundreds
            && record.timestamp_ms() == self.timestamp
        {
            let end = out.len() + self.offset_end;
            let last_two = (offset % 100) as u8;
            out.extend_from_slice(&self.text);
            out[end - 2..end].copy_from_slice(&[b'0' + last_two / 10, b'0' + last_two % 10]);
        } else {
            self.rebuild(record, is_same_partition);
            out.extend_from_slice(&self.text);
        }
    }

    fn rebuild(&mut self, record: &Record<'_>, is_same_partition: bool) {
        if !is_same_partition {
            self.partition = Some(record.partition().clone());
            self.text.clear();
            push_place(&mut self.text, record.partition());
            self.offset_start = self.text.len();
        }
        self.hundreds = record.offset() / 100;
        self.timestamp = record.timestamp_ms();
        self.text.truncate(self.offset_start);
        json::push_integer(&mut self.text, record.offset());
        self.offset_end = self.text.len();
        self.text.extend_from_slice(b",\"timestamp\":");
        match self.timestamp {
            Some(timestamp) => json::push_integer(&mut self.text, timestamp),
            None => self.text.extend_from_slice(b"null"),
        }
        self.text.extend_from_slice(b",\"key\":");
    }
}

/// Appends what every line of a partition has between its opening brace and its offset.
pub(in crate::sink) fn push_place(out: &mut Vec<u8>, partition: &Partition) {
    out.extend_from_slice(b"\"topic\":");
    json::push_serialized(out, &partition.topic());
    out.extend_from_slice(b",\"partition\":");
    json::push_integer(out, partition.index());
    out.extend_from_slice(b",\"offset\":");
}

fn push_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>, spill: Spill<'_>) -> Result<(), BoxError> {
    push_field(out, bytes, FieldFormat::Auto, &[], spill)
}

/// The bytes have passed the format's check. `decoded` is their JSON, if the format is `registry`.
#[inline]
fn push_field(
    out: &mut Vec<u8>,
    bytes: Option<&[u8]>,
    format: FieldFormat,
    decoded: &[u8],
    spill: Spill<'_>,
) -> Result<(), BoxError> {
    match (bytes, format) {
        (None, _) => out.extend_from_slice(b"null"),
        (Some(bytes), FieldFormat::Auto | FieldFormat::Text) if bytes.len() <= PIECE_BYTES => {
            if json::push_string(out, bytes).is_err() {
                json::push_binary(out, bytes);
            }
            return spill_if_full(out, spill);
        }
        (Some(bytes), _) => return push_any_field(out, bytes, format, decoded, spill),
    }
    Ok(())
}

fn push_any_field(
    out: &mut Vec<u8>,
    bytes: &[u8],
    format: FieldFormat,
    decoded: &[u8],
    spill: Spill<'_>,
) -> Result<(), BoxError> {
    let is_text = match format {
        FieldFormat::Registry => return push_in_pieces(out, decoded, Vec::extend_from_slice, spill),
        FieldFormat::Json => return push_in_pieces(out, bytes, json::push_on_one_line, spill),
        FieldFormat::Auto => str::from_utf8(bytes).is_ok(),
        FieldFormat::Text => true,
        FieldFormat::Base64 => false,
    };
    if is_text {
        out.push(b'"');
        push_in_pieces(out, bytes, json::push_escaped, spill)?;
        out.push(b'"');
    } else {
        out.extend_from_slice(b"{\"base64\":\"");
        push_in_pieces(out, bytes, json::push_base64, spill)?;
        out.extend_from_slice(b"\"}");
    }
    Ok(())
}

pub(super) fn push_in_pieces(
    out: &mut Vec<u8>,
    bytes: &[u8],
    push: impl Fn(&mut Vec<u8>, &[u8]),
    spill: Spill<'_>,
) -> Result<(), BoxError> {
    for piece in bytes.chunks(PIECE_BYTES) {
        push(out, piece);
        spill_if_full(out, spill)?;
    }
    Ok(())
}

/// A sink writes its buffer out between lines once it holds `SINK_BUFFER_BYTES`, so only a longer line is ever split.
#[inline]
fn spill_if_full(out: &mut Vec<u8>, spill: Spill<'_>) -> Result<(), BoxError> {
    if out.len() >= 2 * SINK_BUFFER_BYTES { spill(out) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde_json::Value;

    use super::*;

    #[test]
    fn any_bytes_can_be_read_back_from_one_line() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut cases: Vec<Vec<u8>> = vec![vec![], "é\u{2028}😀\n".into()];
        for byte in 0..=u8::MAX {
            let mut case = vec![b'a'; random.usize(1..200)];
            case.insert(random.usize(..=case.len()), byte);
            cases.push(case);
        }
        // These are longer than the buffer, and their pieces end inside characters.
        cases.extend([vec![0; 300_001], vec![0xff; 300_001], "a😀\"é.".repeat(40_000).into()]);
        for case in cases {
            let mut written = Vec::new();
            let mut out = Vec::new();
            let mut spill = |out: &mut Vec<u8>| {
                assert!(out.len() <= 4 * SINK_BUFFER_BYTES);
                written.append(out);
                Ok(())
            };
            push_bytes(&mut out, Some(&case), &mut spill).unwrap();
            spill(&mut out).unwrap();
            assert!(!written.contains(&b'\n'));
            let read = match serde_json::from_slice(&written).unwrap() {
                Value::String(text) => text.into_bytes(),
                object => {
                    assert!(str::from_utf8(&case).is_err(), "text became base64");
                    STANDARD.decode(object["base64"].as_str().unwrap()).unwrap()
                }
            };
            assert_eq!(read, case);
        }
    }
}
