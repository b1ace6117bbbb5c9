//! A record as one line of JSON, appended to a buffer without allocating.
//!
//! A line can be six times as long as its record. So a long line is written out in pieces as it is made, and the
//! buffer stays small whatever the record's size.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;

use super::escape::push_escaped;
use super::format::keys::{FieldFormat, Formats};
use super::limits::{PIECE_BYTES, SINK_BUFFER_BYTES};
use crate::{BoxError, Failure, Partition, Record};

/// Writes the buffer out and empties it. It is called in the middle of a line.
pub(crate) type Spill<'a> = &'a mut dyn FnMut(&mut Vec<u8>) -> Result<(), BoxError>;

/// One worker's encoder.
#[derive(Default)]
pub(crate) struct LineEncoder {
    formats: Formats,
    /// The partition of the last record.
    partition: Option<Partition>,
    /// What `push_place` gives for that partition.
    place: Vec<u8>,
    /// The lines that `outputs` lends.
    lines: Vec<u8>,
}

impl LineEncoder {
    pub(super) fn new(formats: Formats) -> Self {
        Self { formats, ..Self::default() }
    }

    /// Decodes the record and runs the jq program. A sink calls this first, and returns its failure as it is. The other
    /// methods are about the record that was prepared last.
    pub(super) fn prepare(&mut self, record: &Record<'_>) -> Result<(), Failure> {
        self.formats.check(record)
    }

    /// Whether the outputs are the results of a jq program, and so may be any JSON and of any number.
    pub(super) fn has_jq(&self) -> bool {
        false
    }

    /// The record's key: its bytes, or their JSON under the `registry` format.
    pub(super) fn key<'a>(&'a self, record: &Record<'a>) -> Option<&'a [u8]> {
        record.key()
    }

    /// The record's value: its bytes, or their JSON under the `registry` format.
    pub(super) fn value<'a>(&'a self, record: &Record<'a>) -> Option<&'a [u8]> {
        record.value()
    }

    /// Lends each output as JSON on one line, without a newline.
    pub(super) fn outputs(&mut self, record: &Record<'_>) -> impl Iterator<Item = &[u8]> + use<'_> {
        let mut lines = std::mem::take(&mut self.lines);
        lines.clear();
        self.push_record(&mut lines, record, &mut |_| Ok(())).expect("only spilling can fail");
        self.lines = lines;
        self.lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
    }

    /// Appends each output and a newline.
    pub(crate) fn push_record(
        &mut self,
        out: &mut Vec<u8>,
        record: &Record<'_>,
        spill: Spill<'_>,
    ) -> Result<(), BoxError> {
        out.push(b'{');
        self.push_fields(out, record, spill)?;
        out.extend_from_slice(b"}\n");
        Ok(())
    }

    /// Appends the members of the record's object, without its braces.
    pub(super) fn push_fields(
        &mut self,
        out: &mut Vec<u8>,
        record: &Record<'_>,
        spill: Spill<'_>,
    ) -> Result<(), BoxError> {
        if self.partition.as_ref() != Some(record.partition()) {
            self.partition = Some(record.partition().clone());
            self.place.clear();
            push_place(&mut self.place, record.partition());
        }
        out.extend_from_slice(&self.place);
        push_json(out, &record.offset());
        out.extend_from_slice(b",\"timestamp\":");
        push_json(out, &record.timestamp_ms());
        out.extend_from_slice(b",\"key\":");
        push_field(out, record.key(), self.formats.key, spill)?;
        out.extend_from_slice(b",\"value\":");
        push_field(out, record.value(), self.formats.value, spill)?;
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

/// Appends what every line of a partition has between its opening brace and its offset.
pub(super) fn push_place(out: &mut Vec<u8>, partition: &Partition) {
    out.extend_from_slice(b"\"topic\":");
    push_json(out, &partition.topic());
    out.extend_from_slice(b",\"partition\":");
    push_json(out, &partition.index());
    out.extend_from_slice(b",\"offset\":");
}

pub(super) fn push_json(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("a Vec accepts every write");
}

/// Appends the bytes as they are.
pub(super) fn push_raw(out: &mut Vec<u8>, bytes: &[u8], spill: Spill<'_>) -> Result<(), BoxError> {
    push_in_pieces(out, bytes, Vec::extend_from_slice, spill)
}

fn push_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>, spill: Spill<'_>) -> Result<(), BoxError> {
    push_field(out, bytes, FieldFormat::Auto, spill)
}

fn push_field(out: &mut Vec<u8>, bytes: Option<&[u8]>, format: FieldFormat, spill: Spill<'_>) -> Result<(), BoxError> {
    let Some(bytes) = bytes else {
        out.extend_from_slice(b"null");
        return Ok(());
    };
    let is_text = match format {
        FieldFormat::Json => return push_in_pieces(out, bytes, push_on_one_line, spill),
        FieldFormat::Auto => bytes.is_ascii() || str::from_utf8(bytes).is_ok(),
        FieldFormat::Text => true,
        FieldFormat::Base64 => false,
    };
    if is_text {
        out.push(b'"');
        push_in_pieces(out, bytes, push_escaped, spill)?;
        out.push(b'"');
    } else {
        out.extend_from_slice(b"{\"base64\":\"");
        push_in_pieces(out, bytes, push_base64, spill)?;
        out.extend_from_slice(b"\"}");
    }
    Ok(())
}

/// Valid JSON has line breaks only between its tokens, where a space means the same. Numbers keep every digit.
fn push_on_one_line(out: &mut Vec<u8>, json: &[u8]) {
    out.extend(json.iter().map(|&byte| if byte == b'\n' || byte == b'\r' { b' ' } else { byte }));
}

fn push_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    STANDARD.encode_slice(bytes, &mut out[start..]).expect("there are four bytes of space for every three");
}

fn push_in_pieces(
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
fn spill_if_full(out: &mut Vec<u8>, spill: Spill<'_>) -> Result<(), BoxError> {
    if out.len() >= 2 * SINK_BUFFER_BYTES { spill(out) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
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
