//! Chooses a message's partition. A key goes where Kafka's Java producer or librdkafka places it.

use crate::config::Partitioner;

/// What a sender knows of one topic's partitions.
pub(super) struct TopicLayout {
    partitioner: Partitioner,
    /// Whether each partition has a leader. It is empty until the metadata has come.
    pub leaders: Vec<bool>,
    /// The partition that messages without a key go to, until its batch is full or is sent.
    sticky: usize,
}

impl TopicLayout {
    /// `seed` must differ between senders, so that they do not all begin at the same partition.
    pub(super) fn new(partitioner: Partitioner, seed: u16) -> Self {
        Self { partitioner, leaders: Vec::new(), sticky: seed.into() }
    }

    /// Returns `None` until the metadata has the partition. `is_full` says whether the message would begin a partition's
    /// next batch.
    #[inline]
    pub(super) fn choose(
        &mut self,
        partition: Option<i32>,
        key: Option<&[u8]>,
        is_full: impl FnOnce(usize) -> bool,
    ) -> Option<usize> {
        let count = self.leaders.len();
        if let Some(index) = partition {
            return usize::try_from(index).ok().filter(|index| *index < count);
        }
        if count == 0 {
            return None;
        }
        if let Some(index) = key.and_then(|key| partition_of(self.partitioner, key, count)) {
            return Some(index);
        }
        if self.sticky >= count {
            self.sticky %= count;
        }
        if is_full(self.sticky) || !self.leaders[self.sticky] {
            self.move_on(self.sticky);
        }
        Some(self.sticky)
    }

    /// Sends messages without a key to the next partition that has a leader, if they have been going to this one.
    pub(super) fn move_on(&mut self, index: usize) {
        let count = self.leaders.len();
        if index == self.sticky && count > 0 {
            let with_leader = (index + 1..=index + count).find(|next| self.leaders[next % count]);
            self.sticky = with_leader.unwrap_or(index) % count;
        }
    }
}

/// `partitions` is not zero. It returns `None` for a key that the partitioner takes for no key.
#[inline]
fn partition_of(partitioner: Partitioner, key: &[u8], partitions: usize) -> Option<usize> {
    let hash = match partitioner {
        Partitioner::Murmur2 => murmur2(key) & 0x7fff_ffff,
        Partitioner::Crc32 if key.is_empty() => return None,
        Partitioner::Crc32 => crc_fast::crc32_iso_hdlc(key),
    };
    Some((hash % partitions as u32) as usize)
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
