//! Escapes text for a JSON string, byte for byte as `serde_json` does.
//!
//! Most values are JSON themselves, with a quote every few bytes. An escaper that stops at each quote spends its time
//! on mispredicted branches, so on x86-64 this one expands eight bytes at a time with one shuffle.

/// Appends `text` without the quotes round it. It may be any piece of UTF-8, even one that ends inside a character.
pub(super) fn push_escaped(out: &mut Vec<u8>, text: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("ssse3") {
        // SAFETY: the processor has the one feature that the function needs.
        return unsafe { shuffle::push_escaped(out, text) };
    }
    for block in text.chunks(16) {
        // The test has no early exit, so that it compiles to vector instructions.
        if block.iter().fold(true, |plain, &byte| plain & (byte >= 0x20) & (byte != b'"') & (byte != b'\\')) {
            out.extend_from_slice(block);
        } else {
            push_bytewise(out, block);
        }
    }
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
        __m128i, _mm_cmpeq_epi8, _mm_cvtsi128_si64, _mm_min_epu8, _mm_movemask_epi8, _mm_or_si128, _mm_set_epi64x,
        _mm_set1_epi8, _mm_shuffle_epi8, _mm_unpackhi_epi64,
    };

    /// How eight bytes are spread out, given which of them need a backslash.
    #[derive(Clone, Copy)]
    struct Expansion {
        /// The source of each byte of the result: 0 to 7 for the input, and 8 for a backslash.
        sources: [u8; 16],
        length: u8,
    }

    /// The index has one bit for each byte that needs a backslash.
    static EXPANSIONS: [Expansion; 256] = {
        let mut table = [Expansion { sources: [8; 16], length: 0 }; 256];
        let mut mask = 0;
        while mask < 256 {
            let expansion = &mut table[mask];
            let mut byte = 0;
            while byte < 8 {
                expansion.length += (mask >> byte) as u8 & 1;
                expansion.sources[expansion.length as usize] = byte;
                expansion.length += 1;
                byte += 1;
            }
            mask += 1;
        }
        table
    };

    #[target_feature(enable = "ssse3")]
    pub(super) fn push_escaped(out: &mut Vec<u8>, text: &[u8]) {
        let (words, rest) = text.as_chunks::<8>();
        for word in words {
            let bytes = _mm_set_epi64x(i64::from_le_bytes([b'\\'; 8]), i64::from_le_bytes(*word));
            let controls = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1f)), bytes);
            if _mm_movemask_epi8(controls) != 0 {
                super::push_bytewise(out, word);
                continue;
            }
            let quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
            let backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
            let expansion = &EXPANSIONS[_mm_movemask_epi8(_mm_or_si128(quotes, backslashes)) as usize & 0xff];
            // Sixteen bytes are appended in one store, and those that are not needed are cut off again.
            let end = out.len() + usize::from(expansion.length);
            out.extend_from_slice(&to_bytes(_mm_shuffle_epi8(bytes, from_bytes(expansion.sources))));
            out.truncate(end);
        }
        super::push_bytewise(out, rest);
    }

    #[target_feature(enable = "ssse3")]
    fn from_bytes(bytes: [u8; 16]) -> __m128i {
        let number = u128::from_le_bytes(bytes);
        _mm_set_epi64x((number >> 64) as i64, number as i64)
    }

    #[target_feature(enable = "ssse3")]
    fn to_bytes(vector: __m128i) -> [u8; 16] {
        let low = _mm_cvtsi128_si64(vector) as u64;
        let high = _mm_cvtsi128_si64(_mm_unpackhi_epi64(vector, vector)) as u64;
        (u128::from(high) << 64 | u128::from(low)).to_le_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_escaped_as_serde_json_escapes_it() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut cases: Vec<String> = (0..128).map(|byte| format!("abc{0}defghijk{0}", char::from(byte))).collect();
        cases.extend((0..256).map(|mask| (0..8).map(|bit| if mask >> bit & 1 == 1 { '"' } else { 'a' }).collect()));
        let characters = ['a', 'b', 'c', 'd', ' ', '"', '"', '\\', 'é', '😀', '\n', '\u{1f}'];
        cases.extend((0..500).map(|length| (0..length % 50).map(|_| random.choice(characters).unwrap()).collect()));
        for case in cases {
            for push in [push_escaped, push_bytewise] {
                let mut out = vec![b'"'];
                push(&mut out, case.as_bytes());
                out.push(b'"');
                assert_eq!(String::from_utf8(out).unwrap(), serde_json::to_string(&case).unwrap());
            }
        }
    }
}
