//! Confluent's framing: where a key or a value says which schema wrote it.

use std::fmt;

use crate::varint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

/// A key or a value without its schema's id.
#[derive(Clone, Copy)]
pub(crate) struct Framed<'a> {
    pub id: SchemaId,
    /// What follows the id, if that came in a header. Protobuf's message indexes are then there too.
    pub rest_of_header: Option<&'a [u8]>,
    pub payload: &'a [u8],
}

impl<'a> Framed<'a> {
    /// `header` is the value of `__key_schema_id` or `__value_schema_id`. It wins over a prefix.
    pub(crate) fn split(header: Option<&'a [u8]>, bytes: &'a [u8]) -> Result<Self, &'static str> {
        match header {
            Some(header) => {
                let (id, rest) = split_id(header).ok_or("its schema id header holds no schema id")?;
                Ok(Self { id, rest_of_header: Some(rest), payload: bytes })
            }
            None => {
                let (id, payload) = split_id(bytes).ok_or("it has no schema id, at its start or in a header")?;
                Ok(Self { id, rest_of_header: None, payload })
            }
        }
    }

    /// Returns the path to a Protobuf message's type among its file's nested types, and the message.
    pub(crate) fn split_message_indexes(self) -> Option<(Vec<usize>, &'a [u8])> {
        let mut rest = self.rest_of_header.unwrap_or(self.payload);
        let mut take_index = || usize::try_from(varint::take_signed(&mut rest)?).ok();
        let path = match take_index()? {
            0 => vec![0],
            count => (0..count).map(|_| take_index()).collect::<Option<_>>()?,
        };
        Some((path, if self.rest_of_header.is_some() { self.payload } else { rest }))
    }
}

fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest)),
        (1, rest) => rest.split_first_chunk().map(|(guid, rest)| (SchemaId::Guid(*guid), rest)),
        _ => None,
    }
}

pub(super) fn uuid_text(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => f.write_str(&uuid_text(guid)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_indexes_follow_the_id_wherever_that_is() {
        let indexes = |header, bytes| Framed::split(header, bytes).unwrap().split_message_indexes();
        assert_eq!(indexes(None, b"\0\0\0\0\x07\0rest"), Some((vec![0], &b"rest"[..])));
        assert_eq!(indexes(None, b"\0\0\0\0\x07\x04\x02\0rest"), Some((vec![1, 0], &b"rest"[..])));
        assert_eq!(indexes(Some(b"\0\0\0\0\x07\x02\x06"), b"\0rest"), Some((vec![3], &b"\0rest"[..])));
        for broken in [&b"\0\0\0\0\x07"[..], b"\0\0\0\0\x07\x01", b"\0\0\0\0\x07\xfe\xff\xff\xff\x7f\0"] {
            assert_eq!(indexes(None, broken), None);
        }
    }

    #[test]
    fn an_id_is_a_number_or_a_guid_and_nothing_shorter() {
        let id = |bytes| Framed::split(None, bytes).map(|framed| framed.id.to_string()).ok();
        assert_eq!(id(b"\0\0\0\x01\x02").unwrap(), "258");
        assert_eq!(id(b"\x01\0\x01\x02\x03456789abcdef").unwrap(), "00010203-3435-3637-3839-616263646566");
        for broken in [&b""[..], b"\0\0\0\0", b"\x01too short", b"{\"id\":1}"] {
            assert_eq!(id(broken), None);
        }
    }
}
