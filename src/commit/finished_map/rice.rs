//! Rice coding of a rising list of numbers.
//!
//! The bytes are a parameter `k`, a varint count, and then bits, lowest first. For each number, the count of numbers
//! left out before it is split: its high part is that many ones and a zero, and its `k` low bits follow. The size is
//! thus bounded by the count and the highest number alone, and taking a number out never raises that bound.

use crate::varint;

/// The most bits that `count` numbers below `span` take.
pub(super) fn most_bits(count: u64, span: u64) -> u64 {
    let left_out = span.saturating_sub(count);
    let near = (left_out / count.max(1)).max(1).ilog2();
    let bits = |k: u32| count * u64::from(k + 1) + (left_out >> k);
    bits(near).min(bits(near + 1))
}

pub(super) fn encode(numbers: &[u64]) -> Vec<u8> {
    let least = std::iter::once(0).chain(numbers.iter().map(|number| number + 1));
    let gaps: Vec<_> = numbers.iter().zip(least).map(|(number, least)| number - least).collect();
    let widest = gaps.iter().max().map_or(0, |gap| u64::BITS - gap.leading_zeros());
    let size = |k: &u32| gaps.iter().map(|gap| (gap >> k) + u64::from(k + 1)).sum::<u64>();
    let k = (0..=widest).min_by_key(size).unwrap_or(0);

    let mut bits = Vec::new();
    for gap in gaps {
        bits.extend((0..gap >> k).map(|_| true));
        bits.push(false);
        bits.extend((0..k).map(|place| gap >> place & 1 == 1));
    }
    let mut bytes = vec![k as u8];
    varint::put_unsigned(&mut bytes, numbers.len() as u64);
    bytes.extend(bits.chunks(8).map(|eight| eight.iter().rfold(0, |byte, bit| byte << 1 | u8::from(*bit))));
    bytes
}

/// Returns `None` if the bytes end early or a number overflows.
pub(super) fn decode(bytes: &[u8]) -> Option<Vec<u64>> {
    let (&k, mut rest) = bytes.split_first()?;
    let unit = 1_u64.checked_shl(k.into())?;
    let count = varint::take_unsigned(&mut rest)?;
    let mut bits = rest.iter().flat_map(|byte| (0..8).map(move |place| u64::from(byte >> place & 1)));
    let mut numbers = Vec::new();
    let mut next = 0_u64;
    for _ in 0..count {
        while bits.next()? == 1 {
            next = next.checked_add(unit)?;
        }
        for place in 0..k {
            next = next.checked_add(bits.next()? << place)?;
        }
        numbers.push(next);
        next = next.checked_add(1)?;
    }
    Some(numbers)
}
