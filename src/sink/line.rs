//! A record as one line of JSON, appended to a buffer without allocating.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;

use crate::{Partition, Record};

/// Appends the record's object and a newline.
pub(crate) fn push_record(out: &mut Vec<u8>, record: &Record<'_>) {
    out.push(b'{');
    push_fields(out, record);
    out.extend_from_slice(b"}\n");
}

/// Appends the members of the record's object, without its braces.
pub(super) fn push_fields(out: &mut Vec<u8>, record: &Record<'_>) {
    push_place(out, record.partition());
    push_json(out, &record.offset());
    out.extend_from_slice(b",\"timestamp\":");
    push_json(out, &record.timestamp_ms());
    out.extend_from_slice(b",\"key\":");
    push_bytes(out, record.key());
    out.extend_from_slice(b",\"value\":");
    push_bytes(out, record.value());
    out.extend_from_slice(b",\"headers\":[");
    for (index, (name, value)) in record.headers().enumerate() {
        out.extend_from_slice(if index == 0 { b"[" } else { b",[" });
        push_bytes(out, Some(name));
        out.push(b',');
        push_bytes(out, value);
        out.push(b']');
    }
    out.push(b']');
}

/// Appends what every line of a partition has between its opening brace and its offset.
pub(super) fn push_place(out: &mut Vec<u8>, partition: &Partition) {
    out.extend_from_slice(b"\"topic\":");
    push_bytes(out, Some(partition.topic().as_bytes()));
    out.extend_from_slice(b",\"partition\":");
    push_json(out, &partition.index());
    out.extend_from_slice(b",\"offset\":");
}

pub(super) fn push_json(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("a Vec accepts every write");
}

fn push_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    let Some(bytes) = bytes else {
        return out.extend_from_slice(b"null");
    };
    if bytes.chunks(64).all(is_plain) {
        out.push(b'"');
        out.extend_from_slice(bytes);
        out.push(b'"');
    } else if let Ok(text) = str::from_utf8(bytes) {
        push_json(out, &text);
    } else {
        out.extend_from_slice(b"{\"base64\":\"");
        let start = out.len();
        out.resize(start + bytes.len().div_ceil(3) * 4, 0);
        STANDARD.encode_slice(bytes, &mut out[start..]).expect("there are four bytes of space for every three");
        out.extend_from_slice(b"\"}");
    }
}

/// Whether this is ASCII that needs no escape. It has no early exit, so that it compiles to vector instructions.
fn is_plain(bytes: &[u8]) -> bool {
    bytes.iter().fold(true, |plain, &byte| plain & (0x20..0x7f).contains(&byte) & (byte != b'"') & (byte != b'\\'))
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
        for case in cases {
            let mut out = Vec::new();
            push_bytes(&mut out, Some(&case));
            assert!(!out.contains(&b'\n'));
            let read = match serde_json::from_slice(&out).unwrap() {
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
