//! Reads the reply to a Fetch piece by piece, so that records can go from the socket straight to where they stay.
//!
//! The decoder starts in `Head`. It then alternates between `BetweenPartitions` and `AfterRecords`, once for each
//! partition, and ends in `Done`.

use super::codec::{Flaw, Reader};
use super::{Api, Code, FetchResponse, MetadataResponseBroker, WireError};
use crate::ids::{Address, BrokerId, TopicId, TopicName};
use crate::limits::{MAX_FETCH_ITEM_BYTES, MAX_FETCH_REPLY_BYTES};

/// A reply is one `Head`, a `Partition` and a `PartitionEnd` for each partition, and one `End`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FetchItem {
    Head {
        throttle_ms: i32,
        code: Code,
        session_id: i32,
    },
    /// The caller takes `records_len` bytes off the stream before it asks for the next item.
    Partition(FetchedPartition),
    PartitionEnd {
        /// The new leader and its epoch, if the partition has moved and the broker knows where.
        leader: Option<(BrokerId, i32)>,
    },
    End {
        /// The addresses and racks of the new leaders.
        endpoints: Vec<(BrokerId, Address, Option<String>)>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FetchedPartition {
    /// The id is `NONE` up to version 12.
    pub topic_id: TopicId,
    /// The name is `None` from version 13.
    pub topic_name: Option<TopicName>,
    pub index: i32,
    pub code: Code,
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    /// The offset is -1 in version 4.
    pub log_start_offset: i64,
    pub aborted: Vec<Aborted>,
    pub preferred_replica: Option<BrokerId>,
    pub records_len: usize,
}

/// A transaction that was aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Aborted {
    pub producer_id: i64,
    pub first_offset: i64,
}

/// Decodes one reply, from its four-byte size on.
#[derive(Debug)]
pub(crate) struct FetchDecoder {
    version: i16,
    correlation: i32,
    state: DecoderState,
    /// The bytes of the frame that follow those already decoded and the records already announced.
    bytes_left: usize,
    topics_left: usize,
    partitions_left: usize,
    topic_id: TopicId,
    topic_name: Option<TopicName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum DecoderState {
    Head,
    BetweenPartitions,
    AfterRecords,
    Done,
}

impl FetchDecoder {
    pub(crate) fn new(version: i16, correlation: i32) -> Self {
        Self {
            version,
            correlation,
            state: DecoderState::Head,
            bytes_left: 0,
            topics_left: 0,
            partitions_left: 0,
            topic_id: TopicId::NONE,
            topic_name: None,
        }
    }

    /// Returns the next item and how many bytes of `input` it took. That may be none, so call it even with no input.
    ///
    /// `None` takes nothing and asks for more bytes. An item has to lie in `input` whole, and a partition with many
    /// aborted transactions is long, so the caller's buffer must be able to grow, up to `MAX_FETCH_ITEM_BYTES`.
    /// After `End` it is always `None`.
    pub(crate) fn next(&mut self, input: &[u8]) -> Result<Option<(usize, FetchItem)>, WireError> {
        if self.state == DecoderState::Head {
            let has_prefix = self.read_frame_prefix(input)?;
            if !has_prefix {
                return Ok(None);
            }
        }
        let available = input.len().min(self.bytes_left);
        let version = self.version;
        let flexible = Api::Fetch.is_flexible(self.version);
        let mut r = Reader::new(&input[..available], version, flexible);
        r.to_come = self.bytes_left - available;
        // Each step changes `self` only once it can no longer run short.
        let item = match self.state {
            DecoderState::Head => self.head(&mut r),
            DecoderState::BetweenPartitions => self.partition_or_end(&mut r),
            DecoderState::AfterRecords => self.partition_end(&mut r),
            DecoderState::Done => return Ok(None),
        };
        match item {
            Ok(item) => {
                let records = if let FetchItem::Partition(partition) = &item { partition.records_len } else { 0 };
                self.bytes_left = r.remaining() - records;
                Ok(Some((available - r.bytes.len(), item)))
            }
            Err(Flaw::Incomplete) if available < MAX_FETCH_ITEM_BYTES => Ok(None),
            Err(Flaw::Incomplete) => Err(WireError::Malformed { api: Api::Fetch, version, flaw: Flaw::Length }),
            Err(flaw) => Err(WireError::Malformed { api: Api::Fetch, version, flaw }),
        }
    }

    /// Checks the size and the correlation id, as soon as each has arrived. Returns true once both have.
    fn read_frame_prefix(&mut self, input: &[u8]) -> Result<bool, WireError> {
        let mut r = Reader::new(input, self.version, false);
        let Ok(size) = r.get::<i32>() else { return Ok(false) };
        match usize::try_from(size) {
            Ok(size @ 4..=MAX_FETCH_REPLY_BYTES) => self.bytes_left = 4 + size,
            _ => return Err(WireError::Size { api: Api::Fetch, size }),
        }
        match r.get::<i32>() {
            Ok(found) if found != self.correlation => {
                Err(WireError::Correlation { api: Api::Fetch, expected: self.correlation, found })
            }
            found => Ok(found.is_ok()),
        }
    }

    fn head(&mut self, r: &mut Reader<'_>) -> Result<FetchItem, Flaw> {
        r.take(8)?;
        r.tags()?;
        let FetchResponse { throttle_time_ms, error_code, session_id } = r.get()?;
        self.topics_left = r.length()?.unwrap_or(0);
        self.state = DecoderState::BetweenPartitions;
        Ok(FetchItem::Head { throttle_ms: throttle_time_ms, code: error_code, session_id })
    }

    fn partition_or_end(&mut self, r: &mut Reader<'_>) -> Result<FetchItem, Flaw> {
        let mut topics = self.topics_left;
        let mut partitions = self.partitions_left;
        let mut topic_id = self.topic_id;
        let mut new_name = None;
        while partitions == 0 {
            if topics == 0 {
                return self.end(r);
            }
            topics -= 1;
            if r.version >= 13 {
                topic_id = r.get()?;
            } else {
                new_name = Some(r.text()?.unwrap_or_default());
            }
            partitions = r.length()?.unwrap_or(0);
            if partitions == 0 {
                r.tags()?;
            }
        }
        let mut partition = FetchedPartition {
            topic_id,
            topic_name: None,
            index: r.get()?,
            code: r.get()?,
            high_watermark: r.get()?,
            last_stable_offset: r.get()?,
            log_start_offset: if r.version >= 5 { r.get()? } else { -1 },
            aborted: aborted(r)?,
            preferred_replica: if r.version >= 11 {
                Some(r.get::<BrokerId>()?).filter(|replica| replica.0 >= 0)
            } else {
                None
            },
            records_len: r.length()?.unwrap_or(0),
        };
        if let Some(name) = new_name {
            self.topic_name = Some(name.into());
        }
        partition.topic_name.clone_from(&self.topic_name);
        self.topics_left = topics;
        self.partitions_left = partitions - 1;
        self.topic_id = topic_id;
        self.state = DecoderState::AfterRecords;
        Ok(FetchItem::Partition(partition))
    }

    fn partition_end(&mut self, r: &mut Reader<'_>) -> Result<FetchItem, Flaw> {
        const CURRENT_LEADER: usize = 1;
        let mut leader = None;
        r.tags_with(|tag, field| {
            if tag == CURRENT_LEADER {
                leader = Some((field.get::<BrokerId>()?, field.get::<i32>()?));
            }
            Ok(())
        })?;
        if self.partitions_left == 0 {
            r.tags()?;
        }
        self.state = DecoderState::BetweenPartitions;
        Ok(FetchItem::PartitionEnd { leader: leader.filter(|(id, epoch)| id.0 >= 0 && *epoch >= 0) })
    }

    fn end(&mut self, r: &mut Reader<'_>) -> Result<FetchItem, Flaw> {
        const NODE_ENDPOINTS: usize = 0;
        let mut nodes: Vec<MetadataResponseBroker> = Vec::new();
        r.tags_with(|tag, field| {
            if tag == NODE_ENDPOINTS && field.version >= 16 {
                nodes = field.get()?;
            }
            Ok(())
        })?;
        if r.remaining() > 0 {
            return Err(Flaw::Leftover);
        }
        self.state = DecoderState::Done;
        Ok(FetchItem::End {
            endpoints: nodes.into_iter().map(|node| (node.node_id, node.address, node.rack)).collect(),
        })
    }
}

#[inline]
fn aborted(r: &mut Reader<'_>) -> Result<Vec<Aborted>, Flaw> {
    let count = r.length()?.unwrap_or(0);
    // Nothing is reserved, or read over and over, until the whole list can have arrived.
    let least = count.saturating_mul(16 + usize::from(r.flexible));
    if least > r.bytes.len() {
        return Err(r.short_of(least));
    }
    let mut list = Vec::with_capacity(count);
    for _ in 0..count {
        list.push(Aborted { producer_id: r.get()?, first_offset: r.get()? });
        r.tags()?;
    }
    Ok(list)
}
