//! Appends strings, numbers and bytes to a buffer of JSON. Text is escaped byte for byte as `serde_json` does.
//!
//! Most values are JSON themselves, with a quote every few bytes. An escaper that stops at each quote spends its time
//! on mispredicted branches, so on x86-64 this one expands sixteen bytes at a time with two shuffles.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

#[inline]
pub(crate) fn push_integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub(crate) fn push_serialized(out: &mut Vec<u8>, value: &impl serde::Serialize) {
    serde_json::to_writer(out, value).expect("a Vec accepts every write");
}

/// Appends the bytes as a string, or nothing if they are not UTF-8.
#[inline]
pub(crate) fn push_string(out: &mut Vec<u8>, bytes: &[u8]) -> Result<(), std::str::Utf8Error> {
    if !try_push_printable(out, bytes) {
        str::from_utf8(bytes)?;
        out.push(b'"');
        push_escaped(out, bytes);
        out.push(b'"');
    }
    Ok(())
}

/// Appends `{"base64":"…"}`.
pub(crate) fn push_binary(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(b"{\"base64\":\"");
    push_base64(out, bytes);
    out.extend_from_slice(b"\"}");
}

pub(crate) fn push_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    STANDARD.encode_slice(bytes, &mut out[start..]).expect("there are four bytes of space for every three");
}

/// Valid JSON has line breaks only between its tokens, where a space means the same. Numbers keep every digit.
pub(crate) fn push_on_one_line(out: &mut Vec<u8>, json: &[u8]) {
    out.extend(json.iter().map(|&byte| if byte == b'\n' || byte == b'\r' { b' ' } else { byte }));
}

/// Checks that the bytes are one JSON value in UTF-8. The message does not quote them.
pub(crate) fn validate(bytes: &[u8]) -> Result<(), String> {
    let text = str::from_utf8(bytes).map_err(|error| error.to_string())?;
    // Skipping builds nothing and does not recurse, so any size and depth are safe.
    serde_json::from_str::<serde::de::IgnoredAny>(text).map(drop).map_err(|error| error.to_string())
}

/// Appends `text` without the quotes round it. It may be any piece of UTF-8, even one that ends inside a character.
pub(crate) fn push_escaped(out: &mut Vec<u8>, text: &[u8]) {
    let (blocks, rest) = text.as_chunks::<16>();
    for block in blocks {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the processor has the features that the function needs.
        if shuffle::is_available() && unsafe { shuffle::try_push_block(out, block) } {
            continue;
        }
        if block.iter().fold(true, |plain, &byte| plain & (byte >= 0x20) & (byte != b'"') & (byte != b'\\')) {
            out.extend_from_slice(block);
        } else {
            push_bytewise(out, block);
        }
    }
    push_bytewise(out, rest);
}

/// Appends the commonest kind of string, printable ASCII, in one pass that also checks it. If it returns `false`, it has
/// appended nothing.
#[inline]
fn try_push_printable(out: &mut Vec<u8>, text: &[u8]) -> bool {
    #[cfg(target_arch = "x86_64")]
    if text.len() >= 8 && shuffle::is_available() {
        // SAFETY: the processor has the features that the function needs.
        return unsafe { shuffle::try_push_printable(out, text) };
    }
    // The test has no early exit, so that it compiles to vector instructions.
    let is_plain =
        text.iter().fold(true, |plain, &byte| plain & (byte as i8 >= 0x20) & (byte != b'"') & (byte != b'\\'));
    if is_plain {
        out.push(b'"');
        out.extend_from_slice(text);
        out.push(b'"');
    }
    is_plain
}

fn push_bytewise(out: &mut Vec<u8>, text: &[u8]) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            0x20.. => out.push(byte),
            0x08 => out.extend_from_slice(b"\\b"),
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            0x0c => out.extend_from_slice(b"\\f"),
            b'\r' => out.extend_from_slice(b"\\r"),
            _ => out.extend_from_slice(&[
                b'\\',
                b'u',
                b'0',
                b'0',
                HEX[usize::from(byte >> 4)],
                HEX[usize::from(byte & 15)],
            ]),
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod shuffle {
    use std::arch::x86_64::{
        __m128i, _mm_cmpeq_epi8, _mm_cmplt_epi8, _mm_loadu_si128, _mm_min_epu8, _mm_movemask_epi8, _mm_or_si128,
        _mm_set_epi64x, _mm_set1_epi8, _mm_shuffle_epi8, _mm_storeu_si128, _mm_unpackhi_epi64, _mm_unpacklo_epi64,
    };

    /// How eight bytes are spread out. The index has one bit for each byte that needs a backslash. An entry has the
    /// source of each byte of the result: 0 to 7 for the input, and 8 for a backslash.
    static EXPANSIONS: [[u8; 16]; 256] = {
        let mut table = [[8; 16]; 256];
        let mut mask = 0;
        while mask < 256 {
            let mut length = 0;
            let mut byte = 0;
            while byte < 8 {
                length += mask >> byte & 1;
                table[mask][length] = byte;
                length += 1;
                byte += 1;
            }
            mask += 1;
        }
        table
    };

    #[inline]
    pub(super) fn is_available() -> bool {
        is_x86_feature_detected!("ssse3") && is_x86_feature_detected!("popcnt")
    }

    /// Appends the block without quotes, unless it has a control character.
    #[target_feature(enable = "ssse3,popcnt")]
    pub(super) fn try_push_block(out: &mut Vec<u8>, block: &[u8; 16]) -> bool {
        let bytes = load(block);
        if _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1f)), bytes)) != 0 {
            return false;
        }
        out.reserve(32);
        // SAFETY: 32 bytes are reserved, and `expand` has written as many of them as it returns.
        unsafe {
            let length = expand(bytes, needs_backslash(bytes), out.as_mut_ptr().add(out.len()));
            out.set_len(out.len() + length);
        }
        true
    }

    /// Appends the text and its quotes, if it has at least eight bytes and all are printable ASCII.
    #[target_feature(enable = "ssse3,popcnt")]
    pub(super) fn try_push_printable(out: &mut Vec<u8>, text: &[u8]) -> bool {
        // As signed numbers, the bytes beyond ASCII are less than a space too.
        let is_printable = |bytes| _mm_movemask_epi8(_mm_cmplt_epi8(bytes, _mm_set1_epi8(0x20))) == 0;
        let (Some(first_word), Some(last_word)) = (text.first_chunk(), text.last_chunk()) else { return false };
        out.reserve(2 * text.len() + 34);
        let start = out.spare_capacity_mut().as_mut_ptr().cast::<u8>();
        let mut length = 1;
        // SAFETY: each write begins at `length`, which is at most one more than twice the bytes that have been taken,
        // and covers at most 32 bytes, so it stays inside what is reserved. Every byte before `length` is written.
        unsafe {
            start.write(b'"');
            if let Some(last) = text.last_chunk::<16>() {
                let (blocks, rest) = text.as_chunks::<16>();
                for block in blocks {
                    let bytes = load(block);
                    if !is_printable(bytes) {
                        return false;
                    }
                    length += expand(bytes, needs_backslash(bytes), start.add(length));
                }
                // The last sixteen bytes overlap the last block, whose end is simply written again.
                let bytes = load(last);
                if !is_printable(bytes) {
                    return false;
                }
                let mask = needs_backslash(bytes);
                let overlap = 16 - rest.len();
                length -= overlap + (mask & ((1 << overlap) - 1)).count_ones() as usize;
                length += expand(bytes, mask, start.add(length));
            } else {
                let bytes = _mm_set_epi64x(i64::from_le_bytes(*last_word), i64::from_le_bytes(*first_word));
                if !is_printable(bytes) || needs_backslash(bytes) != 0 {
                    return false;
                }
                start.add(1).cast::<[u8; 8]>().write(*first_word);
                start.add(1 + text.len() - 8).cast::<[u8; 8]>().write(*last_word);
                length += text.len();
            }
            start.add(length).write(b'"');
            out.set_len(out.len() + length + 1);
        }
        true
    }

    #[inline]
    fn load(block: &[u8; 16]) -> __m128i {
        // SAFETY: the reference covers sixteen bytes, and the load needs no alignment.
        unsafe { _mm_loadu_si128(block.as_ptr().cast()) }
    }

    /// Returns one bit for each quote and each backslash.
    #[inline]
    #[target_feature(enable = "ssse3,popcnt")]
    fn needs_backslash(bytes: __m128i) -> u32 {
        let quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
        let backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
        _mm_movemask_epi8(_mm_or_si128(quotes, backslashes)) as u32
    }

    /// Writes the bytes with a backslash before each that `mask` names, and returns their number.
    ///
    /// # Safety
    /// `to` must have room for 32 bytes.
    #[inline]
    #[target_feature(enable = "ssse3,popcnt")]
    unsafe fn expand(bytes: __m128i, mask: u32, to: *mut u8) -> usize {
        let backslashes = _mm_set1_epi8(b'\\' as i8);
        let [low_mask, high_mask] = (mask as u16).to_le_bytes();
        let low = _mm_shuffle_epi8(_mm_unpacklo_epi64(bytes, backslashes), load(&EXPANSIONS[usize::from(low_mask)]));
        let high = _mm_shuffle_epi8(_mm_unpackhi_epi64(bytes, backslashes), load(&EXPANSIONS[usize::from(high_mask)]));
        // SAFETY: the second store begins at most sixteen bytes in.
        unsafe {
            _mm_storeu_si128(to.cast(), low);
            _mm_storeu_si128(to.add(8 + low_mask.count_ones() as usize).cast(), high);
        }
        16 + mask.count_ones() as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_escaped_as_serde_json_escapes_it() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut cases: Vec<String> = Vec::new();
        for length in [1, 7, 8, 9, 15, 16, 17, 31, 32, 33] {
            cases.push("\"".repeat(length));
            for special in (0..128).map(char::from).chain(['é']) {
                let with_special_at = |place| (0..length).map(|at| if at == place { special } else { 'a' }).collect();
                cases.extend([0, length / 2, length - 1].map(with_special_at));
            }
        }
        let quotes_at = |mask: u32| (0..16).map(|bit| if mask >> (bit % 8) & 1 == 1 { '"' } else { 'a' }).collect();
        cases.extend((0..256).map(quotes_at));
        let characters = ['a', 'b', 'c', 'd', ' ', '"', '"', '\\', 'é', '😀', '\n', '\u{1f}'];
        for choices in [&characters[..8], &characters] {
            cases.extend((0..700).map(|length| (0..length % 70).map(|_| random.choice(choices).unwrap()).collect()));
        }
        for case in cases {
            let expected = serde_json::to_string(&case).unwrap();
            let mut out = vec![b':'];
            push_string(&mut out, case.as_bytes()).unwrap();
            assert_eq!(String::from_utf8(out).unwrap(), format!(":{expected}"));
            for push in [push_escaped, push_bytewise] {
                let mut out = Vec::new();
                push(&mut out, case.as_bytes());
                assert_eq!(String::from_utf8(out).unwrap(), expected[1..expected.len() - 1]);
            }
        }
    }

    #[test]
    fn bytes_that_are_not_text_append_nothing() {
        for length in 1..50 {
            for place in 0..length {
                let mut bytes = vec![b'a'; length];
                bytes[place] = 0xff;
                let mut out = vec![b':'];
                assert!(push_string(&mut out, &bytes).is_err());
                assert_eq!(out, b":");
            }
        }
    }
}
