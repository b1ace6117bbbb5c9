//! Places a key where Kafka's Java producer or librdkafka places it.

use crate::config::Partitioner;

/// `partitions` is not zero. It returns `None` for a key that the partitioner takes for no key.
pub(super) fn partition_of(partitioner: Partitioner, key: &[u8], partitions: usize) -> Option<usize> {
    let hash = match partitioner {
        Partitioner::Murmur2 => murmur2(key) & 0x7fff_ffff,
        Partitioner::Crc32 if key.is_empty() => return None,
        Partitioner::Crc32 => crc_fast::crc32_iso_hdlc(key),
    };
    Some(hash as usize % partitions)
}

/// MurmurHash2 with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MIX: u32 = 0x5bd1_e995;

    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = SEED ^ bytes.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash = hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX);
    }
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    /// The values are those of `Utils.murmur2` in kafka-clients 4.4.0.
    #[test]
    fn keys_hash_as_in_java() {
        let known = [
            ("", 275646681),
            ("a", -1563381124),
            ("ab", 316155434),
            ("abc", 479470107),
            ("abcd", -1323649548),
            ("order-12345", -1747359319),
            ("éÿþ", -431409753),
        ];
        for (key, hash) in known {
            assert_eq!(super::murmur2(key.as_bytes()) as i32, hash, "{key}");
        }
    }
}
