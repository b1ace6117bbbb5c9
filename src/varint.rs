//! Kafka's variable-length integers.

/// The longest that a varint can be.
pub(crate) const MAX_BYTES: usize = 10;

/// Takes a zigzag varint off the front of `bytes`. Returns `None` if it is cut short or longer than ten bytes.
#[inline(always)]
pub(crate) fn take_signed(bytes: &mut &[u8]) -> Option<i64> {
    take_unsigned(bytes).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

/// Nearly every varint in a record has one or two bytes, so only those are inlined.
#[inline(always)]
pub(crate) fn take_unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let (value, rest) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => {
            let (value, length) = decode_long(bytes)?;
            (value, bytes.get(length..)?)
        }
    };
    *bytes = rest;
    Some(value)
}

#[inline(never)]
fn decode_long(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(MAX_BYTES).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, index + 1));
        }
    }
    None
}

/// Takes bytes that follow their zigzag length. The inner `None` is Kafka's null.
#[inline(always)]
pub(crate) fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let zigzag = take_unsigned(bytes)?;
    if zigzag & 1 == 1 {
        return (zigzag == 1).then_some(None);
    }
    let (field, rest) = bytes.split_at_checked(usize::try_from(zigzag >> 1).ok()?)?;
    *bytes = rest;
    Some(Some(field))
}

pub(crate) fn put_unsigned(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(crate) fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_unsigned(out, ((value << 1) ^ (value >> 63)) as u64);
}
